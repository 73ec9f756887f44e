"""Whatever a Python caller passes as data."""

import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.data.tables.files import TableFile
from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError, listing


def as_table(data: Any) -> Table:
    """Take a path, a ``TableFile``, or pandas, Polars, Arrow or NumPy data, or a dict of columns."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | Path | TableFile):
        file = data if isinstance(data, TableFile) else TableFile(Path(data))
        table = file.read()
        return table if table.notation else replace(table, path=file.path)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return _from_pandas(data)
    if isinstance(data, pl.LazyFrame):
        return Table(data.collect())
    if isinstance(data, pl.DataFrame):
        return Table(data)
    try:
        arrow = sys.modules.get("pyarrow")
        if isinstance(data, Mapping) or (arrow and isinstance(data, arrow.Table | arrow.RecordBatch)):
            return Table(pl.DataFrame(data, strict=False))
        if isinstance(data, list) and data and isinstance(data[0], Mapping):
            return Table(pl.DataFrame(data, strict=False, infer_schema_length=None))
        return _from_array(np.asarray(data, dtype=object if isinstance(data, list) else None))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The data cannot be made into a table: {error}") from error


def _from_pandas(frame: Any) -> Table:
    from evenscore.core.data.tables.pandas_columns import from_pandas

    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The frame has more than one column called {listing(repeated)}. Rename them.")
    columns = {name: column for name, (_, column) in zip(names, frame.items(), strict=True)}
    return Table(
        pl.DataFrame([from_pandas(name, column) for name, column in columns.items()]),
        categorical=[name for name, column in columns.items() if column.dtype.name == "category"],
        positional=list(frame.columns) == list(range(len(names))),
        source=frame,
    )


def _from_array(array: Any) -> Table:
    from evenscore.core.data.tables.pandas_columns import from_pandas

    if array.ndim != 2:
        raise InputError(
            f"The data has the shape {array.shape}. Give a file's path, a pandas or Polars frame, "
            "or an array with one row for each person."
        )
    return Table(
        pl.DataFrame([from_pandas(f"x{at}", column) for at, column in enumerate(array.T)]), positional=True
    )
