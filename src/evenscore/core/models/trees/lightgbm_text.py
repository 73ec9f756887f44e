"""LightGBM's model file, taken apart and put together again."""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
