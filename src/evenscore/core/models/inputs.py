"""A model's inputs: finding out what they are, and giving encoded rows the form that it was trained on."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

if TYPE_CHECKING:
    import pandas as pd


def decode_column(feature: Feature, values: Vector, unseen: Sequence[str], missing: object) -> NDArray[Any]:
    """Return a numeric column as it is, and a categorical one as Python objects.

    An unseen category whose text was not kept, as in a bundle's background rows, counts as missing.
    """
    if feature.categories is None:
        return values
    # A negative code counts from the end of this list, which is how an unseen category finds its text.
    texts = [*feature.categories, None, *reversed(unseen)]
    lookup = np.array([missing if text is None else _original(feature, text) for text in texts], dtype=object)
    return lookup[np.where(values >= -len(unseen), values, len(feature.categories)).astype(np.intp)]


def decode_frame(
    features: Sequence[Feature], values: Matrix, unseen: Sequence[str], missing: object = np.nan
) -> "pd.DataFrame":
    import pandas as pd

    columns = {}
    for feature, encoded in zip(features, values.T, strict=True):
        decoded = decode_column(feature, encoded, unseen, missing)
        column = pd.Series(decoded, dtype=decoded.dtype)
        # Text that happens to be missing in every row of a batch must not pass for numbers.
        columns[feature.name] = column if feature.category_type == "text" else column.infer_objects()
    return pd.DataFrame(columns)


def listed_feature(name: str, table: "Table") -> Feature:
    """Describe a feature by the data's values, for a model that takes categories and does not list them."""
    return replace(table, categorical=(name,)).infer_feature(name)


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


def feature_names(
    names: Sequence[str] | None, count: int, table: "Table", not_features: Collection[str]
) -> list[str]:
    """Return a model's own names for its features, or else the table's remaining columns, in order."""
    if names is not None:
        return [str(name) for name in names]
    remaining = [feature.name for feature in table.infer_features(without=not_features)]
    if len(remaining) != count:
        raise InputError(
            f"The model takes {count} features and does not know their names, and the data has "
            f"{len(remaining)} to offer: {listing(remaining)}. Leave the others out with --drop, "
            "or train on a data frame."
        )
    return remaining


def _original(feature: Feature, text: str) -> object:
    if feature.category_type == "text":
        return text
    if feature.category_type == "boolean":
        return text.lower() in ("true", "1")
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if number.is_integer() else number
