"""What a policy does to the people in the held-out rows: their decisions, and their scores' calibration."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Mask, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import favorable_sign
from evenscore.core.policy.scorer import decide
from evenscore.offline.bias.results import BiasReport

_BINS = 10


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


class Reliability(Struct, frozen=True):
    """The mean score and the mean outcome in bins of equal weight, and the mean distance between them."""

    scores: tuple[float, ...]
    outcomes: tuple[float, ...]
    error: float


class Calibration(Struct, frozen=True):
    before: Reliability
    after: Reliability


def group_changes(held_out: HeldOut, before: BiasReport, after: BiasReport) -> tuple[GroupChange, ...]:
    """Follow every group that has enough rows, reference groups included."""
    groups = held_out.groups
    was = _approved(held_out.original_scores, groups, before)
    now = _approved(held_out.scores, groups, after)
    labels = np.full(len(was), np.nan) if held_out.labels is None else held_out.labels
    measured = {column for each in groups.sufficient for column in (each.reference_column, each.group_column)}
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

    return tuple(map(change, sorted(measured)))


def calibration(held_out: HeldOut) -> Calibration | None:
    """Compare scores with outcomes, if any are known."""
    if held_out.labels is None:
        return None
    known = ~np.isnan(held_out.labels) & (held_out.groups.sample_weights > 0)
    if not known.any():
        return None
    labels, weights = held_out.labels[known], held_out.groups.sample_weights[known]
    return Calibration(
        _reliability(held_out.original_scores[known], labels, weights),
        _reliability(held_out.scores[known], labels, weights),
    )


def _approved(scores: Vector, groups: Groups, bias: BiasReport) -> Mask:
    """Decide at the threshold. Without one, approve the best scores up to the report's approval rate."""
    if bias.threshold is not None:
        return decide(scores, bias.threshold, bias.favorable)
    merits = favorable_sign(bias.favorable) * scores
    return merits > _quantiles(merits, np.array([1 - bias.approval_rate]), groups.sample_weights)


def _reliability(scores: Vector, labels: Vector, weights: Vector) -> Reliability:
    edges = _quantiles(scores, np.arange(1, _BINS) / _BINS, weights)
    bins = np.unique(edges.searchsorted(scores), return_inverse=True)[1]
    mass = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * values) / mass for values in (scores, labels))
    error = float(np.average(np.abs(predicted - observed), weights=mass))
    return Reliability(tuple(predicted.tolist()), tuple(observed.tolist()), error)


def _quantiles(values: Vector, levels: Vector, weights: Vector) -> Vector:
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def _mean(values: Vector | Mask, weights: Vector) -> float:
    return float(np.average(values, weights=weights))
