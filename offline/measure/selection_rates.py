"""Each category's selection rate over the highest one: the table of New York City's Local Law 144."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import comb
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Indices, Mask, Vector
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


@dataclass(frozen=True)
class Selection:
    """Who is selected. For a shortlist or a decision, the scores are the chances themselves."""

    basis: Basis
    cut_off: float | None
    favorable: Favorable

    @classmethod
    def of(
        cls, scores: Vector, weights: Vector, threshold: float | None, favorable: Favorable
    ) -> "Selection":
        """Choose the rule for some ascending scores."""
        if threshold is not None:
            return cls("threshold", float(threshold), favorable)
        if np.isin(scores[weights > 0], (0, 1)).all():
            return cls("decisions", None, favorable)
        return cls("median", _median(scores, weights), favorable)

    def chances(self, scores: Vector) -> Vector:
        if self.basis == "shortlist":
            return scores
        selected = decide(scores, 0.5 if self.cut_off is None else self.cut_off, self.favorable)
        return (selected & (scores != self.cut_off) if self.basis == "median" else selected).astype(float)


@dataclass(frozen=True, kw_only=True)
class SelectionCounts:
    """For each category: its weight, the part that is selected, its rows and its effective size."""

    rule: Selection
    weights: Vector
    selected: Vector
    people: Vector
    sizes: Vector
    total_weight: float
    assessed: int
    unscored: int

    @classmethod
    def of_tally(cls, rule: Selection, counted: Breakdown) -> "SelectionCounts":
        everyone, chances = counted.everyone, rule.chances(counted.everyone.support)
        tallies = [counted.overall[at] for at in range(sum(len(each.values) for each in counted.attributes))]
        return cls(
            rule=rule,
            weights=np.array([each.weight for each in tallies]),
            selected=np.array([(each.scores * chances).sum() for each in tallies]),
            people=np.array([each.rows for each in tallies]),
            sizes=np.array([each.size for each in tallies]),
            total_weight=everyone.weight,
            assessed=round(everyone.rows),
            unscored=counted.rows - round(everyone.rows),
        )

    @classmethod
    def of_rows(cls, rule: Selection, scores: Vector, groups: Groups) -> "SelectionCounts":
        """Count some rows, about their own median if that is the rule."""
        counted = np.flatnonzero(~np.isnan(scores) & (groups.sample_weights > 0))
        rows, counted = len(scores), counted[np.argsort(scores[counted])]
        scores, groups = scores[counted], groups.take(counted)
        if rule.basis == "median" and len(scores):
            rule = Selection("median", _median(scores, groups.sample_weights), rule.favorable)
        return cls(
            rule=rule,
            weights=groups.membership.sum(axis=0),
            selected=rule.chances(scores) @ groups.membership,
            people=groups.members,
            sizes=groups.effective_sizes,
            total_weight=float(groups.sample_weights.sum()),
            assessed=len(scores),
            unscored=rows - len(scores),
        )


def _median(scores: Vector, weights: Vector) -> float:
    """Return the median of ascending scores, which lies midway between two that are equally central."""
    check_weight(weights)
    through = cumulative_shares(weights)[1:]
    return float(scores[through.searchsorted([0.5 - 1e-12, 0.5 + 1e-12])].mean())


@dataclass(frozen=True)
class RateTables:
    """How tables are made. A category with less than ``min_share`` of the people gets no ratio."""

    attributes: tuple[Attribute, ...]
    min_share: float
    min_group_size: int
    level: float

    def with_segments(
        self,
        pooled: SelectionRates,
        scores: Vector,
        groups: Groups,
        rows: Mapping[str, Indices],
        favorable: Favorable,
    ) -> SelectionRates:
        """Add a table for each job's rows. What chance can explain allows for the number of jobs."""
        rule = Selection(pooled.basis, pooled.cut_off, favorable)
        counts = {
            name: SelectionCounts.of_rows(rule, scores[own], groups.take(own)) for name, own in rows.items()
        }
        pairs = sum(map(self._pairs, counts.values()))
        segments = {name: self.table(own, pairs) for name, own in counts.items()}
        across = (
            found for each in self.attributes for found in self._across([*counts.values()], each, groups)
        )
        return replace(pooled, segments=segments, across_segments=tuple(across))

    def _across(
        self, jobs: list[SelectionCounts], attribute: Attribute, groups: Groups
    ) -> Iterator[AcrossSegments]:
        """Find a gap that runs through many jobs, each of which may be too small to show it."""
        own = group_columns(self.attributes, attribute.name)
        sizes = np.array([each.sizes[own] for each in jobs])
        selected = sizes * [each.selected[own] / np.maximum(each.weights[own], 1e-300) for each in jobs]
        total, places = sizes.sum(axis=1, keepdims=True).clip(1), selected.sum(axis=1, keepdims=True)
        others = (total - sizes).clip(0)
        ahead = (selected * others / total).sum(axis=0)
        behind = ((places - selected) * sizes / total).sum(axis=0)
        spread = places * (total - places) / total**2 / (total - 1).clip(1)
        if groups.people is not None:  # One who applies for several jobs is much the same in each.
            spread *= (sizes.sum(axis=0) / groups.effective_sizes[own].clip(1)).max(initial=1)
        z = deviations(self.level, sum(len(each.values) for each in self.attributes))
        clear = np.abs(ahead - behind) - 0.5 > z * np.sqrt((sizes * others * spread).sum(axis=0).clip(0))
        for at in np.flatnonzero(behind > 1e-9):
            yield AcrossSegments(
                attribute.name, attribute.values[at], float(ahead[at] / behind[at]), bool(clear[at])
            )

    def table(self, counts: SelectionCounts, pairs: int | None = None) -> SelectionRates:
        risk = (1 - self.level) / max(pairs or self._pairs(counts), 1)
        return SelectionRates(
            basis=counts.rule.basis,
            cut_off=counts.rule.cut_off,
            people=counts.assessed,
            unscored=counts.unscored,
            min_share=float(self.min_share),
            attributes=tuple(self._attribute(counts, each, risk) for each in self.attributes),
        )

    def _included(self, counts: SelectionCounts) -> Mask:
        return (counts.weights > 0) & (counts.weights >= self.min_share * counts.total_weight)

    def _pairs(self, counts: SelectionCounts) -> int:
        present = counts.weights > 0
        return sum(
            comb(present[group_columns(self.attributes, each.name)].sum(), 2) for each in self.attributes
        )

    def _attribute(self, counts: SelectionCounts, attribute: Attribute, risk: float) -> AttributeRates:
        own, names = group_columns(self.attributes, attribute.name), attribute.values
        weights, sizes, included = counts.weights[own], counts.sizes[own], self._included(counts)[own]
        people = counts.people[own].round().astype(int)
        rates = counts.selected[own] / np.where(weights > 0, weights, 1)
        unweighted = np.allclose(weights, people) or np.allclose(sizes, people, rtol=1e-9)
        order = [at for at in np.lexsort([-people, -rates]) if included[at] and rates[at] > 0]
        best = next(iter(order), None)
        measurable = next(
            (at for at in order if min(people[at], round(sizes[at])) >= self.min_group_size), best
        )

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
                share=float(weights[at] / (counts.total_weight or 1)),
                rate=float(rates[at]) if weights[at] else None,
                small=not included[at],
                impact_ratio=float(rates[at] / rates[best]) if best is not None and included[at] else None,
                significant=below is not None and bool(below == best),
                clearly_below=None if below is None else names[below],
            )

        return AttributeRates(
            attribute=attribute.name,
            unknown=counts.assessed - int(people.sum()),
            highest=None if best is None else names[best],
            highest_measurable=None if measurable is None else names[measurable],
            categories=tuple(map(category, range(len(names)))),
        )
