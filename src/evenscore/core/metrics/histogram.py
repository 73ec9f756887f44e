"""Histograms that keep the mean, and so keep W1 except in cells where two distribution functions cross.

Histograms on one grid add up, across time, partitions and machines.
"""

import numpy as np

from evenscore.core.arrays import Indices, Vector


def split_linearly(grid: Vector, values: Vector) -> tuple[Indices, Vector]:
    """Return the grid point below each value, and the share of the value's weight that goes to the next.

    The grid ascends and has two points or more. A value beyond it goes to the nearer end.
    """
    lower = np.searchsorted(grid[1:-1], values, side="right")
    return lower, ((values - grid[lower]) / np.diff(grid)[lower]).clip(0, 1)


def linear_histogram(grid: Vector, values: Vector, weights: Vector | None = None) -> Vector:
    """Split each value's weight between its two neighbouring grid points, and sum at each point."""
    return _sum_shares(*split_linearly(grid, values), 1.0 if weights is None else weights, len(grid))


def even_histogram(grid: Vector, values: Vector, weights: Vector) -> Vector:
    """Make the ``linear_histogram`` on a grid of equal steps, where cells are found without a search."""
    cells = len(grid) - 1
    positions = (values.clip(grid[0], grid[-1]) - grid[0]) * (cells / (grid[-1] - grid[0]))
    lower = np.minimum(positions.astype(np.intp), cells - 1)
    return _sum_shares(lower, np.minimum(positions - lower, 1), weights, len(grid))


def _sum_shares(lower: Indices, upper_share: Vector, weights: Vector | float, points: int) -> Vector:
    below = weighted_counts(lower, weights * (1 - upper_share), points)
    return below + weighted_counts(lower + 1, weights * upper_share, points)


def weighted_counts(cells: Indices, weights: Vector | None, count: int) -> Vector:
    """Sum the weights, or count the rows, in each of ``count`` cells. ``np.bincount`` may give integers."""
    return np.bincount(cells, weights, count).astype(np.float64, copy=False)
