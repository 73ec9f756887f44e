"""Calibration: whether outcomes happen as often as the scores say.

Every function takes scores, labels and weights of shape (rows,). Rows with a NaN label or score, or with no
weight, are left out, and at least one must remain.
"""

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Vector
from evenscore.core.metrics.performance import calibration_error

_BINS = 10


class Reliability(Struct, frozen=True):
    """The mean score and the mean outcome in each tenth of the rows, from the lowest scores up.

    ``error`` is the mean distance between the two, known as the expected calibration error.
    """

    scores: tuple[float, ...]
    outcomes: tuple[float, ...]
    error: float


def reliability(scores: Vector, labels: Vector, weights: Vector) -> Reliability:
    """Compare scores with outcomes in ten bins of equal weight. Tied scores share a bin.

    >>> reliability(np.array([0.25, 0.25, 0.5, 0.5]), np.array([0.0, 0, 0, 1]), np.ones(4))
    Reliability(scores=(0.25, 0.5), outcomes=(0.0, 0.5), error=0.125)
    """
    weights, labels, scores = _usable(weights, labels, scores)
    bins = _bins(scores, weights)
    mass = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * values) / mass for values in (scores, labels))
    error = calibration_error(mass * (predicted - observed), float(mass.sum()))
    return Reliability(tuple(predicted.tolist()), tuple(observed.tolist()), error)


def calibration_change(before: Vector, after: Vector, labels: Vector, weights: Vector) -> tuple[float, float]:
    """Return the rise in calibration error between two scorings of the same rows, and its standard error.

    The standard error is paired. It is on the large side where both scorings are well calibrated. It is at
    least half that of the mean outcome, since which way a bin errs is itself a matter of chance.
    """
    weights, labels, before, after = _usable(weights, labels, before, after)
    shares = weights / weights.sum()
    rises = _row_errors(after, labels, weights) - _row_errors(before, labels, weights)
    rise = float(shares @ rises)
    paired, outcome = (np.linalg.norm(shares * (each - shares @ each)) for each in (rises, labels - before))
    return rise, float(max(paired, outcome / 2))


def _row_errors(scores: Vector, labels: Vector, weights: Vector) -> Vector:
    """Return terms whose weighted mean is the calibration error."""
    bins, residuals = _bins(scores, weights), scores - labels
    terms: Vector = np.sign(np.bincount(bins, weights * residuals))[bins] * residuals
    return terms


def _bins(scores: Vector, weights: Vector) -> Indices:
    edges = np.quantile(scores, np.arange(1, _BINS) / _BINS, weights=weights, method="inverted_cdf")
    return np.unique(edges.searchsorted(scores), return_inverse=True)[1]


def _usable(weights: Vector, *columns: Vector) -> list[Vector]:
    known = (weights > 0) & ~np.isnan(columns).any(axis=0)
    return [column[known] for column in (weights, *columns)]
