"""Turning a column into the codes of a feature's categories."""

from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenscore.core.data.names import PANDAS_MISSING
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables.cells import as_text
from evenscore.core.data.tables.notation import Notation

_MANY_ROWS = 2_000


def category_codes(
    column: pl.Series, feature: Feature, unseen: dict[str, int], notation: Notation | None
) -> NDArray[np.floating]:
    """Give each cell its code, as ``Rows`` has them. Texts that are no category are added to ``unseen``."""
    if len(column) < _MANY_ROWS or column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return _look_up(column, feature, unseen, notation)
    codes = _exact_codes(column, feature.categories or ())
    absent = np.isnan(codes)
    if np.count_nonzero(absent) > column.null_count():
        codes = codes.astype(np.float64)
        codes[absent] = _look_up(column.filter(absent), feature, unseen, notation)
    return codes


def _exact_codes(column: pl.Series, categories: tuple[str, ...]) -> NDArray[np.floating]:
    """Code the cells that are spelt just as a category is, and leave NaN in the others."""
    known = pl.Series(categories, dtype=pl.String)
    if column.dtype == pl.String:
        column = column.cast(pl.Enum(known.unique(maintain_order=True)), strict=False)
    cells, keys = column.to_physical(), known.cast(column.dtype, strict=False).to_physical()
    null = 1 + max(cast(int, part.max() or 0) for part in (cells, keys))
    lookup = np.full(null + 1, np.nan, np.float32)
    lookup[keys.drop_nulls().to_numpy()] = keys.is_not_null().arg_true().to_numpy()
    return lookup.take((cells.cast(pl.UInt32).fill_null(null) if cells.has_nulls() else cells).to_numpy())


def _look_up(
    column: pl.Series, feature: Feature, unseen: dict[str, int], notation: Notation | None
) -> NDArray[np.floating]:
    def code(text: str | None) -> float:
        if text is None or (notation and text in PANDAS_MISSING and feature.code(text) is None):
            return np.nan
        return feature.encode(text, unseen)

    if not (column.dtype.is_integer() or column.dtype == pl.Boolean):
        column = as_text(column)
    distinct = column.drop_nulls().unique(maintain_order=True)
    texts = as_text(distinct)
    if feature.category_type == "number":
        texts = _plain_numbers(texts, notation)
    codes = [float(code(text)) for text in texts]
    if len(column) < _MANY_ROWS:  # A query costs more than this, to begin with.
        known = dict(zip(distinct.to_list(), codes, strict=True))
        return np.array([known.get(cell, np.nan) for cell in column.to_list()], np.float64)
    return column.replace_strict(distinct, codes, default=None, return_dtype=pl.Float64).to_numpy()


def _plain_numbers(texts: pl.Series, notation: Notation | None) -> pl.Series:
    """Rewrite ``1,5`` and ``1.000`` as what they mean in their file."""
    if notation and notation.thousands:
        numbers = notation.parse(texts)
        texts = as_text(numbers).zip_with(texts.str.contains("[.,]") & numbers.is_not_null(), texts)
    return texts.str.replace(",", ".", literal=True)
