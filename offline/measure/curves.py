"""A comparison at every threshold, quantile and approval rate."""

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Comparison
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.metrics.decisions import approval_rates, cumulative_shares, impact_ratio
from evenscore.offline.measure.results import Curves
from evenscore.offline.measure.tally import Distributions

_THRESHOLDS = 201
_QUANTILES = np.arange(1, 100) / 100
_APPROVAL_RATES = np.arange(1, 20) / 20


def measure_curves(part: Distributions, comparison: Comparison, favorable: Favorable) -> Curves:
    support, sign = part.support, favorable_sign(favorable)
    first, last = support[np.flatnonzero(part.everyone)[[0, -1]]]
    thresholds = np.linspace(first, last, _THRESHOLDS)
    cumulative = [cumulative_shares(mass) for mass in part.pair(comparison)]
    reference_cdf, group_cdf = (cdf[np.searchsorted(support, thresholds, side="right")] for cdf in cumulative)
    reference_quantiles, group_quantiles = (
        support[np.searchsorted(cdf[1:], _QUANTILES)] for cdf in cumulative
    )
    reference_approvals, group_approvals = approvals_at(part, comparison, favorable, _APPROVAL_RATES)
    return Curves(
        thresholds=tuple(thresholds.tolist()),
        reference_cdf=tuple(reference_cdf.tolist()),
        group_cdf=tuple(group_cdf.tolist()),
        classifier_bias=tuple((sign * (group_cdf - reference_cdf)).tolist()),
        quantiles=tuple(_QUANTILES.tolist()),
        quantile_bias=tuple((sign * (reference_quantiles - group_quantiles)).tolist()),
        approval_rates=tuple(_APPROVAL_RATES.tolist()),
        impact_ratios=tuple(map(impact_ratio, group_approvals, reference_approvals)),
    )


def approvals_at(part: Distributions, comparison: Comparison, favorable: Favorable, rates: Vector) -> Matrix:
    """Return the two groups' approval rates when the best scores overall are approved, with ties by lot."""
    return np.array([approval_rates(mass, part.everyone, rates, favorable) for mass in part.pair(comparison)])
