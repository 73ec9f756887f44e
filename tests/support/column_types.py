"""A column of each type that users have, with code that can tell it from the same values in another type."""

import datetime
import decimal
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Schema
from evenscore.core.data.tables import as_table
from evenscore.core.models.registry import adapt_model


@dataclass(frozen=True)
class ColumnType:
    """``role`` is what a model library would take it for. ``use`` is a user's own code for the column."""

    role: str
    make: Callable
    use: Callable


def _drawn(values, dtype=None):
    return lambda random, rows: pd.Series(
        [values[at] for at in random.integers(len(values), size=rows)], dtype=dtype
    )


def _normal(dtype, gaps=0.0):
    return lambda random, rows: (
        pd.Series(random.normal(size=rows).round(3)).mask(random.random(rows) < gaps).astype(dtype)
    )


def _spelling(column):
    """Tell 36 from 36.0, and "a" from " a"."""
    cells = column.astype(object)
    return cells.map(lambda cell: 0 if pd.isna(cell) else zlib.crc32(str(cell).encode()) % 7 / 3 - 1)


def _value(column):
    return column.astype("float64").fillna(0.3).clip(-3, 3)


def _position(column):
    return column.cat.codes / 2


def _days(random, rows):
    return pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=rows), unit="D"))


def _moments(random, rows):
    return _days(random, rows) + pd.to_timedelta(random.integers(86_400, size=rows), unit="s")


_GRADES = pd.CategoricalDtype(["low", "mid", "high", "never drawn"], ordered=True)
TYPES = {
    "float": ColumnType("number", _normal("float64"), _value),
    "float with gaps": ColumnType("number", _normal("float64", 0.1), _value),
    "float32": ColumnType("number", _drawn(np.arange(-64, 64) / 32, "float32"), _value),
    "whole floats": ColumnType("number", _drawn([1.0, 2.0, 5.0]), _spelling),
    "nullable float": ColumnType("number", _normal("Float64", 0.1), _value),
    "codes": ColumnType("number", _drawn([12, 36, 60]), _spelling),
    "counts": ColumnType("number", _drawn(range(500)), lambda column: (column & 3) / 2),
    "uint8": ColumnType("number", _drawn(range(4), "uint8"), _value),
    "nullable integer": ColumnType("number", _drawn([1, 2, 3, None], "Int64"), _spelling),
    "bool": ColumnType("number", _drawn([True, False]), lambda column: (~column).astype(float)),
    "text": ColumnType("text", _drawn(["rent", "own", "Zürich", "a,b"]), _spelling),
    "text with gaps": ColumnType("text", _drawn(["x", "y", "z", np.nan]), _spelling),
    "near spellings": ColumnType("text", _drawn(["a", "A", " a", "a ", "?"]), _spelling),
    "digits": ColumnType("text", _drawn(["007", "07", "12"]), lambda column: column.str.len() - 2.0),
    "yes or no": ColumnType("text", _drawn(["yes", "no"]), lambda column: (column == "yes") * 1.0),
    "category": ColumnType("category", _drawn(["q", "b", "k", None], "category"), _position),
    "ordered": ColumnType("category", _drawn(["low", "mid", "high"], _GRADES), _position),
    "integer category": ColumnType("category", _drawn([30, 10, 20], "category"), _spelling),
    "bands": ColumnType(
        "other", lambda random, rows: pd.Series(pd.cut(random.random(rows), [0, 0.3, 0.6, 1])), _position
    ),
    "object": ColumnType("other", _drawn(["u", "v", None], object), _spelling),
    "string": ColumnType("other", _drawn(["u", "v", None], "string"), _spelling),
    "nullable bool": ColumnType("other", _drawn([True, False, None], "boolean"), _spelling),
    "arrow integer": ColumnType("other", _drawn([4, 5, None], "int64[pyarrow]"), _spelling),
    "long integer": ColumnType("other", _drawn([2**60 + step for step in range(4)]), _spelling),
    "sparse": ColumnType("other", _drawn([0.0, 0.0, 1.5], "Sparse[float]"), _value),
    "decimal": ColumnType("other", _drawn([decimal.Decimal("1.10"), decimal.Decimal("0.25")]), _value),
    "day": ColumnType("other", _days, lambda column: column.dt.dayofweek / 3),
    "moment": ColumnType("other", _moments, lambda column: column.dt.hour / 12),
    "zoned": ColumnType(
        "other",
        lambda random, rows: _moments(random, rows).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda column: column.dt.hour / 12,
    ),
    "date": ColumnType(
        "other",
        _drawn([datetime.date(2024, 1, day) for day in (1, 9, 17)]),
        lambda column: column.map(lambda day: day.day / 9),
    ),
    "duration": ColumnType(
        "other", _drawn(list(pd.to_timedelta([1, 30, 50], unit="h"))), lambda column: column.dt.days
    ),
    "period": ColumnType(
        "other",
        lambda random, rows: _days(random, rows).dt.to_period("M"),
        lambda column: column.dt.month / 2,
    ),
}


def typed_frame(names, rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame({name: TYPES[name].make(random, rows) for name in names})


def own_columns(frame):
    """Prepare the columns as a user's own transformer would."""
    return np.column_stack([np.asarray(TYPES[name].use(frame[name]), float) for name in frame.columns])


def own_function(frame):
    return 1 / (1 + np.exp(-own_columns(frame).sum(axis=1) / np.sqrt(frame.shape[1])))


def json_rows(frame):
    """Give the rows as a client would send them."""

    def cell(value):
        if pd.isna(value):
            return None
        return value.isoformat() if hasattr(value, "isoformat") else value

    records = frame.astype(object).to_dict("records")
    return json.loads(json.dumps([{name: cell(row[name]) for name in row} for row in records], default=str))


def uncorrected_bundle(source, data):
    """Put a model in a bundle as ``fit`` would, without a search."""
    table = as_table(data)
    model = adapt_model(source, table)
    stored, model_hash = describe_model(model)
    values = table.encode(model.features).values[:8]
    background = tuple(map(tuple, np.where(np.isnan(values), None, values).tolist()))
    schema = Schema(model.features, "low")
    return Bundle(Manifest(schema=schema, model=stored, model_hash=model_hash, background=background), model)
