"""Who is approved at a cut-off, and how a cut-off that is set from the rows adds to the sampling noise."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.metrics.decisions import approval_chances, decide, favorable_label
from evenscore.offline.checks.estimates import Statistic

_LEAST_EXCESS = 0.005  # If those at the cut-off are no worse than the rest, the rows barely say where it is.


@dataclass(frozen=True)
class Approvals:
    """Each row's chance of approval: 0 or 1, except in a tie at the cut-off.

    ``shift`` is each row's influence on the weight that is approved by moving the cut-off, and ``marginal``
    averages over the rows that such a move would reach.
    """

    chances: Vector
    shift: Vector
    marginal: Vector

    def total(self, weights: Vector) -> Statistic:
        """Sum some weights over the approved rows."""
        terms = self.chances * weights
        return Statistic(float(terms.sum()), terms + self.moved(weights))

    def total_beyond(self, other: "Approvals", weights: Vector) -> Statistic:
        """Sum some weights over the rows that are approved here and not there."""
        terms = np.maximum(self.chances - other.chances, 0) * weights
        moved = self.moved(weights * (1 - other.chances)) - other.moved(weights * self.chances)
        return Statistic(float(terms.sum()), terms + moved)

    def moved(self, weights: Vector) -> Vector:
        moved: Vector = (self.marginal @ weights) * self.shift
        return moved


@dataclass(frozen=True)
class Ranking:
    """One model's scores for some weighted rows."""

    scores: Vector
    weights: Vector
    favorable: Favorable

    def at_threshold(self, threshold: float) -> Approvals:
        fixed = np.zeros(len(self.scores))
        return Approvals(decide(self.scores, threshold, self.favorable).astype(float), fixed, fixed)

    def at_rate(self, rate: float) -> Approvals:
        chances = self._chances(rate)
        return Approvals(chances, self.weights * (rate - chances), self._marginal(rate))

    def as_many_as(self, other: Approvals) -> Approvals:
        total = other.total(self.weights)
        rate = total.value / self.weights.sum()
        chances = self._chances(rate)
        return Approvals(chances, total.influence - self.weights * chances, self._marginal(rate))

    def as_safe_as(self, other: Approvals, bad: Vector, known: Vector) -> Approvals | None:
        """Approve until the bad rate is ``other``'s, starting from as many. None if it is never as low.

        ``known`` is the weight of the rows that have an outcome, and ``bad`` of those in which it is bad.
        """
        target = other.total(bad) / other.total(known)
        excess = bad - target.value * known
        places = np.unique(-favorable_sign(self.favorable) * self.scores, return_inverse=True)[1]
        rates, surplus = (np.append(0, np.bincount(places, each).cumsum()) for each in (self.weights, excess))
        rates /= rates[-1]
        start = float(other.chances @ self.weights / self.weights.sum())
        rounding, at_start = 1e-7 * known.max(), np.interp(start, rates, surplus)
        if at_start > 0:
            last = np.flatnonzero((surplus <= rounding) & (rates <= start))[-1]
        else:
            last = np.append(np.flatnonzero((surplus > rounding) & (rates > start)), len(rates))[0] - 1
        crossing = float(np.interp(0, surplus[last : last + 2], rates[last : last + 2]))
        rate = start if abs(at_start) <= rounding else crossing
        chances, marginal = self._chances(rate), self._marginal(rate)
        if chances @ known <= 1e-9 * known.max():
            return None
        room = (chances @ known) * target.influence - chances * excess
        return Approvals(chances, room / max(float(marginal @ excess), _LEAST_EXCESS), marginal)

    def _chances(self, rate: float) -> Vector:
        return approval_chances(self.scores, self.weights, rate, self.favorable).round(9)

    def _marginal(self, rate: float) -> Vector:
        reach = 0.5 * len(self.scores) ** (-1 / 3)
        near = self._chances(rate + reach) - self._chances(rate - reach)
        marginal: Vector = near / (near @ self.weights)
        return marginal


def bad_outcomes(labels: Vector | None, favorable: Favorable) -> tuple[Vector, Vector] | None:
    """Mark with 1 the rows whose outcome is bad, and those that have one. None unless it is yes or no."""
    if labels is None:
        return None
    known = ~np.isnan(labels)
    if not known.any() or not np.isin(labels[known], (0, 1)).all():
        return None
    return (known & (labels != favorable_label(favorable))).astype(float), known.astype(float)
