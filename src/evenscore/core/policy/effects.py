"""Effect compression: what is added to the margin for one driver's own, untransformed value."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.jit import compiled, doubles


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


class EffectTable:
    """Adds all of a tree model's effects in one pass, with the bits that adding each in turn gives.

    For one row, NumPy's calls would cost more than the trees.
    """

    def __init__(self, effects: Sequence[StepEffect | CategoryEffect]) -> None:
        spans, edges, offsets = [], list[float](), list[float]()
        for step in map(_as_steps, effects):
            spans.append((step.column, len(edges), len(step.edges) + 2))
            edges += (*step.edges, np.inf, np.nan)
            offsets += (*step.offsets, step.missing)
        self._last_column = max(effect.column for effect in effects)
        self._add = partial(_add, np.array(spans, np.intp), np.array(edges), np.array(offsets, np.float64))
        assert len(edges) == len(offsets)

    def added(self, margins: Vector, values: Matrix) -> Vector:
        totals = np.array(margins, np.float64)
        if totals.shape != values.shape[:-1] or values.shape[1] <= self._last_column:
            raise ValueError(f"Rows of the shape {values.shape} do not suit these effects and margins.")
        self._add(doubles(values), totals)
        return totals


def _as_steps(effect: StepEffect | CategoryEffect) -> StepEffect:
    """Give each code a step of its own. Those of unseen categories are negative."""
    if isinstance(effect, StepEffect):
        return effect
    offsets = (effect.missing, *effect.offsets, effect.missing)
    return StepEffect(effect.column, tuple(range(-1, len(effect.offsets))), offsets, effect.missing)


@compiled
def _add(spans: Indices, edges: Vector, offsets: Vector, values: Matrix, totals: Vector) -> None:
    """Bisect a block of rows side by side, so that none waits for another's comparison."""
    places = np.empty(64, np.uint64)
    for start in range(0, len(totals), len(places)):
        rows = min(len(places), len(totals) - start)
        for span in range(len(spans)):
            cells, count = values[start:, spans[span, 0]], spans[span, 2]
            for row in range(rows):
                places[row] = spans[span, 1]
            while count > 1:
                half = np.uint64(count >> 1)
                for row in range(rows):  # NaN is at or below no edge, and so ends on the last offset.
                    is_above = not cells[row] <= edges[places[row] + half - np.uint64(1)]
                    places[row] += half * np.uint64(is_above)
                count -= count >> 1
            for row in range(rows):
                totals[np.uint64(start + row)] += offsets[places[row]]
