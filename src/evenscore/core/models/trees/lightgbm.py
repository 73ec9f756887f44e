"""LightGBM's trees as an ``Ensemble``."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.models.links import Link
from evenscore.core.models.trees.ensemble import NEARLY_ZERO, NO_SET, Ensemble, Nodes, make_tree, set_bits
from evenscore.core.models.trees.lightgbm_text import (
    CATEGORICAL,
    DEFAULT_LEFT,
    NAN_IS_MISSING,
    ZERO_IS_MISSING,
    Fields,
    ModelText,
    numbers,
)


def from_lightgbm(
    text: ModelText, *, link: Link, divisor: float, codes: Mapping[int, Vector]
) -> Ensemble | None:
    """Convert a model, unless its leaves are linear or its trees disagree on what zero means."""
    zero_columns, other_columns = set(), set()
    for tree in text.trees:
        columns, kinds = numbers(tree, "split_feature", np.intp), numbers(tree, "decision_type", np.intp)
        zero_columns.update(columns[kinds & ZERO_IS_MISSING > 0].tolist())
        other_columns.update(columns[kinds & ZERO_IS_MISSING == 0].tolist())
    if text.has_linear_trees or zero_columns & other_columns:
        return None

    trees: list[Nodes] = []
    sets: list[Indices] = []
    for tree in text.trees:
        trees.append(_convert(tree, first_set=len(sets)))
        sets += category_sets(tree)
    return Ensemble(
        trees=trees,
        link=link,
        divisor=divisor,
        category_sets=sets,
        codes=codes,
        zero_is_missing=frozenset(zero_columns),
    )


def category_sets(tree: Fields) -> list[Indices]:
    """Return the codes that go left at each of a tree's categorical splits."""
    words, bounds = numbers(tree, "cat_threshold", np.uint32), numbers(tree, "cat_boundaries", np.intp)
    return [set_bits(words[first:last]) for first, last in pairwise(bounds)]


def split_edges(tree: Fields) -> Vector:
    """Return the greatest value that goes left at each split, given that tiny values are read as zero."""
    thresholds = numbers(tree, "threshold")
    beside_zero = np.where(thresholds < 0, np.nextafter(-NEARLY_ZERO, -1), NEARLY_ZERO)
    return np.where(abs(thresholds) <= NEARLY_ZERO, beside_zero, thresholds)


def missing_goes_left(tree: Fields) -> Mask:
    kinds = numbers(tree, "decision_type", np.intp)
    has_default = kinds & (ZERO_IS_MISSING | NAN_IS_MISSING) > 0
    by_default = np.where(has_default, kinds & DEFAULT_LEFT > 0, numbers(tree, "threshold") >= 0)
    return np.where(kinds & CATEGORICAL > 0, False, by_default)


def _convert(tree: Fields, *, first_set: int) -> Nodes:
    leaves = numbers(tree, "leaf_value")
    splits = len(leaves) - 1
    left, right = (numbers(tree, key, np.intp) for key in ("left_child", "right_child"))
    by_set = numbers(tree, "decision_type", np.intp) & CATEGORICAL > 0
    forks = make_tree(
        column=numbers(tree, "split_feature", np.intp),
        threshold=split_edges(tree),
        missing_left=missing_goes_left(tree),
        category_set=np.where(by_set, first_set + numbers(tree, "threshold"), NO_SET),
        left=np.where(left < 0, splits + ~left, left),
        right=np.where(right < 0, splits + ~right, right),
        value=0,
    )
    ends = make_tree(
        column=0, threshold=0, missing_left=False, left=[-1] * len(leaves), right=-1, value=leaves
    )
    return np.concatenate([forks, ends])
