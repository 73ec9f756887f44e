"""Lines of a text file or a worksheet that are about the table, and must not be taken for people."""

import warnings

import numpy as np
import polars as pl

from evenscore.core.data.tables.table import Table
from evenscore.core.errors import EvenscoreWarning, InputError

_TOTALS = r"(?i)^\s*(grand |sub-? ?)?(totals?|sum|average|mean|median)"
_FOOTER_ROWS = 5
_SENTENCE = r":|\S+\s+\S+\s+\S+"


def without_notes(table: Table) -> Table:
    """Pass over each row that holds nothing but a remark in its first cell, such as ``Source: our book``.

    A remark is any text among numbers, and a sentence among other text.
    """
    cells = table.frame
    filled = cells.select(pl.sum_horizontal(pl.all().is_not_null())).to_series()
    first = next((column for column in cells if column.null_count() < len(column)), None)
    if first is None or cells.width < 2 or not (lone := (filled == 1) & first.is_not_null()).any():
        return table
    usual = first.filter(~lone).drop_nulls()
    if _are_numbers(table, usual):
        remark = first.str.contains(r"\p{L}") & _numbers(table, first).is_null()
    else:
        remark = first.str.contains(_SENTENCE) & ~first.is_in(usual.implode())
    notes = (lone & remark).fill_null(False)
    if not notes.any():
        return table
    position = notes.arg_true()[0]
    warn_of_notes(first[position], table.place(position), int(notes.sum()))
    return table.take(np.flatnonzero(~notes.to_numpy()))


def warn_of_notes(first: str, place: str, count: int) -> None:
    more = f", with {count - 1:,} more like it" if count > 1 else ""
    message = f"{first[:80]!r} in {place} is a note and not a person, so it is passed over{more}."
    warnings.warn(message, EvenscoreWarning, stacklevel=2)


def refuse_totals(table: Table) -> None:
    """Refuse a row near the end that sums up the others."""
    for position in range(max(len(table) - _FOOTER_ROWS, 0), len(table)):
        column = next((column for column in table.frame if column[position]), None)
        if column is None or not (cell := column.slice(position, 1)).str.contains(_TOTALS).item():
            continue
        alone = table.frame.select(pl.sum_horizontal(pl.all() == cell.item()).sum()).item() == 1
        others = column.filter(~column.str.contains(_TOTALS))
        if alone and (cell.str.contains(_TOTALS + r"\s*(:.*)?$").item() or _are_numbers(table, others)):
            raise InputError(f"The table ends with totals, in {table.place(position)}. Delete that row.")


def _numbers(table: Table, cells: pl.Series) -> pl.Series:
    assert table.notation
    return table.notation.parse(cells)


def _are_numbers(table: Table, cells: pl.Series) -> bool:
    return len(cells) > 0 and not _numbers(table, cells).has_nulls()
