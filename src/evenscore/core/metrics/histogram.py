"""Histograms that keep the mean, and so keep W1 except in cells where two distribution functions cross.

Histograms on one grid add up, across time, partitions and machines.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Indices, Vector


@dataclass(frozen=True)
class Binned:
    """Where values fall on the ascending points ``support``.

    ``cells`` has the point at or below each value, and ``upper_shares`` the part of its weight that goes to
    the next point. That is None if every value is itself a point.
    """

    support: Vector
    values: Vector
    cells: Indices
    upper_shares: Vector | None

    @classmethod
    def exactly(cls, values: Vector) -> "Binned":
        support, cells = np.unique(values, return_inverse=True)
        return cls(support, values, cells, None)

    @classmethod
    def on(cls, grid: Vector, values: Vector, *, even: bool = False) -> "Binned":
        """Place values on two points or more. One beyond them goes to the nearer end.

        On a grid of ``even`` steps, the cells are found without a search.
        """
        if even:
            positions = (values.clip(grid[0], grid[-1]) - grid[0]) * ((len(grid) - 1) / (grid[-1] - grid[0]))
            cells = np.minimum(positions.astype(np.intp), len(grid) - 2)
            return cls(grid, values, cells, np.minimum(positions - cells, 1))
        cells = np.searchsorted(grid[1:-1], values, side="right")
        return cls(grid, values, cells, ((values - grid[cells]) / np.diff(grid)[cells]).clip(0, 1))

    def take(self, rows: Indices) -> "Binned":
        shares = None if self.upper_shares is None else self.upper_shares[rows]
        return Binned(self.support, self.values[rows], self.cells[rows], shares)

    def histogram(self, weights: Vector) -> Vector:
        points = len(self.support)
        if self.upper_shares is None:
            return weighted_counts(self.cells, weights, points)
        below = weighted_counts(self.cells, weights * (1 - self.upper_shares), points)
        return below + weighted_counts(self.cells + 1, weights * self.upper_shares, points)


def score_grid(low: float, high: float, quantiles: Vector, cut_offs: Sequence[float | None]) -> Vector:
    """Place points at the scores' quantiles, for ranks and ties, and as many evenly over their range, for W1.

    A point on each side of a cut-off, which is 0.5 if None, keeps any score from being split across it.
    """
    if low == high:
        return np.array([low, low + max(abs(low), 1)])
    cuts = np.array([0.5 if cut is None else cut for cut in cut_offs])
    edges = np.concatenate([np.nextafter(cuts, -np.inf), cuts, np.nextafter(cuts, np.inf)]).clip(low, high)
    return np.unique(np.concatenate([np.linspace(low, high, len(quantiles)), quantiles, edges]))


def weighted_counts(cells: Indices, weights: Vector | None, count: int) -> Vector:
    """Sum the weights, or count the rows, in each of ``count`` cells. ``np.bincount`` may give integers."""
    return np.bincount(cells, weights, count).astype(np.float64, copy=False)
