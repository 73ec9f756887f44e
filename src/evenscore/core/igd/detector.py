"""The individual-bias detector of Lohia et al., as a bundle stores it."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Attribute
from evenscore.core.errors import EvenscoreWarning
from evenscore.core.igd.counterfactuals import Counterfactual, Flip

SCORE = -1
"""The column of a ramp that reads the served score."""

_MEMBER, _OTHER, _UNKNOWN = range(3)


class Ramp(Struct, frozen=True, array_like=True):
    """Rises from 0 at ``low`` to 1 at ``high``, and is level beyond. A missing value gives 0."""

    column: int
    low: float
    high: float


class Indicators(Struct, frozen=True, array_like=True):
    """One input for each of a categorical feature's ``count`` categories."""

    column: int
    count: int


class Inputs(Struct, frozen=True):
    """What a detector's classifier sees of a row and its score: the ramps, and then the indicators."""

    ramps: tuple[Ramp, ...] = ()
    indicators: tuple[Indicators, ...] = ()

    def __call__(self, values: Matrix, scores: Vector) -> Matrix:
        ramps = [
            ((scores if ramp.column == SCORE else values[:, ramp.column]) - ramp.low) / (ramp.high - ramp.low)
            for ramp in self.ramps
        ]
        indicators = [values[:, [each.column]] == np.arange(each.count) for each in self.indicators]
        inputs: Matrix = np.fmin(np.fmax(np.column_stack([*ramps, *indicators]), 0.0), 1.0)
        return inputs


class LinearClassifier(Struct, frozen=True, tag="linear"):
    """Fires where ``inputs · weights + intercept > 0``."""

    inputs: Inputs
    weights: tuple[float, ...]
    intercept: float


class StoredClassifier(Struct, frozen=True, tag="skops"):
    """The user's choice of scikit-learn classifier, in the skops format."""

    inputs: Inputs
    content: bytes


class Rule(Struct, frozen=True):
    """IGD for one group. ``classifier`` has learnt which of its rows have a bias score above ``tau``.

    Both are None when no decision needed to change, or none could.
    """

    attribute: Attribute
    group: str
    counterfactual: Counterfactual
    tau: float | None = None
    classifier: LinearClassifier | StoredClassifier | None = None

    def sort_out(
        self, fired: Indices, values: Matrix, groups: Mapping[str, Sequence[str | None]] | None
    ) -> tuple[Indices, Indices]:
        """Of the rows at which the classifier fired, return those in this group and those in no known one.

        When the model takes the attribute, the row itself says its group.
        """
        if isinstance(flip := self.counterfactual, Flip):
            return fired[values[fired, flip.column] == flip.group_value], fired[:0]
        given = groups.get(self.attribute.name) if groups else None
        if given is None:
            return fired[:0], fired
        texts = [given[row] for row in fired.tolist()]
        verdicts = {text: self._membership(text) for text in set(texts)}
        membership = np.fromiter(map(verdicts.get, texts), np.int8, len(texts))
        return fired[membership == _MEMBER], fired[membership == _UNKNOWN]

    def _membership(self, text: str | None) -> int:
        values = self.attribute.values
        if text not in values:
            position = None if text is None else self.attribute.find(text)
            if position is None:
                return _UNKNOWN
            text = values[position]
        return _MEMBER if text == self.group else _OTHER


class Detector(Struct, frozen=True):
    """A rule for each group that had enough rows. ``target`` is the disparate impact ratio to reach."""

    mode: Literal["audit", "enforce"]
    target: float = 0.8
    rules: tuple[Rule, ...] = ()

    def warn(self) -> None:
        """Remind whoever fits or serves an enforcing detector of what it does."""
        if self.mode == "enforce":
            warnings.warn(
                "IGD is in enforce mode: it reads the protected attribute of each request and changes "
                "decisions because of it. That is unlawful in some settings, such as much of US credit and "
                "hiring. Take legal advice, or fit with --igd audit, which changes no decision.",
                EvenscoreWarning,
                stacklevel=2,
            )
