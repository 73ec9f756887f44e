"""Giving encoded rows back the values and types that a model was trained on."""

import datetime
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.data.schema import Feature

if TYPE_CHECKING:
    import pandas as pd

INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
"""NumPy's integer types, which hold neither fractions nor missing values."""

_PARSERS: dict[str, Callable[[str], object]] = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
}


def is_integer_type(dtype: str) -> bool:
    """Say whether a pandas type holds integers, with or without missing values."""
    return dtype.lower().partition("[")[0] in INTEGERS


def decode_column(feature: Feature, values: Vector, unseen: Sequence[str], missing: object) -> NDArray[Any]:
    """Return a numeric column as floats, and a categorical one as Python objects.

    An unseen category whose text was not kept, as in a bundle's background rows, counts as missing.
    """
    if feature.categories is None:
        return values.round() if feature.takes.whole else values
    # A negative code counts from the end of this list, which is how an unseen category finds its text.
    texts = [*feature.categories, None, *reversed(unseen)]
    codes = np.where(values >= -len(unseen), values, len(feature.categories)).astype(np.intp) % len(texts)
    lookup = np.full(len(texts), missing, dtype=object)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        if (text := texts[code]) is not None:
            lookup[code] = category_value(feature, text)
    return lookup[codes]


def category_value(feature: Feature, text: str) -> object:
    """Return the text, truth value or number that a category's text stands for."""
    if feature.category_type == "boolean":
        return text.lower() in ("true", "1") if feature.code(text) is not None else text
    if feature.category_type == "number":
        with suppress(ValueError):
            return float(text) if feature.takes.dtype.lower().startswith("float") else int(text)
        with suppress(ValueError):
            return int(number) if (number := float(text)).is_integer() else number
    return text


def decode_frame(
    features: Sequence[Feature], values: Matrix, unseen: Sequence[str], missing: object = np.nan
) -> "pd.DataFrame":
    """Make the frame that a model is handed. ``missing`` serves the features that have no input type."""
    import pandas as pd

    columns = {
        feature.name: _series(feature, encoded, unseen, None if feature.takes.null == "none" else missing)
        for feature, encoded in zip(features, values.T, strict=True)
    }
    return pd.DataFrame(columns)


def in_batches_of_one_type(
    features: Sequence[Feature],
    values: Matrix,
    unseen: Sequence[str],
    predict: Callable[[Matrix], Vector],
    *,
    strict_only: bool = False,
) -> Vector:
    """Predict so that no row's values change the types in which another row is handed over.

    One missing value would turn a column of integers into floats, and 36 into 36.0 in every row. So rows that
    do not fit a column's type go apart. Those that are fractional where trials showed that to do no harm go
    together, and ``strict_only`` leaves them with the rest.
    """
    misfits, harmless = [], np.zeros(len(values), bool)
    for feature, column in zip(features, values.T, strict=True):
        if feature.categories is not None or feature.takes.whole:
            misfits.append(_misfits(feature, column, unseen))
        elif not strict_only:
            harmless |= _misfits(feature, column, unseen)
    if not (misfits := [rows for rows in (*misfits, harmless) if rows.any()]):
        return predict(values)
    _, batches = np.unique(np.packbits(misfits, axis=0), axis=1, return_inverse=True)
    batches = batches.ravel()
    answers = np.concatenate([predict(values[batches == batch]) for batch in range(batches.max() + 1)])
    return answers[batches.argsort(kind="stable").argsort()]


def _misfits(feature: Feature, values: Vector, unseen: Sequence[str]) -> Mask:
    """Say which rows hold a value that the column's type cannot."""
    dtype = feature.takes.dtype
    is_plain = dtype in INTEGERS or dtype == "bool"
    if feature.takes.categorical or not (
        is_plain or is_integer_type(dtype) or feature.category_type != "text"
    ):
        return np.zeros(len(values), bool)
    misfits: Mask = np.isnan(values) & is_plain
    if feature.categories is None:
        return misfits | ~(
            _holds(dtype, values.round() if feature.takes.whole else values) | np.isnan(values)
        )
    for code in np.unique(values[values < 0]).astype(int).tolist() if dtype else ():
        value = category_value(feature, unseen[-1 - code]) if -code <= len(unseen) else math.nan
        if value != value:
            misfits |= (values == code) & is_plain
        elif isinstance(value, str) or (is_integer_type(dtype) and not _holds(dtype, np.array(value, float))):
            misfits |= values == code
    return misfits


def _holds(dtype: str, numbers: Vector) -> Mask:
    limits = np.iinfo(dtype.lower().partition("[")[0])
    holds: Mask = (numbers % 1 == 0) & (numbers >= float(limits.min)) & (numbers < float(limits.max + 1))
    return holds


def _series(feature: Feature, values: Vector, unseen: Sequence[str], missing: object) -> Any:
    import pandas as pd

    if feature.takes.categorical:
        return _categorical(feature, values, unseen)
    decoded = decode_column(feature, values, unseen, missing)
    column = pd.Series(decoded, dtype=decoded.dtype)
    if feature.takes.dtype and not _misfits(feature, values, unseen).any():
        return _cast(column, feature.takes.dtype)
    # Text that happens to be missing in every row of a batch must not pass for numbers.
    return column if feature.category_type == "text" else column.infer_objects()


def _categorical(feature: Feature, values: Vector, unseen: Sequence[str]) -> Any:
    """Keep every category in its place, whichever are in the batch, and put unseen ones after them."""
    import pandas as pd

    known = len(feature.categories or ())
    extra = np.unique(values[(values < 0) & (values >= -len(unseen))])
    codes = np.where(values >= 0, values, -1).astype(np.intp)
    for place, code in enumerate(extra, known):
        codes[values == code] = place
    every = np.concatenate([np.arange(known), extra]).astype(np.float64)
    categories = _series(feature.typed(categorical=False), every, unseen, np.nan)
    places, distinct = pd.factorize(categories)  # Two unseen spellings may mean one number.
    return pd.Categorical.from_codes(np.append(places, -1)[codes], distinct, feature.takes.ordered)


def _cast(column: "pd.Series[Any]", dtype: str) -> Any:
    import pandas as pd

    if dtype == "str":  # Text, as this version of pandas reads it from a file.
        return column.astype(pd.Series([""]).dtype)
    if dtype in _PARSERS:
        return column.map(_PARSERS[dtype], na_action="ignore").astype(object)
    if dtype.startswith("interval"):
        column = column.map(_interval, na_action="ignore")
    return column.astype(pd.api.types.pandas_dtype(dtype))


def _interval(text: str) -> object:
    import pandas as pd

    closed: Any = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
    low, high = map(float, text[1:-1].split(","))
    return pd.Interval(low, high, closed)
