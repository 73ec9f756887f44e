"""Effect compression: what is added to the margin for one driver's own, untransformed value."""

from functools import cached_property
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector


class StepEffect(Struct, frozen=True, dict=True, tag="step"):
    """``offsets[i]`` for ``edges[i − 1] < value ≤ edges[i]``, as a tree would split."""

    column: int
    edges: tuple[float, ...]
    offsets: tuple[float, ...]
    missing: float = 0.0

    @cached_property
    def _lookup(self) -> tuple[Vector, Vector]:
        # NaN sorts after infinity, and so lands on the last offset.
        return np.array([*self.edges, np.inf]), np.array([*self.offsets, self.missing])

    def __call__(self, values: Vector) -> Vector:
        edges, offsets = self._lookup
        return offsets[edges.searchsorted(values)]


class CurveEffect(Struct, frozen=True, dict=True, tag="curve"):
    """Straight lines through ``(knots, offsets)``, level beyond the ends. For models that are not trees."""

    column: int
    knots: tuple[float, ...]
    offsets: tuple[float, ...]
    missing: float = 0.0

    @cached_property
    def _lookup(self) -> tuple[Vector, Vector]:
        return np.array(self.knots), np.array(self.offsets)

    def __call__(self, values: Vector) -> Vector:
        return np.where(np.isnan(values), self.missing, np.interp(values, *self._lookup))


class CategoryEffect(Struct, frozen=True, dict=True, tag="category"):
    """One offset for each category. An unseen category counts as missing."""

    column: int
    offsets: tuple[float, ...]
    missing: float = 0.0

    @cached_property
    def _lookup(self) -> Vector:
        return np.array([*self.offsets, self.missing])

    def __call__(self, values: Vector) -> Vector:
        offsets: Vector = self._lookup[np.fmax(values, -1).astype(np.intp)]
        return offsets


Effect: TypeAlias = StepEffect | CurveEffect | CategoryEffect
