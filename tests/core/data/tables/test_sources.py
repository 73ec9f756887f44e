"""Every type of pandas and Polars column is read, or does no harm when it is unused."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from support.column_types import TYPES, typed_frame

ODD_PANDAS = {
    "half": np.array([1, 2], np.float16),
    "complex": [1j, 2],
    "huge": [10**30, 1],
    "mixed": [1, "a"],
    "lists": [[1], [2, 3]],
    "dicts": [{"a": 1}, {"b": "c"}],
    "arrays": [np.zeros((2, 2)), np.ones(3)],
    "bytes": [b"\xff", b"a"],
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "objects": [object(), print],
    "nothing": [None, None],
    "no time": [pd.NaT, pd.NaT],
    "intervals": pd.interval_range(0, 2),
    "offsets": [pd.DateOffset(months=1), None],
    "mixed categories": pd.Categorical([1, "a"]),
    "no categories": pd.Categorical([None, None]),
    "time categories": pd.Categorical(pd.to_datetime(["2024-01-01", None])),
    "fixed offset": pd.to_datetime(["2024-01-01T00:00+05:30"] * 2),
    "big-endian": np.array([1, 2], ">i4"),
    "lone surrogate": pd.Series(["\ud800", "a"], dtype=object),
}
ODD_POLARS = [
    pl.Series("list", [[1], [2, 3]]),
    pl.Series("array", [[1], [2]], pl.Array(pl.Int8, 1)),
    pl.Series("struct", [{"a": 1}, {"a": 2}]),
    pl.Series("binary", [b"\xff", b"a"]),
    pl.Series("object", [object(), object()], pl.Object),
    pl.Series("null", [None, None]),
    pl.Series("int128", [2**100, 1], pl.Int128),
    pl.Series("decimal", [Decimal("1.5"), None]),
    pl.Series("time", [datetime.time(1), None]),
    pl.Series("duration", [datetime.timedelta(1), None]),
    pl.Series("enum", ["a", None], pl.Enum(["b", "a"])),
]
FRAMES = {
    **{name: lambda name=name: typed_frame([name], 2, 0) for name in TYPES},
    **{name: lambda name=name: pd.DataFrame({name: ODD_PANDAS[name]}) for name in ODD_PANDAS},
    **{f"Polars {column.name}": column.to_frame for column in ODD_POLARS},
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_column_is_a_feature_or_is_refused_by_name_and_never_spoils_another(kind):
    frame = FRAMES[kind]()
    (name,) = frame.columns
    table = as_table(
        frame.assign(x=[1, 2]) if hasattr(frame, "assign") else frame.with_columns(x=pl.Series([1, 2]))
    )
    assert table.take(np.array([1])).encode([Feature("x")]).values.tolist() == [[2]]
    if table.frame[name].dtype.is_nested() or table.frame[name].dtype in (pl.Binary, pl.Object):
        with pytest.raises(InputError, match=f"'{name}' holds values of the type"):
            table.infer_feature(name)
    else:
        rows = table.encode([table.infer_feature(name)])
        assert not rows.unseen
        assert np.isnan(rows.values[:, 0]).tolist() == [bool(np.all(pd.isna(cell))) for cell in frame[name]]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_long_column_is_encoded_as_a_short_one_is(dtype):
    cells, city = ["b", None, "c", " A", "NA", "a"], [Feature("city", ("a", "b"))]
    short, long = (as_table(pd.DataFrame({"city": cells * n}, dtype=dtype)).encode(city) for n in (1, 1000))
    np.testing.assert_array_equal(short.values[:, 0], [1, np.nan, -1, 0, np.nan, 0])
    np.testing.assert_array_equal(long.values, np.tile(short.values, (1000, 1)))
