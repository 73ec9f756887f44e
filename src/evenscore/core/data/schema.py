"""What a model takes, and rows in that form."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from msgspec import Struct

from evenscore.core.arrays import Indices, Mask, Matrix
from evenscore.core.data.names import fold_value, meaning
from evenscore.core.errors import InputError

Favorable: TypeAlias = Literal["high", "low"]


def favorable_sign(favorable: str) -> float:
    """Return 1 when a high score is good for the person, and −1 when a low one is."""
    if favorable not in ("high", "low"):
        raise InputError(
            f"--favorable is {favorable!r}. Say which scores are good for a person: high or low."
        )
    return 1.0 if favorable == "high" else -1.0


class Feature(Struct, frozen=True, dict=True):
    """One model input.

    A numeric feature has no ``categories``. Categories are kept as text, and ``category_type`` says
    what they were when the model was trained.
    """

    name: str
    categories: tuple[str, ...] | None = None
    category_type: Literal["text", "number", "boolean"] = "text"

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories or ())}

    @cached_property
    def _alike(self) -> dict[str | float, int | None]:
        codes: dict[str | float, int | None] = {}
        for category, code in self._exact.items():
            key = self._key(category)
            codes[key] = None if key in codes else code
        return codes

    def _key(self, text: str) -> str | float:
        return fold_value(text) if self.category_type == "text" else meaning(text)

    def code(self, text: str) -> int | None:
        """Return a category's position, or None for one that the model has not seen.

        Another spelling, in case, spaces or notation, finds a category if only one is like it.
        """
        code = self._exact.get(text, self._exact.get(text.strip()))
        return self._alike.get(self._key(text)) if code is None else code


class Schema(Struct, frozen=True):
    """A model's features in order, and which end of its score is good for the person."""

    features: tuple[Feature, ...]
    favorable: Favorable

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)


@dataclass(frozen=True)
class Rows:
    """Rows encoded for a model.

    ``values`` has shape (rows, features) and is C-contiguous. NaN is a missing value. A category is
    its position in ``Feature.categories``, and ``unseen[k]`` is the text behind the code ``−1 − k``,
    kept for models that know more categories than the schema does.
    """

    values: Matrix
    unseen: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    def take(self, which: Indices | Mask | slice) -> "Rows":
        return Rows(self.values[which], self.unseen)
