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
    lower, upper_share = split_linearly(grid, values)
    whole = 1.0 if weights is None else weights
    below = weighted_counts(lower, whole * (1 - upper_share), len(grid))
    return below + weighted_counts(lower + 1, whole * upper_share, len(grid))


def weighted_counts(cells: Indices, weights: Vector, count: int) -> Vector:
    """Sum the weights in each of ``count`` cells. ``np.bincount`` gives integers for no rows."""
    return np.bincount(cells, weights, count).astype(np.float64, copy=False)
