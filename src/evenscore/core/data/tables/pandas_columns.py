"""pandas' frames and NumPy's arrays as tables. What Polars has no type for is read as text."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError, listing

_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def frame_or_array(data: Any) -> Table:
    if not isinstance(data, pd.DataFrame):
        array = np.asarray(data, dtype=object if isinstance(data, list) else None)
        if array.ndim != 2:
            raise InputError(
                f"The data has the shape {array.shape}. Give a file's path, a pandas or Polars frame, "
                "or an array with one row for each person."
            )
        frame = pl.DataFrame([from_pandas(f"x{at}", column) for at, column in enumerate(array.T)])
        return Table(frame, positional=True)
    names = [str(name) for name in data.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The frame has more than one column called {listing(repeated)}. Rename them.")
    return Table(
        pl.DataFrame([from_pandas(str(name), column) for name, column in data.items()]),
        categorical=[str(name) for name, column in data.items() if column.dtype.name == "category"],
        positional=list(data.columns) == list(range(len(names))),
        source=data,
    )


def from_pandas(name: str, column: Any) -> pl.Series:
    """Convert a pandas column or a NumPy array, without a copy where that can be done."""
    kind = column.dtype
    if isinstance(kind, pd.CategoricalDtype):
        return _categories(name, column)
    if isinstance(kind, pd.SparseDtype):
        return from_pandas(name, np.asarray(column))
    if isinstance(kind, pd.IntervalDtype | pd.PeriodDtype):
        return _as_text(name, column)
    # Arrow refuses objects of mixed types, integers of over 64 bits, complex numbers and the like.
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError, *_POLARS_ERRORS):
        cells = pa.array(column.astype(np.float32) if kind == np.float16 else column, from_pandas=True)
        if not isinstance(cells.type, pa.BaseExtensionType) and not pa.types.is_interval(cells.type):
            return pl.Series(name, cells)
    return _as_text(name, column)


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
