"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from evenscore.core.data.tables.footers import warn_of_notes
from evenscore.core.data.tables.grids import TOP_ROWS, Header, find_header
from evenscore.core.data.tables.notation import Notation
from evenscore.core.data.tables.streams import open_bytes, open_text
from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2 << 20


def read_delimited(
    path: Path,
    *,
    encoding: str,
    separator: str | None,
    decimal: str | None,
    skip_rows: int | None,
    columns: Sequence[str],
) -> Iterator[Table]:
    with open_text(path, encoding) as file:
        lines = io.StringIO(file.read(_BLOCK_BYTES), newline="").readlines()[:TOP_ROWS]
    start = skip_rows or 0
    separator = separator or max(_SEPARATORS, key=lambda mark: _shape(_split(lines[start:], mark)))
    if skip_rows is None:
        start = find_header([next(iter(_split([line], separator))) for line in lines[:50]])
    top = _split(lines[start:], separator)
    if len(top) < (1 if columns else 2):
        return
    header = Header.of(_fit_to_rows(top[0], top[1:] or top), top[1:], columns)
    names, body = header.names, top[header.rows :]
    header_line = start + header.rows * (1 + sum(cell.count("\n") for cell in top[0]))
    notation = Notation(decimal, thousands=True) if decimal else _notation(body, separator)

    short_rows: dict[int, str] = {}

    def set_aside_if_short(row: pyarrow.csv.InvalidRow) -> str:
        """Let pass a blank line, and a note: a line of words with no separator."""
        text = row.text.replace(separator, "").strip()
        if text and not (row.actual_columns == 1 and " " in text and any(map(str.isalpha, text))):
            return "error"
        short_rows[row.number - header_line] = text
        return "skip"

    last = 0
    try:
        with (
            open_bytes(path) as stream,
            pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=header_line,
                    encoding=encoding,
                    block_size=_BLOCK_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside_if_short,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ) as batches,
        ):
            for batch in filter(len, batches):
                numbers = np.arange(last + 1, last + 1 + len(batch) + len(short_rows))
                rows = np.setdiff1d(numbers, list(short_rows), assume_unique=True)[: len(batch)]
                last = rows[-1]
                table = header.table(pl.DataFrame(batch), notation, rows, header_line)
                _refuse_open_quote(table, separator)
                yield table
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError(str(error)) from error
        if ragged := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+)", str(error)):
            raise InputError(
                f"Line {ragged[1]} of {path} has {ragged[3]} fields, and the header has {ragged[2]}. Correct "
                "the line, and put quotes around any value that holds the separator. If the header was not "
                f"line {header_line}, split at {separator!r}, give --skip-rows or --separator."
            ) from error
        raise
    if notes := {row: text for row, text in short_rows.items() if text}:
        row, text = next(iter(notes.items()))
        warn_of_notes(text, f"line {row + header_line}", len(notes))


def _split(lines: list[str], separator: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=separator))


def _shape(rows: list[list[str]]) -> tuple[int, int]:
    """Return how many rows have the commonest number of fields, other than one, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _fit_to_rows(header: list[str], body: list[list[str]]) -> list[str]:
    """Allow for a separator at the end of the header alone, or of every row but the header."""
    width = _shape(body)[1]
    longer = [row[min(width, len(header)) :] for row in (header, *body)]
    if any(cell.strip() for rest in longer for cell in rest):
        return header
    return (header + [""] * width)[:width]


def _notation(body: list[list[str]], separator: str) -> Notation:
    cells = pl.Series([cell.strip() for row in body for cell in row], dtype=pl.String)
    if separator != ",":
        return Notation.shown_by(cells, otherwise=Notation(None))
    shown = Notation.shown_by(cells, otherwise=Notation())
    return shown if shown.decimal == "." or not cells.str.contains(r"^[+-]?\d+\.\d+$").any() else Notation()


def _refuse_open_quote(table: Table, separator: str) -> None:
    """Refuse a last cell that holds whole rows. In any other column, the count of fields shows this."""
    if (width := len(table.columns)) > 2:
        mark = pl.escape_regex(separator)
        swallowed = table.frame.to_series(-1).str.contains(
            rf"[\r\n]([^{mark}\r\n]*{mark}){{{min(width - 1, 20)}}}"
        )
        if swallowed.any():
            raise InputError(
                f"A quote that opens in {table.place(swallowed.arg_true()[0])} takes in the rows below it. "
                "Close it, or remove it."
            )
