"""Each category's selection rate over the highest one: the table of New York City's Local Law 144."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Attribute, Groups, group_columns
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.decisions import check_weight, cumulative_shares, decide
from evenscore.core.metrics.intervals import deviations, equal_rates_p_value
from evenscore.offline.measure.tally import Breakdown

Basis: TypeAlias = Literal["decisions", "threshold", "median", "shortlist"]

_MOST_RIVALS = 12


class CategoryRate(Struct, frozen=True, kw_only=True):
    """One category. ``share`` is of all the people assessed, and ``rate`` is None if it has nobody.

    ``selected`` counts those behind the rate, and is None if the rows have unequal weights. A ``small``
    category is one that the auditor left out of the ratios. ``clearly_below`` names the highest category
    whose rate it is below by more than chance can explain, among all the pairs that could have been compared.
    It is ``significant`` if that is the highest of all.
    """

    category: str
    people: int
    selected: int | None
    share: float
    rate: float | None
    small: bool
    impact_ratio: float | None
    significant: bool
    clearly_below: str | None


class AttributeRates(Struct, frozen=True, kw_only=True):
    """The categories of one attribute or intersection. ``unknown`` counts the people in none of them.

    ``highest_measurable`` differs from ``highest`` when that one has too few people to be a reference group.
    """

    attribute: str
    unknown: int
    highest: str | None
    highest_measurable: str | None
    categories: tuple[CategoryRate, ...]


class AcrossSegments(Struct, frozen=True):
    """A category's rate over that of everyone else in the same segments, by Mantel and Haenszel's method."""

    attribute: str
    category: str
    ratio: float
    significant: bool


class SelectionRates(Struct, frozen=True, kw_only=True):
    """The whole table. ``people`` were assessed, and ``unscored`` more had no score, decision or weight.

    By ``basis``, a person is selected by a recorded decision, by the threshold, for a score better than the
    median, or for a shortlist. ``cut_off`` is that threshold or median. ``segments`` has each job's table.
    """

    basis: Basis
    cut_off: float | None
    people: int
    unscored: int
    min_share: float
    attributes: tuple[AttributeRates, ...]
    segments: "dict[str, SelectionRates]" = {}
    across_segments: tuple[AcrossSegments, ...] = ()

    def rows(self) -> Iterator[dict[str, object]]:
        """Give the table as it is published, with a row for each attribute's unknowns."""
        for name, own in self.segments.items():
            yield from ({"segment": name} | row for row in own.rows())
        for each in () if self.segments else self.attributes:
            for one in each.categories:
                yield {
                    "attribute": each.attribute,
                    "category": one.category,
                    "people": one.people,
                    "better_than_median" if self.basis == "median" else "selected": one.selected,
                    "scoring_rate" if self.basis == "median" else "selection_rate": one.rate,
                    "impact_ratio": one.impact_ratio,
                    "note": self.note(each, one) or None,
                }
            yield {
                "attribute": each.attribute,
                "category": "Unknown",
                "people": each.unknown,
                "note": "category unknown",
            }

    def note(self, attribute: AttributeRates, category: CategoryRate) -> str:
        if category.small:
            return f"under {100 * self.min_share:g}% of people" if category.people else "nobody"
        return "highest rate" if category.category == attribute.highest else ""


class _Counts(NamedTuple):
    """For each category of an attribute: its weight, its rate, its rows and its effective size."""

    weights: Vector
    rates: Vector
    people: Vector
    sizes: Vector


@dataclass(frozen=True)
class Selection:
    """Who is selected among some tallied rows. For a shortlist, their scores are the chances of a place."""

    counted: Breakdown
    favorable: Favorable
    basis: Basis
    cut_off: float | None = None

    @classmethod
    def of(cls, counted: Breakdown, favorable: Favorable, threshold: float | None) -> "Selection":
        if threshold is not None:
            return cls(counted, favorable, "threshold", float(threshold))
        if counted.of_decisions:
            return cls(counted, favorable, "decisions")
        check_weight(counted.everyone.scores)
        return cls(counted, favorable, "median", _median(counted))

    def among(self, counted: Breakdown) -> "Selection":
        """Apply the rule to other rows, about their own median if that is the rule."""
        has_median = self.basis == "median" and counted.everyone.weight
        cut_off = _median(counted) if has_median else self.cut_off
        return Selection(counted, self.favorable, self.basis, cut_off)

    @cached_property
    def counts(self) -> dict[str, _Counts]:
        scores = self.counted.everyone.support
        passing = decide(scores, 0.5 if self.cut_off is None else self.cut_off, self.favorable)
        if self.basis == "median":
            passing &= scores != self.cut_off
        chances = scores if self.basis == "shortlist" else passing
        attributes = self.counted.attributes
        tallies = (self.counted.overall[at] for at in range(sum(len(each.values) for each in attributes)))
        columns = np.array(
            [
                (one.weight, (one.scores * chances).sum() / (one.weight or 1), one.rows, one.size)
                for one in tallies
            ]
        )
        return {each.name: _Counts(*columns[group_columns(attributes, each.name)].T) for each in attributes}

    @property
    def pairs(self) -> int:
        """The number of comparisons that could be made."""
        return sum(comb(np.count_nonzero(own.weights), 2) for own in self.counts.values())

    def table(self, min_share: float, level: float, pairs: int | None = None) -> SelectionRates:
        """A category with less than ``min_share`` of the people gets no ratio."""
        risk, people = (1 - level) / max(pairs or self.pairs, 1), round(self.counted.everyone.rows)
        return SelectionRates(
            basis=self.basis,
            cut_off=self.cut_off,
            people=people,
            unscored=self.counted.rows - people,
            min_share=float(min_share),
            attributes=tuple(self._attribute(each, min_share, risk) for each in self.counted.attributes),
        )

    def _attribute(self, attribute: Attribute, min_share: float, risk: float) -> AttributeRates:
        weights, rates, rows, sizes = self.counts[attribute.name]
        names, everyone, people = attribute.values, self.counted.everyone, rows.round().astype(int)
        included = (weights > 0) & (weights >= min_share * everyone.weight)
        unweighted = np.allclose(weights, people) or np.allclose(sizes, people, rtol=1e-9)
        order = [at for at in np.lexsort([-people, -rates]) if included[at] and rates[at] > 0]
        best, least = next(iter(order), None), self.counted.min_group_size
        measurable = next((at for at in order if min(people[at], round(sizes[at])) >= least), best)

        def is_below(at: int, other: int) -> bool:
            if not weights[at] or rates[at] >= rates[other]:
                return False
            return equal_rates_p_value(rates[[at, other]], sizes[[at, other]]) < risk

        def category(at: int) -> CategoryRate:
            below = next((other for other in order[:_MOST_RIVALS] if is_below(at, other)), None)
            return CategoryRate(
                category=names[at],
                people=int(people[at]),
                selected=round(rates[at] * people[at]) if unweighted else None,
                share=float(weights[at] / (everyone.weight or 1)),
                rate=float(rates[at]) if weights[at] else None,
                small=not included[at],
                impact_ratio=float(rates[at] / rates[best]) if best is not None and included[at] else None,
                significant=below is not None and bool(below == best),
                clearly_below=None if below is None else names[below],
            )

        return AttributeRates(
            attribute=attribute.name,
            unknown=round(everyone.rows) - int(people.sum()),
            highest=None if best is None else names[best],
            highest_measurable=None if measurable is None else names[measurable],
            categories=tuple(map(category, range(len(names)))),
        )


def _median(counted: Breakdown) -> float:
    """Return the median score, which lies midway between two that are equally central."""
    through = cumulative_shares(counted.everyone.scores)[1:]
    return float(counted.everyone.support[through.searchsorted([0.5 - 1e-12, 0.5 + 1e-12])].mean())


def with_jobs(
    pooled: SelectionRates, jobs: Mapping[str, Selection], groups: Groups, level: float
) -> SelectionRates:
    """Add a table for each job. What chance can explain allows for the number of jobs."""
    pairs = sum(each.pairs for each in jobs.values())
    segments = {name: each.table(pooled.min_share, level, pairs) for name, each in jobs.items()}
    across = (found for each in groups.attributes for found in _across(jobs.values(), each, groups, level))
    return replace(pooled, segments=segments, across_segments=tuple(across))


def _across(
    jobs: Iterable[Selection], attribute: Attribute, groups: Groups, level: float
) -> Iterator[AcrossSegments]:
    """Find a gap that runs through many jobs, each of which may be too small to show it."""
    _, rates, _, sizes = np.stack([each.counts[attribute.name] for each in jobs], axis=1)
    selected = sizes * rates
    total, places = sizes.sum(axis=1, keepdims=True).clip(1), selected.sum(axis=1, keepdims=True)
    others = (total - sizes).clip(0)
    ahead = (selected * others / total).sum(axis=0)
    behind = ((places - selected) * sizes / total).sum(axis=0)
    spread = places * (total - places) / total**2 / (total - 1).clip(1)
    if groups.people is not None:  # One who applies for several jobs is much the same in each.
        people = groups.effective_sizes[groups.columns(attribute.name)]
        spread *= (sizes.sum(axis=0) / people.clip(1)).max(initial=1)
    z = deviations(level, groups.membership.shape[1])
    clear = np.abs(ahead - behind) - 0.5 > z * np.sqrt((sizes * others * spread).sum(axis=0).clip(0))
    for at in np.flatnonzero(behind > 1e-9):
        ratio = float(ahead[at] / behind[at])
        yield AcrossSegments(attribute.name, attribute.values[at], ratio, bool(clear[at]))
