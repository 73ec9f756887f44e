"""Keeping text as text when a spreadsheet opens a file."""

import polars as pl

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?$"


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """Prepare a frame for CSV, so that no header or cell is run as a formula."""
    columns = [_inert(column.cast(pl.String)) if _is_text(column) else column for column in frame]
    return pl.DataFrame(dict(zip(_inert(pl.Series(frame.columns)), columns, strict=True)))


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _inert(texts: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(formula.fill_null(False), texts)
