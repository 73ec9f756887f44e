"""Following rows from root to leaf: the way for a few rows, and for trees of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Mask, Matrix
from evenscore.core.compiled import compiled
from evenscore.core.schema import Feature
from evenscore.core.trees.ensemble import Ensemble, Nodes

# Sixteen bytes a node. The right child follows the left one. ``number`` is a numeric split's threshold,
# the place of a categorical split's route, or a leaf's value. A leaf has no child, which is written as 0.
_STEP = np.dtype(
    [
        ("number", np.float64),
        ("child", np.uint32),
        ("column", np.uint16),
        ("missing_right", np.bool_),
        ("categorical", np.bool_),
    ]
)
_WALKERS = 512


class Walk:
    """Moves many (row, tree) pairs down one level at a time, so that none waits for another's memory."""

    def __init__(self, ensemble: Ensemble, features: Sequence[Feature]) -> None:
        nodes, splits, trees = ensemble.nodes, ensemble.splits, len(ensemble.trees)
        steps = np.zeros(len(nodes), _STEP)
        steps["number"] = nodes["value"]

        forks = np.zeros(len(splits), _STEP)
        forks["number"], forks["column"] = splits["threshold"], splits["column"]
        forks["child"], forks["missing_right"] = trees + 2 * np.arange(len(splits)), ~splits["missing_left"]
        self._routes = np.empty(0, np.bool_)
        for column, feature in enumerate(features):
            if feature.categories is not None:
                routes, taken = ensemble.category_routes(column, len(feature.categories))
                which = ensemble.splits_on(column)
                forks["number"][which] = len(self._routes) + taken * routes.shape[1]
                forks["categorical"][which] = True
                self._routes = np.append(self._routes, routes)
        steps[nodes["left"] >= 0] = forks

        children = np.column_stack([splits["left"], splits["right"]])
        self._steps, self._trees = steps[np.append(ensemble.roots, children)], trees

    def add(self, values: Matrix, totals: NDArray[Any]) -> None:
        """Add every tree's leaf to each row's total."""
        _walk(values, self._steps, self._trees, self._routes, totals)


@compiled
def _walk(values: Matrix, steps: Nodes, trees: int, routes: Mask, totals: NDArray[Any]) -> None:
    # Indices are unsigned throughout, which spares a test for negative ones at every use.
    rows, width = values.shape
    cells = values.reshape(-1)
    together = max(1, min(trees, _WALKERS // max(rows, 1)))
    reached = np.empty(together * rows, np.uint32)
    walkers = np.empty(together * rows, np.uint32)
    first_cells = np.empty(together * rows, np.uint32)
    for first in range(0, trees, together):
        group = min(together, trees - first)
        walking = np.uint64(0)
        for tree in range(group):
            for row in range(rows):
                walker = np.uint64(tree * rows + row)
                reached[walker], first_cells[walker], walkers[walking] = first + tree, row * width, walker
                walking += np.uint64(steps[first + tree]["child"] != 0)
        while walking:
            count, walking = walking, np.uint64(0)
            for place in range(count):
                walker = walkers[place]
                step = steps[reached[walker]]
                value = cells[first_cells[walker] + step["column"]]
                if step["categorical"]:
                    right = routes[np.uint64(step["number"] + (value + 1 if value >= 0 else 0))]
                else:
                    right = (value > step["number"]) | (np.isnan(value) & step["missing_right"])
                child = step["child"] + np.uint32(right)
                reached[walker], walkers[walking] = child, walker
                walking += np.uint64(steps[child]["child"] != 0)
        for tree in range(group):
            for row in range(rows):
                totals[row] += steps[reached[np.uint64(tree * rows + row)]]["number"]
