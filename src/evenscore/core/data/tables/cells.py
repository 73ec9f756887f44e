"""One column's cells: as text, and what they look like."""

from collections.abc import Callable, Hashable

import polars as pl

from evenscore.core.data.tables.notation import AMOUNT, CODE, QUANTITY, Notation

_MOST_BANDS = 20  # "36 months" is a category among this many values, and a number with its unit among more.


def is_scalar(kind: pl.DataType) -> bool:
    """Say whether each cell of this type is one number, text, truth value or time."""
    others = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null)
    return kind.is_numeric() or kind.is_temporal() or kind in others


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    return column.dt.to_string("iso") if column.dtype == pl.Duration else column.cast(pl.String)


def usual_spellings(texts: pl.Series, key: Callable[[str], Hashable]) -> dict[str, str]:
    """Map each text to the commonest one with the same key."""
    counts = texts.drop_nulls().alias("text").value_counts().sort("count", "text", descending=[True, False])
    usual: dict[Hashable, str] = {}
    return {text: usual.setdefault(key(text), text) for text in counts["text"]}


def mostly_numbers(texts: pl.Series, notation: Notation) -> bool:
    """Say whether a column is meant as numbers, so that any other cell in it is a mistake to report."""
    texts = texts.str.strip_chars()
    numbers = notation.parse(texts)
    present = numbers.is_not_nan().fill_null(True)
    if not present.any():
        return True
    texts, numbers = texts.filter(present), numbers.filter(present)
    if texts.str.contains(CODE).any():
        return False
    meant = (numbers.is_not_null() & texts.str.contains(r"\d")) | texts.str.contains(AMOUNT)
    if not meant.all() and texts.n_unique() > _MOST_BANDS:
        meant |= texts.str.contains(QUANTITY)
    return 2 * meant.sum() > len(texts)
