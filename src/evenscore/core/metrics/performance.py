"""How well scores predict outcomes: AUC, loss and calibration."""

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Vector
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.wasserstein import mid_ranks

_BINS = 10
_SUREST = 1e-15  # Log loss is infinite for a certain score that is wrong.


def auc(negatives: Vector, positives: Vector) -> float | None:
    """Return the area under the ROC curve, from each class's weight on the same ascending scores.

    It is None unless both classes occur.

    >>> auc(np.array([1.0, 1.0, 0.0]), np.array([0.0, 1.0, 1.0]))
    0.875
    """
    if not (negatives.any() and positives.any()):
        return None
    return float(positives @ mid_ranks(negatives) / positives.sum())


def score_auc(scores: Vector, labels: Vector, weights: Vector | float = 1.0) -> float | None:
    """Return the AUC of rows. A label is 0 or 1, and rows with any other are left out."""
    places = np.unique(scores, return_inverse=True)[1]
    return auc(*(weighted_counts(places, weights * (labels == label), 0) for label in (0.0, 1.0)))


def row_losses(scores: Vector, targets: Vector | float, *, probabilities: bool) -> Vector:
    """Return each row's log loss if the scores are probabilities, and otherwise its squared error."""
    if not probabilities:
        return (scores - targets) ** 2
    yes, no = np.log(np.maximum(scores, _SUREST)), np.log(np.maximum(1 - scores, _SUREST))
    losses: Vector = -targets * yes - (1 - targets) * no
    return losses


def calibration_error(residuals: Vector, weight: float) -> float:
    """Return the expected calibration error, from each band's sum of ``weight · (score − label)``."""
    return float(np.abs(residuals).sum() / weight)


class Reliability(Struct, frozen=True):
    """The mean score and the mean outcome in each tenth of the rows, from the lowest scores up.

    ``error`` is the mean distance between the two, known as the expected calibration error.
    """

    scores: tuple[float, ...]
    outcomes: tuple[float, ...]
    error: float


def reliability(scores: Vector, labels: Vector, weights: Vector) -> Reliability:
    """Compare scores with outcomes in ten bins of equal weight. Tied scores share a bin.

    Rows with a NaN label or score, or with no weight, are left out. At least one must remain.

    >>> reliability(np.array([0.25, 0.25, 0.5, 0.5]), np.array([0.0, 0, 0, 1]), np.ones(4))
    Reliability(scores=(0.25, 0.5), outcomes=(0.0, 0.5), error=0.125)
    """
    weights, labels, scores = _usable(weights, labels, scores)
    bins = tenths(scores, weights)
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
    bins, residuals = tenths(scores, weights), scores - labels
    terms: Vector = np.sign(np.bincount(bins, weights * residuals))[bins] * residuals
    return terms


def tenths(scores: Vector, weights: Vector) -> Indices:
    """Number each row's bin, of ten with equal weight."""
    edges = np.quantile(scores, np.arange(1, _BINS) / _BINS, weights=weights, method="inverted_cdf")
    return np.unique(edges.searchsorted(scores), return_inverse=True)[1]


def _usable(weights: Vector, *columns: Vector) -> list[Vector]:
    known = (weights > 0) & ~np.isnan(columns).any(axis=0)
    return [column[known] for column in (weights, *columns)]
