"""Reading the monotone constraints that a model was trained with."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from evenscore.core.data.schema import Feature


def declared_directions(
    constraints: Any, features: Sequence[Feature], scored_class: int, names: Sequence[str] | None = None
) -> tuple[int, ...]:
    """Read constraints as the libraries spell them: in order, by name or position, or either as text.

    ``names`` are the model's own names for the features, where those differ.
    """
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
