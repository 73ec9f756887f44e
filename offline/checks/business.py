"""What a correction costs the business: approvals, bad rates, swaps, money and price tiers."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.bands import band_names
from evenscore.core.metrics.linear import linear_membership
from evenscore.offline.checks.approvals import Approvals, Ranking, bad_outcomes
from evenscore.offline.checks.estimates import Statistic
from evenscore.offline.checks.results import (
    ALL_ROWS,
    LINEAR,
    BusinessCost,
    Change,
    GroupCost,
    Scenario,
    Swap,
    TierMoves,
)
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.checks.terms import LoanTerms


def business_cost(scored: ScoredRows, terms: LoanTerms, linear: Collection[str] = ()) -> BusinessCost:
    """Compare the two models' decisions, overall and by group. ``linear`` groups get both estimates."""
    sample, threshold = scored.sample, scored.scorer.threshold
    weights, outcomes = sample.groups.sample_weights, bad_outcomes(sample.labels, sample.favorable)
    original, corrected = (
        Ranking(each, weights, sample.favorable) for each in (sample.scores, scored.scores)
    )
    scenarios: dict[Scenario, Approvals | None] = {}
    if threshold is None or scored.original_threshold is None:
        before = original.at_rate(scored.approval_rate)
    else:
        before = original.at_threshold(scored.original_threshold)
        scenarios["as served"] = corrected.at_threshold(threshold)
    scenarios["equal approval"] = corrected.as_many_as(before)
    if outcomes and before.chances @ (weights * outcomes[1]) > 0:
        scenarios["equal bad rate"] = corrected.as_safe_as(before, *(weights * each for each in outcomes))

    amounts = None if terms.amounts is None else np.nan_to_num(terms.amounts)
    groups = {ALL_ROWS: weights, **scored.groups}
    unmixed = scored.by_name(linear_membership(sample.groups)) if linear else {}
    both = groups | {name + LINEAR: own for name, own in unmixed.items() if name in linear}
    books = [_Book(name, own, weights, outcomes, amounts, scored.level) for name, own in both.items()]
    return BusinessCost(
        level=scored.level,
        scenarios={
            name: tuple(book.cost(before, after) for book in books)
            for name, after in scenarios.items()
            if after
        },
        amount=terms.amount,
        rows_without_amount=0 if terms.amounts is None else int(np.isnan(terms.amounts).sum()),
        rows_without_outcome=int((outcomes[1] == 0).sum()) if outcomes else 0,
        tiers=band_names(terms.tiers)[:: -1 if sample.favorable == "high" else 1] if terms.tiers else (),
        tier_moves=tuple(_tier_moves(scored, terms.tiers, *group) for group in groups.items() if terms.tiers),
    )


@dataclass(frozen=True)
class _Book:
    """One group's rows. ``weights`` are theirs in the group, and ``everyone`` those of all rows."""

    name: str
    weights: Vector
    everyone: Vector
    outcomes: tuple[Vector, Vector] | None
    amounts: Vector | None
    level: float

    def cost(self, before: Approvals, after: Approvals) -> GroupCost:
        whole, totals = Statistic.sum_of(self.weights), (before.total, after.total)
        old, new = (self._bad_rate(total) for total in totals)
        lost = self.amounts * self.outcomes[0] if self.outcomes and self.amounts is not None else None
        counted = self.everyone > 0
        return GroupCost(
            name=self.name,
            rows=round((self.weights[counted] / self.everyone[counted]).sum()),
            approved=self._change(*(total(self.weights).share_of(whole) for total in totals)),
            bad_rate=self._change(old, new) if old and new else None,
            amount_approved=self._money(before, after, self.amounts),
            amount_lost=self._money(before, after, lost),
            swapped_in=self._swap(lambda weights: after.total_beyond(before, weights)),
            swapped_out=self._swap(lambda weights: before.total_beyond(after, weights)),
        )

    def _bad_rate(self, total: Callable[[Vector], Statistic]) -> Statistic | None:
        if self.outcomes is None:
            return None
        bad, known = (total(self.weights * each) for each in self.outcomes)
        return bad.share_of(known) if known.value > 0 else None

    def _money(self, before: Approvals, after: Approvals, amounts: Vector | None) -> Change | None:
        """Give totals for a book of this size."""
        if amounts is None:
            return None
        size = Statistic.sum_of(self.everyone)
        return self._change(
            *(each.total(self.weights * amounts) / size * size.value for each in (before, after))
        )

    def _swap(self, total: Callable[[Vector], Statistic]) -> Swap:
        share, bad_rate = total(self.weights).share_of(Statistic.sum_of(self.weights)), self._bad_rate(total)
        return Swap(share.estimate(self.level), bad_rate.estimate(self.level) if bad_rate else None)

    def _change(self, before: Statistic, after: Statistic) -> Change:
        return Change(*(each.estimate(self.level) for each in (before, after, after - before)))


def _tier_moves(scored: ScoredRows, cuts: tuple[float, ...], name: str, weights: Vector) -> TierMoves:
    count, whole = len(cuts) + 1, Statistic.sum_of(weights)
    before, after = np.searchsorted(cuts, [scored.sample.scores, scored.scores], side="right")
    if scored.sample.favorable == "high":
        before, after = len(cuts) - before, len(cuts) - after
    shares = np.bincount(before * count + after, weights, count**2).reshape(count, count) / whole.value
    better, worse = (
        Statistic.sum_of(weights * moved).share_of(whole).estimate(scored.level)
        for moved in (after < before, after > before)
    )
    return TierMoves(name=name, shares=tuple(map(tuple, shares.tolist())), better=better, worse=worse)
