"""Measuring the bias of scores (Miroshnikov et al., section 2.2), and what should be read beside it."""

from collections.abc import Sequence

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Comparison, Groups, large_enough
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.segments import EVERYONE, Segment
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import approval_rates, check_weight, cumulative_shares, decide
from evenscore.core.metrics.decisions import threshold_for as threshold_for
from evenscore.core.metrics.figures import measure_figures
from evenscore.core.metrics.impact import impact_error, impact_ratio
from evenscore.core.metrics.performance import auc, row_losses
from evenscore.core.metrics.uncertainty import w1_interval
from evenscore.core.metrics.wasserstein import bias_on_support, rank_w1
from evenscore.offline.bias.results import BiasReport, Curves, GroupBias, InsufficientData, SegmentBias
from evenscore.offline.bias.tally import Distributions, Outcomes, Tally, tally

_THRESHOLDS = 201
_QUANTILES = np.arange(1, 100) / 100
_APPROVAL_RATES = np.arange(1, 20) / 20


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
    check_weight(everyone)
    if threshold is None and approval_rate is None and _are_probabilities(support):
        threshold = 0.5
    if approval_rate is None:
        approved = np.zeros(0) if threshold is None else everyone[decide(support, threshold, favorable)]
        some = 0 < np.count_nonzero(approved) < np.count_nonzero(everyone)
        approval_rate = float(approved.sum() / everyone.sum()) if some else 0.5

    area, loss, loss_name = _performance(support, counted.outcomes)
    return BiasReport(
        favorable=favorable,
        rows=counted.rows,
        excluded_rows=counted.excluded_rows,
        level=float(level),
        min_group_size=counted.min_group_size,
        threshold=None if threshold is None else float(threshold),
        approval_rate=float(approval_rate),
        auc=area,
        loss=loss,
        loss_name=loss_name,
        comparisons=tuple(
            _shortfall(counted, comparison)
            or _group_bias(counted, comparison, favorable, threshold, approval_rate, level)
            for comparison in counted.comparisons
        ),
    )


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
    positive, negative, low, high, noise, ranks = np.dot([part.weight for part in segments], figures).tolist()

    support = overall.support
    shares = np.array([mass / mass.sum() for mass in overall.pair(comparison)])
    means = shares @ support
    further = measure_figures(support, *overall.pair(comparison), favorable)
    approvals = _approvals(overall, comparison, favorable, np.array([approval_rate]))[:, 0]
    at_threshold = np.zeros(2) if threshold is None else shares @ decide(support, threshold, favorable)
    ratio, sizes = impact_ratio(at_threshold[1], at_threshold[0]), overall.effective_sizes(comparison)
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
        rank_w1=ranks,
        impact_ratio=impact_ratio(approvals[1], approvals[0]),
        group_approval=float(approvals[1]),
        reference_approval=float(approvals[0]),
        threshold_impact_ratio=ratio,
        threshold_impact_error=None if ratio is None else float(impact_error(ratio, at_threshold[0], *sizes)),
        standardized_mean_difference=further["standardized_mean_difference"],
        group_mean=float(means[1]),
        reference_mean=float(means[0]),
        figures=further,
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
        rank_w1=rank_w1(part.everyone, *masses),
        curves=_curves(part, comparison, favorable),
    )


def _curves(part: Distributions, comparison: Comparison, favorable: Favorable) -> Curves:
    support, sign = part.support, favorable_sign(favorable)
    first, last = support[np.flatnonzero(part.everyone)[[0, -1]]]
    thresholds = np.linspace(first, last, _THRESHOLDS)
    cumulative = [cumulative_shares(mass) for mass in part.pair(comparison)]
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
        impact_ratios=tuple(map(impact_ratio, group_approvals, reference_approvals)),
    )


def _approvals(part: Distributions, comparison: Comparison, favorable: Favorable, rates: Vector) -> Matrix:
    """Return the two groups' approval rates when the best scores overall are approved, with ties by lot."""
    return np.array([approval_rates(mass, part.everyone, rates, favorable) for mass in part.pair(comparison)])


def _performance(support: Vector, outcomes: Outcomes) -> tuple[float | None, float | None, str | None]:
    """Return AUC, and the loss with its name, as far as they mean anything for these labels and scores."""
    if outcomes.weight == 0:
        return None, None, None
    if not outcomes.binary:
        return None, outcomes.squared_error / outcomes.weight, "mean squared error"

    area = auc(*outcomes.by_class)
    if not _are_probabilities(support):
        return area, None, None
    losses = (
        mass @ row_losses(support, label, probabilities=True) for label, mass in enumerate(outcomes.by_class)
    )
    return area, float(sum(losses) / outcomes.weight), "log loss"


def _are_probabilities(support: Vector) -> bool:
    return bool(support[0] >= 0 and support[-1] <= 1)
