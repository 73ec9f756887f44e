"""The classifier that finds rows with a high individual bias, and what it sees of a row."""

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector

SCORE = -1
"""The column of a ramp that reads the served score."""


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
