"""The classifier that finds rows with a high individual bias: what it sees of a row, and running it."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.errors import InputError, listing
from evenscore.core.jit import compiled, doubles
from evenscore.core.models.model_files import foreign_code, from_skops

SCORE = -1
"""The column of a ramp that reads the served score."""
PreparedClassifier: TypeAlias = Callable[[Matrix, Vector], Indices]
"""From rows and their scores, to the positions at which a classifier fires."""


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


def prepare_classifier(classifier: LinearClassifier | StoredClassifier) -> PreparedClassifier:
    """Prepare one rule's classifier to be run."""
    inputs = classifier.inputs
    if isinstance(classifier, StoredClassifier):
        estimator = load_classifier(classifier.content)
        return lambda values, scores: (
            np.flatnonzero(estimator.predict(inputs(values, scores))) if len(values) else np.arange(0)
        )

    weights, intercept = np.array(classifier.weights), classifier.intercept
    ramps = np.array([(ramp.column, ramp.low, ramp.high) for ramp in inputs.ramps]).reshape(-1, 3)
    indicators = np.array([(each.column, each.count) for each in inputs.indicators], np.intp).reshape(-1, 2)
    add_terms = partial(_add_terms, ramps, indicators, weights, float(intercept))

    def fire(values: Matrix, scores: Vector) -> Indices:
        totals = np.empty(len(values))
        add_terms(doubles(values), doubles(scores), totals)
        return (totals > 0).nonzero()[0]

    return fire


def load_classifier(content: bytes) -> Any:
    """Build a classifier from skops' bytes, unless that would run code from outside the trusted types."""
    if code := foreign_code(content):
        raise InputError(
            f"Loading the IGD detector would run code: {listing(code)}. "
            "Give a detector that is built from scikit-learn's own classifiers."
        )
    return from_skops(content)


@compiled
def _add_terms(
    ramps: Matrix,
    indicators: Indices,
    weights: Vector,
    intercept: float,
    values: Matrix,
    scores: Vector,
    totals: Vector,
) -> None:
    """Add up ``Inputs`` times weights term by term, in an order that does not depend on the batch."""
    rows = len(values)
    for row in range(rows):
        totals[row] = intercept
    cells = np.empty(rows)
    for term in range(len(ramps)):
        column, low, high = int(ramps[term, 0]), ramps[term, 1], ramps[term, 2]
        if term == 0 or column != ramps[term - 1, 0]:  # A contiguous copy lets the sum be vectorised.
            for row in range(rows):
                cells[row] = scores[row] if column == SCORE else values[row, column]
        slope = weights[term] / (high - low)
        for row in range(rows):
            cell = cells[row] if cells[row] > low else low
            totals[row] += slope * ((cell if cell < high else high) - low)
    first = len(ramps)
    for term in range(len(indicators)):
        column, count = indicators[term, 0], indicators[term, 1]
        for row in range(rows):
            if 0 <= values[row, column] < count:
                totals[row] += weights[first + int(values[row, column])]
        first += count
