"""What to warn of once rows are scored: unseen categories, and protected attributes as reasons."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import EvenscoreWarning, listing
from evenscore.core.explain.reasons import protected_warnings

_MOST_EXAMPLES = 5


@dataclass(frozen=True)
class Cautions:
    """For each feature, the rows with an unseen category, a few of those, and the rows with it as a protected
    reason. The cautions of chunks add up.
    """

    rows: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    protected: Counter[str] = field(default_factory=Counter)

    @classmethod
    def among(cls, rows: Rows, features: Sequence[Feature]) -> "Cautions":
        found = cls()
        for feature, column in zip(features, rows.values.T, strict=True):
            if rows.unseen and feature.categories is not None and len(codes := column[column < 0]):
                found.rows[feature.name] = len(codes)
                positions = np.unique(-1 - codes.astype(int))[:_MOST_EXAMPLES]
                found.examples[feature.name] = [rows.unseen[position] for position in positions]
        return found

    def __add__(self, other: "Cautions") -> "Cautions":
        return Cautions(
            self.rows + other.rows, other.examples | self.examples, self.protected + other.protected
        )

    def warn(self) -> None:
        for message in protected_warnings(self.protected):
            warnings.warn(message, EvenscoreWarning, stacklevel=3)
        for name, count in self.rows.items():
            warnings.warn(
                f"In {count:,} of the rows, {name!r} has a category that the model has not seen, such as "
                f"{listing(self.examples[name])}. If these are misspelt, their scores are wrong.",
                EvenscoreWarning,
                stacklevel=3,
            )
