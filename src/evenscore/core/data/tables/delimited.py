"""CSV and TSV files, and opening any text file that may be compressed."""

import codecs
import csv
import io
import threading
import weakref
import zipfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from evenscore.core.data.tables.cells import Notation
from evenscore.core.data.tables.grids import TOP_ROWS, Header, find_header, warn_of_notes
from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError, listing
from evenscore.core.options import ReadOptions

_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2 << 20


def read_delimited(path: Path, options: ReadOptions) -> Iterator[Table]:
    encoding, decimal, columns = options.encoding, options.decimal, options.columns
    with open_text(path, encoding) as file:
        lines = io.StringIO(file.read(_BLOCK_BYTES), newline="").readlines()[:TOP_ROWS]
    start = options.skip_rows or 0
    separator = options.separator or max(_SEPARATORS, key=lambda mark: _shape(_split(lines[start:], mark)))
    if options.skip_rows is None:
        start = find_header([next(iter(_split([line], separator))) for line in lines[:50]])
    top = _split(lines[start:], separator)
    if len(top) < (1 if columns else 2):
        return
    header = Header.of(_fit_to_rows(top[0], top[1:] or top), top[1:], columns)
    names, body = header.names, top[header.rows :]
    header_line = start + header.rows * (1 + sum(cell.count("\n") for cell in top[0]))
    notation = Notation(decimal, thousands=True) if decimal else _notation(body, separator)

    odd = _OddLines(path, separator, header_line)
    last = 0
    with closing(_batches(odd, names, encoding)) as batches:
        for batch in filter(len, batches):
            odd.refuse_ragged()
            numbers = np.arange(last + 1, last + 1 + len(batch) + len(odd.passed_over))
            rows = np.setdiff1d(numbers, list(odd.passed_over), assume_unique=True)[: len(batch)]
            last = rows[-1]
            table = header.table(pl.DataFrame(batch), notation, rows, header_line)
            _refuse_open_quote(table, separator)
            yield table
    odd.refuse_ragged()
    if notes := [(row, text) for row, text in odd.passed_over.items() if text]:
        warn_of_notes(notes[0][1], f"line {notes[0][0] + header_line}", len(notes))


@dataclass
class _OddLines:
    """The lines that have another number of fields than the header."""

    path: Path
    separator: str
    header_line: int
    passed_over: dict[int, str] = field(default_factory=dict)
    ragged: pyarrow.csv.InvalidRow | None = None

    def set_aside(self, row: pyarrow.csv.InvalidRow) -> str:
        """Pass over a blank line, and a note: words with no separator. Keep any other for the error."""
        text = row.text.replace(self.separator, "").strip()
        if not text or (row.actual_columns == 1 and " " in text and any(map(str.isalpha, text))):
            self.passed_over[row.number - self.header_line] = text
        elif self.ragged is None:
            self.ragged = row
        return "skip"

    def refuse_ragged(self) -> None:
        if (row := self.ragged) is not None:
            raise InputError(
                f"Line {row.number} of {self.path} has {row.actual_columns} fields, and the header has "
                f"{row.expected_columns}. Correct the line, and put quotes around any value that holds the "
                f"separator. If the header was not line {self.header_line}, split at {self.separator!r}, "
                "give --skip-rows or --separator."
            )


def _batches(odd: _OddLines, names: list[str], encoding: str) -> Generator[pa.RecordBatch, None, None]:
    handler, released = odd.set_aside, threading.Event()
    weakref.finalize(handler, released.set)
    try:
        with open_bytes(odd.path) as stream:
            yield from pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=names,
                    skip_rows=odd.header_line,
                    encoding=encoding,
                    block_size=_BLOCK_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=odd.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=handler,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
    except pa.ArrowInvalid as error:
        if "invalid UTF8" in str(error):
            raise UnicodeError(str(error)) from error
        raise
    finally:
        # A thread of Arrow's may be the last to hold the handler. If Python exits first, the process aborts.
        del handler
        released.wait(1)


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


def inner_suffix(path: Path) -> str:
    """Give the suffix of the file itself, without that of its compression."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_only_member(archive)).suffix.lower()
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> IO[bytes]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(_only_member(archive))
    stream: IO[bytes] = pa.input_stream(path)
    return stream


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    """Open a text file past any byte-order mark."""
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), encoding, newline="")


def _only_member(archive: zipfile.ZipFile) -> str:
    # macOS adds hidden files of its own to each zip that it makes.
    files = [each for each in archive.infolist() if not (each.is_dir() or Path(each.filename).name[0] == ".")]
    names = [each.filename for each in files]
    if len(files) != 1:
        raise InputError(f"{archive.filename} holds {listing(names) or 'no file'}. Unzip it, and give one.")
    if files[0].flag_bits & 1:
        raise InputError(f"{archive.filename} needs a password. Unzip it, and give {names[0]!r}.")
    return names[0]
