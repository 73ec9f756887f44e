"""pandas' columns as Polars has them. What Polars has no type for is read as text."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

_AS_TEXT = (pd.IntervalDtype, pd.PeriodDtype)


def from_pandas(name: str, column: Any) -> pl.Series:
    """Convert a pandas column or a NumPy array, without a copy where that can be done."""
    kind = column.dtype
    if isinstance(kind, pd.CategoricalDtype):
        return _categories(name, column)
    if isinstance(kind, pd.SparseDtype):
        return from_pandas(name, np.asarray(column))
    if isinstance(kind, _AS_TEXT):
        return _as_text(name, column)
    try:
        cells = pa.array(column.astype(np.float32) if kind == np.float16 else column, from_pandas=True)
        if not isinstance(cells.type, pa.BaseExtensionType) and not pa.types.is_interval(cells.type):
            return pl.Series(name, cells)
    except (
        pa.ArrowException,
        OverflowError,
        TypeError,
        UnicodeError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
    ):
        pass  # Objects of mixed types, integers of over 64 bits, complex numbers and the like.
    return _as_text(name, column)


def saved_column(path: Path, name: str) -> Any:
    """Read a Parquet or Feather column that has one of pandas' own types, such as ``Int64``, or give None."""
    import pyarrow.dataset

    for kind in ("parquet", "feather"):
        with suppress(pa.ArrowException, OSError, KeyError):
            dataset = pyarrow.dataset.dataset(path, format=kind)
            if not dataset.schema.pandas_metadata:
                return None
            column = dataset.to_table(columns=[name], use_threads=False).to_pandas()[name]
            is_own = pd.api.types.is_extension_array_dtype(column) and not isinstance(column.dtype, _AS_TEXT)
            return column if is_own else None
    return None


def _categories(name: str, column: Any) -> pl.Series:
    categories = from_pandas(name, pd.Series(column.cat.categories))
    if categories.dtype == pl.String:
        categories = categories.cast(pl.Categorical)
    codes = column.array.codes
    if len(codes) and codes.min() < 0:  # The code of a missing value, −1, finds the last entry.
        categories = categories.extend_constant(None, 1)
    gathered: pl.Series = categories[codes]  # `gather` would start a query.
    return gathered


def _as_text(name: str, column: Any) -> pl.Series:
    cells = np.asarray(column, dtype=object)
    texts = [
        None if absent else str(cell).encode(errors="replace").decode()
        for cell, absent in zip(cells, pd.isna(cells), strict=True)
    ]
    return pl.Series(name, texts, pl.String)
