"""What a model takes, and rows in that form."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import UNSET, Struct, UnsetType, structs

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.names import MISSING_WORDS, fold_value, meaning
from evenscore.core.errors import InputError
from evenscore.core.options import Favorable as Favorable
from evenscore.core.options import Percent as Percent


def favorable_sign(favorable: str) -> float:
    """Return 1 when a high score is good for the person, and −1 when a low one is."""
    if favorable not in ("high", "low"):
        raise InputError(
            f"--favorable is {favorable!r}. Say which scores are good for a person: high or low."
        )
    return 1.0 if favorable == "high" else -1.0


class InputType(Struct, frozen=True, omit_defaults=True):
    """The form in which a model is handed one column, and what the column may hold.

    ``dtype`` is pandas' name for the type of the values, or ``date`` or ``time`` for those objects. A
    ``categorical`` column is a pandas category of them. ``null`` is what stands for a missing object.

    The model takes no fractions in a ``whole`` column, and no missing values in a ``required`` one. Another
    spelling of a category reaches the model as it is written, unless the column is ``loose``.
    """

    dtype: str
    categorical: bool = False
    ordered: bool = False
    null: Literal["nan", "none"] = "nan"
    whole: bool = False
    required: bool = False
    loose: bool = False


_UNTYPED = InputType("", loose=True)


class Feature(Struct, frozen=True, dict=True):
    """One model input.

    A numeric feature has no ``categories``. Categories are kept as text, and ``category_type`` says
    what they were when the model was trained. A model that takes only floats and codes needs no
    ``input_type``. ``missing`` has the codes, such as ``-9``, that stand for a missing value, and
    ``percent`` says how a cell with a percent sign is read.
    """

    name: str
    categories: tuple[str, ...] | None = None
    category_type: Literal["text", "number", "boolean"] = "text"
    input_type: InputType | UnsetType = UNSET
    missing: tuple[str, ...] | UnsetType = UNSET
    percent: Percent | UnsetType = UNSET

    @property
    def takes(self) -> InputType:
        """The input type, which has an empty ``dtype`` if none was recorded."""
        return _UNTYPED if self.input_type is UNSET else self.input_type

    def typed(self, **changes: object) -> "Feature":
        return structs.replace(self, input_type=structs.replace(self.takes, **changes))

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories or ())}

    @cached_property
    def _alike(self) -> dict[Hashable, int | None]:
        codes: dict[Hashable, int | None] = {}
        for category, code in self._exact.items():
            key = self._key(category)
            codes[key] = None if key in codes else code
        return codes

    def _key(self, text: str) -> Hashable:
        if self.category_type == "text":
            return fold_value(text)
        with suppress(ArithmeticError):
            if self.takes.dtype and (number := Decimal(text)).is_finite():
                return number
        return meaning(text)

    @property
    def _is_literal(self) -> bool:
        return self.category_type == "text" and not self.takes.loose

    def code(self, text: str) -> int | None:
        """Return a category's position, or None for one that the model has not seen.

        Another spelling, in case, spaces or notation, finds a category if only one is like it. That is not
        so for text that the model is handed, since the model would tell the spellings apart.
        """
        if self._is_literal:
            return self._exact.get(text)
        code = self._exact.get(text, self._exact.get(text.strip()))
        return self._alike.get(self._key(text)) if code is None else code

    def encode(self, text: str, unseen: dict[str, int]) -> float:
        """Return a text's code, as ``Rows`` has it, and add it to ``unseen`` if it is no category."""
        if (code := self.code(text)) is not None:
            return code
        if self._is_literal:
            return -1 - unseen.setdefault(text, len(unseen))
        if fold_value(text) in MISSING_WORDS:
            return math.nan
        return -1 - unseen.setdefault(text.strip(), len(unseen))

    def fault(self, values: Vector) -> tuple[int, str] | None:
        """Find the first encoded value that the model cannot take, and say what is wrong with it."""
        if self.takes.required and (absent := np.isnan(values)).any():
            return int(absent.argmax()), "is missing, and the model takes no missing value there"
        if self.takes.whole and (broken := values % 1 > 0).any():
            return int(broken.argmax()), "has a fraction, and the model takes only whole numbers there"
        return None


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


def join_rows(parts: Sequence[Rows], features: Sequence[Feature]) -> Rows:
    """Put rows end to end. Each part numbers its unseen categories in its own way."""
    unseen: dict[str, int] = {}
    matrices = []
    for rows in parts:
        values = rows.values
        if rows.unseen:
            codes = np.array([-1.0 - unseen.setdefault(text, len(unseen)) for text in rows.unseen])
            is_unseen = (values < 0) & np.array([feature.categories is not None for feature in features])
            values = values.copy()
            values[is_unseen] = codes[(-1 - values[is_unseen]).astype(np.intp)]
        matrices.append(values)
    return Rows(np.concatenate(matrices), tuple(unseen))
