"""Measuring the bias of scores (Miroshnikov et al., section 2.2), and what should be read beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Comparison, Groups
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import (
    approval_rates,
    check_weight,
    cumulative_shares,
    decide,
    impact_ratio,
    share_approved,
)
from evenscore.core.metrics.figures import measure_figures
from evenscore.core.metrics.intervals import Interval, equal_rates_p_value, impact_error, w1_interval
from evenscore.core.metrics.linear import LinearBias, Regression, blocks_of
from evenscore.core.metrics.performance import auc
from evenscore.core.metrics.tally import EVERYONE, Tallies, Tally
from evenscore.core.metrics.wasserstein import bias_on_support, rank_w1
from evenscore.offline.measure.results import BiasReport, Curves, GroupBias, InsufficientData, SegmentBias
from evenscore.offline.measure.tally import Breakdown, tally

_THRESHOLDS = 201
_QUANTILES = np.arange(1, 100) / 100
_APPROVAL_RATES = np.arange(1, 20) / 20
_SUMMED = ("positive", "negative", "low", "high", "noise", "rank_w1")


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
    counted: Breakdown,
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
    support, everyone = counted.everyone.support, counted.everyone.scores
    check_weight(everyone)
    if threshold is None and approval_rate is None and _are_probabilities(support):
        threshold = 0.5
    if approval_rate is None:
        approval_rate = 0.5
        if threshold is not None and (
            as_decided or np.unique(decide(support[everyone > 0], threshold, favorable)).size > 1
        ):
            approval_rate = share_approved(support, everyone, threshold, favorable)

    area, loss, loss_name = _performance(counted.everyone)
    if as_decided:  # A decision is no forecast of the label.
        loss = loss_name = None
    shortfalls = [_shortfall(counted, comparison) for comparison in counted.comparisons]
    comparer = _Comparer(counted, favorable, threshold, approval_rate, level, shortfalls.count(None))
    return BiasReport(
        favorable=favorable,
        rows=counted.rows,
        excluded_rows=counted.excluded_rows,
        people=counted.people,
        id_column=counted.id_column,
        level=float(level),
        min_group_size=counted.min_group_size,
        threshold=None if threshold is None else float(threshold),
        approval_rate=float(approval_rate),
        auc=area,
        loss=loss,
        loss_name=loss_name,
        comparisons=tuple(
            shortfall or comparer.bias(comparison)
            for comparison, shortfall in zip(counted.comparisons, shortfalls, strict=True)
        ),
    )


def pair(part: Tallies, comparison: Comparison) -> tuple[Tally, Tally]:
    """Return the reference group's tally, and the compared group's."""
    return part[comparison.reference_column], part[comparison.group_column]


def _compared(counted: Breakdown, comparison: Comparison) -> dict[str, Any]:
    reference, group = pair(counted.overall, comparison)
    names = {"attribute": comparison.attribute, "group": comparison.group, "reference": comparison.reference}
    return names | {"group_rows": round(group.rows), "reference_rows": round(reference.rows)}


def _shortfall(counted: Breakdown, comparison: Comparison) -> InsufficientData | None:
    places = {f" in the segment {name!r}": part for (name, _), part in counted.segments.items()}
    for place, part in ({"": counted.overall} | places).items():
        for name, own in zip((comparison.reference, comparison.group), pair(part, comparison), strict=True):
            rows, worth = round(own.rows), round(own.people)
            if min(rows, worth) < counted.min_group_size:
                reason = f"{name!r} has {rows:,} {'row' if rows == 1 else 'rows'}{place}"
                if worth < rows:
                    reason += f", worth {worth:,} " + ("people" if counted.people else "after weighting")
                reason += f", and {counted.min_group_size:,} are needed."
                return InsufficientData(**_compared(counted, comparison), reason=reason)
    return None


@dataclass(frozen=True)
class _Comparer:
    """Measures comparisons, of which there are ``tests``."""

    counted: Breakdown
    favorable: Favorable
    threshold: float | None
    approval_rate: float
    level: float
    tests: int

    @property
    def joint_level(self) -> float:
        """The level of each segment's bounds, so that they all hold together."""
        return 1 - (1 - self.level) / len(self.counted.parts)

    def bias(self, comparison: Comparison) -> GroupBias:
        counted, favorable, threshold, tests = self.counted, self.favorable, self.threshold, self.tests
        overall, support = counted.overall, counted.everyone.support
        segments = tuple(self._segment(*key, part, comparison) for key, part in counted.parts.items())
        summed, linear = self._weighted_sums(segments), self._linear(comparison)
        by_chance = False
        if tests > 1 and (summed["low"] > 0 or (linear and linear.low > 0)):
            by_chance = not any(self._interval(own, comparison, tests).low for own in counted.parts.values())
            if by_chance and (strict := self._linear(comparison, tests)):
                by_chance = strict.low == 0

        reference, group = pair(overall, comparison)
        shares = np.array([own.scores / own.scores.sum() for own in (reference, group)])
        means, sizes = shares @ support, np.array([reference.size, group.size])
        approvals = _approvals(overall, comparison, favorable, np.array([self.approval_rate]))[:, 0]
        at_threshold = np.zeros(2) if threshold is None else shares @ decide(support, threshold, favorable)
        ratio = impact_ratio(at_threshold[1], at_threshold[0])
        error = None if ratio is None else float(impact_error(ratio, at_threshold[0], *sizes))
        further = measure_figures(reference, group, favorable)
        tested = approvals, sizes
        if linear:
            rates = np.array([linear.reference_approval, linear.group_approval])
            tested = rates, np.array([linear.reference_size, linear.group_size])
        return GroupBias(
            **_compared(counted, comparison),
            **summed,
            impact_ratio=impact_ratio(approvals[1], approvals[0]),
            group_approval=float(approvals[1]),
            reference_approval=float(approvals[0]),
            threshold_impact_ratio=ratio,
            threshold_impact_error=error,
            standardized_mean_difference=further["standardized_mean_difference"],
            group_mean=float(means[1]),
            reference_mean=float(means[0]),
            figures=further,
            from_probabilities=comparison.attribute in counted.from_probabilities,
            linear=linear,
            by_chance=by_chance,
            approvals_differ=bool(equal_rates_p_value(*tested) < (1 - self.level) / tests),
            segments=segments if counted.segments else (),
            curves=_curves(overall, comparison, favorable) if counted.segments else segments[0].curves,
        )

    def _weighted_sums(self, segments: Sequence[SegmentBias | LinearBias]) -> dict[str, Any]:
        weights = [weight for _, weight in self.counted.parts]
        sums = {name: float(np.dot(weights, [getattr(each, name) for each in segments])) for name in _SUMMED}
        return sums | {"w1": sums["positive"] + sums["negative"], "net": sums["positive"] - sums["negative"]}

    def _segment(self, name: str, weight: float, part: Tallies, comparison: Comparison) -> SegmentBias:
        reference, group = pair(part, comparison)
        bias = bias_on_support(group.support, reference.scores, group.scores, self.favorable)
        return SegmentBias(
            name=name,
            weight=weight,
            w1=bias.w1,
            positive=bias.positive,
            negative=bias.negative,
            **self._interval(part, comparison)._asdict(),
            rank_w1=rank_w1(part[EVERYONE].scores, reference.scores, group.scores),
            curves=_curves(part, comparison, self.favorable),
        )

    def _interval(self, part: Tallies, comparison: Comparison, tests: int = 1) -> Interval:
        first, second = pair(part, comparison)
        samples = first.scores, second.scores, first.size, second.size
        return w1_interval(first.support, *samples, level=self.joint_level, comparisons=tests)

    def _linear(self, comparison: Comparison, tests: int = 1) -> LinearBias | None:
        """Return None for known groups, or if the probabilities say too little in any segment.

        As for the weighted estimate, W1 is summed over the segments, and approvals describe all rows.
        """
        counted, found = self.counted, []
        if comparison.attribute not in counted.from_probabilities:
            return None
        for part in (counted.overall, *counted.segments.values()):
            regression = Regression(part, blocks_of(counted.attributes, comparison.attribute), comparison)
            if round(regression.sizes.min()) < counted.min_group_size:
                return None
            everyone = part[EVERYONE].scores
            found.append(
                regression.bias(everyone, self.favorable, self.approval_rate, self.joint_level, tests)
            )
        overall, *segments = found
        return msgspec.structs.replace(overall, **self._weighted_sums(segments)) if segments else overall


def _curves(part: Tallies, comparison: Comparison, favorable: Favorable) -> Curves:
    support, sign = part[EVERYONE].support, favorable_sign(favorable)
    first, last = support[np.flatnonzero(part[EVERYONE].scores)[[0, -1]]]
    thresholds = np.linspace(first, last, _THRESHOLDS)
    cumulative = [cumulative_shares(own.scores) for own in pair(part, comparison)]
    reference_cdf, group_cdf = (cdf[np.searchsorted(support, thresholds, side="right")] for cdf in cumulative)
    reference_at, group_at = (support[np.searchsorted(cdf[1:], _QUANTILES)] for cdf in cumulative)
    reference_approvals, group_approvals = _approvals(part, comparison, favorable, _APPROVAL_RATES)
    return Curves(
        thresholds=tuple(thresholds.tolist()),
        reference_cdf=tuple(reference_cdf.tolist()),
        group_cdf=tuple(group_cdf.tolist()),
        classifier_bias=tuple((sign * (group_cdf - reference_cdf)).tolist()),
        quantiles=tuple(_QUANTILES.tolist()),
        quantile_bias=tuple((sign * (reference_at - group_at)).tolist()),
        approval_rates=tuple(_APPROVAL_RATES.tolist()),
        impact_ratios=tuple(map(impact_ratio, group_approvals, reference_approvals)),
    )


def _approvals(part: Tallies, comparison: Comparison, favorable: Favorable, rates: Vector) -> Matrix:
    """Return the two groups' approval rates when the best scores overall are approved, with ties by lot."""
    everyone = part[EVERYONE].scores
    return np.array(
        [approval_rates(own.scores, everyone, rates, favorable) for own in pair(part, comparison)]
    )


def _performance(rows: Tally) -> tuple[float | None, float | None, str | None]:
    """Return AUC, and the loss with its name, as far as they mean anything for these labels and scores."""
    if rows.labelled == 0:
        return None, None, None
    if rows.quantities:
        return None, float(rows.squared_error / rows.labelled), "mean squared error"
    area = auc(rows.negatives, rows.positives)
    if not _are_probabilities(rows.support):
        return area, None, None
    return area, float(rows.log_loss / rows.labelled), "log loss"


def _are_probabilities(support: Vector) -> bool:
    return bool(support[0] >= 0 and support[-1] <= 1)
