"""Measuring the bias of scores (Miroshnikov et al., section 2.2), and what should be read beside it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Comparison, Groups, large_enough
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import check_weight, decide, impact_ratio, share_approved
from evenscore.core.metrics.figures import measure_figures
from evenscore.core.metrics.intervals import Interval, equal_rates_p_value, impact_error, w1_interval
from evenscore.core.metrics.performance import auc, row_losses
from evenscore.core.metrics.wasserstein import bias_on_support, rank_w1
from evenscore.offline.measure.curves import approvals_at, measure_curves
from evenscore.offline.measure.linear import linear_estimate
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData, SegmentBias
from evenscore.offline.measure.tally import Distributions, Outcomes, Tally, tally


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
    as_decided: bool = False,
) -> BiasReport:
    """Measure as ``measure`` does, from distributions that may be merged histograms.

    With ``as_decided``, the scores are decisions, whose approval rate stands even if it is all or none.
    """
    check_settings(threshold=threshold, approval_rate=approval_rate, level=level)
    support, everyone = counted.overall.support, counted.overall.everyone
    check_weight(everyone)
    if threshold is None and approval_rate is None and _are_probabilities(support):
        threshold = 0.5
    if approval_rate is None:
        approval_rate = 0.5
        if threshold is not None and (
            as_decided or np.unique(decide(support[everyone > 0], threshold, favorable)).size > 1
        ):
            approval_rate = share_approved(support, everyone, threshold, favorable)

    area, loss, loss_name = _performance(support, counted.outcomes)
    if as_decided:  # A decision is no forecast of the label.
        loss = loss_name = None
    shortfalls = [_shortfall(counted, comparison) for comparison in counted.comparisons]
    tests = shortfalls.count(None)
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
            shortfall or _group_bias(counted, comparison, favorable, threshold, approval_rate, level, tests)
            for comparison, shortfall in zip(counted.comparisons, shortfalls, strict=True)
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
    tests: int,
) -> GroupBias:
    """Measure one of a number of comparisons, ``tests``."""
    overall = counted.overall
    parts = counted.parts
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
    approvals = approvals_at(overall, comparison, favorable, np.array([approval_rate]))[:, 0]
    at_threshold = np.zeros(2) if threshold is None else shares @ decide(support, threshold, favorable)
    ratio, sizes = impact_ratio(at_threshold[1], at_threshold[0]), overall.effective_sizes(comparison)
    estimate = partial(linear_estimate, counted, comparison, favorable, approval_rate, joint_level)
    linear = estimate()
    by_chance = False
    if tests > 1 and (low > 0 or (linear and linear.low > 0)):
        lows = (_interval(part, comparison, joint_level, tests).low for part in parts.values())
        by_chance = not (any(lows) or ((strict := estimate(tests)) and strict.low > 0))
    p_value = (
        equal_rates_p_value(
            np.array([linear.reference_approval, linear.group_approval]),
            np.array([linear.reference_size, linear.group_size]),
        )
        if linear
        else equal_rates_p_value(approvals, sizes)
    )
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
        from_probabilities=comparison.attribute in overall.mixtures,
        linear=linear,
        by_chance=by_chance,
        approvals_differ=bool(p_value < (1 - level) / tests),
        segments=segments if counted.segments else (),
        curves=measure_curves(overall, comparison, favorable) if counted.segments else segments[0].curves,
    )


def _segment_bias(
    name: str, weight: float, part: Distributions, comparison: Comparison, favorable: Favorable, level: float
) -> SegmentBias:
    masses = part.pair(comparison)
    bias = bias_on_support(part.support, *masses, favorable)
    low, high, noise = _interval(part, comparison, level)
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
        curves=measure_curves(part, comparison, favorable),
    )


def _interval(part: Distributions, comparison: Comparison, level: float, tests: int = 1) -> Interval:
    reference_size, group_size = part.effective_sizes(comparison)
    return w1_interval(
        part.support, *part.pair(comparison), reference_size, group_size, level=level, comparisons=tests
    )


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
