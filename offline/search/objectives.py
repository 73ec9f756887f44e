"""The terms that effect compression minimises. Each gives a value, and its gradient in the rows' margins."""

import numpy as np
from scipy.special import expit

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.schema import favorable_sign
from evenscore.core.metrics.decisions import threshold_for
from evenscore.offline.search.calibrate import score_slopes
from evenscore.offline.search.sample import SHARPNESS, Sample

_BANDWIDTH = 0.08  # As a share of the margins' spread.
_STIFFNESS = 20.0


def departure(sample: Sample, scores: Vector) -> tuple[float, Vector]:
    """Measure loss against the original scores. It is less noisy than loss against labels, and needs none."""
    errors = sample.weights * (scores - sample.scores)
    gradient = errors if sample.link == "logit" else 2 * errors * score_slopes(scores, sample.link)
    return sample.departure(scores), gradient


def score_gap(sample: Sample, margins: Vector, scores: Vector) -> tuple[float, Vector]:
    """Measure bias as W1."""
    bias, gradient = sample.smooth_bias(scores)
    return bias, gradient * score_slopes(scores, sample.link)


def approval_gap(rate: float, sample: Sample, margins: Vector, scores: Vector) -> tuple[float, Vector]:
    """Measure bias as the impact ratios' shortfall from 1 when the share ``rate`` is approved.

    Rows near the cut-off are approved in part. Neither scaling nor shifting the margins changes the result.
    """
    weights, deviations = sample.weights, margins - sample.weights @ margins
    variance = max(float(weights @ deviations**2), 1e-300)
    scale = favorable_sign(sample.favorable) / (_BANDWIDTH * np.sqrt(variance))
    leads = scale * (margins - threshold_for(rate, margins, weights, sample.favorable))
    for _ in range(3):  # Newton's steps to the cut-off at which the parts approved add up to the rate.
        approved = expit(leads)
        leads += np.clip((rate - weights @ approved) / (weights @ (approved * (1 - approved)) + 1e-12), -1, 1)
    approved = expit(leads)
    references, groups = (sample.shares @ approved).T + 1e-12
    shortfalls = np.maximum(1 - groups / references, 0)
    norm = float(np.linalg.norm(shortfalls, SHARPNESS))

    says = (shortfalls / (norm or 1)) ** (SHARPNESS - 1) / references
    in_approvals = (says * groups / references) @ sample.shares[:, 0] - says @ sample.shares[:, 1]
    nearness = approved * (1 - approved)
    in_leads = nearness * (in_approvals - weights * (in_approvals @ nearness) / (weights @ nearness + 1e-12))
    return norm, scale * in_leads - weights * deviations * (in_leads @ leads) / variance


class Miscalibration:
    """A penalty on the gaps between the new scores and the original ones, averaged around some margins.

    With two knots it asks for what a fitted line would give, and with more for calibration throughout.
    """

    def __init__(self, sample: Sample, margins: Vector, scores: Vector, knots: int) -> None:
        self._sample = sample
        self._knots = np.unique(np.quantile(margins, np.linspace(0.01, 0.99, knots)))
        if len(self._knots) == 1:
            self._knots = self._knots + np.array([-1, 1])
        variances = 2 * scores * (1 - scores) if sample.link == "logit" else 1
        left, along = self._places(margins)
        self._prices = _STIFFNESS / (self._sums(left, along.clip(0, 1), sample.weights * variances) + 1e-12)

    def __call__(self, margins: Vector, scores: Vector) -> tuple[float, Vector]:
        sample, (left, along) = self._sample, self._places(margins)
        errors = sample.weights * (scores - sample.scores)
        gaps = self._sums(left, along, errors)
        pulls = 2 * self._prices * gaps
        rises = np.diff(pulls)
        gradient = (pulls[left] + along * rises[left]) * sample.weights * score_slopes(scores, sample.link)
        return float(self._prices @ gaps**2), gradient + errors * (rises / np.diff(self._knots))[left]

    def _places(self, margins: Vector) -> tuple[Indices, Vector]:
        left = self._knots[1:-1].searchsorted(margins)
        return left, (margins - self._knots[left]) / np.diff(self._knots)[left]

    def _sums(self, left: Indices, along: Vector, values: Vector) -> Vector:
        count = len(self._knots)
        sums = np.bincount(left, values * (1 - along), count) + np.bincount(left + 1, values * along, count)
        return sums.astype(np.float64)
