"""Counting the categories that a model has not seen."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import EvenscoreWarning, listing

_MOST_EXAMPLES = 5


@dataclass(frozen=True)
class Unseen:
    """For each feature, how many rows had such a category, and a few examples. Counts of chunks add up."""

    rows: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def among(cls, rows: Rows, features: Sequence[Feature]) -> "Unseen":
        found = cls()
        for feature, column in zip(features, rows.values.T, strict=True):
            if rows.unseen and feature.categories is not None and len(codes := column[column < 0]):
                found.rows[feature.name] = len(codes)
                positions = np.unique(-1 - codes.astype(int))[:_MOST_EXAMPLES]
                found.examples[feature.name] = [rows.unseen[position] for position in positions]
        return found

    def __add__(self, other: "Unseen") -> "Unseen":
        return Unseen(self.rows + other.rows, other.examples | self.examples)

    def warn(self) -> None:
        for name, count in self.rows.items():
            warnings.warn(
                f"In {count:,} of the rows, {name!r} has a category that the model has not seen, such as "
                f"{listing(self.examples[name])}. If these are misspelt, their scores are wrong.",
                EvenscoreWarning,
                stacklevel=3,
            )
