"""Following rows from root to leaf: the way for a few rows, and for trees of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.jit import compiled
from evenscore.core.models.trees.ensemble import Ensemble, Nodes

# Sixteen bytes a node. The right child follows the left one, and a leaf is its own left child.
# A categorical split has the place of its route for a threshold.
_STEP = np.dtype(
    [
        ("threshold", np.float64),
        ("left", np.uint32),
        ("column", np.uint16),
        ("missing_right", np.uint8),
        ("categorical", np.bool_),
    ]
)
_LARGEST = float(np.finfo(np.float64).max)
_WALKERS = 256  # Few enough that their rows stay in the nearest cache.
_STRIDE = 4  # Levels between looks at who has arrived.


class Walk:
    """Moves many (row, tree) pairs down one level at a time, so that none waits for another's memory."""

    def __init__(self, ensemble: Ensemble, features: Sequence[Feature]) -> None:
        nodes, splits, self._trees = ensemble.nodes, ensemble.splits, len(ensemble.trees)
        forks = np.zeros(len(splits), _STEP)
        forks["threshold"], forks["column"] = splits["threshold"].clip(max=_LARGEST), splits["column"]
        forks["left"] = self._trees + 2 * np.arange(len(splits))
        forks["missing_right"] = ~splits["missing_left"]
        self._routes = np.empty(0, np.bool_)
        for column, feature in enumerate(features):
            if feature.categories is not None:
                routes, taken = ensemble.category_routes(column, len(feature.categories))
                which = ensemble.splits_on(column)
                forks["threshold"][which] = len(self._routes) + taken * routes.shape[1]
                forks["categorical"][which], forks["missing_right"][which] = True, False
                self._routes = np.append(self._routes, routes)

        order = np.append(ensemble.roots, np.column_stack([splits["left"], splits["right"]]))
        is_split = nodes["left"] >= 0
        self._steps = np.zeros(len(order), _STEP)
        self._steps["threshold"], self._steps["left"] = np.inf, np.arange(len(order))
        self._steps[is_split[order]] = forks[np.cumsum(is_split)[order[is_split[order]]] - 1]
        self._leaves = nodes["value"][order]

    def add(self, values: Matrix, totals: NDArray[Any]) -> None:
        """Add every tree's leaf to each row's total. The rows must be C-contiguous doubles."""
        _walk(self._steps, self._leaves, self._trees, self._routes, values.ravel(), totals)


@compiled
def _walk(
    steps: Nodes, leaves: Vector, trees: int, routes: Mask, cells: Vector, totals: NDArray[Any]
) -> None:
    # Indices are unsigned throughout, which spares a test for negative ones at every use.
    rows, has_routes = len(totals), len(routes) > 0
    width = len(cells) // max(rows, 1)
    # NaN is above no threshold, so it goes left. Splits that send it right read a copy where it is infinite.
    to_copy = np.uint32(0 if np.isfinite(cells.sum()) else len(cells))
    if to_copy:
        originals, cells = cells, np.empty(2 * len(cells), np.float64)
        for cell, value in enumerate(originals):
            cells[cell] = _LARGEST if value > _LARGEST else value
            cells[cell + to_copy] = np.inf if np.isnan(value) else cells[cell]

    state = np.empty((4, _WALKERS), np.uint32)
    walkers, places, first_cells, reached = state[0], state[1], state[2], state[3]
    tree = row = 0
    for first in range(0, trees * rows, _WALKERS):
        count = walking = np.uint64(min(_WALKERS, trees * rows - first))
        for at in range(count):
            walkers[at], places[at], first_cells[at] = at, tree, row * width
            tree, row = (tree, row + 1) if row + 1 < rows else (tree + 1, 0)
        while walking:
            for _ in range(_STRIDE):
                for at in range(walking):
                    step = steps[places[at]]
                    value = cells[first_cells[at] + step["column"] + to_copy * step["missing_right"]]
                    if has_routes and step["categorical"]:
                        right = routes[np.uint64(step["threshold"] + (value + 1 if value >= 0 else 0))]
                    else:
                        right = value > step["threshold"]
                    places[at] = step["left"] + right
            looked_at, walking = walking, np.uint64(0)
            for at in range(looked_at):
                walker, place = walkers[at], places[at]
                reached[walker] = place
                walkers[walking], places[walking], first_cells[walking] = walker, place, first_cells[at]
                walking += np.uint64(steps[place]["left"] != place)
        target = first % rows
        for at in range(count):
            totals[np.uint64(target)] += leaves[reached[at]]
            target = target + 1 if target + 1 < rows else 0
