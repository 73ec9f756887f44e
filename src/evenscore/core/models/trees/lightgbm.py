"""LightGBM's model file, taken apart and put together again, and its trees as an ``Ensemble``."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.models.links import Link
from evenscore.core.models.trees.ensemble import NEARLY_ZERO, NO_SET, Ensemble, Nodes, make_tree, set_bits

Fields: TypeAlias = dict[str, str]

_END_OF_TREES = "end of trees"

# A split's ``decision_type`` is a sum of these. With neither kind of missing value, NaN is read as zero.
CATEGORICAL, DEFAULT_LEFT, ZERO_IS_MISSING, NAN_IS_MISSING = 1, 2, 4, 8


@dataclass(frozen=True)
class ModelText:
    """The ``key=value`` lines of the header and of each tree, and the text that follows the trees."""

    header: Fields
    trees: tuple[Fields, ...]
    footer: str

    @classmethod
    def parse(cls, text: str) -> "ModelText":
        body, _, footer = text.partition(f"\n{_END_OF_TREES}\n")
        header, *trees = map(_fields, re.split(r"\nTree=\d+\n", body))
        # Sizes in bytes are optional, and LightGBM ends the whole process if one is wrong.
        header.pop("tree_sizes", None)
        return cls(header, tuple(trees), footer)

    def __str__(self) -> str:
        trees = [f"Tree={number}\n{_lines(tree)}\n" for number, tree in enumerate(self.trees)]
        return "\n".join([_lines(self.header), *trees, _END_OF_TREES, self.footer])

    @property
    def feature_names(self) -> list[str]:
        return self.header["feature_names"].split(" ")

    @property
    def feature_summaries(self) -> list[str]:
        """What each feature held in training: ``[least:most]``, ``code:code:…``, or ``none`` if unused."""
        return self.header["feature_infos"].split(" ")

    @property
    def objective(self) -> list[str]:
        """The objective's name and then its options, or nothing for a custom one."""
        return self.header.get("objective", "").split()

    @property
    def pandas_categories(self) -> list[list[Any]]:
        """The categories of each pandas column that had some, in order, with nothing to say which it was."""
        stored = re.search(r"^pandas_categorical:(.*)$", self.footer, re.MULTILINE)
        return (stored and json.loads(stored[1])) or []

    @property
    def has_linear_trees(self) -> bool:
        return any(tree.get("is_linear") == "1" for tree in self.trees)


def numbers(tree: Fields, key: str, kind: type = np.float64) -> NDArray[Any]:
    return np.array(tree.get(key, "").split(), kind)


def spelled(values: Any) -> str:
    """Write numbers as a field, with all their digits."""
    return " ".join(map(repr, np.asarray(values).tolist()))


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n") if line)


def _lines(fields: Fields) -> str:
    flags = ("tree", "average_output")
    return "".join(f"{key}\n" if key in flags else f"{key}={value}\n" for key, value in fields.items())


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
