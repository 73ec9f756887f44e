"""A table's tallies: for each group, overall, in each segment and in each period."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.data.groups import Attribute, Comparison, Groups, by_person, comparisons_of
from evenscore.core.data.segments import EVERYONE as ALL_ROWS
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.histogram import Binned
from evenscore.core.metrics.linear import blocks_of, count_mixture
from evenscore.core.metrics.tally import (
    EVERYONE,
    Decisions,
    Tallies,
    Tally,
    count_outcomes,
    count_scores,
    merge,
)
from evenscore.core.metrics.wasserstein import mid_ranks


@dataclass(frozen=True)
class Breakdown:
    """Each segment is keyed by its name and weight.

    Of all the ``rows``, the ``excluded_rows`` are in no comparison. ``people`` is None unless rows have ids.
    """

    attributes: tuple[Attribute, ...]
    from_probabilities: tuple[str, ...]
    min_group_size: int
    rows: int
    excluded_rows: int
    people: int | None
    id_column: str | None
    overall: Tallies
    segments: dict[tuple[str, float], Tallies]
    periods: "dict[str, Breakdown]"

    @property
    def comparisons(self) -> tuple[Comparison, ...]:
        return comparisons_of(self.attributes)

    @property
    def everyone(self) -> Tally:
        return self.overall[EVERYONE]

    @property
    def of_decisions(self) -> bool:
        """Whether every score is 0 or 1."""
        return bool(np.isin(self.everyone.support[self.everyone.scores > 0], (0, 1)).all())

    @property
    def parts(self) -> dict[tuple[str, float], Tallies]:
        """Give the segments, or all rows as one."""
        return self.segments or {(ALL_ROWS, 1.0): self.overall}

    def __add__(self, other: "Breakdown") -> "Breakdown":
        """Add the rows of other people, which were tallied on the same grid, groups, segments and periods."""
        id_column = self.id_column or other.id_column
        return replace(
            self,
            rows=self.rows + other.rows,
            excluded_rows=self.excluded_rows + other.excluded_rows,
            people=(self.people or self.rows) + (other.people or other.rows) if id_column else None,
            id_column=id_column,
            overall=merge([*self.overall.items(), *other.overall.items()]),
            segments={
                key: merge([*own.items(), *other.segments[key].items()]) for key, own in self.segments.items()
            },
            periods={name: own + other.periods[name] for name, own in self.periods.items()},
        )

    def against(self, attributes: tuple[Attribute, ...]) -> "Breakdown":
        """Take the reference groups of ``attributes``, which have the same values."""
        periods = {name: own.against(attributes) for name, own in self.periods.items()}
        return replace(self, attributes=attributes, periods=periods)


def tally(
    scores: Vector,
    groups: Groups,
    *,
    labels: Vector | None = None,
    decisions: Decisions | None = None,
    segments: Sequence[Segment] = (),
    periods: Mapping[str, Mask] | None = None,
    grid: Vector | None = None,
) -> Breakdown:
    """Sum up rows: exactly, on their own distinct scores, or in histograms on a ``grid``."""

    def count(rows: Mask) -> Tallies:
        binned = Binned.exactly(scores[rows]) if grid is None else Binned.on(grid, scores[rows])
        own = groups if rows.all() else groups.take(rows)
        known = None if labels is None else labels[rows]
        return merge(_count(binned, own, known, None if decisions is None else decisions[rows]))

    def break_down(rows: Mask) -> Breakdown:
        scored = rows & ~np.isnan(scores)
        return Breakdown(
            attributes=groups.attributes,
            from_probabilities=groups.from_probabilities,
            min_group_size=groups.min_group_size,
            rows=int(rows.sum()),
            excluded_rows=int(rows.sum() - (scored & grouped).sum()),
            people=None if groups.people is None else len(np.unique(groups.people[rows])),
            id_column=groups.id_column,
            overall=count(scored),
            segments={
                (one.name, one.weight): count(scored & one.mask) for one in segments if one.name != ALL_ROWS
            },
            periods={},
        )

    grouped = groups.membership.any(axis=1)
    by_period = {name: break_down(rows) for name, rows in (periods or {}).items()}
    return replace(break_down(np.ones(len(scores), bool)), periods=by_period)


def _count(
    binned: Binned, groups: Groups, labels: Vector | None, decisions: Decisions | None
) -> Iterator[tuple[int, Tally]]:
    everyone, people = groups.sample_weights, groups.people
    if people is not None:
        people = np.unique(people, return_inverse=True)[1]
        ranks = mid_ranks(binned.histogram(everyone))[binned.cells] if everyone.any() else everyone
    for column, membership in [(EVERYONE, everyone), *enumerate(groups.membership.T)]:
        rows = np.flatnonzero(membership)
        scores, weights = binned.take(rows), membership[rows]
        decided = None if decisions is None else decisions[rows]
        sums = {"rows": (weights / everyone[rows]).sum()}
        if people is not None:
            sums |= _repeats(weights, people[rows], scores.values, ranks[rows])
        yield column, count_scores(scores, weights, decided, **sums)
        if labels is not None:
            yield column, count_outcomes(scores, weights, labels[rows], decided)
    for name in groups.from_probabilities:
        for block in blocks_of(groups.attributes, name):
            yield from count_mixture(binned, groups.membership, block, everyone, decisions, people)


def _repeats(weights: Vector, people: Indices, scores: Vector, ranks: Vector) -> dict[str, float]:
    """Work out what a group's rows are worth, when one person may have several.

    A person's rows count as one if their scores are alike, and singly if they differ as much as strangers'
    do. In between, this is Kish's design effect, with the intraclass correlation of the scores or of their
    ranks, whichever is higher.
    """
    totals = by_person(weights, people)
    squared, shares = float(totals @ totals), weights / totals[people]
    freedom, independence = weights @ (1 - shares), []
    for values in (scores, ranks) if freedom > 0 else ():
        within = weights @ (values - by_person(shares * values, people)[people]) ** 2 / freedom
        overall = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
        independence.append(min(float(within / overall), 1.0) if np.ptp(values) else 0.0)
    independent = min(independence, default=0) * (squared - float(weights @ weights))
    return {"squared_weight": squared, "independent_weight": independent}
