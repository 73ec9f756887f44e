"""Excel workbooks. A worksheet holds about a million rows at most, so it is read whole."""

from collections.abc import Iterator
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from evenscore.core.errors import InputError, listing
from evenscore.core.names import find_name
from evenscore.core.tables.grids import TOP_ROWS, column_names, find_header, text_table
from evenscore.core.tables.notation import Notation
from evenscore.core.tables.table import Table


def read_workbook(
    path: Path, *, sheet: str | None, decimal: str | None, skip_rows: int | None
) -> Iterator[Table]:
    book = fastexcel.read_excel(path)
    cells = _cells(book, _choose_sheet(book, sheet, path))
    start = find_header(cells.head(TOP_ROWS).rows()) if skip_rows is None else skip_rows
    if start + 1 < len(cells):
        body = cells[start + 1 :]
        body.columns = column_names(cells.row(start))
        if decimal == ",":
            raise InputError(
                f"--decimal is for text files. Make the cells of {path} numbers in the workbook."
            )
        yield text_table(body, Notation(thousands=bool(decimal)), np.arange(1, len(body) + 1), start + 1)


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


def _cells(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    """Read every cell as text. fastexcel rounds numbers to nine decimals for that, so they are read again."""
    batch, errors = book.load_sheet(
        name, header_row=None, skip_rows=0, dtypes="string"
    ).to_arrow_with_errors()
    texts = pl.DataFrame(batch)
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    failed: dict[int, list[int]] = {}
    for error in errors.errors if errors else ():
        if "Error(NA)" not in error.detail:
            failed.setdefault(error.offset_position[1], []).append(error.offset_position[0])

    def exact(text: pl.Series, number: pl.Series) -> pl.Series:
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        return text.zip_with(~rounded, number.cast(pl.String))

    return pl.DataFrame(
        exact(text, number).scatter(failed.get(column, []), "#ERROR")
        for column, (text, number) in enumerate(zip(texts, numbers, strict=True))
    )
