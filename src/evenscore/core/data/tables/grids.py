"""Grids of text, as worksheets and CSV files hold them: the header above, and the notes and totals below."""

import codecs
import csv
import io
import re
import threading
import weakref
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

import fastexcel
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from evenscore.core.arrays import Indices, Matrix
from evenscore.core.data.names import find_name, fold_name
from evenscore.core.data.tables.cells import Notation
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.options import ReadOptions

TOP_ROWS = 1_000
"""How many rows are looked at to find the header, the separator and the decimal mark."""

_Row = Sequence[str | None]
_TOTALS = r"(?i)^\s*(grand |sub-? ?)?(totals?|sum|average|mean|median)"
# A person or a category may be called any of these, so the word alone proves nothing.
_COUNTS = (
    r"(?i)^\s*(grand |total |number of |no\.? of )?"
    r"(n|count|rows|records|obs|observations|(row|record)[ _]?count|t|trl|trailer)\s*[:=]?\s*$"
)
_STATISTICS = r"(?i)^\s*(grand )?(min(imum)?|max(imum)?|sd|std\.?|std?\.? ?dev\.?|variance)\s*:?\s*$"
_FOOTER_ROWS = 5
_TELLING_COUNT = 20  # In a shorter table, a person's own figure may well equal the number of rows.
_SENTENCE = r":|\S+\s+\S+\s+\S+"
_SIGN_OFF = r"(?i)^\W*(\d[\d,.]* (row|record|observation)(s|\(s\))?|(n|count|rows) ?= ?\d[\d,.]*|eof)\W*$"
_SEPARATORS = ",;\t|"
_BLOCK_BYTES = 2 << 20


def find_header(top: Sequence[_Row]) -> int:
    """Return the position of the first row that is more than half full: titles above it are shorter."""
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in top]
    usual = Counter(cells for cells in filled if cells).most_common(1)
    return next((row for row, cells in enumerate(filled) if usual and 2 * cells > usual[0][0]), 0)


@dataclass(frozen=True)
class Header:
    """A grid's column names. ``rows`` is 1, or 0 for a grid without a header."""

    names: list[str]
    copies: dict[str, tuple[str, ...]]
    rows: int
    advice: str

    @classmethod
    def of(cls, first: _Row, below: Sequence[_Row], columns: Sequence[str]) -> "Header":
        """Name the columns by ``columns``, or else by the first row."""
        check_width(len(first))
        if not columns:
            advice = (
                "The file seems to have no header: name its columns with --columns."
                if _looks_like_data(first, below)
                else "If that is not the header, give --skip-rows or --separator."
            )
            return cls(*_distinct_names(first), 1, advice)
        if len(columns) != len(first):
            raise InputError(
                f"--columns names {len(columns)} columns, and the rows have {len(first)}. Name each one in "
                "order, and check --separator."
            )
        is_header = [fold_name(cell or "") for cell in first] == list(map(fold_name, columns))
        return cls(*_distinct_names(columns), int(is_header), "")

    def table(self, cells: pl.DataFrame, notation: Notation, rows: Indices, header_line: int) -> Table:
        """Make a table without blank rows. A cell keeps its spaces, since a model may know them."""
        cells = cells.select(pl.when(pl.all().str.strip_chars() != "").then(pl.all()))
        blank = cells.select(pl.all_horizontal(pl.all().is_null())).to_series()
        return Table(
            cells.filter(~blank),
            notation,
            rows=rows[~np.asarray(blank)],
            header_line=header_line,
            copies=self.copies,
            header_advice=self.advice,
        )


def _distinct_names(header: _Row) -> tuple[list[str], dict[str, tuple[str, ...]]]:
    """Tidy a header. A column with no name, or with an earlier one's, is called what pandas would call it."""
    names = [(cell or "").strip() or f"Unnamed: {position}" for position, cell in enumerate(header)]
    taken, copies = set(names), dict[str, tuple[str, ...]]()
    for position, name in enumerate(names):
        if name in copies:
            names[position] = copy = next(f"{name}.{n}" for n in count(1) if f"{name}.{n}" not in taken)
            taken.add(copy)
            copies[name] += (copy,)
        else:
            copies[name] = ()
    return names, {name: later for name, later in copies.items() if later}


def _looks_like_data(first: _Row, below: Sequence[_Row]) -> bool:
    """Say whether most cells of the first row are numbers, or come again in their own column."""
    columns = zip(first, *(row for row in below if len(row) == len(first)), strict=True)
    numbers = Notation().parse(pl.Series(first, dtype=pl.String)).is_not_null()
    alike = sum(number or cell in rest for number, (cell, *rest) in zip(numbers, columns, strict=True))
    return 2 * alike > len(first)


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Table]:
    """A worksheet holds about a million rows at most, so it is read whole."""
    book, decimal, skip_rows = fastexcel.read_excel(path), options.decimal, options.skip_rows
    cells = _cells(book, _choose_sheet(book, options.sheet, path), decimal or ".")
    start = find_header(cells.head(TOP_ROWS).rows()) if skip_rows is None else skip_rows
    if start < len(cells):
        header = Header.of(cells.row(start), cells.slice(start + 1, TOP_ROWS).rows(), options.columns)
        body = cells[start + header.rows :]
        body.columns = header.names
        notation = Notation(decimal, thousands=True) if decimal else Notation()
        yield header.table(body, notation, np.arange(1, len(body) + 1), start + header.rows)


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None, path: Path) -> str:
    names = book.sheet_names
    if wanted is not None:
        if found := find_name(wanted, names):
            return found
        raise InputError(f"{path} has no sheet {wanted!r}. Choose --sheet from {listing(names)}.")
    if len(names) > 1:
        sheets = [book.load_sheet(name, n_rows=1) for name in names]
        tables = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width > 1]
        names = tables or names[:1]
    if len(names) > 1:
        raise InputError(f"{path} has tables on the sheets {listing(names)}. Choose one with --sheet.")
    return names[0]


def _cells(book: fastexcel.ExcelReader, name: str, decimal: str) -> pl.DataFrame:
    """Read every cell as text. fastexcel would round numbers to nine decimals, so they are read apart."""
    load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
    batch, errors = load(dtypes="string").to_arrow_with_errors()
    numbers, truths = load(dtypes="float").to_polars(), load(dtypes="boolean").to_polars()
    failed = defaultdict(list)
    for error in errors.errors if errors else ():
        if "Error(NA)" not in error.detail:
            failed[error.offset_position[1]].append(error.offset_position[0])

    columns = []
    for position, (text, number, truth) in enumerate(zip(pl.DataFrame(batch), numbers, truths, strict=True)):
        is_number = truth.is_not_null() & ~text.is_in(["true", "false"])  # Text cells have no truth value.
        exact = number.cast(pl.String).str.strip_suffix(".0").str.replace(".", decimal, literal=True)
        columns.append(exact.zip_with(is_number.fill_null(False), text).scatter(failed[position], "#ERROR"))
    return pl.DataFrame(columns)


def without_notes(table: Table) -> Table:
    """Pass over each row that holds nothing but a remark in its first cell, such as ``Source: our book``.

    A remark is any text among numbers. Among other text it is a sentence, or a count such as ``(9 rows)``.
    """
    cells = table.frame
    filled = cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    first = next((column for column in cells if column.null_count() < len(column)), None)
    if first is None or cells.width < 2 or not (lone := (filled == 1) & first.is_not_null()).any():
        return table
    first = table.column(first.name)
    usual = first.filter(~lone).drop_nulls()
    if _are_numbers(table, usual):
        remark = first.str.contains(r"\p{L}") & _numbers(table, first).is_null()
    else:
        remark = first.str.contains(f"{_SENTENCE}|{_SIGN_OFF}") & ~first.is_in(usual.implode())
    notes = (lone & remark).fill_null(False)
    if not notes.any():
        return table
    position = notes.arg_true()[0]
    warn_of_notes(first[position], table.place(position), int(notes.sum()))
    return table.take(np.flatnonzero(~notes.to_numpy()))


def warn_of_notes(first: str, place: str, count: int) -> None:
    more = f", with {count - 1:,} more like it" if count > 1 else ""
    warn(f"{first[:80]!r} in {place} is a note and not a person, so it is passed over{more}.")


def refuse_totals(table: Table, rows: int, read_again: Callable[[], Iterator[Table]]) -> None:
    """Refuse a row near the end that sums up or counts the others. ``table`` ends a file of ``rows`` rows."""
    for position in range(max(len(table) - _FOOTER_ROWS, 0), len(table)):
        column, above = (
            next((each for each in table.frame if each[position]), None),
            rows - len(table) + position,
        )
        if column is not None and (
            _sums_up(table, column, position, above=above) or _adds_up(table, position, above, read_again)
        ):
            raise InputError(f"The table ends with totals, in {table.place(position)}. Delete that row.")


def _adds_up(table: Table, position: int, above: int, read_again: Callable[[], Iterator[Table]]) -> bool:
    """Say whether a row holds only numbers, most of them the sums or the averages of the rows above."""
    cells = {name: cell for name, cell in table.frame.row(position, named=True).items() if cell}
    figures = _numbers(table, pl.Series(list(cells.values()))).to_numpy()
    if above < _FOOTER_ROWS or np.isnan(figures).any():
        return False

    def numbers(frame: pl.DataFrame) -> Matrix:
        return np.column_stack([_numbers(table, frame[name]).to_numpy() for name in cells])

    nearby = table.frame[max(position - _TELLING_COUNT, 0) : position]
    lacks_text = any(not _are_numbers(table, nearby[name]) for name in table.columns if name not in cells)
    stands_out = 2 * np.sum(abs(figures) > np.fmax.reduce(abs(numbers(nearby)), initial=0)) >= len(cells)
    if not (lacks_text or stands_out):  # Spare an ordinary file the second reading.
        return False
    sums, counts, left = np.zeros(len(cells)), np.zeros(len(cells)), above
    for chunk in [table] if above == position else read_again():
        values, left = numbers(chunk.frame[: max(left, 0)]), left - len(chunk)
        sums, counts = sums + np.nansum(values, axis=0), counts + np.isfinite(values).sum(axis=0)
    decimals = [len(re.sub(r"^.*[.,](\d*)\D*$|^.*$", r"\1", cell)) for cell in cells.values()]
    rounding = np.minimum(0.51 * 10.0 ** -np.array(decimals), 0.01 * abs(figures)) + 1e-9 * abs(figures)
    is_sum = (abs(figures - sums) <= rounding) & (figures != 0) & stands_out
    is_mean = (abs(figures - sums / np.maximum(counts, 1)) <= rounding) & (figures % 1 != 0) & lacks_text
    return bool(2 * is_sum.sum() > len(cells) or (len(cells) > 1 and is_mean.all()))


def _sums_up(table: Table, column: pl.Series, position: int, *, above: int) -> bool:
    """Judge a row by its first filled cell, which is in ``column``."""
    cell, labels = column.slice(position, 1), f"{_TOTALS}|{_COUNTS}|{_STATISTICS}"
    if not cell.str.contains(labels).item() or (column == cell.item()).sum() > 1:
        return False
    if _are_numbers(table, column.filter(~column.str.contains(labels))):
        return True
    if cell.str.contains(_COUNTS).item():
        row = pl.Series(table.frame.row(position), dtype=pl.String)
        figures = _numbers(table, row.drop_nulls()[1:])
        # A count may take in the header and itself. One such cell among others may be an id.
        near = figures.is_between(above, above + 2).fill_null(False)
        return bool(near.all() and len(near) > 0 and (above >= _TELLING_COUNT or row.has_nulls()))
    alone = table.frame.select(pl.sum_horizontal(pl.all() == cell.item()).sum()).item() == 1
    return bool(alone and cell.str.contains(_TOTALS + r"\s*(:.*)?$").item())


def _numbers(table: Table, cells: pl.Series) -> pl.Series:
    assert table.notation
    return table.notation.parse(cells, "points")


def _are_numbers(table: Table, cells: pl.Series) -> bool:
    return len(cells) > 0 and not _numbers(table, cells).has_nulls()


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
