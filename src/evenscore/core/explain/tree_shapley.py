"""Exact Shapley values of a sum of trees, against any number of background rows.

A row reaches a leaf if it meets the conditions of every feature on the leaf's path. So all that matters about
a row, for that leaf, is the set of features whose conditions it fails: its *pattern*, one bit a feature. The
background is kept as the share of its rows that has each pattern, and holds no row.

Mix a person's values with a background row's. The mix reaches the leaf only if it takes from the person the
``p`` features that the background row fails, and from that row the ``n`` that the person fails. Each of the
``p`` then has the Shapley value ``(p − 1)! n! / (p + n)!`` times the leaf, and each of the ``n`` has
``−p! (n − 1)! / (p + n)!``. A feature that both fail makes the leaf unreachable.
"""

import threading
from collections.abc import Mapping
from itertools import pairwise
from math import factorial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.jit import compiled
from evenscore.core.models.trees.ensemble import Nodes
from evenscore.core.models.trees.kernel import Kernel, blocks

_MOST_FEATURES = 32  # On one path: a pattern is 32 bits.
_MOST_NODES = 400_000
_MOST_PATTERNS = 8_000_000
_MOST_REMEMBERED = 16_000_000  # Numbers. Memory is taken only as patterns are met.
_COUNTED_BITS = 14  # Up to here, counting every pattern is quicker than sorting the rows.
_ROWS_AT_ONCE = 512
_OUTCOMES_AT_ONCE = 64_000_000

# ``_SHARE[p, n]`` is the Shapley value of each of ``p`` features that must be present while ``n`` are absent.
_SHARE = np.array(
    [
        [p and factorial(p - 1) * factorial(n) / factorial(p + n) for n in range(_MOST_FEATURES + 1)]
        for p in range(_MOST_FEATURES + 1)
    ]
)
# Children are numbered within their tree. ``first`` is where a leaf's features begin in ``columns``.
_NODE = np.dtype([(name, np.int64) for name in ("left", "right", "split", "bit", "first", "width")])


class TreePaths:
    """For each leaf of an ensemble, the features on its path."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, ensemble = kernel, kernel.ensemble
        self.roots = np.append(ensemble.roots, len(ensemble.nodes))
        nodes: list[tuple[int, ...]] = []
        columns: list[int] = []
        splits = 0
        for tree in ensemble.trees:
            paths: dict[int, tuple[int, ...]] = {0: ()}
            for node, (column, left, right) in enumerate(tree[["column", "left", "right"]].tolist()):
                path = paths.pop(node)
                if left < 0:
                    nodes.append((-1, -1, 0, 0, len(columns), len(path)))
                    columns += path
                    continue
                path = paths[left] = paths[right] = path if column in path else (*path, column)
                nodes.append((left, right, splits, path.index(column), 0, 0))
                splits += 1
        self.nodes, self.columns = np.array(nodes, _NODE), np.array(columns, np.intp)
        self.leaves = np.flatnonzero(self.nodes["left"] < 0)

    @classmethod
    def of(cls, kernel: Kernel | None) -> "TreePaths | None":
        """Return the paths, unless the trees are too large for their patterns to be kept."""
        if kernel is None or not kernel.scans or len(kernel.ensemble.nodes) > _MOST_NODES:
            return None
        paths = cls(kernel)
        return paths if paths.nodes["width"].max() <= _MOST_FEATURES else None

    def summarize(self, values: Matrix, weights: Vector) -> dict[str, NDArray[Any]] | None:
        """Weigh the patterns of background rows at each leaf, unless there are too many."""
        found: list[tuple[NDArray[Any], Vector]] = []
        outcomes, total = self.kernel.outcomes(values), 0
        uneven = None if (weights == weights[0]).all() else weights
        for first, last in pairwise(self.roots):
            nodes = self.nodes[first:last]
            kind = np.min_scalar_type(2 ** int(nodes["width"].max()) - 1).type
            failing = {0: np.zeros(len(values), kind)}
            turns = outcomes(slice(nodes["split"][0], nodes["split"][0] + len(nodes) // 2))
            for node, (left, right, split, bit, _, width) in enumerate(nodes.tolist()):
                patterns = failing.pop(node)
                if left < 0:
                    found.append(_weigh(patterns, width, uneven))
                    total += len(found[-1][0])
                    continue
                goes_right = turns[split - nodes["split"][0]] * kind(1 << bit)
                failing[left], failing[right] = patterns | goes_right, patterns | goes_right ^ kind(1 << bit)
            if total > _MOST_PATTERNS:
                return None
        return {
            "sizes": np.array([len(patterns) for patterns, _ in found], np.uint32),
            "patterns": np.concatenate([patterns for patterns, _ in found]).astype(np.uint32),
            "weights": np.concatenate([amounts for _, amounts in found]),
        }


def _weigh(patterns: NDArray[Any], width: int, weights: Vector | None) -> tuple[NDArray[Any], NDArray[Any]]:
    if width > _COUNTED_BITS:
        present, positions = np.unique(patterns, return_inverse=True)
        return present, np.bincount(positions, weights)
    amounts = np.bincount(patterns, weights)
    return amounts.nonzero()[0], amounts[amounts > 0]


class TreeShapley:
    """Shares out ``ensemble(row) − mean(ensemble(background))``, from what ``summarize`` gave."""

    def __init__(self, paths: TreePaths, summary: Mapping[str, NDArray[Any]]) -> None:
        sizes, self._patterns = summary["sizes"].astype(np.intp), summary["patterns"].astype(np.int64)
        is_whole = sizes.sum() == len(self._patterns) == len(summary["weights"])
        if len(sizes) != len(paths.leaves) or not is_whole:
            raise ValueError("it is of other trees")  # Compiled code checks no bounds.
        ensemble, self._paths = paths.kernel.ensemble, paths
        leaves = ensemble.nodes["value"][paths.leaves] / ensemble.divisor
        self._amounts = summary["weights"] / summary["weights"][: sizes[0]].sum() * leaves.repeat(sizes)
        self._firsts = np.append(0, sizes.cumsum())

        # What a leaf gives for a pattern is worked out when first needed, and remembered behind a flag of 1.
        # Where there is no room, as for the longest paths, it is worked out each time, at place 0.
        widths = paths.nodes["width"][paths.leaves]
        order = widths.argsort(kind="stable")
        needed = ((widths + 1) << widths)[order]
        ends = needed.cumsum() + _MOST_FEATURES + 1
        self._places = np.zeros(len(widths), np.intp)
        self._places[order] = np.where(ends <= _MOST_REMEMBERED, ends - needed, 0)
        self._memory = np.zeros(ends[ends <= _MOST_REMEMBERED].max(initial=_MOST_FEATURES + 1))
        self._lock = threading.Lock()

    def __call__(self, values: Matrix) -> Matrix:
        paths, shares = self._paths, np.zeros(values.shape)
        roots, nodes, columns = paths.roots, paths.nodes, paths.columns
        leaves = self._firsts, self._patterns, self._amounts, _SHARE, self._places, self._memory
        for block in blocks(len(values), min(_ROWS_AT_ONCE, _OUTCOMES_AT_ONCE // len(paths.nodes))):
            turns = np.ascontiguousarray(paths.kernel.outcomes(values[block])(slice(None)))
            failing = np.zeros((np.diff(paths.roots).max(), turns.shape[1]), np.uint32)
            with self._lock:
                _share_out(roots, nodes, columns, turns, failing, *leaves, shares[block])
        return shares


@compiled
def _share_out(
    roots: Indices,
    nodes: Nodes,
    columns: Indices,
    turns: Mask,
    failing: NDArray[np.uint32],
    firsts: Indices,
    patterns: Indices,
    amounts: Vector,
    share: Matrix,
    places: Indices,
    memory: Vector,
    shares: Matrix,
) -> None:
    rows, leaf = len(shares), 0
    for tree in range(len(roots) - 1):
        for number in range(roots[tree + 1] - roots[tree]):
            node, here = nodes[roots[tree] + number], failing[number]
            if node["left"] >= 0:
                left, right, turn = failing[node["left"]], failing[node["right"]], turns[node["split"]]
                bit = np.uint32(1 << node["bit"])
                for row in range(rows):
                    left[row] = here[row] | (bit if turn[row] else np.uint32(0))
                    right[row] = here[row] | (np.uint32(0) if turn[row] else bit)
                continue
            width, own, place = node["width"], columns[node["first"] :], places[leaf]
            for row in range(rows):
                fails: Any = np.int64(here[row])
                at = place + fails * (width + 1) if place else 0
                if not place or memory[np.uint64(at)] == 0:
                    absent, loss = 0, 0.0
                    for slot in range(width):
                        absent += fails >> slot & 1
                        memory[at + 1 + slot] = 0.0
                    for entry in range(firsts[leaf], firsts[leaf + 1]):
                        pattern = patterns[np.uint64(entry)]
                        if pattern & fails:
                            continue
                        present = 0
                        for slot in range(width):
                            present += pattern >> slot & 1
                        gain = amounts[entry] * share[present, absent]
                        loss += amounts[entry] * share[absent, present]
                        for slot in range(width):
                            memory[np.uint64(at + 1 + slot)] += gain * (pattern >> slot & 1)
                    for slot in range(width):
                        memory[at + 1 + slot] -= loss * (fails >> slot & 1)
                    memory[at] = 1.0
                for slot in range(width):
                    column = np.uint64(own[np.uint64(slot)])
                    shares[np.uint64(row), column] += memory[np.uint64(at + 1 + slot)]
            leaf += 1
