"""Measuring the bias of scores (Miroshnikov et al., section 2.2), and what should be read beside it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import xlogy

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Comparison, Groups, large_enough
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.segments import EVERYONE, Segment
from evenscore.core.errors import InputError
from evenscore.core.metrics.impact import impact_error
from evenscore.core.metrics.uncertainty import w1_interval
from evenscore.core.metrics.wasserstein import bias_on_support, mid_ranks
from evenscore.core.policy.scorer import decide
from evenscore.offline.bias.results import BiasReport, Curves, GroupBias, InsufficientData, SegmentBias
from evenscore.offline.bias.tally import Distributions, Outcomes, Tally, tally

_THRESHOLDS = 201
_QUANTILES = np.arange(1, 100) / 100
_APPROVAL_RATES = np.arange(1, 20) / 20
_SUREST = 1e-15  # Log loss is infinite for a certain score that is wrong.


def measure(
    scores: Vector,
    groups: Groups,
    favorable: Favorable,
    *,
    labels: Vector | None = None,
    segments: Sequence[Segment] = (),
    threshold: float | None = None,
    approval_rate: float | None = None,
    level: float = 0.95,
) -> BiasReport:
    """Measure every comparison exactly. NaN is a missing score or label.

    Disparate impact is taken at ``approval_rate``, which by default is the share of rows that ``threshold``
    approves, or a half if it approves all or none. The threshold of a probability is 0.5 by default.
    """
    counted = tally(scores, groups, labels=labels, segments=segments)
    return measure_tally(counted, favorable, threshold=threshold, approval_rate=approval_rate, level=level)


def check_settings(*, threshold: float | None, approval_rate: float | None, level: float) -> None:
    """Refuse settings that ``measure`` cannot use, before any work is done."""
    if threshold is not None and not np.isfinite(threshold):
        raise InputError(f"--threshold is {threshold}. Give a score.")
    if approval_rate is not None and not 0 < approval_rate < 1:
        raise InputError(f"--approval-rate is {approval_rate:g}. Give a share between 0 and 1, such as 0.3.")
    if not 0.5 <= level <= 0.999:
        raise InputError(f"--confidence is {level:g}. Give a level from 0.5 to 0.999, such as 0.95.")


def threshold_for(approval_rate: float, scores: Vector, weights: Vector, favorable: Favorable) -> float:
    """Return the threshold that approves a share of the rows, as nearly as tied scores allow."""
    scored = ~np.isnan(scores)
    _check_weight(weights[scored])
    below = 1 - approval_rate if favorable == "high" else approval_rate
    return float(np.quantile(scores[scored], below, weights=weights[scored], method="inverted_cdf"))


def measure_tally(
    counted: Tally,
    favorable: Favorable,
    *,
    threshold: float | None = None,
    approval_rate: float | None = None,
    level: float = 0.95,
) -> BiasReport:
    """Measure as ``measure`` does, from distributions that may be merged histograms."""
    check_settings(threshold=threshold, approval_rate=approval_rate, level=level)
    support, everyone = counted.overall.support, counted.overall.everyone
    _check_weight(everyone)
    if threshold is None and approval_rate is None and _are_probabilities(support):
        threshold = 0.5
    if approval_rate is None:
        approved = np.zeros(0) if threshold is None else everyone[decide(support, threshold, favorable)]
        some = 0 < np.count_nonzero(approved) < np.count_nonzero(everyone)
        approval_rate = float(approved.sum() / everyone.sum()) if some else 0.5

    auc, loss, loss_name = _performance(support, counted.outcomes)
    return BiasReport(
        favorable=favorable,
        rows=counted.rows,
        excluded_rows=counted.excluded_rows,
        level=float(level),
        min_group_size=counted.min_group_size,
        threshold=None if threshold is None else float(threshold),
        approval_rate=float(approval_rate),
        auc=auc,
        loss=loss,
        loss_name=loss_name,
        comparisons=tuple(
            _shortfall(counted, comparison)
            or _group_bias(counted, comparison, favorable, threshold, approval_rate, level)
            for comparison in counted.comparisons
        ),
    )


def _check_weight(weights: Vector) -> None:
    if not weights.any():
        raise InputError("No row has both a score and a weight above 0, so there is nothing to measure.")


def _shortfall(counted: Tally, comparison: Comparison) -> InsufficientData | None:
    columns = [comparison.reference_column, comparison.group_column]
    places = {f" in the segment {name!r}": part for (name, _), part in counted.segments.items()}
    for place, part in ({"": counted.overall} | places).items():
        members, sizes = part.members[columns], part.effective_sizes(comparison)
        for short in np.flatnonzero(~large_enough(members, sizes, counted.min_group_size)):
            rows, worth = round(members[short]), round(sizes[short])
            weighted = f", worth {worth:,} after weighting" if worth < rows else ""
            return InsufficientData(
                attribute=comparison.attribute,
                group=comparison.group,
                reference=comparison.reference,
                group_rows=round(counted.overall.members[comparison.group_column]),
                reference_rows=round(counted.overall.members[comparison.reference_column]),
                reason=f"{(comparison.reference, comparison.group)[short]!r} has {rows:,} "
                f"{'row' if rows == 1 else 'rows'}{place}{weighted}, "
                f"and {counted.min_group_size:,} are needed.",
            )
    return None


def _group_bias(
    counted: Tally,
    comparison: Comparison,
    favorable: Favorable,
    threshold: float | None,
    approval_rate: float,
    level: float,
) -> GroupBias:
    overall = counted.overall
    parts = counted.segments or {(EVERYONE, 1.0): overall}
    joint_level = 1 - (1 - level) / len(parts)  # So that all the segments' bounds hold together.
    segments = tuple(
        _segment_bias(name, weight, part, comparison, favorable, joint_level)
        for (name, weight), part in parts.items()
    )
    figures = [
        [part.positive, part.negative, part.low, part.high, part.noise, part.rank_w1] for part in segments
    ]
    positive, negative, low, high, noise, rank_w1 = np.dot(
        [part.weight for part in segments], figures
    ).tolist()

    support = overall.support
    shares = np.array([mass / mass.sum() for mass in overall.pair(comparison)])
    means = shares @ support
    deviation = np.sqrt((shares * (support - means[:, None]) ** 2).sum(axis=1).mean())
    approvals = _approvals(overall, comparison, favorable, np.array([approval_rate]))[:, 0]
    at_threshold = np.zeros(2) if threshold is None else shares @ decide(support, threshold, favorable)
    ratio, sizes = _ratio(at_threshold[1], at_threshold[0]), overall.effective_sizes(comparison)
    return GroupBias(
        attribute=comparison.attribute,
        group=comparison.group,
        reference=comparison.reference,
        group_rows=round(overall.members[comparison.group_column]),
        reference_rows=round(overall.members[comparison.reference_column]),
        w1=positive + negative,
        positive=positive,
        negative=negative,
        net=positive - negative,
        low=low,
        high=high,
        noise=noise,
        rank_w1=rank_w1,
        impact_ratio=_ratio(approvals[1], approvals[0]),
        group_approval=float(approvals[1]),
        reference_approval=float(approvals[0]),
        threshold_impact_ratio=ratio,
        threshold_impact_error=None if ratio is None else float(impact_error(ratio, at_threshold[0], *sizes)),
        standardized_mean_difference=_ratio(favorable_sign(favorable) * (means[0] - means[1]), deviation),
        group_mean=float(means[1]),
        reference_mean=float(means[0]),
        segments=segments if counted.segments else (),
        curves=_curves(overall, comparison, favorable) if counted.segments else segments[0].curves,
    )


def _segment_bias(
    name: str, weight: float, part: Distributions, comparison: Comparison, favorable: Favorable, level: float
) -> SegmentBias:
    masses = part.pair(comparison)
    bias = bias_on_support(part.support, *masses, favorable)
    reference_size, group_size = part.effective_sizes(comparison)
    low, high, noise = w1_interval(part.support, *masses, reference_size, group_size, level=level)
    return SegmentBias(
        name=name,
        weight=weight,
        w1=bias.w1,
        positive=bias.positive,
        negative=bias.negative,
        low=low,
        high=high,
        noise=noise,
        rank_w1=bias_on_support(mid_ranks(part.everyone), *masses, favorable).w1,
        curves=_curves(part, comparison, favorable),
    )


def _curves(part: Distributions, comparison: Comparison, favorable: Favorable) -> Curves:
    support, sign = part.support, favorable_sign(favorable)
    first, last = support[np.flatnonzero(part.everyone)[[0, -1]]]
    thresholds = np.linspace(first, last, _THRESHOLDS)
    cumulative = [_cumulative(mass) for mass in part.pair(comparison)]
    reference_cdf, group_cdf = (cdf[np.searchsorted(support, thresholds, side="right")] for cdf in cumulative)
    reference_quantiles, group_quantiles = (
        support[np.searchsorted(cdf[1:], _QUANTILES)] for cdf in cumulative
    )
    reference_approvals, group_approvals = _approvals(part, comparison, favorable, _APPROVAL_RATES)
    return Curves(
        thresholds=tuple(thresholds.tolist()),
        reference_cdf=tuple(reference_cdf.tolist()),
        group_cdf=tuple(group_cdf.tolist()),
        classifier_bias=tuple((sign * (group_cdf - reference_cdf)).tolist()),
        quantiles=tuple(_QUANTILES.tolist()),
        quantile_bias=tuple((sign * (reference_quantiles - group_quantiles)).tolist()),
        approval_rates=tuple(_APPROVAL_RATES.tolist()),
        impact_ratios=tuple(map(_ratio, group_approvals, reference_approvals)),
    )


def _approvals(part: Distributions, comparison: Comparison, favorable: Favorable, rates: Vector) -> Matrix:
    """Return the two groups' approval rates when the best scores overall are approved, with ties by lot."""
    best_first = slice(None, None, -int(favorable_sign(favorable)))
    overall = _cumulative(part.everyone[best_first])
    return np.array(
        [np.interp(rates, overall, _cumulative(mass[best_first])) for mass in part.pair(comparison)]
    )


def _performance(support: Vector, outcomes: Outcomes) -> tuple[float | None, float | None, str | None]:
    """Return AUC, and the loss with its name, as far as they mean anything for these labels and scores."""
    if outcomes.weight == 0:
        return None, None, None
    if not outcomes.binary:
        return None, outcomes.squared_error / outcomes.weight, "mean squared error"

    negatives, positives = outcomes.by_class
    auc = _ratio(positives @ mid_ranks(negatives), positives.sum()) if negatives.any() else None
    if not _are_probabilities(support):
        return auc, None, None
    likelihood = xlogy(positives, support.clip(_SUREST)) + xlogy(negatives, (1 - support).clip(_SUREST))
    return auc, float(-likelihood.sum() / outcomes.weight), "log loss"


def _are_probabilities(support: Vector) -> bool:
    return bool(support[0] >= 0 and support[-1] <= 1)


def _cumulative(mass: Vector) -> Vector:
    """Return the share of the mass before each point, and then 1."""
    sums = np.append(0, np.cumsum(mass))
    shares: Vector = sums / sums[-1]
    return shares


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None
