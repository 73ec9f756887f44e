"""Lines of a text file or a worksheet that are about the table, and must not be taken for people."""

import warnings

import numpy as np
import polars as pl

from evenscore.core.data.tables.table import Table
from evenscore.core.errors import EvenscoreWarning, InputError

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


def without_notes(table: Table) -> Table:
    """Pass over each row that holds nothing but a remark in its first cell, such as ``Source: our book``.

    A remark is any text among numbers. Among other text it is a sentence, or a count such as ``(9 rows)``.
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
        remark = first.str.contains(f"{_SENTENCE}|{_SIGN_OFF}") & ~first.is_in(usual.implode())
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


def refuse_totals(table: Table, rows: int) -> None:
    """Refuse a row near the end that sums up or counts the others. ``table`` ends a file of ``rows`` rows."""
    for position in range(max(len(table) - _FOOTER_ROWS, 0), len(table)):
        column = next((column for column in table.frame if column[position]), None)
        if column is not None and _sums_up(table, column, position, above=rows - len(table) + position):
            raise InputError(f"The table ends with totals, in {table.place(position)}. Delete that row.")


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
    return table.notation.parse(cells)


def _are_numbers(table: Table, cells: pl.Series) -> bool:
    return len(cells) > 0 and not _numbers(table, cells).has_nulls()
