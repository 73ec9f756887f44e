"""Fast prediction by an ensemble: a scan for batches if the trees are small, and otherwise a walk."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.jit import compiled, doubles
from evenscore.core.models.links import Link, to_margin, to_score
from evenscore.core.models.trees.ensemble import NEARLY_ZERO, Ensemble, Nodes

FEW_ROWS = 24
"""Up to this many rows, walking is quicker than scanning."""

# A scan keeps its rows in the cache while the trees pass. A walk keeps a tree there while the rows pass.
_SCANNED_ROWS, _WALKED_ROWS = 1024, 16_384
_MOST_KEPT_BYTES = 256 * 2**20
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
_WORK_PER_THREAD = 1_000_000  # In rows × trees. Less is done sooner than a thread starts and ends.
_sharing = threading.local()  # A thread that shares out work already starts no more.


class Kernel:
    """Predicts margins of ``link`` for encoded rows.

    Every path adds the same leaves in the same order, so a row's margin has the same bits alone, in
    a batch and through ``varying``. Nothing is changed after construction, so threads may share a kernel.
    """

    def __init__(self, ensemble: Ensemble, features: Sequence[Feature], link: Link) -> None:
        self.ensemble, self._link = ensemble, link
        self._columns = np.arange(len(features))
        self._zero_is_missing = np.array(
            [
                column in ensemble.zero_is_missing and feature.categories is None
                for column, feature in enumerate(features)
            ]
        )
        self._walk = Walk(ensemble, features)
        small = max(map(len, ensemble.trees)) < 2 * MOST_LEAVES
        self._scan = Scan(ensemble, features) if small else None

    def margins(self, values: Matrix) -> Vector:
        """Predict rows of shape (rows, features)."""
        values = self._prepared(values, self._columns)
        totals = self._starts(len(values))
        if len(values) <= FEW_ROWS:
            self._walk.add(values, totals)
            return self._finished(totals)

        def add_block(block: slice) -> None:
            if self._scan is None:
                self._walk.add(values[block], totals[block])
            else:
                self._scan.add(self._scan.lanes(values[block]), totals[block])

        threads = useful_threads(rows=len(values), trees=len(self.ensemble.trees))
        size = _SCANNED_ROWS if self._scan else min(_WALKED_ROWS, math.ceil(len(values) / threads))
        for_each_block(add_block, blocks(len(values), size), threads=threads)
        return self._finished(totals)

    def varying(self, values: Matrix, columns: Sequence[int]) -> Callable[[Matrix], Vector] | None:
        """Do the work on the other columns once, as ``Model.varying`` asks, or return None if none can be."""
        scan, rows, chosen = self._scan, len(values), self._columns[list(columns)]
        if scan is None or scan.bytes_per_row * rows > _MOST_KEPT_BYTES:
            return None
        values = self._prepared(values, self._columns)
        parts = blocks(rows, _SCANNED_ROWS)
        kept = {block.start: scan.lanes(values[block]) for block in parts}

        def margins(replacements: Matrix) -> Vector:
            replacements = self._prepared(np.broadcast_to(replacements, (rows, len(chosen))), chosen)
            totals = self._starts(rows)

            def add_block(block: slice) -> None:
                lanes = kept[block.start].copy()
                scan.fill(lanes, replacements[block], chosen)
                scan.add(lanes, totals[block])

            threads = useful_threads(rows=rows, trees=len(self.ensemble.trees))
            for_each_block(add_block, parts, threads=threads)
            return self._finished(totals)

        return margins

    @property
    def scans(self) -> bool:
        """Say whether the trees are small enough to have every split applied to every row."""
        return self._scan is not None

    def outcomes(self, values: Matrix) -> Callable[[slice], Mask]:
        """Prepare to say whether rows go right at a range of the splits. Only if it ``scans``."""
        scan = self._scan
        assert scan is not None
        lanes = scan.lanes(self._prepared(values, self._columns))
        return lambda splits: scan.outcomes(lanes[:, : len(values)], splits)

    def _prepared(self, values: Matrix, columns: Indices) -> Matrix:
        if values.shape[1:] != columns.shape:  # Compiled code checks no bounds.
            raise ValueError(f"Expected rows of {len(columns)} values, and got the shape {values.shape}.")
        if self.ensemble.zero_is_missing:
            values = np.where(self._zero_is_missing[columns] & (abs(values) <= NEARLY_ZERO), np.nan, values)
        return doubles(values)

    def _starts(self, rows: int) -> NDArray[Any]:
        totals = np.empty(rows, self.ensemble.precision)
        totals.fill(self.ensemble.start)
        return totals

    def _finished(self, totals: NDArray[Any]) -> Vector:
        margins = totals.astype(np.float64, copy=False)
        if self.ensemble.divisor != 1:
            margins /= self.ensemble.divisor
        if self.ensemble.link == self._link:
            return margins
        return to_margin(to_score(margins, self.ensemble.link), self._link)


class Scan:
    """Applies every split to a whole block of rows at once, in trees of up to ``MOST_LEAVES`` leaves.

    Each row is first reduced to bytes, called lanes, such that any split is ``lane & mask > cut``. A numeric
    column's lane holds the value's rank among 255 of the column's thresholds, and a categorical column's lane
    holds the outcomes of eight splits. A row's place in a tree is a byte too: going left keeps it, and going
    right at a tree's n-th split makes it n. So a split is a few byte operations with no branch, which the
    processor does for 16 to 64 rows at a time, and a tree costs the same however many columns there are.
    """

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
        self.bytes_per_row = len(self._lanes)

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


def blocks(rows: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, rows, size)]


def useful_threads(*, rows: int, trees: int) -> int:
    """Return as many threads as the work can occupy, within ``OMP_NUM_THREADS`` or else the cores."""
    useful = rows * trees // _WORK_PER_THREAD
    if useful < 2 or getattr(_sharing, "work", False):
        return 1
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(useful, max(int(setting), 1) if setting.isdecimal() else _cores())


def for_each_block(work: Callable[[slice], None], blocks: list[slice], *, threads: int) -> None:
    """Call ``work`` on every block. No thread outlives the call, so a fork or another caller meets none."""
    if min(threads, len(blocks)) < 2:
        for block in blocks:
            work(block)
        return
    with ThreadPoolExecutor(threads, initializer=setattr, initargs=(_sharing, "work", True)) as pool:
        list(pool.map(work, blocks))


@cache
def _cores() -> int:
    import joblib  # It knows of a container's share of the machine.

    return int(joblib.cpu_count())
