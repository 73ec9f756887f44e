"""A bundle's rows as msgspec types, which decode most requests and describe them in the OpenAPI document."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta
from msgspec.structs import astuple

from evenscore.core.data.schema import Feature, Rows

from .binding import Binder
from .reader import MAX_TEXT_LENGTH

Scalar: TypeAlias = float | int | str | bool | None

_Text: TypeAlias = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
_Group: TypeAlias = _Text | int | float | bool | None

Ids: TypeAlias = Annotated[
    list[_Text | int | float], Meta(description="One for each row, by which the monitor and the log know it.")
]
SentGroups: TypeAlias = Annotated[
    list[_Group | dict[str, _Group]],
    Meta(description="Each row's protected group, or {attribute: group}. It never changes a score."),
]


@lru_cache(maxsize=8)  # The formats share one type, and so one name in the document.
def row_type(features: tuple[Feature, ...]) -> Any:
    """Make the type of a row that has exactly the bundle's own names and categories."""
    if not all(msgspec.json.encode(feature.name) == f'"{feature.name}"'.encode() for feature in features):
        return dict[str, Scalar]  # No struct can have a name that JSON must escape.
    names = {f"feature_{column}": feature.name for column, feature in enumerate(features)}
    cells = list(zip(names, map(_cell_type, features), strict=True))
    return msgspec.defstruct("Row", cells, rename=names, forbid_unknown_fields=True, gc=False)


def rows_type(row: Any, max_rows: int) -> Any:
    return Annotated[list[row], Meta(min_length=1, max_length=max_rows)]


def bind_typed(binder: Binder, rows: Sequence[Any]) -> Rows:
    """Bind rows that were decoded as a ``row_type``."""
    if isinstance(rows[0], dict):
        return binder.records(rows)
    cells: list[Any] = []
    for row in rows:
        cells += astuple(row)
    return binder.flat(cells)


def example_row(features: Sequence[Feature]) -> dict[str, Any]:
    return {feature.name: feature.categories[0] if feature.categories else 1 for feature in features}


def _cell_type(feature: Feature) -> Any:
    if feature.categories is None:
        return float | str | bool | None
    known = Meta(description=f"Known categories: {', '.join(feature.categories)}.")
    if feature.categories and feature.category_type == "text":
        # A literal decodes to the string that it was declared with, which is neither copied nor hashed.
        return Annotated[Literal[feature.categories] | None, known]
    return Annotated[Scalar, known]
