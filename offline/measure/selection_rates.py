"""Each category's selection rate over the highest one: the table of New York City's Local Law 144."""

from collections.abc import Iterator
from itertools import compress
from math import comb
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Mask
from evenscore.core.data.groups import Attribute, group_columns
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.decisions import check_weight, cumulative_shares, decide, impact_ratio
from evenscore.core.metrics.intervals import equal_rates_p_value
from evenscore.core.metrics.tally import Tally
from evenscore.offline.measure.tally import Breakdown

Basis: TypeAlias = Literal["decisions", "threshold", "median"]

MIN_SHARE = 0.02


class CategoryRate(Struct, frozen=True, kw_only=True):
    """One category. ``share`` is of all the people assessed, and ``rate`` is None if it has nobody.

    ``selected`` counts those behind the rate, and is None if the rows have unequal weights.

    A ``small`` category is left out of the ratios. ``significant`` says whether its rate is below the highest
    by more than chance can explain, among all the pairs that the table could have compared.
    """

    category: str
    people: int
    selected: int | None
    share: float
    rate: float | None
    small: bool
    impact_ratio: float | None
    significant: bool


class AttributeRates(Struct, frozen=True, kw_only=True):
    """The categories of one attribute or intersection. ``unknown`` counts the people in none of them."""

    attribute: str
    unknown: int
    highest: str | None
    categories: tuple[CategoryRate, ...]


class SelectionRates(Struct, frozen=True, kw_only=True):
    """The whole table. ``people`` were assessed, and ``unscored`` more had no score, decision or weight.

    By ``basis``, a person is selected by a recorded decision, by the threshold, or for a score better than
    the median. ``cut_off`` is that threshold or median.
    """

    basis: Basis
    cut_off: float | None
    people: int
    unscored: int
    min_share: float
    attributes: tuple[AttributeRates, ...]

    def rows(self) -> Iterator[dict[str, object]]:
        """Give the table as it is published, with a row for each attribute's unknowns."""
        for each in self.attributes:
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


def median_score(scores: Tally) -> float:
    """Return the median of all the rows, which lies midway between two that are equally central."""
    check_weight(scores.scores)
    through = cumulative_shares(scores.scores)[1:]
    return float(scores.support[through.searchsorted([0.5 - 1e-12, 0.5 + 1e-12])].mean())


def measure_selection(
    counted: Breakdown, favorable: Favorable, basis: Basis, cut_off: float, *, min_share: float, level: float
) -> SelectionRates:
    """Make the table for every attribute of a tally."""
    overall = counted.everyone
    selected = decide(overall.support, cut_off, favorable)
    if basis == "median":
        selected &= overall.support != cut_off
    totals = np.array(
        [counted.overall[at].weight for at in range(len(counted.comparisons) + len(counted.attributes))]
    )
    large = (totals > 0) & (totals / overall.weight >= min_share)
    pairs = sum(
        comb(large[group_columns(counted.attributes, each.name)].sum(), 2) for each in counted.attributes
    )
    return SelectionRates(
        basis=basis,
        cut_off=None if basis == "decisions" else float(cut_off),
        people=round(overall.rows),
        unscored=counted.rows - round(overall.rows),
        min_share=float(min_share),
        attributes=tuple(
            _attribute_rates(counted, each, selected, large, (1 - level) / max(pairs, 1))
            for each in counted.attributes
        ),
    )


def _attribute_rates(
    counted: Breakdown, attribute: Attribute, selected: Mask, large: Mask, risk: float
) -> AttributeRates:
    overall, own = counted.everyone, group_columns(counted.attributes, attribute.name)
    tallies, large = [counted.overall[at] for at in range(own.start, own.stop)], large[own]
    people = np.array([round(each.rows) for each in tallies])
    totals, sizes = np.array([(each.weight, each.size) for each in tallies]).T
    rates = np.array([each.scores @ selected for each in tallies]) / np.where(totals > 0, totals, 1)
    equal_weights = np.allclose(sizes, people, rtol=1e-9)
    best = max(
        compress(range(len(rates)), large & (rates > 0)), key=lambda at: (rates[at], people[at]), default=None
    )

    def category(at: int) -> CategoryRate:
        ratio, significant = None, False
        if best is not None and large[at]:
            ratio = impact_ratio(rates[at], rates[best])
            significant = equal_rates_p_value(rates[[at, best]], sizes[[at, best]]) < risk
        return CategoryRate(
            category=attribute.values[at],
            people=int(people[at]),
            selected=round(rates[at] * people[at]) if equal_weights else None,
            share=float(totals[at] / overall.weight),
            rate=float(rates[at]) if totals[at] else None,
            small=not large[at],
            impact_ratio=ratio,
            significant=bool(significant),
        )

    return AttributeRates(
        attribute=attribute.name,
        unknown=round(overall.rows) - int(people.sum()),
        highest=None if best is None else attribute.values[best],
        categories=tuple(map(category, range(len(rates)))),
    )
