"""Applying every split to a whole block of rows at once: the way for batches, when trees are small.

Each row is first reduced to bytes, called lanes, such that any split is ``lane & mask > cut``. A numeric
column's lane holds the value's rank among 255 of the column's thresholds, and a categorical column's lane
holds the outcomes of eight splits. A row's place in a tree is a byte too: going left keeps it, and going
right at a tree's n-th split makes it n. So a split is a few byte operations with no branch, which the
processor does for 16 to 64 rows at a time, and a tree costs the same however many columns there are.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.jit import compiled
from evenscore.core.models.trees.ensemble import Ensemble, Nodes

Lanes: TypeAlias = NDArray[np.uint8]

MOST_LEAVES = 256
_RANKS = 255
_ROW_MULTIPLE = 64  # Lanes are padded to whole vectors.

_TEST = np.dtype(
    [("lane", np.uint32), ("mask", np.uint8), ("cut", np.uint8), ("place", np.uint8)], align=True
)
# A numeric lane counts ranks from ``offset``. A categorical lane has its bytes at ``offset`` in one table.
_LANE = np.dtype([("offset", np.int32), ("missing", np.uint8)], align=True)
_COLUMN = np.dtype(
    [(name, np.int64) for name in ("first_lane", "lanes", "first_edge", "rank_bits", "categorical")]
)


class Scan:
    """Evaluates trees of up to ``MOST_LEAVES`` leaves."""

    def __init__(self, ensemble: Ensemble, features: Sequence[Feature]) -> None:
        self._tests = np.zeros(len(ensemble.splits), _TEST)
        self._columns = np.zeros(len(features), _COLUMN)
        self._lanes = np.empty(0, _LANE)
        self._edges = np.empty(0)
        self._outcomes = np.empty(0, np.uint8)
        for column, feature in enumerate(features):
            if feature.categories is None:
                self._add_numeric(ensemble, column)
            else:
                self._add_categorical(ensemble, column, len(feature.categories))
        self._place_leaves(ensemble)

    @property
    def bytes_per_row(self) -> int:
        return len(self._lanes)

    def lanes(self, values: Matrix) -> Lanes:
        """Reduce whole rows to lanes, of shape (lanes, rows and padding)."""
        lanes = np.empty((len(self._lanes), len(values) + -len(values) % _ROW_MULTIPLE), np.uint8)
        self.fill(lanes, values, np.arange(values.shape[1]))
        return lanes

    def fill(self, lanes: Lanes, values: Matrix, columns: Indices) -> None:
        """Rewrite the lanes of some columns, from values of shape (rows, those columns)."""
        _fill(values, columns, self._columns, self._lanes, self._edges, self._outcomes, lanes)

    def add(self, lanes: Lanes, totals: NDArray[Any]) -> None:
        """Add every tree's leaf to each row's total."""
        _scan(lanes, self._tests, self._first_tests, self._leaves, totals)

    def outcomes(self, lanes: Lanes, splits: slice) -> Mask:
        """Say whether each row goes right at some of the ensemble's splits. Shape (splits, rows)."""
        tests = self._tests[splits]
        masked = lanes.take(tests["lane"], axis=0)
        masked &= tests["mask"][:, None]
        goes_right: Mask = masked > tests["cut"][:, None]
        return goes_right

    def _add_numeric(self, ensemble: Ensemble, column: int) -> None:
        which = ensemble.splits_on(column)
        splits = ensemble.splits[which]
        edges, ranks = np.unique(splits["threshold"], return_inverse=True)
        kinds, lane = np.unique(ranks // _RANKS * 2 + ~splits["missing_left"], return_inverse=True)
        rank_bits = len(edges).bit_length()
        self._columns[column] = len(self._lanes), len(kinds), len(self._edges), rank_bits, False
        self._edges = np.concatenate([self._edges, edges, np.full(2**rank_bits - len(edges), np.inf)])
        self._set_tests(which, lane, mask=255, cut=ranks % _RANKS)
        self._add_lanes(offset=kinds // 2 * _RANKS, missing=kinds % 2 * 255)

    def _add_categorical(self, ensemble: Ensemble, column: int, categories: int) -> None:
        routes, taken = ensemble.category_routes(column, categories)
        outcomes = np.packbits(routes, axis=0, bitorder="little")
        self._columns[column] = len(self._lanes), len(outcomes), 0, 0, True
        self._set_tests(ensemble.splits_on(column), taken // 8, mask=1 << taken % 8, cut=0)
        self._add_lanes(offset=len(self._outcomes) + np.arange(len(outcomes)) * (categories + 1), missing=0)
        self._outcomes = np.append(self._outcomes, outcomes)

    def _set_tests(self, which: Indices, lane: Indices, *, mask: Indices | int, cut: Indices | int) -> None:
        self._tests["lane"][which] = len(self._lanes) + lane
        self._tests["mask"][which], self._tests["cut"][which] = mask, cut

    def _add_lanes(self, *, offset: Indices, missing: Indices | int) -> None:
        lanes = np.zeros(len(offset), _LANE)
        lanes["offset"], lanes["missing"] = offset, missing
        self._lanes = np.append(self._lanes, lanes)

    def _place_leaves(self, ensemble: Ensemble) -> None:
        nodes = ensemble.nodes
        is_split = nodes["left"] >= 0
        splits_before = np.cumsum(np.append(0, is_split))
        self._first_tests = splits_before[np.append(ensemble.roots, len(nodes))]
        self._leaves = np.zeros(
            (len(ensemble.trees), np.diff(self._first_tests).max() + 1), ensemble.precision
        )

        level, trees, places = ensemble.roots, np.arange(len(ensemble.trees)), np.zeros_like(ensemble.roots)
        while len(level):
            forks = is_split[level]
            self._leaves[trees[~forks], places[~forks]] = nodes["value"][level[~forks]]
            level, trees, places = level[forks], trees[forks], places[forks]
            self._tests["place"][splits_before[level]] = places
            places = np.append(places, splits_before[level] - self._first_tests[trees] + 1)
            level, trees = np.append(nodes["left"][level], nodes["right"][level]), np.tile(trees, 2)


@compiled
def _fill(
    values: Matrix,
    chosen: Indices,
    columns: Nodes,
    layout: Nodes,
    edges: Vector,
    outcomes: Lanes,
    lanes: Lanes,
) -> None:
    rows = len(values)
    cells = np.empty(rows, np.float64)
    ranks = np.empty(rows, np.uint32)
    for source in range(len(chosen)):
        column = columns[chosen[source]]
        first_lane, last_lane = column["first_lane"], column["first_lane"] + column["lanes"]
        if first_lane == last_lane:
            continue
        if column["categorical"]:
            for row in range(rows):
                ranks[row] = values[row, source] + 1 if values[row, source] >= 0 else 0
            for lane in range(first_lane, last_lane):
                table, target = outcomes[layout[lane]["offset"] :], lanes[lane]
                for row in range(rows):
                    target[row] = table[ranks[row]]
            continue

        # A binary search of all rows in step, one bit of the rank at a time, with no branch to mispredict.
        for row in range(rows):
            cells[row], ranks[row] = values[row, source], 0
        for bit in range(column["rank_bits"] - 1, -1, -1):
            middles, stride = edges[column["first_edge"] + (1 << bit) - 1 :], np.uint32(2 << bit)
            for row in range(rows):
                above = middles[np.uint32(ranks[row] * stride)] < cells[row]
                ranks[row] = np.uint32(2) * ranks[row] + np.uint32(above)
        for lane in range(first_lane, last_lane):
            offset, missing, target = layout[lane]["offset"], layout[lane]["missing"], lanes[lane]
            for row in range(rows):
                rank = min(max(np.int32(ranks[row] - offset), np.int32(0)), np.int32(_RANKS))
                target[row] = missing if np.isnan(cells[row]) else np.uint8(rank)


@compiled
def _scan(
    lanes: Lanes, tests: Nodes, first_tests: Indices, leaves: NDArray[Any], totals: NDArray[Any]
) -> None:
    places = np.empty(lanes.shape[1], np.uint8)
    for tree in range(len(leaves)):
        for row in range(len(places)):
            places[row] = 0
        for number in range(first_tests[tree + 1] - first_tests[tree]):
            test = tests[np.uint64(first_tests[tree] + number)]
            lane, mask, cut, here = test["lane"], test["mask"], test["cut"], test["place"]
            right = np.uint8(number + 1)
            for row in range(len(places)):
                moves = (places[row] == here) & (np.uint8(lanes[lane, row] & mask) > cut)
                places[row] = max(places[row], np.uint8(right * moves))
        for row in range(len(totals)):
            totals[row] += leaves[tree, places[row]]
