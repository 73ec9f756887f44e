"""Which columns a model takes, which categories it knows, and which way each may move its score."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from evenscore.core.data.names import find_rewritten_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import EvenscoreWarning, InputError, listing
from evenscore.core.models.model import Classes, ScoredClass

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table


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
    warnings.warn(
        f"The column {feature.name!r} spells categories otherwise than in the model's training, such as "
        f"{listing(respelt, most=3)}. Each such spelling {outcome}.",
        EvenscoreWarning,
        stacklevel=2,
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
