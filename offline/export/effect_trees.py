"""An effect, written as one LightGBM tree."""

from typing import NamedTuple

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.models.trees.lightgbm import CATEGORICAL, NAN_IS_MISSING, Fields, spelled
from evenscore.core.policy.effects import CategoryEffect, StepEffect


class _Split(NamedTuple):
    """Sends the steps or categories from ``first`` to just before ``middle`` left. Leaf n is ``~n``."""

    first: int
    middle: int
    left: int
    right: int
    leaves: int


def effect_tree(effect: StepEffect | CategoryEffect, codes: Vector | None) -> Fields:
    """Make a balanced tree with a leaf for each offset. ``codes`` are what LightGBM calls the categories."""
    count = len(effect.offsets)
    # The root sends missing values and unseen categories right, to the last leaf.
    splits = [_Split(0, count, 1 if count > 1 else ~0, ~count, count + 1), *_halve(0, count, number=1)]
    tree = {
        "num_leaves": str(count + 1),
        "num_cat": "0",
        "split_feature": spelled([effect.column] * len(splits)),
        "split_gain": spelled([0] * len(splits)),
        "left_child": spelled([split.left for split in splits]),
        "right_child": spelled([split.right for split in splits]),
        "leaf_value": spelled([*effect.offsets, effect.missing]),
        "internal_value": spelled([0] * len(splits)),
        # No rows trained this tree, and Shapley values divide by these counts.
        "leaf_count": spelled([1] * (count + 1)),
        "internal_count": spelled([split.leaves for split in splits]),
        "shrinkage": "1",
    }
    if isinstance(effect, StepEffect):
        edges = (*effect.edges, np.inf)
        return tree | {
            "threshold": spelled([edges[split.middle - 1] for split in splits]),
            "decision_type": spelled([NAN_IS_MISSING] * len(splits)),
        }
    assert codes is not None
    sets = [_bit_set(codes[split.first : split.middle]) for split in splits]
    return tree | {
        "num_cat": str(len(splits)),
        "threshold": spelled(range(len(splits))),
        "decision_type": spelled([CATEGORICAL + NAN_IS_MISSING] * len(splits)),
        "cat_boundaries": spelled(np.cumsum([0, *map(len, sets)])),
        "cat_threshold": spelled(np.concatenate(sets)),
    }


def _halve(first: int, end: int, *, number: int) -> list[_Split]:
    """List the splits that tell the leaves from ``first`` to ``end`` apart, numbered from ``number``."""
    if end - first < 2:
        return []
    middle = (first + end) // 2
    lower = _halve(first, middle, number=number + 1)
    upper = _halve(middle, end, number=number + 1 + len(lower))
    left, right = number + 1 if lower else ~first, number + 1 + len(lower) if upper else ~middle
    return [_Split(first, middle, left, right, end - first), *lower, *upper]


def _bit_set(codes: Vector) -> np.typing.NDArray[np.uint32]:
    bits = np.zeros(32 * (int(codes.max(initial=0)) // 32 + 1), bool)
    bits[codes.astype(np.intp)] = True
    return np.packbits(bits, bitorder="little").view("<u4")
