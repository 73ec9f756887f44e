"""A sum of decision trees, in one form for every library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.models.links import Link

Nodes: TypeAlias = NDArray[Any]

NO_SET = -1
NEARLY_ZERO = float(np.float32(1e-35))
"""LightGBM reads any value of this size or less as zero."""
_LARGEST = 1e38  # Libraries that work in float32 refuse more.

_NODE = np.dtype(
    [
        ("column", np.int32),
        ("threshold", np.float64),
        ("missing_left", np.bool_),
        ("category_set", np.int32),
        ("left", np.int32),
        ("right", np.int32),
        ("value", np.float64),
    ]
)


def make_tree(
    *,
    column: ArrayLike,
    threshold: ArrayLike,
    missing_left: ArrayLike,
    left: ArrayLike,
    right: ArrayLike,
    value: ArrayLike,
    category_set: ArrayLike = NO_SET,
) -> Nodes:
    """Gather one tree's nodes. Parents come before their children, and a leaf's ``left`` is negative.

    A value goes left if it is at most the ``threshold``, or, where the split has a ``category_set``,
    if it is in that one of ``Ensemble.category_sets``.
    """
    nodes = np.empty(np.size(left), _NODE)
    nodes["column"], nodes["threshold"], nodes["category_set"] = column, threshold, category_set
    nodes["missing_left"], nodes["left"], nodes["right"], nodes["value"] = missing_left, left, right, value
    return nodes


def set_bits(words: NDArray[np.uint32]) -> Indices:
    """Return the members of a set that is stored as one bit for each."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def float32_edges(thresholds: ArrayLike) -> Vector:
    """Restate ``float32(value) ≤ threshold`` as ``value ≤ edge``, for libraries that round their input."""
    limits = np.asarray(thresholds, np.float64)
    below = limits.astype(np.float32)
    below = np.where(below > limits, np.nextafter(below, np.float32(-np.inf)), below)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(halfway.astype(np.float32) > below, np.nextafter(halfway, -np.inf), halfway)


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """Predicts ``(start + each tree's leaf) / divisor``, which is a margin of ``link``.

    The sum is taken in the trees' order and in ``precision``, as the library takes it. ``codes`` gives,
    for a categorical column, the number that the trees know each category by, if that is not its position.
    """

    trees: Sequence[Nodes]
    link: Link
    start: float = 0.0
    divisor: float = 1.0
    precision: type[np.floating[Any]] = np.float64
    category_sets: Sequence[Indices] = ()
    codes: Mapping[int, Vector] = field(default_factory=dict)
    zero_is_missing: frozenset[int] = frozenset()
    takes_missing: bool = True

    @cached_property
    def roots(self) -> Indices:
        """Where each tree begins in ``nodes``."""
        return np.cumsum([0, *map(len, self.trees[:-1])])

    @cached_property
    def nodes(self) -> Nodes:
        """Every tree's nodes in one array, which ``left`` and ``right`` then index."""
        nodes = np.concatenate(self.trees)
        offsets = np.where(nodes["left"] < 0, 0, self.roots.repeat([len(tree) for tree in self.trees]))
        nodes["left"] += offsets
        nodes["right"] += offsets
        return nodes

    @cached_property
    def splits(self) -> Nodes:
        """The nodes that are not leaves."""
        return self.nodes[self.nodes["left"] >= 0]

    @cached_property
    def _split_columns(self) -> Indices:
        return self.splits["column"].astype(np.intp)

    def splits_on(self, column: int) -> Indices:
        """Return the positions in ``splits`` of those that read a column."""
        return np.flatnonzero(self._split_columns == column)

    def edges(self, column: int) -> Vector:
        """Return the ascending values of a numeric column just above which the prediction may change."""
        edges = self.splits["threshold"][self.splits_on(column)]
        if column in self.zero_is_missing:
            edges = np.append(edges, [np.nextafter(-NEARLY_ZERO, -1), NEARLY_ZERO])
        return np.unique(edges[np.isfinite(edges)])

    def category_routes(self, column: int, categories: int) -> tuple[Mask, Indices]:
        """Return the distinct ways in which a categorical column is split, and the way of each split on it.

        A route says whether a missing value, and then each category, goes right.
        """
        codes = np.append(np.nan, self.codes.get(column, np.arange(categories)))
        missing = np.isnan(codes) | ((codes == 0) & (column in self.zero_is_missing))
        rules = self.splits[self.splits_on(column)][["threshold", "category_set", "missing_left"]].tolist()
        numbers = {rule: number for number, rule in enumerate(dict.fromkeys(rules))}
        routes = np.empty((len(numbers), len(codes)), np.bool_)
        for route, (threshold, members, missing_left) in zip(routes, numbers, strict=True):
            left = codes <= threshold if members == NO_SET else np.isin(codes, self.category_sets[members])
            route[:] = ~np.where(missing, missing_left, left)
        return routes, np.array([numbers[rule] for rule in rules], np.intp)


def probe_rows(
    features: Sequence[Feature], edges: Callable[[int], Vector], *, count: int, missing: bool = True
) -> Matrix:
    """Draw rows on which two implementations of the same trees are likeliest to disagree.

    They hold each column's edges and their neighbours, zero, every category, and missing values.
    """
    random = np.random.default_rng(0)
    rows = np.empty((count, len(features)))
    for column, feature in enumerate(features):
        if feature.categories is None:
            steps = np.append(edges(column), 0.0)
            usual = np.concatenate([steps, np.nextafter(steps, np.inf)]).clip(-_LARGEST, _LARGEST)
            rare = [0.0, usual.min() - 1, usual.max() + 1, *[np.nan] * missing]
        else:
            usual = np.arange(len(feature.categories)) if feature.categories else np.array([np.nan])
            rare = [np.nan, -1.0] if missing else [0.0]
        rows[:, column] = np.where(
            random.random(count) < 0.1, random.choice(rare, count), random.choice(usual, count)
        )
    return rows
