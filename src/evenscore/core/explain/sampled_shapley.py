"""Shapley values of any model against a population, from a few of its rows and a correction for the rest.

A sample of background rows errs mostly in each feature's own average effect. That average is cheap to measure
on the whole population, so the sample is weighted to match it, and what still differs is added back. For an
additive model nothing else matters: one background row then gives exact values.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.schema import Rows
from evenscore.core.explain.dependence import BATCH_VALUES, draw_rows, feature_cells
from evenscore.core.models.model import Model
from evenscore.core.models.trees.kernel import blocks


class _Effort(NamedTuple):
    background_rows: int
    additivity_trials: int
    exact_points: int  # Values of all features together at which an additive model is measured.
    points: int  # For any other model: values of each feature,
    anchors: int  # and rows to put them into.


_LOCAL, _REMOTE = _Effort(256, 1000, 400_000, 128, 8), _Effort(64, 250, 4000, 32, 4)
_ROUNDING = 1e-4  # As a share of the margins' spread. Models in single precision need this much.
_RIDGE = 0.05


def summarize(model: Model, rows: Rows, weights: Vector, seed: int) -> dict[str, NDArray[Any]] | None:
    """Choose background rows, their weights, and the order in which each takes on a person's values."""
    random, values, effort = np.random.default_rng(seed), rows.values, _REMOTE if model.remote else _LOCAL
    width, weights = values.shape[1], weights / weights.sum()
    categorical = [feature.categories is not None for feature in model.features]
    storable = weights * ~(values[:, categorical] < 0).any(axis=1)  # An unseen category has no lasting code.
    if not storable.any():
        return None
    additive = _is_additive(model, rows, random, effort.additivity_trials)
    size = 1 if additive else effort.background_rows
    background = values[draw_rows(storable, size, random)]

    anchors = background[: effort.anchors]
    most = max(effort.exact_points // width, 2) if additive else effort.points
    excess = np.empty((size, width))  # Of each background value's own effect over the population's average.
    for column in range(width):
        cells = feature_cells(model, values[:, column], column, most=most)
        grid = np.append(background[:, column], cells.points)
        effects = _own_effects(model, Rows(anchors, rows.unseen), column, grid)
        excess[:, column] = effects[:size] - effects[size:] @ np.bincount(cells.index, weights)

    shares = _balancing_weights(excess)
    turns = random.permuted(np.tile(np.arange(width), (size, 1)), axis=1)
    if not additive:  # Playing each order backwards too is exact for interactions of two features.
        background, shares = np.tile(background, (2, 1)), np.tile(shares / 2, 2)
        excess, turns = np.tile(excess, (2, 1)), np.vstack([turns, width - 1 - turns])
    return {
        "rows": background,
        "weights": shares,
        "turns": turns.astype(np.uint16),
        "offsets": shares @ excess,
    }


def _is_additive(model: Model, rows: Rows, random: np.random.Generator, trials: int) -> bool:
    """See whether two rows that swap some of their values keep the sum of their margins."""
    first, second = rows.values[random.integers(len(rows), size=(2, trials))]
    swapped = random.random(first.shape) < 0.5
    mixes = [first, second, np.where(swapped, second, first), np.where(swapped, first, second)]
    margins = model.margins(np.concatenate(mixes), rows.unseen).reshape(4, trials)
    return bool(abs([1, 1, -1, -1] @ margins).max() <= _ROUNDING * margins.std())


def _own_effects(model: Model, anchors: Rows, column: int, grid: Vector) -> Vector:
    effects = np.empty(len(grid))
    for block in blocks(len(grid), max(1, BATCH_VALUES // anchors.values.size)):
        changed = np.tile(anchors.values, (len(grid[block]), 1))
        changed[:, column] = grid[block].repeat(len(anchors))
        effects[block] = model.margins(changed, anchors.unseen).reshape(-1, len(anchors)).mean(axis=1)
    return effects


def _balancing_weights(excess: Matrix) -> Vector:
    """Weigh rows, as evenly as can be, so that each column's average is close to zero."""
    size, means = len(excess), excess.mean(axis=0)
    spread = excess - means
    ridge = _RIDGE * size * (spread.var(axis=0).mean() + 1e-12) * np.eye(len(means))
    weights: Vector = 1 / size - spread @ np.linalg.solve(spread.T @ spread + ridge, means)
    return weights


class SampledShapley:
    """Shares out ``margin(row) − mean(margin(population))``, from what ``summarize`` gave."""

    def __init__(self, model: Model, summary: Mapping[str, NDArray[Any]]) -> None:
        self._model, self._background = model, summary["rows"]
        self._weights, self._offsets = summary["weights"], summary["offsets"]
        self._turns: Indices = summary["turns"].astype(np.intp)

    def __call__(self, rows: Rows) -> Matrix:
        (size, width), shares = self._background.shape, np.tile(self._offsets, (len(rows), 1))
        steps = np.arange(width + 1)[:, None]
        for part in blocks(size, max(1, BATCH_VALUES // (width * (width + 1)))):
            turns, background = self._turns[part], self._background[part]
            taken = turns[:, None] < steps  # Shape (background rows, steps, features).
            for block in blocks(len(rows), max(1, BATCH_VALUES // taken.size)):
                mixes = np.where(taken, rows.values[block, None, None], background[:, None])
                margins = self._model.margins(mixes.reshape(-1, width), rows.unseen).reshape(mixes.shape[:3])
                gains = np.take_along_axis(np.diff(margins), turns[None], axis=2)
                shares[block] += (gains * self._weights[part, None]).sum(axis=1)
        return shares
