"""Adding all of a tree model's effects in one pass. For one row, NumPy's calls cost more than the trees."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.jit import compiled, doubles
from evenscore.core.policy.effects import CategoryEffect, StepEffect


class EffectTable:
    """Gives the bits that adding each effect in turn gives."""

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
