"""Measuring several scorings of the same rows against the first, and finding those that are dominated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Groups, comparison_name
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.intervals import Estimate, deviations
from evenscore.offline.checks.accuracy import Accuracy
from evenscore.offline.checks.approvals import Approvals, Ranking, Shortlist, bad_outcomes
from evenscore.offline.checks.business import group_weights
from evenscore.offline.checks.estimates import Statistic, mean_of
from evenscore.offline.checks.frames import data_frame, estimate_columns
from evenscore.offline.checks.prices import with_prices
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.measures import measure
from evenscore.offline.measure.results import BiasReport, GroupBias

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-9
_FIGURES = "rank_w1", "impact_ratio", "premium_ratio", "auc", "loss", "bad_rate"


class Paired(Struct, frozen=True):
    """A candidate's figure, and its ``difference`` from the first candidate's on the same rows.

    The first candidate has no difference, and nor has a W1 on another scale than the first's. An
    ``estimated`` figure rests on estimated outcomes.
    """

    value: float
    low: float
    high: float
    difference: Estimate | None
    estimated: bool = False


class ChangedDecisions(Struct, frozen=True):
    """The rows that only this candidate approves, those that only the first does, and the share of both."""

    gained: int
    lost: int
    share: Estimate


class PairedGroup(Struct, frozen=True, kw_only=True):
    """How one candidate treats one group, against its reference group."""

    name: str
    w1: Paired
    rank_w1: Paired
    impact_ratio: Paired | None
    premium_ratio: Paired | None
    changed: ChangedDecisions | None


class Alternative(Struct, frozen=True, kw_only=True):
    """One candidate. ``rank_w1`` and ``impact_ratio`` are each for the group that is furthest from fair.

    It is ``dominated_by`` a candidate that is at least as good on those two and on accuracy, and better on
    one. For those in ``clearly_dominated_by``, sampling noise cannot explain that lead. Prices have a
    ``premium_ratio`` in place of the impact ratio, and no decisions.
    """

    name: str
    rank_w1: Paired | None
    impact_ratio: Paired | None
    premium_ratio: Paired | None
    changed: ChangedDecisions | None
    auc: Paired | None
    loss: Paired | None
    bad_rate: Paired | None
    dominated_by: tuple[str, ...]
    clearly_dominated_by: tuple[str, ...]
    groups: tuple[PairedGroup, ...]
    bias: BiasReport


@dataclass(frozen=True)
class CommonRows:
    """The rows that every candidate is measured on.

    Each approves its best ``approval_rate``, unless it fills the ``shortlist`` or its scores are ``prices``.
    """

    groups: Groups
    accuracy: Accuracy
    segments: Sequence[Segment]
    favorable: Favorable
    approval_rate: float
    level: float
    shortlist: Shortlist | None = None
    prices: bool = False

    @property
    def ratio(self) -> str:
        return "premium_ratio" if self.prices else "impact_ratio"

    def approvals(self, scores: Vector) -> Approvals:
        ranking = Ranking(scores, self.groups.sample_weights, self.favorable, self.groups.people)
        return self.shortlist.approvals(ranking) if self.shortlist else ranking.at_rate(self.approval_rate)


@dataclass(frozen=True)
class _Measured:
    """A candidate's figures, by their name and, for a group's, the group's name."""

    bias: BiasReport
    approvals: Approvals
    figures: dict[tuple[str, str], Statistic]
    estimated: set[str]
    on_common_scale: bool

    def costs(self, ratio_name: str) -> list[Statistic]:
        """List the figures that judge dominance, turned so that less is better. None may be lacking."""
        rank, ratio, auc, loss = (
            self.figures.get((name, "")) for name in ("rank_w1", ratio_name, "auc", "loss")
        )
        error = auc * -1 if auc else loss
        return [rank, _parity(ratio) * -1, error] if rank and ratio and error else []


def measure_alternatives(
    candidates: Mapping[str, Vector], thresholds: Mapping[str, float | None], common: CommonRows
) -> tuple[Alternative, ...]:
    """Measure each candidate's scores, none of which may be missing. Some have a threshold of their own."""
    in_use = next(iter(candidates.values()))
    measured = {name: _measure(own, thresholds.get(name), in_use, common) for name, own in candidates.items()}
    first, z = next(iter(measured.values())), deviations(common.level, 3 * (len(candidates) - 1))
    weights = group_weights(common.groups)

    def describe(name: str, own: _Measured) -> Alternative:
        def paired(figure: str, group: str = "") -> Paired:
            statistic, base = own.figures[figure, group], first.figures.get((figure, group))
            comparable = own is not first and (
                figure != "w1" or (own.on_common_scale and first.on_common_scale)
            )
            difference = (statistic - base).estimate(common.level) if base and comparable else None
            level = statistic.estimate(common.level)
            return Paired(level.value, max(level.low, 0.0), level.high, difference, figure in own.estimated)

        def if_known(figure: str, group: str = "") -> Paired | None:
            return paired(figure, group) if (figure, group) in own.figures else None

        def changed(among: Vector) -> ChangedDecisions | None:
            if own is first or common.prices:
                return None
            return _changes(first.approvals, own.approvals, among, common)

        groups = {comparison_name(each.attribute, each.group): each for each in own.bias.measured}
        costs = own.costs(common.ratio)
        leads = {other: _lead(rival.costs(common.ratio), costs) for other, rival in measured.items()}
        return Alternative(
            name=name,
            **{figure: if_known(figure) for figure in _FIGURES},
            changed=changed(common.groups.sample_weights),
            dominated_by=tuple(other for other, lead in leads.items() if lead),
            clearly_dominated_by=tuple(other for other, lead in leads.items() if lead > z),
            groups=tuple(
                PairedGroup(
                    name=group,
                    w1=msgspec.structs.replace(paired("w1", group), low=each.low, high=each.high),
                    rank_w1=paired("rank_w1", group),
                    impact_ratio=if_known("impact_ratio", group),
                    premium_ratio=if_known("premium_ratio", group),
                    changed=changed(weights[group]),
                )
                for group, each in groups.items()
            ),
            bias=own.bias,
        )

    return tuple(describe(*each) for each in measured.items())


def _lead(costs: Sequence[Statistic], others: Sequence[Statistic]) -> float:
    """Give the largest advantage in standard errors, or 0 unless there is one and no disadvantage."""
    gains = [other - cost for cost, other in zip(costs, others, strict=False)]
    if any(gain.value < -_ROUNDING for gain in gains):
        return 0.0
    return max(
        (gain.value / (gain.error or _ROUNDING) for gain in gains if gain.value > _ROUNDING), default=0.0
    )


def _measure(scores: Vector, threshold: float | None, first: Vector, common: CommonRows) -> _Measured:
    groups, accuracy, weights = common.groups, common.accuracy, common.groups.sample_weights
    time = 1 if accuracy.exposures is None else accuracy.exposures
    known = np.where(accuracy.labels.estimated, np.nan, accuracy.labels.values)
    bias = measure(
        scores,
        groups,
        common.favorable,
        labels=known,
        segments=common.segments,
        threshold=threshold,
        approval_rate=common.approval_rate,
        level=common.level,
    )
    bias = accuracy.restate(bias, scores, groups, common.segments)
    approvals = common.approvals(scores)
    if common.shortlist:
        bias = common.shortlist.restate(bias, approvals.chances, groups)
    if common.prices:
        original = None if scores is first else first
        bias = with_prices(
            bias, scores, groups, labels=known, exposures=accuracy.exposures, original=original
        )

    def level(own: Vector) -> Statistic:
        """Give a group's mean premium, or its approval rate."""
        if common.prices:
            return mean_of(scores, own * time, groups.people)
        return approvals.total(own) / Statistic.sum_of(own)

    figures: dict[tuple[str, str], Statistic] = {}
    for comparison, found in zip(groups.comparisons, bias.comparisons, strict=True):
        if isinstance(found, GroupBias):
            name = comparison_name(found.attribute, found.group)
            of_scores, of_ranks, _ = accuracy.distance_influences(scores, groups, comparison, common.segments)
            figures["w1", name] = Statistic(found.w1, of_scores, people=groups.people)
            figures["rank_w1", name] = Statistic(found.rank_w1, of_ranks, people=groups.people)
            reference, group = map(level, groups.weights(comparison))
            if reference.value > 0:
                figures[common.ratio, name] = group / reference
    for figure, unfairness in (
        ("rank_w1", lambda each: each.value),
        (common.ratio, lambda each: -_parity(each).value),
    ):
        own = [statistic for (kind, _), statistic in figures.items() if kind == figure]
        if own and len(own) == len(bias.measured):
            figures[figure, ""] = max(own, key=unfairness)

    figures |= {(name, ""): each for name, each in accuracy.figures(scores, groups).items()}
    bad = None if common.prices else bad_outcomes(accuracy.labels, common.favorable)
    if bad and (bad_rate := approvals.bad_rate(weights, bad)):
        figures["bad_rate", ""] = bad_rate
    estimated = set()
    if accuracy.labels.estimated.any():
        estimated = {"auc", "loss"} | ({"w1", "rank_w1"} if accuracy.segment_labels else set())
        estimated |= {"bad_rate"} if approvals.chances[accuracy.labels.estimated].any() else set()
    probabilities = scores.min() >= 0 and scores.max() <= 1
    return _Measured(
        bias, approvals, figures, estimated, bool(probabilities or common.prices or bias.loss is not None)
    )


def _changes(before: Approvals, after: Approvals, weights: Vector, common: CommonRows) -> ChangedDecisions:
    everyone = common.groups.sample_weights
    rows = np.divide(weights, everyone, out=np.zeros(len(weights)), where=everyone > 0)
    changed = after.total(weights, before) + before.total(weights, after)
    share = changed.share_of(Statistic.sum_of(weights)).estimate(common.level)
    gained, lost = (
        round(round(float(each @ rows), 3)) for each in (after.among(before), before.among(after))
    )
    return ChangedDecisions(gained, lost, share)


def _parity(ratio: Statistic) -> Statistic:
    """Turn an impact ratio above 1 round, so that nearer 1 is always higher."""
    return ratio if ratio.value <= 1 else replace(ratio * (-1 / ratio.value**2), value=1 / ratio.value)


class ComparisonFacts(Struct, frozen=True, kw_only=True):
    """Candidates, measured on the same rows. ``unscored_rows`` were left out because some had no score."""

    candidates: tuple[Alternative, ...]
    unscored_rows: int
    warnings: tuple[str, ...]
    declared: Columns
    provenance: dict[str, Any]

    @property
    def dominated(self) -> tuple[str, ...]:
        """The names of the candidates that another matches or beats on both fairness and accuracy."""
        return tuple(each.name for each in self.candidates if each.dominated_by)

    @property
    def _ratio(self) -> str:
        return "premium_ratio" if self.candidates[0].bias.prices else "impact_ratio"

    def candidates_frame(self) -> "pd.DataFrame":
        """Give a row for each candidate.

        A figure such as ``auc`` has its interval in ``auc_low`` and ``auc_high``, and its paired difference
        from the first candidate's in ``auc_change``, ``auc_change_low`` and ``auc_change_high``.
        """
        return data_frame(
            {"candidate": each.name, "dominated_by": ", ".join(each.dominated_by)}
            | _columns(each, "rank_w1", self._ratio, "auc", "loss", "bad_rate")
            for each in self.candidates
        )

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give a row for each candidate and group, with figures laid out as in `candidates_frame`."""
        return data_frame(
            {"candidate": each.name, "group": group.name} | _columns(group, "w1", "rank_w1", self._ratio)
            for each in self.candidates
            for group in each.groups
        )


def _columns(result: Alternative | PairedGroup, *names: str) -> dict[str, object]:
    """``estimated`` names the figures that rest on estimated outcomes."""
    columns: dict[str, object] = {}
    figures: dict[str, Paired | None] = {name: getattr(result, name) for name in names}
    for name, figure in figures.items():
        columns |= estimate_columns(name, figure)
        columns |= estimate_columns(f"{name}_change", figure and figure.difference)
    return columns | {
        "gained": result.changed and result.changed.gained,
        "lost": result.changed and result.changed.lost,
        "estimated": ", ".join(name for name, each in figures.items() if each and each.estimated),
    }
