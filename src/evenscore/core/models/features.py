"""A model's features: which columns it takes, their categories and directions, and the frame it is handed."""

import datetime
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.data.names import find_rewritten_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.models.model import Classes, ScoredClass

if TYPE_CHECKING:
    import pandas as pd

    from evenscore.core.data.tables import Table

INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
"""NumPy's integer types, which hold neither fractions nor missing values."""

_PARSERS: dict[str, Callable[[str], object]] = {
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
}


def categorical_feature(name: str, categories: Sequence[Any]) -> Feature:
    """Describe a feature by the categories that a model was trained on."""
    known = [
        category
        for category in np.asarray(categories, dtype=object)
        if category is not None and category == category
    ]
    if known and all(isinstance(category, bool | np.bool_) for category in known):
        return Feature(name, tuple(str(category).lower() for category in known), "boolean")
    if known and all(isinstance(category, int | float | np.number) for category in known):
        return Feature(name, tuple(str(category).removesuffix(".0") for category in known), "number")
    return Feature(name, tuple(map(str, known)))


def with_spelling_rule(feature: Feature, table: "Table") -> Feature:
    """Decide whether other spellings find the categories that a model has recorded.

    A column that respells every category, as an export in capitals does, is matched, with a warning. One
    that also has the model's own spellings is taken as written, as the model itself would take it.
    """
    if feature.categories is None or feature.category_type != "text" or not table.has(feature.name):
        return feature
    texts = set(table.column(feature.name).unique().drop_nulls().cast(str))
    loose = Feature(feature.name, feature.categories)
    respelt = sorted(text for text in texts.difference(feature.categories) if loose.code(text) is not None)
    if not respelt:
        return feature
    is_matched = texts.isdisjoint(feature.categories)
    outcome = "is taken for the model's own" if is_matched else "is an unseen category, as it is to the model"
    warn(
        f"The column {feature.name!r} spells categories otherwise than in the model's training, such as "
        f"{listing(respelt, most=3)}. Each such spelling {outcome}."
    )
    if feature.takes.loose == is_matched:
        return feature
    return feature.typed(dtype=feature.takes.dtype or "str", loose=is_matched)


def header_for(name: str, table: "Table") -> str:
    """Return a model's name for a feature, or the table's if the library has rewritten its punctuation."""
    return name if table.has(name) else find_rewritten_name(name, table.columns) or name


def feature_names(
    names: Sequence[str] | None, count: int, table: "Table", not_features: Collection[str]
) -> list[str]:
    """Return the names of a model's features, or else the table's remaining columns, in order."""
    if names is not None:
        found = [header_for(str(name), table) for name in names]
        return found if len(set(found)) == len(found) else [str(name) for name in names]
    remaining = table.feature_headers(without=not_features)
    if len(remaining) != count:
        raise InputError(
            f"The model takes {count} features and does not know their names, and the data has "
            f"{len(remaining)} to offer: {listing(remaining)}. Leave the others out with --drop, "
            "or train on a data frame."
        )
    return remaining


def offered_columns(table: "Table", not_features: Collection[str]) -> list[str]:
    """List what a model without names is handed: the remaining columns, but for lists and other objects."""
    from evenscore.core.data.tables.cells import is_scalar

    headers = table.feature_headers(without=not_features)
    if not (headers := [header for header in headers if is_scalar(table.frame[header].dtype)]):
        raise InputError("No column is left to give to the model. Give data with features, or --drop fewer.")
    return headers


def declared_directions(
    constraints: Any,
    features: Sequence[Feature],
    scored_class: ScoredClass,
    names: Sequence[str] | None = None,
) -> tuple[int, ...]:
    """Read constraints as the libraries spell them: in order, by name or position, or either as text.

    ``names`` are the model's own names for the features, where those differ.
    """
    if isinstance(scored_class, Classes):  # A class's share of rising sums may fall.
        return (0,) * len(features)
    if isinstance(constraints, str):
        pairs = re.findall(r"([^,(\[]+):\s*([+-]?\d)", constraints)
        constraints = {key.strip(): way for key, way in pairs} or re.findall(r"[+-]?\d", constraints)
    if not isinstance(constraints, Mapping):
        constraints = dict(enumerate(() if constraints is None else constraints))
    ways = {str(key): int(way) * (1 if scored_class else -1) for key, way in constraints.items()}
    return tuple(
        ways.get(name, ways.get(str(column), 0)) if feature.categories is None else 0
        for column, (feature, name) in enumerate(
            zip(features, names or [f.name for f in features], strict=True)
        )
    )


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
