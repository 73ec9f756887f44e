"""Excel workbooks. A worksheet holds about a million rows at most, so it is read whole."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from evenscore.core.data.names import find_name
from evenscore.core.data.tables.grids import TOP_ROWS, Header, find_header
from evenscore.core.data.tables.notation import Notation
from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError, listing


def read_workbook(
    path: Path, *, sheet: str | None, decimal: str | None, skip_rows: int | None, columns: Sequence[str]
) -> Iterator[Table]:
    book = fastexcel.read_excel(path)
    cells = _cells(book, _choose_sheet(book, sheet, path), decimal or ".")
    start = find_header(cells.head(TOP_ROWS).rows()) if skip_rows is None else skip_rows
    if start < len(cells):
        header = Header.of(cells.row(start), cells.slice(start + 1, TOP_ROWS).rows(), columns)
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
        names = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width > 1] or names[
            :1
        ]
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
