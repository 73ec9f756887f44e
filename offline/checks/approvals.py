"""Who is approved at a cut-off, and how a cut-off that is set from the rows adds to the sampling noise."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.metrics.decisions import approval_chances, decide, favorable_label
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.checks.unknown_outcomes import FilledLabels, is_binary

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
    people: Indices | None

    def total(self, weights: Vector, beyond: "Approvals | None" = None) -> Statistic:
        """Sum some weights over the approved rows, or over those that are not also approved ``beyond``."""
        terms = self.among(beyond) * weights
        if beyond is None:
            return Statistic(float(terms.sum()), terms + self.moved(weights), people=self.people)
        moved = self.moved(weights * (1 - beyond.chances)) - beyond.moved(weights * self.chances)
        return Statistic(float(terms.sum()), terms + moved, people=self.people)

    def bad_rate(
        self, weights: Vector, bad: FilledLabels, beyond: "Approvals | None" = None
    ) -> Statistic | None:
        """Give the share of those rows' weight that goes bad, or None if none of them has an outcome."""
        known = self.total(weights * bad.known, beyond)
        if known.value <= 0:
            return None
        estimating = Statistic(0.0, bad.influence(self.among(beyond) * weights))
        return (self.total(weights * bad.ones, beyond) + estimating).share_of(known)

    def among(self, beyond: "Approvals | None") -> Vector:
        return self.chances if beyond is None else np.maximum(self.chances - beyond.chances, 0)

    def moved(self, weights: Vector) -> Vector:
        moved: Vector = (self.marginal @ weights) * self.shift
        return moved


@dataclass(frozen=True)
class Ranking:
    """One model's scores for some weighted rows."""

    scores: Vector
    weights: Vector
    favorable: Favorable
    people: Indices | None = None

    def at_threshold(self, threshold: float) -> Approvals:
        fixed = np.zeros(len(self.scores))
        return Approvals(
            decide(self.scores, threshold, self.favorable).astype(float), fixed, fixed, self.people
        )

    def at_rate(self, rate: float) -> Approvals:
        chances = self._chances(rate)
        return Approvals(chances, self.weights * (rate - chances), self._marginal(rate), self.people)

    def as_many_as(self, other: Approvals) -> Approvals:
        total = other.total(self.weights)
        rate = total.value / self.weights.sum()
        chances = self._chances(rate)
        return Approvals(chances, total.influence - self.weights * chances, self._marginal(rate), self.people)

    def as_safe_as(self, other: Approvals, bad: FilledLabels) -> Approvals | None:
        """Approve until the bad rate is ``other``'s, starting from as many. None if it is never as low."""
        if (target := other.bad_rate(self.weights, bad)) is None:
            return None
        known = self.weights * bad.known
        excess = self.weights * bad.ones - target.value * known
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
        room = (chances @ known) * target.influence - chances * excess - bad.influence(chances * self.weights)
        return Approvals(chances, room / max(float(marginal @ excess), _LEAST_EXCESS), marginal, self.people)

    def _chances(self, rate: float) -> Vector:
        return approval_chances(self.scores, self.weights, rate, self.favorable).round(9)

    def _marginal(self, rate: float) -> Vector:
        reach = 0.5 * len(self.scores) ** (-1 / 3)
        near = self._chances(rate + reach) - self._chances(rate - reach)
        marginal: Vector = near / (near @ self.weights)
        return marginal


def bad_outcomes(filled: FilledLabels | None, favorable: Favorable) -> FilledLabels | None:
    """Make 1 the outcome that is bad for the person. None unless it is yes or no, and known well enough."""
    if filled is None or filled.withheld or not is_binary(filled.values[~filled.estimated]):
        return None
    return filled.flipped() if favorable_label(favorable) else filled
