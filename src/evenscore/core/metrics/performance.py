"""How well scores predict outcomes: AUC, loss and calibration."""

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.wasserstein import mid_ranks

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
