"""The linear estimate for groups that come as probabilities: the further sums that it needs, and its figures.

An attribute's regressors are its groups' probabilities, and the remainder that they leave of 1.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from evenscore.core.data.groups import Comparison
from evenscore.core.metrics.decisions import impact_ratio
from evenscore.core.metrics.linear import LinearBias, Regression, linear_bias
from evenscore.monitoring.settings import BundleSettings
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records
from evenscore.monitoring.state.tally import EVERYONE, BucketTally

_ROUNDING = 1e-6  # Probabilities are held as float32.


@dataclass(frozen=True)
class LinearFigures:
    """``impact_ratio`` is for the decisions served, and ``bias.impact_ratio`` if half were approved."""

    bias: LinearBias
    impact_ratio: float | None


def count_probabilities(
    groups: Mapping[int, Group], rows: Records, settings: BundleSettings
) -> Iterator[tuple[int, BucketTally]]:
    """Sum the products of each pair of regressors, and tally the remainders as if they were groups."""
    width = len(rows["membership"])
    for blocks in _blocks(groups, settings).values():
        for columns in blocks:
            shares = rows["membership"][columns].T.astype(float)
            if not ((shares > 0) & (shares < 1)).any():
                continue
            totals = shares.sum(axis=1)
            rest = np.where((totals > 0) & (np.abs(1 - totals) > _ROUNDING), 1 - totals, 0)
            regressors, places = np.column_stack([shares, rest]), [*columns, _remainder(columns)]
            products = np.zeros((len(places), 2 * width + 1))  # The remainders count back from the end.
            products[:, places] = regressors.T @ regressors
            for column, own in zip(columns, products, strict=False):
                if own.any():
                    yield column, BucketTally(products=own)
            if rest.any():
                yield (
                    places[-1],
                    BucketTally(
                        squared_weight=float(rest @ rest),
                        products=products[-1],
                        scores=settings.histogram(rows["score"], rest),
                        decided=rest @ (rows["approved"] != NOT_GIVEN),
                        approved=rest @ (rows["approved"] == 1),
                    ),
                )


def measure_linear(
    comparison: Comparison,
    groups: Mapping[int, Group],
    tallies: Mapping[int, BucketTally],
    settings: BundleSettings,
    *,
    min_group_size: int,
    level: float,
) -> LinearFigures | None:
    """Return None if the groups are certain, or their probabilities say too little."""
    blocks = _blocks(groups, settings)[comparison.attribute]
    places = [place for columns in blocks for place in (*columns, _remainder(columns)) if place in tallies]
    own = [tallies[place] for place in places]
    if not any(tally.products.any() for tally in own):
        return None
    products = np.array([one.products[places] if one.products.ndim else np.zeros(len(own)) for one in own])
    np.fill_diagonal(products, [tally.squared_weight for tally in own])  # With the rows that are certain.
    regression, masses = Regression(products, products), np.array([tally.scores for tally in own])
    first, last = np.flatnonzero(masses.any(axis=0))[[0, -1]]
    masses = masses[:, first : last + 1]
    reference, group = places.index(comparison.reference_column), places.index(comparison.group_column)
    bias = linear_bias(
        settings.grid[first : last + 1],
        masses,
        regression,
        reference,
        group,
        everyone=masses[reference] + masses[group],
        favorable=settings.favorable,
        approval_rate=0.5,
        min_group_size=min_group_size,
        level=level,
    )
    if bias is None:
        return None
    sums = np.array([(tally.approved, tally.decided) for tally in own], dtype=float)
    approved, decided = regression.unmix(sums)[[group, reference]].T
    return LinearFigures(bias, impact_ratio(*(approved / decided).clip(0, 1)) if decided.min() > 0 else None)


def _blocks(groups: Mapping[int, Group], settings: BundleSettings) -> dict[str, list[list[int]]]:
    """List each attribute's columns. An intersection has a list, and so a remainder, for each known group."""
    columns = defaultdict(list)
    for column, group in groups.items():
        columns[group.attribute].append(column)
    sizes = {attribute.name: len(attribute.values) for attribute in settings.attributes}
    widths = {one.name: sizes[one.parts[-1]] for one in settings.attributes if one.parts}
    return {name: np.reshape(own, (-1, widths.get(name, len(own)))).tolist() for name, own in columns.items()}


def _remainder(columns: list[int]) -> int:
    """Give a remainder a column that no group has, and that stays the same as groups are learnt."""
    return EVERYONE - min(columns)
