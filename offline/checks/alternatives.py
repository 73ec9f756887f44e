"""Measuring several scorings of the same rows against the first, and finding those that are dominated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Comparison, Groups, comparison_name
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.intervals import Estimate, deviations
from evenscore.core.metrics.performance import row_losses
from evenscore.core.metrics.wasserstein import excess_mass, mid_ranks
from evenscore.offline.checks.approvals import Ranking, bad_outcomes
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.checks.frames import data_frame
from evenscore.offline.checks.unknown_outcomes import FilledLabels
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.measures import measure
from evenscore.offline.measure.results import BiasReport

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-9


class Paired(Struct, frozen=True):
    """A candidate's figure, and its ``difference`` from the first candidate's on the same rows.

    The first candidate has no difference, and nor has a W1 on another scale than the first's.
    """

    value: float
    low: float
    high: float
    difference: Estimate | None


class PairedGroup(Struct, frozen=True, kw_only=True):
    """How one candidate treats one group, against its reference group."""

    name: str
    w1: Paired
    rank_w1: Paired
    impact_ratio: Paired | None


class Alternative(Struct, frozen=True, kw_only=True):
    """One candidate. ``rank_w1`` and ``impact_ratio`` are each for the group that is furthest from fair.

    It is ``dominated_by`` a candidate that is at least as good on those two and on accuracy, and better on
    one. For those in ``clearly_dominated_by``, sampling noise cannot explain that lead.
    """

    name: str
    rank_w1: Paired | None
    impact_ratio: Paired | None
    auc: Paired | None
    loss: Paired | None
    bad_rate: Paired | None
    dominated_by: tuple[str, ...]
    clearly_dominated_by: tuple[str, ...]
    groups: tuple[PairedGroup, ...]
    bias: BiasReport


@dataclass(frozen=True)
class CommonRows:
    """The rows that every candidate is measured on. Each approves its best ``approval_rate``."""

    groups: Groups
    labels: Vector | None
    segments: Sequence[Segment]
    favorable: Favorable
    approval_rate: float
    level: float


@dataclass(frozen=True)
class _Measured:
    """A candidate's figures, by their name and, for a group's, the group's name."""

    bias: BiasReport
    figures: dict[tuple[str, str], Statistic]
    on_common_scale: bool

    def costs(self) -> list[Statistic]:
        """List the figures that judge dominance, turned so that less is better. None may be lacking."""
        rank, ratio, auc, loss = (
            self.figures.get((name, "")) for name in ("rank_w1", "impact_ratio", "auc", "loss")
        )
        error = auc * -1 if auc else loss
        return [rank, _parity(ratio) * -1, error] if rank and ratio and error else []


def measure_alternatives(candidates: Mapping[str, Vector], common: CommonRows) -> tuple[Alternative, ...]:
    """Measure each candidate's scores, none of which may be missing."""
    measured = {name: _measure(scores, common) for name, scores in candidates.items()}
    first, z = next(iter(measured.values())), deviations(common.level, 3 * (len(candidates) - 1))

    def describe(name: str, own: _Measured) -> Alternative:
        def paired(figure: str, group: str = "") -> Paired:
            statistic, base = own.figures[figure, group], first.figures.get((figure, group))
            comparable = own is not first and (
                figure != "w1" or (own.on_common_scale and first.on_common_scale)
            )
            difference = (statistic - base).estimate(common.level) if base and comparable else None
            level = statistic.estimate(common.level)
            return Paired(level.value, max(level.low, 0.0), level.high, difference)

        def if_known(figure: str, group: str = "") -> Paired | None:
            return paired(figure, group) if (figure, group) in own.figures else None

        groups = {comparison_name(each.attribute, each.group): each for each in own.bias.measured}
        leads = {other: _lead(rival.costs(), own.costs()) for other, rival in measured.items()}
        return Alternative(
            name=name,
            **{figure: if_known(figure) for figure in ("rank_w1", "impact_ratio", "auc", "loss", "bad_rate")},
            dominated_by=tuple(other for other, lead in leads.items() if lead),
            clearly_dominated_by=tuple(other for other, lead in leads.items() if lead > z),
            groups=tuple(
                PairedGroup(
                    name=group,
                    w1=Paired(each.w1, each.low, each.high, paired("w1", group).difference),
                    rank_w1=paired("rank_w1", group),
                    impact_ratio=if_known("impact_ratio", group),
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


def _measure(scores: Vector, common: CommonRows) -> _Measured:
    groups, weights = common.groups, common.groups.sample_weights
    bias = measure(
        scores,
        groups,
        common.favorable,
        labels=common.labels,
        segments=common.segments,
        approval_rate=common.approval_rate,
        level=common.level,
    )
    approvals = Ranking(scores, weights, common.favorable).at_rate(common.approval_rate)
    names = {comparison_name(each.attribute, each.group): each for each in bias.measured}
    figures: dict[tuple[str, str], Statistic] = {}
    for comparison in groups.comparisons:
        if (name := comparison_name(comparison.attribute, comparison.group)) in names:
            found, (of_scores, of_ranks) = names[name], _distance_influences(scores, common, comparison)
            figures["w1", name] = Statistic(found.w1, of_scores)
            figures["rank_w1", name] = Statistic(found.rank_w1, of_ranks)
            reference, group = (
                approvals.total(own) / Statistic.sum_of(own) for own in groups.weights(comparison)
            )
            if found.impact_ratio is not None and reference.value > 0:
                figures["impact_ratio", name] = Statistic(found.impact_ratio, (group / reference).influence)
    for figure, unfairness in (
        ("rank_w1", lambda each: each.value),
        ("impact_ratio", lambda each: -_parity(each).value),
    ):
        own = [statistic for (kind, _), statistic in figures.items() if kind == figure]
        if own and len(own) == len(names):
            figures[figure, ""] = max(own, key=unfairness)

    if common.labels is not None:
        outcomes = bad_outcomes(FilledLabels(common.labels, np.zeros(len(scores), bool)), common.favorable)
        labels, known = np.nan_to_num(common.labels), weights * ~np.isnan(common.labels)
        if bias.auc is not None:
            figures["auc", ""] = Statistic(
                bias.auc, _auc_influences(scores, known * (1 - labels), known * labels)
            )
        if bias.loss is not None:
            figures["loss", ""] = _mean(row_losses(scores, labels, probabilities=bool(outcomes)), known)
        if outcomes and (bad_rate := approvals.bad_rate(weights, outcomes)):
            figures["bad_rate", ""] = bad_rate
    probabilities = scores.min() >= 0 and scores.max() <= 1
    return _Measured(bias, figures, bool(probabilities or bias.loss is not None))


def _parity(ratio: Statistic) -> Statistic:
    """Turn an impact ratio above 1 round, so that nearer 1 is always higher."""
    return ratio if ratio.value <= 1 else Statistic(1 / ratio.value, -ratio.influence / ratio.value**2)


def _distance_influences(scores: Vector, common: CommonRows, comparison: Comparison) -> tuple[Vector, Vector]:
    """Give each row's influence on W1 and on W1 of the ranks.

    Each is a difference of means, once the sign of the gap is known.
    """
    support, places = np.unique(scores, return_inverse=True)
    w1, rank_w1 = np.zeros(len(scores)), np.zeros(len(scores))
    for segment in common.segments or [Segment.everyone(len(scores))]:
        everyone, reference, group = (
            own * segment.mask for own in (common.groups.sample_weights, *common.groups.weights(comparison))
        )
        gaps = excess_mass(
            *(weighted_counts(places, own, len(support)) for own in (reference, group))
        ).cumsum()[:-1]
        own = []
        for positions in support, mid_ranks(weighted_counts(places, everyone, len(support))):
            area = np.append(0, (np.sign(gaps) * np.diff(positions)).cumsum())[places]
            own.append((_mean(area, reference) - _mean(area, group)).influence)
        # Every row also moves the ranks of the others.
        ranks = _mean(np.convolve(np.pad(np.abs(gaps), 1), [0.5, 0.5], "valid")[places], everyone)
        w1 += own[0] * segment.weight
        rank_w1 += (own[1] + ranks.influence) * segment.weight
    return w1, rank_w1


def _auc_influences(scores: Vector, negatives: Vector, positives: Vector) -> Vector:
    """Give each row's influence on AUC, as DeLong does."""
    support, places = np.unique(scores, return_inverse=True)
    beaten = _mean(mid_ranks(weighted_counts(places, negatives, len(support)))[places], positives)
    beating = _mean(mid_ranks(weighted_counts(places, positives, len(support)))[places], negatives)
    return (beaten - beating).influence


def _mean(values: Vector, weights: Vector) -> Statistic:
    return Statistic.sum_of(weights * values) / Statistic.sum_of(weights)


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

    def candidates_frame(self) -> "pd.DataFrame":
        """Give each candidate's figures.

        Returns
        -------
        pandas.DataFrame
            A row for each candidate. A figure such as ``auc`` has its interval in ``auc_low`` and
            ``auc_high``, and its paired difference from the first candidate's in ``auc_change``,
            ``auc_change_low`` and ``auc_change_high``.

        Examples
        --------
        >>> scores = {"old": "debt_to_income", "new": "late_payments"}
        >>> groups = {"group": "sex", "reference": "male", "favorable": "low"}
        >>> evenscore.compare(evenscore.lending(500), scores, **groups).candidates_frame().candidate.tolist()
        ['old', 'new']
        """
        return data_frame(
            {"candidate": each.name, "dominated_by": ", ".join(each.dominated_by)}
            | _columns(each, "rank_w1", "impact_ratio", "auc", "loss", "bad_rate")
            for each in self.candidates
        )

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give each candidate's figures for each group.

        Returns
        -------
        pandas.DataFrame
            A row for each candidate and group, with ``w1``, ``rank_w1`` and ``impact_ratio`` laid out as in
            `candidates_frame`.

        Examples
        --------
        >>> scores = {"old": "debt_to_income", "new": "late_payments"}
        >>> groups = {"group": "sex", "reference": "male", "favorable": "low"}
        >>> evenscore.compare(evenscore.lending(500), scores, **groups).comparisons_frame().group.tolist()
        ['sex: female', 'sex: female']
        """
        return data_frame(
            {"candidate": each.name, "group": group.name} | _columns(group, "w1", "rank_w1", "impact_ratio")
            for each in self.candidates
            for group in each.groups
        )


def _columns(result: object, *names: str) -> dict[str, float | None]:
    columns: dict[str, float | None] = {}
    for name in names:
        figure: Paired | None = getattr(result, name)
        for prefix, estimate in (name, figure), (f"{name}_change", figure and figure.difference):
            ends = msgspec.structs.astuple(estimate) if estimate else (None, None, None)
            columns |= dict(zip((prefix, f"{prefix}_low", f"{prefix}_high"), ends, strict=False))
    return columns
