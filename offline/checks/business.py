"""What a correction costs the business: approvals, bad rates, swaps, money and price tiers."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.group_spec import band_names
from evenscore.core.data.groups import LARGEST_VALUE, Groups, comparison_name
from evenscore.core.data.names import column_name
from evenscore.core.data.schema import Favorable
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.metrics.intervals import Estimate
from evenscore.core.metrics.linear import linear_membership
from evenscore.offline.checks.approvals import Approvals, Ranking, Shortlist, bad_outcomes
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.checks.results import (
    ALL_ROWS,
    LINEAR,
    BusinessCost,
    Change,
    GroupCost,
    Imputed,
    Scenario,
    Swap,
    TierMoves,
)
from evenscore.offline.checks.unknown_outcomes import FilledLabels, fill_labels
from evenscore.offline.measure.results import BiasReport, GroupBias

_MOST_TIERS = 20


@dataclass(frozen=True)
class LoanTerms:
    """Each row's amount, which is NaN where it is unknown, and the ascending scores that divide the tiers.

    ``tiers`` are on the original score. With a ``shortlist``, approval is a place on one.
    """

    amount: str | None = None
    amounts: Vector | None = None
    tiers: tuple[float, ...] = ()
    corrected_tiers: tuple[float, ...] | None = None
    shortlist: Shortlist | None = None

    @classmethod
    def read(cls, table: Table, amount: str | None, tiers: Sequence[float]) -> "LoanTerms":
        name, cuts = column_name(amount, role="amount"), _cuts(tiers)
        if name is None:
            return cls(tiers=cuts)
        header = table.find(name, role="--amount")
        amounts = table.numbers(header, role="--amount")
        if np.isnan(amounts).all():
            raise InputError(f"--amount {header!r} is empty. Give a column of sums of money.")
        remedy = "Give the sums of money as lent. If that stands for a missing one, name it with --missing."
        table.refuse_rows((amounts < 0) | (amounts > LARGEST_VALUE), amounts, f"--amount {header!r}", remedy)
        return cls(header, amounts, cuts)

    def take(self, which: Indices) -> "LoanTerms":
        return self if self.amounts is None else replace(self, amounts=self.amounts[which])


def _cuts(tiers: Sequence[float]) -> tuple[float, ...]:
    remedy = "Give the scores that divide the tiers, such as 620,680,740."
    try:
        cuts = np.unique(np.asarray(() if tiers is None else tiers, dtype=float))
    except (TypeError, ValueError) as error:
        raise InputError(f"--tiers is {tiers!r}, which is not a list of numbers. {remedy}") from error
    if not np.isfinite(cuts).all() or len(cuts) >= _MOST_TIERS:
        raise InputError(f"--tiers takes up to {_MOST_TIERS - 1} finite numbers. {remedy}")
    return tuple(cuts.tolist())


def business_cost(
    original: Vector,
    corrected: Vector,
    labels: Vector | None,
    groups: Groups,
    favorable: Favorable,
    *,
    original_threshold: float | None = None,
    threshold: float | None = None,
    approval_rate: float = 0.5,
    terms: LoanTerms | None = None,
    corrected_tiers: Sequence[float] = (),
    level: float = 0.95,
    linear: Collection[str] = (),
) -> BusinessCost:
    """Compare two scores' decisions, overall and by group. ``linear`` groups get both estimates.

    With no thresholds, each score approves its best ``approval_rate``, or fills the shortlists. The tiers
    of ``terms`` are the original's, and by default the corrected score's too. An unknown label is NaN.
    """
    weights, terms = groups.sample_weights, terms or LoanTerms()
    filled = None if labels is None else fill_labels(labels, original, weights, [corrected])
    bad = bad_outcomes(filled, favorable)
    old, new = (Ranking(each, weights, favorable, groups.people) for each in (original, corrected))
    before = (
        old.at_rate(approval_rate) if original_threshold is None else old.at_threshold(original_threshold)
    )
    scenarios: dict[Scenario, Approvals | None] = {
        "as served": None if threshold is None else new.at_threshold(threshold),
        "equal approval": new.as_many_as(before),
        "equal bad rate": new.as_safe_as(before, bad) if bad else None,
    }
    if shortlist := terms.shortlist:
        before, scenarios = shortlist.approvals(old), {"equal approval": shortlist.approvals(new)}

    amounts = None if terms.amounts is None else np.nan_to_num(terms.amounts)
    named = {ALL_ROWS: weights, **group_weights(groups)}
    unmixed = group_weights(groups, linear_membership(groups)) if linear else {}
    both = named | {name + LINEAR: own for name, own in unmixed.items() if name in linear}
    books = [_GroupRows(name, own, weights, groups.people, bad, amounts, level) for name, own in both.items()]
    corrected_tiers = corrected_tiers or terms.tiers
    tiers = tier_of(original, terms.tiers, favorable), tier_of(corrected, corrected_tiers, favorable)
    tiered = books[: len(named)] if terms.tiers else []
    return BusinessCost(
        level=level,
        scenarios={
            name: tuple(book.cost(before, after, name == "equal bad rate") for book in books)
            for name, after in scenarios.items()
            if after
        },
        amount=terms.amount,
        rows_without_amount=0 if terms.amounts is None else int(np.isnan(terms.amounts).sum()),
        unknown_outcomes=filled.unknown if filled else None,
        tiers=tier_names(terms.tiers, favorable),
        corrected_tiers=tuple(corrected_tiers),
        tier_moves=tuple(book.tier_moves(*tiers, len(terms.tiers) + 1) for book in tiered),
    )


def group_weights(groups: Groups, membership: Matrix | None = None) -> dict[str, Vector]:
    """Give the rows' weights in each group that is large enough to report, by the group's name."""
    names = [comparison_name(each.name, value) for each in groups.attributes for value in each.values]
    columns = {place for each in groups.sufficient for place in (each.reference_column, each.group_column)}
    membership = groups.membership if membership is None else membership
    return {names[column]: membership[:, column] for column in sorted(columns)}


def named_weights(groups: Groups, bias: BiasReport) -> dict[str, tuple[Vector, str | None]]:
    """Give the weights of all rows, and each measured group's by each estimate, with its reference's name."""
    named: dict[str, tuple[Vector, str | None]] = {ALL_ROWS: (groups.sample_weights, None)}
    unmixed = linear_membership(groups) if groups.from_probabilities else groups.membership
    for each, found in zip(groups.comparisons, bias.comparisons, strict=True):
        if isinstance(found, GroupBias):
            for suffix, membership in [("", groups.membership), (LINEAR, unmixed)][: 1 + bool(found.linear)]:
                reference = comparison_name(each.attribute, each.reference) + suffix
                named[reference] = membership[:, each.reference_column], None
                name = comparison_name(each.attribute, each.group) + suffix
                named[name] = membership[:, each.group_column], reference
    return dict(sorted(named.items(), key=lambda each: each[0].endswith(LINEAR)))


class GroupTiers(Struct, frozen=True):
    """A group's ``shares`` of the tiers, from the best, and its impact ratio at the cut-off below each.

    A reference group has no ratios, and a ratio is None where nobody in the reference group passes.
    """

    name: str
    shares: tuple[float, ...]
    impact_ratios: tuple[Estimate | None, ...]


class Tiers(Struct, frozen=True):
    """The tiers and the cut-offs between them, from the best. ``groups`` has all rows first."""

    names: tuple[str, ...]
    cut_offs: tuple[float, ...]
    groups: tuple[GroupTiers, ...]


def measure_tiers(scores: Vector, tiers: Sequence[float], groups: Groups, bias: BiasReport) -> Tiers:
    scored, places = ~np.isnan(scores), tier_of(scores, tiers, bias.favorable)
    named = named_weights(groups, bias)

    def passing(name: str, tier: int) -> Estimate:
        weights = named[name][0] * scored
        passed = Statistic.sum_of(weights * (places <= tier), groups.people)
        return passed.share_of(Statistic.sum_of(weights)).estimate(bias.level)

    rates = {name: [passing(name, tier) for tier in range(len(tiers))] for name in named}
    found = (
        GroupTiers(
            name,
            tuple(np.diff([0, *(each.value for each in rates[name]), 1]).tolist()),
            tuple(map(_ratio, rates[name], rates[reference])) if reference else (),
        )
        for name, (_, reference) in named.items()
    )
    cut_offs = tuple(sorted(tiers, reverse=bias.favorable == "high"))
    return Tiers(tier_names(tiers, bias.favorable), cut_offs, tuple(found))


def _ratio(rate: Estimate, reference: Estimate) -> Estimate | None:
    """Bound a ratio from the intervals of its two shares, in logarithms, so that few people do no harm."""
    if reference.low <= 1e-12:
        return None
    if rate.low <= 1e-12:
        return Estimate(rate.value / reference.value, 0.0, rate.high / reference.value)
    ratio = rate.value / reference.value
    down = math.hypot(math.log(rate.value / rate.low), math.log(reference.high / reference.value))
    up = math.hypot(math.log(rate.high / rate.value), math.log(reference.value / reference.low))
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))


def tier_of(scores: Vector, tiers: Sequence[float], favorable: Favorable) -> Vector:
    """Number each score's tier, from 0 for the best. A tier holds its lower edge."""
    places = np.searchsorted(tiers, scores, side="right")
    return np.asarray(len(tiers) - places if favorable == "high" else places)


def tier_names(tiers: Sequence[float], favorable: Favorable) -> tuple[str, ...]:
    rounded = [float(f"{edge:.7g}") for edge in tiers]  # A corrected cut-off has all of a float's digits.
    return band_names(rounded)[:: -1 if favorable == "high" else 1] if tiers else ()


@dataclass(frozen=True)
class _GroupRows:
    """One group's rows. ``weights`` are theirs in the group, and ``everyone`` those of all rows."""

    name: str
    weights: Vector
    everyone: Vector
    people: Indices | None
    bad: FilledLabels | None
    amounts: Vector | None
    level: float

    def cost(self, before: Approvals, after: Approvals, set_by_outcomes: bool) -> GroupCost:
        """A cut-off that is ``set_by_outcomes`` rests on their estimates, and so does all that follows."""
        both, counted = (before, after), self.everyone > 0
        cut_off = bool(set_by_outcomes and self.bad and self.bad.estimated.any())
        by_cut_off = False, cut_off
        by_outcomes = self._estimated(before), cut_off or self._estimated(after)
        approved = self._change([self._share(each.total(self.weights)) for each in both], by_cut_off)
        assert approved
        return GroupCost(
            name=self.name,
            rows=round((self.weights[counted] / self.everyone[counted]).sum()),
            approved=approved,
            bad_rate=self._change([self._bad_rate(each) for each in both], by_outcomes),
            amount_approved=self._change([self._lent(each) for each in both], by_cut_off),
            amount_lost=self._change([self._lost(each) for each in both], by_outcomes),
            swapped_in=self._swap(after, before, cut_off),
            swapped_out=self._swap(before, after, cut_off),
        )

    def tier_moves(self, before: Vector, after: Vector, count: int) -> TierMoves:
        moves = np.bincount((before * count + after).astype(int), self.weights, count**2)
        shares = moves.reshape(count, count) / self.weights.sum()
        better, worse = (
            self._share(Statistic.sum_of(self.weights * moved)).estimate(self.level)
            for moved in (after < before, after > before)
        )
        return TierMoves(
            name=self.name, shares=tuple(map(tuple, shares.tolist())), better=better, worse=worse
        )

    def _share(self, part: Statistic) -> Statistic:
        return part.share_of(Statistic.sum_of(self.weights, self.people))

    def _bad_rate(self, approvals: Approvals, beyond: Approvals | None = None) -> Statistic | None:
        return approvals.bad_rate(self.weights, self.bad, beyond) if self.bad else None

    def _lent(self, approvals: Approvals) -> Statistic | None:
        """Give the total for a book of this size."""
        if self.amounts is None:
            return None
        size = Statistic.sum_of(self.everyone, self.people)
        return approvals.total(self.weights * self.amounts) / size * size.value

    def _lost(self, approvals: Approvals) -> Statistic | None:
        """Loans whose outcome is left out go bad as often as the others."""
        lent = self._lent(approvals)
        if lent is None or self.bad is None or self.amounts is None:
            return None
        if (rate := approvals.bad_rate(self.weights * self.amounts, self.bad)) is None:
            return None if lent.value else lent
        return lent * rate.value + Statistic(0.0, rate.influence * lent.value)

    def _estimated(self, approvals: Approvals, beyond: Approvals | None = None) -> bool:
        return bool(self.bad and (approvals.among(beyond) * self.weights)[self.bad.estimated].any())

    def _swap(self, approvals: Approvals, beyond: Approvals, estimated: bool) -> Swap:
        share, rate = self._share(approvals.total(self.weights, beyond)), self._bad_rate(approvals, beyond)
        return Swap(
            self._estimate(share, estimated),
            self._estimate(rate, estimated or self._estimated(approvals, beyond)) if rate else None,
        )

    def _change(self, figures: Sequence[Statistic | None], estimated: tuple[bool, bool]) -> Change | None:
        before, after = figures
        if before is None or after is None:
            return None
        return Change(*map(self._estimate, (before, after, after - before), (*estimated, any(estimated))))

    def _estimate(self, figure: Statistic, estimated: bool) -> Estimate:
        found = figure.estimate(self.level)
        return Imputed(found.value, found.low, found.high) if estimated else found
