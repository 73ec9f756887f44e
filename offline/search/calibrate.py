"""Fitting calibrators C1 to C4, onto the original model or onto the labels."""

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.models.links import Link, to_margin, to_score
from evenscore.core.policy.calibrators import (
    Calibrator,
    IsotonicCalibrator,
    LinearCalibrator,
    LogisticCalibrator,
    SplineCalibrator,
)
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saturation import unsaturated
from evenscore.offline.search.settings import SearchSettings

_ISOTONIC_KNOTS = 64
_SPLINE_KNOTS = 16
# Isotonic regression of labels reaches 0 and 1, where one wrong row has an infinite log loss.
_LEAST_PROBABILITY = 1e-4


def fit_calibrator(margins: Vector, sample: Sample, settings: SearchSettings) -> Calibrator:
    """Fit the map that takes a candidate's margins on these rows closest to the calibration target."""
    kind, link = settings.calibration, sample.link
    if kind == "none":
        return LinearCalibrator()
    onto_labels = settings.calibrate_to == "labels"
    if kind == "linear" and not onto_labels:
        weights = unsaturated(sample.line_weights, margins, link)
        return LinearCalibrator(*least_squares(margins, sample.margins, weights))

    targets, weights = sample.targets if onto_labels else (sample.scores, sample.weights)
    if kind == "linear":
        return LinearCalibrator(
            *_generalised_line(margins, targets, unsaturated(weights, margins, link), link)
        )
    scores = to_score(margins, link)
    if kind == "logistic":
        return LogisticCalibrator(*_generalised_line(scores, targets, weights, "logit"))

    from sklearn.isotonic import IsotonicRegression

    limits = {"y_min": _LEAST_PROBABILITY, "y_max": 1 - _LEAST_PROBABILITY} if link == "logit" else {}
    isotonic = IsotonicRegression(out_of_bounds="clip", **limits).fit(scores, targets, weights)
    knots = _spread(isotonic.X_thresholds_, _ISOTONIC_KNOTS)
    if kind == "isotonic" or len(knots) == 1:
        return IsotonicCalibrator(tuple(knots.tolist()), tuple(isotonic.predict(knots).tolist()))
    knots = _spread(knots, _SPLINE_KNOTS)
    return SplineCalibrator(tuple(knots.tolist()), tuple(isotonic.predict(knots).tolist()))


def least_squares(inputs: Vector, targets: Vector, weights: Vector) -> tuple[float, float]:
    """Return the slope and intercept of the closest line that does not fall."""
    shares = weights / weights.sum()
    centre = shares @ inputs
    deviations = inputs - centre
    weighted = shares * deviations
    variance = weighted @ deviations
    slope = max(weighted @ targets / variance, 0) if variance > (1e-12 * centre) ** 2 else 0
    return float(slope), float(shares @ targets - slope * centre)


def score_slopes(scores: Vector, link: Link) -> Vector:
    """Return the derivative of each score with respect to its margin."""
    if link == "identity":
        return np.ones_like(scores)
    return scores * (1 - scores) if link == "logit" else scores


def _generalised_line(inputs: Vector, targets: Vector, weights: Vector, link: Link) -> tuple[float, float]:
    """Fit a line in link space by iteratively reweighted least squares. Targets may be probabilities."""
    slope, intercept = 0.0, float(to_margin(np.average(targets, weights=weights, keepdims=True), link)[0])
    for _ in range(12):
        margins = slope * inputs + intercept
        scores = to_score(margins, link)
        slopes = np.maximum(score_slopes(scores, link), 1e-9)
        slope, intercept = least_squares(inputs, margins + (targets - scores) / slopes, weights * slopes)
    return slope, intercept


def _spread(points: Vector, count: int) -> Vector:
    spread: Vector = np.unique(np.quantile(points, np.linspace(0, 1, count), method="nearest"))
    return spread
