"""Partial dependence: a model's average prediction as one feature varies."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.models.model import Model

BATCH_VALUES = 4_000_000  # The most numbers, rows times features, that go to a model in one call.
_MOST_STEPS = 512


@dataclass(frozen=True)
class Cells:
    """A feature's values in a few cells: a value from the data for each cell, and each row's cell."""

    points: Vector
    index: Indices


def feature_cells(model: Model, column_values: Vector, column: int, *, most: int = 100) -> Cells:
    """Gather a feature's values into cells within which the model changes little or not at all.

    Categories, few distinct numbers and the steps of a tree model are kept exactly. Other numbers go into
    about ``most`` cells. Missing values have the last cell.
    """
    missing = np.isnan(column_values)
    present = np.sort(column_values[~missing])
    edges = distinct = np.unique(present)
    if model.features[column].categories is None and len(distinct) > most:
        steps = model.thresholds(column)
        if steps is not None and len(steps) <= _MOST_STEPS:
            edges = steps
        else:  # Quantiles of the distinct values as well, since most rows may share one value.
            half = most // 2
            edges = np.union1d(_spaced(present, half, 0.0), _spaced(distinct, half, 0.5))

    ends = np.unique(np.append(np.searchsorted(present, edges, side="right"), len(present)))
    ends = ends[ends > 0]
    points = present[(np.append(0, ends)[:-1] + ends - 1) // 2]
    index = np.searchsorted(present[ends - 1], column_values)  # NaN sorts last.
    return Cells(np.append(points, np.nan) if missing.any() else points, index)


def _spaced(ordered: Vector, count: int, offset: float) -> Vector:
    return ordered[((np.arange(count) + offset) / count * len(ordered)).astype(np.intp)]


def systematic_sample(weights: Vector, size: int, random: np.random.Generator) -> Indices:
    """Draw rows at even steps through their cumulative weight. A heavy row may be drawn several times."""
    cumulative = np.cumsum(weights)
    steps = (np.arange(size) + random.uniform(0.01, 0.99)) / size
    rows: Indices = np.searchsorted(cumulative, steps * cumulative[-1])
    return rows


def draw_rows(weights: Vector, size: int, random: np.random.Generator) -> Indices:
    """Draw rows that stand for the weighted population, whatever order it is in."""
    order = random.permutation(len(weights))
    return order[systematic_sample(weights[order], size, random)]


def draw_background(values: Matrix, weights: Vector, size: int, seed: int) -> Matrix:
    return values[draw_rows(weights, min(size, len(values)), np.random.default_rng(seed))]


def individual_dependence(model: Model, background: Matrix, column: int, grid: Vector) -> Matrix:
    """Return ``Model.sweep``, shape (grid, rows), in batches that fit in memory."""
    step = max(1, BATCH_VALUES // background.size)
    batches = range(0, len(grid), step)
    return np.concatenate([model.sweep(background, column, grid[start : start + step]) for start in batches])
