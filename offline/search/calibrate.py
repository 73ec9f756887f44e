"""Calibrating a candidate to the original model's scores, or to the labels, before it is measured.

Calibrators C1 to C4 are those of Miroshnikov et al., section 5.5.
"""

import numpy as np
from scipy.optimize import isotonic_regression

from evenscore.core.arrays import Vector
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.wasserstein import mid_ranks
from evenscore.core.models.links import Link, to_margin, to_score
from evenscore.core.policy.calibrators import (
    Calibrator,
    IsotonicCalibrator,
    LinearCalibrator,
    LogisticCalibrator,
    SplineCalibrator,
)
from evenscore.offline.options import Calibration, CalibrationTarget
from evenscore.offline.search.margins import fit_line, unsaturated
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.target import CALIBRATION, Limit

_TOLERANCE = 0.04  # As a share of the original scores' standard deviation.
_SAFE_SHARE = 0.7  # Of the check's bound. A line within it on these rows passes on others too.
_TENTHS = np.arange(1, 10) / 10
_SPLINE_BANDS = np.array([0.03, *_TENTHS, 0.97])
_ROWS_IN_A_BAND = 100
_LEAST_STEEPNESS = 0.2  # As a share of the line's slope, so that a spline makes no ties.
_QUANTILES = 200
_ISOTONIC_KNOTS = 64
# Isotonic regression of labels reaches 0 and 1, where one wrong row has an infinite log loss.
_LEAST_PROBABILITY = 1e-4


def fit_calibrator(
    margins: Vector,
    sample: Sample,
    kind: Calibration,
    onto: CalibrationTarget = "model",
    *,
    scale: float = 1.0,
) -> Calibrator:
    """Fit an increasing map from a candidate's margins on these rows to its scores.

    ``scale`` is about the slope to expect, and tells a saturated margin from one that is merely stretched.
    """
    if kind == "none":
        return LinearCalibrator()
    link, targets, weights = sample.link, sample.scores, sample.loss_weights
    if onto == "labels" and sample.rates is not None:
        targets, weights = np.nan_to_num(sample.rates), weights * ~np.isnan(sample.rates)
    if kind == "logistic":
        return LogisticCalibrator(*_rising_line(to_score(margins, link), targets, weights, link))
    if kind == "isotonic":
        return _isotonic(to_score(margins, link), targets, weights, link)

    usual = unsaturated(unsaturated(weights, sample.margins, link), scale * margins, link)
    line = LinearCalibrator(*_rising_line(margins, targets, usual, link))
    if kind == "linear" or line.slope == 0:
        return line
    if kind == "quantile":
        return _quantile_map(margins, sample) or line
    if kind == "auto":
        limit = miscalibration(line(margins, link), targets, weights, sample)
        if limit.corrected <= _SAFE_SHARE * limit.bound:
            return line
    return _spline(line, margins[usual > 0], targets[usual > 0], usual[usual > 0], link) or line


def calibration_tolerance(sample: Sample) -> float:
    """Return the calibration error that a correction may add."""
    weights, scores = sample.loss_weights, sample.scores
    return _TOLERANCE * float(np.sqrt(weights @ (scores - weights @ scores) ** 2))


def miscalibration(scores: Vector, targets: Vector, weights: Vector, sample: Sample) -> Limit:
    """Measure how far the scores are from their targets on average, within each tenth of the scores."""
    tenths = np.quantile(scores, _TENTHS, method="lower").searchsorted(scores)
    residuals = weights / weights.sum() * (scores - targets)
    distance = float(np.abs(np.bincount(tenths, residuals)).sum())
    # A normal error's size has a mean of 0.8 standard deviations, and varies by 0.6 of one.
    variances = np.bincount(tenths, residuals**2)
    bound = calibration_tolerance(sample) + 0.8 * float(np.sqrt(variances).sum())
    measure = "mean distance from the original's scores"
    return Limit(CALIBRATION, measure, 0, distance, bound, 0.6 * float(variances.sum()) ** 0.5)


def _rising_line(inputs: Vector, targets: Vector, weights: Vector, link: Link) -> tuple[float, float]:
    line = fit_line(inputs, targets, weights, link)
    return line if line[0] >= 0 else fit_line(np.zeros(len(inputs)), targets, weights, link)


def _spline(
    line: LinearCalibrator, margins: Vector, targets: Vector, weights: Vector, link: Link
) -> SplineCalibrator | None:
    """Bend a line at one knot in each band of rows, until each band's mean score is its mean target."""
    fewest = min(_ROWS_IN_A_BAND / len(margins), 0.25)
    edges = np.quantile(margins, _SPLINE_BANDS.clip(fewest, 1 - fewest), method="lower")
    # Margins that differ only by rounding go in one band.
    bands = np.unique(edges + 1e-9 * np.ptp(margins)).searchsorted(margins)
    bands = np.cumsum(np.bincount(bands) > 0)[bands] - 1
    masses = np.bincount(bands, weights)
    if len(masses) < 3:
        return None

    def means(values: Vector) -> Vector:
        return np.bincount(bands, weights * values) / masses

    knots, wanted = means(margins), means(targets)
    if link != "identity":  # A band whose labels are all alike has no finite margin.
        wanted += (masses @ wanted - wanted) * 0.5 / len(margins)
    levels, floor = line.slope * knots + line.intercept, _LEAST_STEEPNESS * line.slope * knots
    curve: Calibrator = line
    for _ in range(3):
        levels = levels + to_margin(wanted, link) - to_margin(means(curve(margins, link)), link)
        levels = floor + isotonic_regression(levels - floor, weights=masses).x
        curve = SplineCalibrator(tuple(knots.tolist()), tuple(levels.tolist()), on_margins=True)
    assert isinstance(curve, SplineCalibrator)
    return curve


def _quantile_map(margins: Vector, sample: Sample) -> SplineCalibrator | None:
    """Give each margin the original margin of the same percentile."""
    (new, new_places), (old, old_places) = (
        np.unique(each, return_inverse=True) for each in (margins, sample.margins)
    )
    new_ranks, old_ranks = (
        mid_ranks(weighted_counts(each, sample.weights, 0)) for each in (new_places, old_places)
    )
    kept = np.unique(new_ranks.searchsorted(np.linspace(0, 1, _QUANTILES + 1)).clip(0, len(new) - 1))
    levels = np.interp(new_ranks[kept], old_ranks, old)
    if len(kept) < 2:
        return None
    return SplineCalibrator(tuple(new[kept].tolist()), tuple(levels.tolist()), on_margins=True)


def _isotonic(scores: Vector, targets: Vector, weights: Vector, link: Link) -> IsotonicCalibrator:
    from sklearn.isotonic import IsotonicRegression

    limits = {"y_min": _LEAST_PROBABILITY, "y_max": 1 - _LEAST_PROBABILITY} if link == "logit" else {}
    isotonic = IsotonicRegression(out_of_bounds="clip", **limits).fit(scores, targets, weights)
    levels = np.linspace(0, 1, _ISOTONIC_KNOTS)
    knots = np.unique(np.quantile(isotonic.X_thresholds_, levels, method="nearest"))
    return IsotonicCalibrator(tuple(knots.tolist()), tuple(isotonic.predict(knots).tolist()))
