"""What a policy does to the people in the held-out rows: their decisions and their mean scores."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Mask, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import favorable_sign
from evenscore.core.metrics.decisions import decide, threshold_for
from evenscore.offline.checks.rows import reported_columns
from evenscore.offline.measure.results import BiasReport


@dataclass(frozen=True)
class HeldOut:
    """Rows that neither searched nor selected. ``labels`` may be None, or NaN for some rows."""

    original_scores: Vector
    scores: Vector
    groups: Groups
    labels: Vector | None = None


class GroupChange(Struct, frozen=True, kw_only=True):
    """One group before and after. Approvals, gains and losses are weighted shares of the group.

    The mean scores are over the labelled rows, to compare with ``mean_outcome``.
    """

    attribute: str
    group: str
    reference: str
    rows: int
    approved_before: float
    approved_after: float
    gained: float
    lost: float
    mean_before: float | None
    mean_after: float | None
    mean_outcome: float | None


def group_changes(held_out: HeldOut, before: BiasReport, after: BiasReport) -> tuple[GroupChange, ...]:
    """Follow every group that has enough rows, reference groups included."""
    groups = held_out.groups
    was = _approved(held_out.original_scores, groups, before)
    now = _approved(held_out.scores, groups, after)
    labels = np.full(len(was), np.nan) if held_out.labels is None else held_out.labels
    columns = [(attribute, value) for attribute in groups.attributes for value in attribute.values]

    def change(column: int) -> GroupChange:
        (attribute, value), weights = columns[column], groups.membership[:, column]
        labelled = weights * ~np.isnan(labels)
        return GroupChange(
            attribute=attribute.name,
            group=value,
            reference=attribute.reference,
            rows=round(groups.members[column]),
            approved_before=_mean(was, weights),
            approved_after=_mean(now, weights),
            gained=_mean(now & ~was, weights),
            lost=_mean(was & ~now, weights),
            mean_before=_mean(held_out.original_scores, labelled) if labelled.any() else None,
            mean_after=_mean(held_out.scores, labelled) if labelled.any() else None,
            mean_outcome=_mean(np.nan_to_num(labels), labelled) if labelled.any() else None,
        )

    return tuple(map(change, reported_columns(groups)))


def _approved(scores: Vector, groups: Groups, bias: BiasReport) -> Mask:
    """Decide at the threshold. Without one, approve the best scores up to the report's approval rate."""
    if bias.threshold is not None:
        return decide(scores, bias.threshold, bias.favorable)
    merits = favorable_sign(bias.favorable) * scores
    return decide(merits, threshold_for(bias.approval_rate, merits, groups.sample_weights, "high"), "high")


def _mean(values: Vector | Mask, weights: Vector) -> float:
    return float(np.average(values, weights=weights))
