"""What a fit found, as plain data with no rows in it, and the figures that say what changes for people."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Groups
from evenscore.core.metrics.decisions import approval_chances, impact_ratio
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.performance import auc
from evenscore.core.policy.policy import Policy
from evenscore.offline.checks.renewal import Renewal
from evenscore.offline.checks.results import Validation
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.igd import IgdSummary
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.search.changes import DriverChange
from evenscore.offline.search.cut_offs import CutOff
from evenscore.offline.search.frontier import Candidate, Frontier, Outcome
from evenscore.offline.search.saved import SavedSearch
from evenscore.offline.search.selection import Selection
from evenscore.offline.search.task import Margins


class GroupChange(Struct, frozen=True, kw_only=True):
    """One group before and after. Approvals, gains and losses are weighted shares of the group.

    A ratio is to the reference group's approvals. The mean scores are over the labelled rows, to compare
    with ``mean_outcome``.
    """

    attribute: str
    group: str
    reference: str
    rows: int
    approved_before: float
    approved_after: float
    ratio_before: float | None
    ratio_after: float | None
    gained: float
    lost: float
    mean_before: float | None
    mean_after: float | None
    mean_outcome: float | None


class CutOffChange(Struct, frozen=True, kw_only=True):
    """What changes when the same ``share`` is approved: by the ``original`` cut-off, and the ``corrected``.

    A suggested cut-off is ours, since none was given that means something, and the bundle does not use it.
    ``changed`` is the share of the decisions that change, and ``changed_rows`` their number.
    """

    role: Literal["threshold", "tier", "suggested"]
    given: bool
    share: float
    original: float
    corrected: float
    changed: float
    changed_rows: int
    groups: tuple[GroupChange, ...]


class Leakage(Struct, frozen=True):
    """How well the change in a score tells a group from its reference, and how well the original does."""

    attribute: str
    group: str
    change_auc: float
    original_auc: float


class Tested(Struct, frozen=True, kw_only=True):
    """Both models on one set of rows. The cut-off to lead with is first."""

    before: BiasReport
    after: BiasReport
    cut_offs: tuple[CutOffChange, ...]
    validation: Validation


class FitFacts(Tested, frozen=True, kw_only=True):
    """The search, the choice, and both models on rows that did not help to find the correction.

    ``folds`` has the share of the decisions on which each fold's correction differs from the final one.
    ``shrink_only`` is the best that a correction reaches without enlarging any effect, and ``guarded`` the
    best within the guard on close proxies, if that was lifted. ``test`` is for the rows of ``--test``.
    ``notes`` are sentences on what a reader must not miss.
    ``renewal`` compares with the bundle of ``--like``.
    """

    search: SavedSearch
    selection: Selection
    changes: tuple[DriverChange, ...]
    igd: IgdSummary | None
    folds: tuple[float, ...]
    shrink_only: Outcome | None
    guarded: Outcome | None
    leakage: tuple[Leakage, ...]
    test: Tested | None
    notes: tuple[str, ...]
    provenance: dict[str, Any]
    renewal: Renewal | None = None

    @property
    def frontier(self) -> Frontier:
        return self.search.frontier

    @property
    def chosen(self) -> Candidate:
        return self.frontier.candidates[self.selection.index]

    @property
    def changed(self) -> bool:
        return self.selection.index != 0

    @property
    def amplified(self) -> tuple[str, ...]:
        """Name the features that have more effect than before, for some values."""
        return tuple(change.feature for change in self.changes if change.amplified)

    @property
    def target_met(self) -> bool:
        return self.selection.met and not (self.igd is not None and self.igd.failed)

    @property
    def checks_passed(self) -> bool:
        return not (self.validation.failed or (self.test and self.test.validation.failed))

    @property
    def shippable(self) -> bool:
        return self.target_met and self.checks_passed


def cut_off_changes(scored: ScoredRows) -> tuple[CutOffChange, ...]:
    return tuple(
        _cut_off_change(scored, *pair) for pair in zip(scored.cut_offs, scored.corrected_cuts, strict=True)
    )


def fold_differences(scored: ScoredRows, policies: Sequence[Policy]) -> tuple[float, ...]:
    """Give the share of the leading cut-off's decisions on which each policy differs from the served one."""
    sample, share = scored.sample, scored.cut_offs[0].share
    served, *others = (
        approval_chances(scores, sample.weights, share, sample.favorable)
        for scores in (scored.scores, *map(Margins(sample), policies))
    )
    return tuple(float(sample.weights @ abs(own - served)) for own in others)


def measure_leakage(scored: ScoredRows) -> Iterator[Leakage]:
    groups, original = scored.sample.groups, scored.sample.scores
    places = [
        np.unique(values, return_inverse=True)[1] for values in (scored.judged_scores - original, original)
    ]
    for each in groups.sufficient:
        areas = (
            auc(*(weighted_counts(own, mass, 0) for mass in groups.weights(each))) or 0.5 for own in places
        )
        yield Leakage(each.attribute, each.group, *(max(area, 1 - area) for area in areas))


def _cut_off_change(scored: ScoredRows, cut_off: CutOff, corrected: float) -> CutOffChange:
    sample, groups = scored.sample, scored.sample.groups
    was, now = (
        approval_chances(scores, sample.weights, cut_off.share, sample.favorable)
        for scores in (sample.scores, scored.judged_scores)
    )
    labels = np.full(len(was), np.nan) if sample.rates is None else sample.rates
    exposures = ~np.isnan(labels) * (1 if sample.exposures is None else sample.exposures)
    names = [(attribute, value) for attribute in groups.attributes for value in attribute.values]

    def change(column: int) -> GroupChange:
        (attribute, value), weights = names[column], groups.membership[:, column]
        reference, labelled = (
            groups.membership[:, names.index((attribute, attribute.reference))],
            weights * exposures,
        )
        return GroupChange(
            attribute=attribute.name,
            group=value,
            reference=attribute.reference,
            rows=round(groups.members[column]),
            approved_before=_mean(was, weights),
            approved_after=_mean(now, weights),
            ratio_before=impact_ratio(_mean(was, weights), _mean(was, reference)),
            ratio_after=impact_ratio(_mean(now, weights), _mean(now, reference)),
            gained=_mean((now - was).clip(0), weights),
            lost=_mean((was - now).clip(0), weights),
            mean_before=_mean(sample.scores, labelled) if labelled.any() else None,
            mean_after=_mean(scored.judged_scores, labelled) if labelled.any() else None,
            mean_outcome=_mean(np.nan_to_num(labels), labelled) if labelled.any() else None,
        )

    return CutOffChange(
        role=cut_off.role,
        given=cut_off.given,
        share=cut_off.share,
        original=cut_off.original,
        corrected=corrected,
        changed=float(sample.weights @ abs(now - was)),
        changed_rows=round(abs(now - was)[sample.weights > 0].sum()),
        groups=tuple(map(change, _reported_columns(groups))),
    )


def _reported_columns(groups: Groups) -> list[int]:
    """List the groups that have enough rows, reference groups included, by their place in ``membership``."""
    return sorted(
        {place for each in groups.sufficient for place in (each.reference_column, each.group_column)}
    )


def _mean(values: Vector, weights: Vector) -> float:
    return float(values @ weights / weights.sum())
