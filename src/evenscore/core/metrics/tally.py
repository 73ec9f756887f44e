"""Sums over a group's rows, from which the audit, Spark, the history and the monitor take every figure.

Tallies add up across parts of a table, time and machines. W1 does not: merge first, and then measure.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import effective_size
from evenscore.core.metrics.histogram import Binned, weighted_counts
from evenscore.core.metrics.performance import row_losses

EVERYONE = -1
"""Stands for all rows, where a group's column is expected."""

Decisions: TypeAlias = NDArray[np.int8]
"""For each row 1 if it was approved, 0 if it was refused, and −1 if it had no decision."""

_NOTHING: Vector = np.zeros(())
_Key = TypeVar("_Key")


class Tally(Struct, frozen=True, kw_only=True):
    """Weighted sums for one group. An array that was never filled is a scalar zero, which adds to any."""

    support: Vector = _NOTHING  # The ascending scores that the histograms are on. It is not a sum.
    rows: float = 0.0  # Not weighted, except by the probability of being in the group.
    weight: float = 0.0
    squared_weight: float = 0.0  # Of each person's rows together.
    independent_weight: float = 0.0  # How much less that is, given that a person's scores differ.
    products: Matrix = _NOTHING  # With group probabilities, what the linear estimate needs.
    grouped: float = 0.0

    scores: Vector = _NOTHING
    original_scores: Vector = _NOTHING
    score_bins: Vector = _NOTHING  # In the bins of the bundle's baseline, as are each driver's values.
    driver_bins: Matrix = _NOTHING

    decided: float = 0.0
    approved: float = 0.0
    screened: float = 0.0  # By IGD, which flags some rows and may override their decisions.
    flagged: float = 0.0
    overridden: float = 0.0

    labelled: float = 0.0
    labelled_decided: float = 0.0
    labelled_approved: float = 0.0
    quantities: float = 0.0  # The outcomes that are neither 0 nor 1.
    outcomes: float = 0.0
    log_loss: float = 0.0
    squared_error: float = 0.0
    residuals: Vector = _NOTHING  # Score less outcome, in each band of the score.
    negatives: Vector = _NOTHING  # The scores of the rows whose outcome is 0, and 1.
    positives: Vector = _NOTHING

    def __add__(self, other: "Tally") -> "Tally":
        return _total([self, other])

    @property
    def people(self) -> float:
        """The number of people of equal weight that the group is worth."""
        return effective_size(self.weight, self.squared_weight)

    @property
    def size(self) -> float:
        """The number of independent rows of equal weight that would tell as much about the group's scores."""
        return effective_size(self.weight, self.squared_weight - self.independent_weight)


Tallies: TypeAlias = dict[int, Tally]
"""By the group's column, or ``EVERYONE``."""


def count_scores(scores: Binned, weights: Vector, decisions: Decisions | None = None, **more: Any) -> Tally:
    """Sum what is known of rows once they are scored. ``more`` sets other fields, or replaces these."""
    weight = weights.sum()
    sums = {"rows": weight, "weight": weight, "squared_weight": weights @ weights}
    if decisions is not None:
        sums |= {"decided": weights @ (decisions >= 0), "approved": weights @ (decisions == 1)}
    return Tally(support=scores.support, scores=scores.histogram(weights), **sums | more)


def count_outcomes(
    scores: Binned,
    weights: Vector,
    labels: Vector,
    decisions: Decisions | None = None,
    *,
    band_edges: Sequence[float] | Vector = (),
) -> Tally:
    """Sum the rows whose label is not NaN. This stands apart from their scores, since labels come late."""
    known = np.flatnonzero(~np.isnan(labels))
    if not len(known):
        return Tally()
    if len(known) < len(labels):
        scores, weights, labels = scores.take(known), weights[known], labels[known]
    residuals, no, yes = scores.values - labels, labels == 0, labels == 1
    bands = np.digitize(scores.values, band_edges)
    return Tally(
        labelled=weights.sum(),
        labelled_decided=0.0 if decisions is None else float(weights @ (decisions[known] >= 0)),
        labelled_approved=0.0 if decisions is None else float(weights @ (decisions[known] == 1)),
        quantities=int(np.count_nonzero(~(no | yes))),
        outcomes=float(weights @ labels),
        log_loss=float(weights @ row_losses(scores.values, labels, probabilities=True)),
        squared_error=float(weights @ residuals**2),
        residuals=weighted_counts(bands, weights * residuals, len(band_edges) + 1),
        negatives=scores.histogram(weights * no),
        positives=scores.histogram(weights * yes),
    )


def merge(parts: Iterable[tuple[_Key, Tally]]) -> dict[_Key, Tally]:
    """Add up the tallies that have the same key. They must be on the same support."""
    gathered = defaultdict(list)
    for key, tally in parts:
        gathered[key].append(tally)
    return {key: _total(own) if len(own) > 1 else own[0] for key, own in gathered.items()}


def distributions(reference: Tally, group: Tally, field: str = "scores") -> tuple[Vector, Vector, Vector]:
    """Return the support and two groups' histograms on it.

    The empty ends are cut off, since a grid's vast outer cells would turn rounding errors into bias.
    """
    first, second = getattr(reference, field), getattr(group, field)
    kept = occupied(first + second)
    return group.support[kept], first[kept], second[kept]


def occupied(mass: Vector) -> slice:
    filled = mass != 0
    return slice(filled.argmax(), len(filled) - filled[::-1].argmax())


def _total(tallies: list[Tally]) -> Tally:
    fields = zip(*map(msgspec.structs.astuple, tallies), strict=True)
    values = dict(zip(Tally.__struct_fields__, fields, strict=True))
    support = max(values.pop("support"), key=np.ndim)
    return Tally(support=support, **{name: _sum(own) for name, own in values.items()})


def _sum(values: tuple[Any, ...]) -> Any:
    if not isinstance(values[0], np.ndarray):
        return sum(values)
    first, *others = [value for value in values if value.ndim] or [_NOTHING]
    summed = first.copy() if others else first
    for other in others:
        summed += other
    return summed
