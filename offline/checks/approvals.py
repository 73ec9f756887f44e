"""Who is approved, at a cut-off or on a shortlist, and how setting it from the rows adds to the noise."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.group_spec import distinct_values, value_positions
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import approval_chances, decide, favorable_label, impact_ratio
from evenscore.core.metrics.intervals import equal_rates_p_value, impact_error
from evenscore.core.metrics.linear import LinearBias, linear_membership
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.checks.unknown_outcomes import FilledLabels
from evenscore.offline.measure.results import BiasReport, GroupBias, ShortlistRule

_Rated = TypeVar("_Rated", GroupBias, LinearBias)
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


@dataclass(frozen=True)
class Shortlist:
    """The rule, and the number of each row's vacancy."""

    rule: ShortlistRule
    vacancies: Indices

    @classmethod
    def read(cls, table: Table, size: int | None, per: str | None) -> "Shortlist | None":
        """Take ``--shortlist`` and ``--per`` as users give them."""
        if size is None and per is None:
            return None
        if size is None or per is None:
            raise InputError(
                "--shortlist, the number of places, and --per, the vacancy's column, go together."
            )
        if not (isinstance(size, int | np.integer) and size > 0):
            raise InputError(f"--shortlist is {size!r}. Give the number of places, such as 5.")
        names = table.classes(per, role="--per")
        vacancies = value_positions(names, distinct_values(names))
        for row in np.flatnonzero(vacancies < 0)[:1].tolist():
            raise InputError(f"--per {per!r} is empty in {table.place(row)}. Give every row its vacancy.")
        counts = np.bincount(vacancies)
        if counts.max() <= size:
            raise InputError(
                f"No value of --per {per!r} has more than {size:,} rows, so everyone would be selected. Give "
                "the column that names the vacancy, and a row for every candidate."
            )
        return cls(ShortlistRule(int(size), table.find(per), len(counts)), vacancies)

    def take(self, which: Indices) -> "Shortlist":
        return Shortlist(self.rule, self.vacancies[which])

    def chances(self, scores: Vector, favorable: Favorable) -> Vector:
        """Give each row's chance of a place: 0 or 1, except in a tie for the last. NaN has NaN."""
        places = np.unique(-favorable_sign(favorable) * scores, return_inverse=True)[1]
        firsts = self.vacancies * len(scores)
        keys = firsts + places
        order = np.sort(keys)
        start, end = order.searchsorted(keys), order.searchsorted(keys, side="right")
        chances = (self.rule.size - (start - order.searchsorted(firsts))) / (end - start)
        return np.where(np.isnan(scores), np.nan, chances.clip(0, 1))

    def approvals(self, ranking: Ranking) -> Approvals:
        fixed = np.zeros(len(ranking.scores))
        return Approvals(self.chances(ranking.scores, ranking.favorable), fixed, fixed, ranking.people)

    def restate(self, bias: BiasReport, chances: Vector, groups: Groups) -> BiasReport:
        """Put the shortlists' rates and ratios in place of those at one cut-off for everyone."""
        groups, chances = groups.take(~np.isnan(chances)), chances[~np.isnan(chances)]
        unmixed = linear_membership(groups)
        comparisons = list(bias.comparisons)
        for place, (each, found) in enumerate(zip(groups.comparisons, bias.comparisons, strict=True)):
            if not isinstance(found, GroupBias):
                continue
            pair = [each.reference_column, each.group_column]
            rates, sizes = _rates(chances, groups.membership[:, pair]), groups.effective_sizes[pair]
            found = _with_rates(found, rates)
            if linear := found.linear:
                rates = _rates(chances, unmixed[:, pair])
                sizes = np.array([linear.reference_size, linear.group_size])
                error = float(impact_error(rates[1] / rates[0], rates[0], *sizes)) if rates[0] else None
                found = replace(found, linear=replace(_with_rates(linear, rates), impact_error=error))
            differ = equal_rates_p_value(rates, sizes) < (1 - bias.level) / len(bias.measured)
            comparisons[place] = replace(
                found, threshold_impact_ratio=None, threshold_impact_error=None, approvals_differ=bool(differ)
            )
        return replace(
            bias,
            threshold=None,
            approval_rate=float(np.average(chances, weights=groups.sample_weights)),
            comparisons=tuple(comparisons),
            shortlist=self.rule,
        )


def _rates(chances: Vector, membership: Matrix) -> Vector:
    return np.asarray((chances @ membership / membership.sum(axis=0)).clip(0, 1))


def _with_rates(found: _Rated, rates: Vector) -> _Rated:
    reference, group = rates.tolist()
    ratio = impact_ratio(group, reference)
    return replace(found, reference_approval=reference, group_approval=group, impact_ratio=ratio)


def bad_outcomes(filled: FilledLabels | None, favorable: Favorable) -> FilledLabels | None:
    """Make 1 the outcome that is bad for the person. None unless it is yes or no, and known well enough."""
    if filled is None or filled.withheld or not filled.binary:
        return None
    return filled.flipped() if favorable_label(favorable) else filled
