"""All that a measurement needs from rows, in a form that adds up across parts of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.groups import Attribute, Comparison, Groups, comparisons_of, effective_size
from evenscore.core.data.segments import EVERYONE, Segment
from evenscore.core.metrics.histogram import linear_histogram, weighted_counts
from evenscore.core.metrics.linear import Regression
from evenscore.core.metrics.performance import row_losses


@dataclass(frozen=True)
class Mixtures:
    """What the linear estimate needs of an attribute. ``mass`` has a row for each regressor."""

    mass: Matrix
    regression: Regression

    def __add__(self, other: "Mixtures") -> "Mixtures":
        return Mixtures(self.mass + other.mass, self.regression + other.regression)


@dataclass(frozen=True)
class Distributions:
    """Weight at each point of ``support``: for ``everyone``, and for each group in a row of ``mass``.

    ``mixtures`` has the attributes that are known only by probabilities. ``rows`` counts those that
    have a score and a weight.
    """

    support: Vector
    everyone: Vector
    mass: Matrix
    members: Vector
    squared_weights: Vector
    mixtures: dict[str, Mixtures]
    rows: int

    def __add__(self, other: "Distributions") -> "Distributions":
        return Distributions(
            self.support,
            self.everyone + other.everyone,
            self.mass + other.mass,
            self.members + other.members,
            self.squared_weights + other.squared_weights,
            {name: own + other.mixtures[name] for name, own in self.mixtures.items()},
            self.rows + other.rows,
        )

    def pair(self, comparison: Comparison) -> tuple[Vector, Vector]:
        """Return the masses of the reference group, and of the compared group."""
        return self.mass[comparison.reference_column], self.mass[comparison.group_column]

    @cached_property
    def sizes(self) -> Vector:
        """For each group, give the number of unweighted rows that would be as informative."""
        return np.array(list(map(effective_size, self.mass.sum(axis=1), self.squared_weights)))

    def effective_sizes(self, comparison: Comparison) -> Vector:
        return self.sizes[[comparison.reference_column, comparison.group_column]]


@dataclass(frozen=True)
class Outcomes:
    """Sums over the labelled rows. ``by_class`` is the weight of the labels 0 and 1 at each point."""

    weight: float
    squared_error: float
    binary: bool
    by_class: Matrix

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(
            self.weight + other.weight,
            self.squared_error + other.squared_error,
            self.binary and other.binary,
            self.by_class + other.by_class,
        )


@dataclass(frozen=True)
class Tally:
    """Score distributions overall and in each segment, which is keyed by its name and weight.

    ``periods`` has the same for the rows of each period.
    """

    attributes: tuple[Attribute, ...]
    comparisons: tuple[Comparison, ...]
    min_group_size: int
    rows: int
    excluded_rows: int
    overall: Distributions
    segments: dict[tuple[str, float], Distributions]
    outcomes: Outcomes
    periods: "dict[str, Tally]"

    @property
    def parts(self) -> dict[tuple[str, float], Distributions]:
        """Give the segments, or all rows as one."""
        return self.segments or {(EVERYONE, 1.0): self.overall}

    def __add__(self, other: "Tally") -> "Tally":
        """Merge two tallies that were made on the same grid, with the same groups, segments and periods."""
        return replace(
            self,
            rows=self.rows + other.rows,
            excluded_rows=self.excluded_rows + other.excluded_rows,
            overall=self.overall + other.overall,
            segments={key: part + other.segments[key] for key, part in self.segments.items()},
            outcomes=self.outcomes + other.outcomes,
            periods={name: part + other.periods[name] for name, part in self.periods.items()},
        )

    def against(self, attributes: tuple[Attribute, ...]) -> "Tally":
        """Take the reference groups of ``attributes``, which have the same values."""
        periods = {name: part.against(attributes) for name, part in self.periods.items()}
        return replace(self, attributes=attributes, comparisons=comparisons_of(attributes), periods=periods)


def tally(
    scores: Vector,
    groups: Groups,
    *,
    labels: Vector | None = None,
    segments: Sequence[Segment] = (),
    periods: Mapping[str, Mask] | None = None,
    grid: Vector | None = None,
) -> Tally:
    """Sum up rows: exactly, on their own distinct scores, or in histograms on a ``grid``."""
    scored = ~np.isnan(scores)
    segments = [segment for segment in segments if segment.name != EVERYONE]
    labels = np.full(len(scores), np.nan) if labels is None else labels
    bins = _Bins(scores, scored, grid)
    return Tally(
        attributes=groups.attributes,
        comparisons=groups.comparisons,
        min_group_size=groups.min_group_size,
        rows=len(scores),
        excluded_rows=int((~(scored & groups.complete)).sum()),
        overall=bins.distributions(groups),
        segments={
            (segment.name, segment.weight): _Bins(scores, scored & segment.mask, grid).distributions(groups)
            for segment in segments
        },
        outcomes=bins.outcomes(labels[scored], groups.sample_weights[scored]),
        periods={
            name: tally(
                scores[own],
                groups.take(own),
                labels=labels[own],
                segments=[segment.take(own) for segment in segments],
                grid=grid,
            )
            for name, own in (periods or {}).items()
        },
    )


class _Bins:
    """Where some rows' scores fall."""

    def __init__(self, scores: Vector, rows: Mask, grid: Vector | None) -> None:
        self.rows, self.scores = rows, scores[rows]
        self.places: Indices | None = None
        if grid is None:
            grid, self.places = np.unique(self.scores, return_inverse=True)
        self.support: Vector = grid

    def total(self, weights: Vector) -> Vector:
        if self.places is None:
            return linear_histogram(self.support, self.scores, weights)
        return weighted_counts(self.places, weights, len(self.support))

    def distributions(self, groups: Groups) -> Distributions:
        groups = groups if self.rows.all() else groups.take(self.rows)
        mass = np.empty((groups.membership.shape[1], len(self.support)))
        for column, weights in enumerate(groups.membership.T):
            mass[column] = self.total(weights)
        everyone = self.total(groups.sample_weights)
        mixtures = {name: self._mixtures(groups, name, mass) for name in groups.from_probabilities}
        rows = int(np.count_nonzero(groups.sample_weights))
        return Distributions(
            self.support, everyone, mass, groups.members, groups.squared_weights, mixtures, rows
        )

    def _mixtures(self, groups: Groups, name: str, mass: Matrix) -> Mixtures:
        regressors, own = groups.regressors(name), mass[groups.columns(name)]
        remainders = [self.total(groups.sample_weights * shares) for shares in regressors.T[len(own) :]]
        return Mixtures(np.vstack([own, *remainders]), Regression.of(regressors, groups.sample_weights))

    def outcomes(self, labels: Vector, weights: Vector) -> Outcomes:
        known = ~np.isnan(labels)
        return Outcomes(
            weight=float(weights[known].sum()),
            squared_error=float(weights[known] @ row_losses(self.scores, labels, probabilities=False)[known]),
            binary=bool(np.isin(labels[known], (0, 1)).all()),
            by_class=np.array([self.total(weights * (labels == label)) for label in (0, 1)]),
        )
