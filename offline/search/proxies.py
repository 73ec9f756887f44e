"""Close proxies: the values of a feature that all but give away a person's group."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from msgspec import Struct
from scipy.special import rel_entr

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Feature

CLOSE = 10.0
"""A close proxy multiplies a group's odds by at least this, or divides them by it."""

_RANGES = 40
_BEYOND_CHANCE = 10.8  # The likelihood-ratio statistic that chance passes once in a thousand times.


class CloseProxy(Struct, frozen=True, kw_only=True):
    """Values of a feature among which a group's odds are ``odds_ratio`` times its odds among all rows.

    The values run from ``low`` to ``high``, both included. For a category both are its code, and for missing
    values both are None. ``label`` is for people, as in ``relationship = Wife``.
    """

    feature: str
    column: int
    low: float | None
    high: float | None
    label: str
    attribute: str
    group: str
    odds_ratio: float
    rows: int

    def holds(self, values: Vector) -> Mask:
        """Say which of a column's encoded values belong to this proxy."""
        if self.low is None or self.high is None:
            return np.isnan(values)
        return (self.low <= values) & (values <= self.high)


def find_close_proxies(features: Sequence[Feature], values: Matrix, groups: Groups) -> tuple[CloseProxy, ...]:
    """List the categories, ranges and missing values that are close proxies for a group with enough rows."""
    return tuple(
        proxy
        for column, feature in enumerate(features)
        for proxy in _feature_proxies(feature, column, values[:, column], groups)
    )


def _feature_proxies(feature: Feature, column: int, values: Vector, groups: Groups) -> Iterator[CloseProxy]:
    lows, highs, cells = _cells(feature, values)
    rows = np.bincount(cells, minlength=len(lows) + 2)[:-1]
    masses = np.array([np.bincount(cells, mass, len(lows) + 2) for mass in groups.membership.T])
    names = [(attribute.name, value) for attribute in groups.attributes for value in attribute.values]
    compared = dict.fromkeys(
        place for each in groups.sufficient for place in (each.group_column, each.reference_column)
    )
    # For each cell, the first group that it points to, or else the first that it rules out.
    marks: list[tuple[int, int] | None] = [None] * len(rows)
    totals = {place: masses[[name[0] == names[place][0] for name in names]].sum(axis=0) for place in compared}
    for side in (-1, 1):
        for place in reversed(compared):
            counted = totals[place] * len(values) / groups.sample_weights.sum()
            for cell in np.flatnonzero(_sides(masses[place], totals[place], counted)[:-1] == side):
                marks[cell] = (place, side)

    def run(cell: int) -> object:
        return marks[cell], cell if feature.categories is not None or cell == len(lows) else None

    for _, neighbours in groupby(range(len(rows)), key=run):
        own = list(neighbours)
        if (mark := marks[own[0]]) is None:
            continue
        low, high = (None, None) if own[0] == len(lows) else (float(lows[own[0]]), float(highs[own[-1]]))
        inside, total, count = masses[mark[0]], totals[mark[0]], int(rows[own].sum())
        # Half a row on each side keeps the odds finite.
        share = (count * inside[own].sum() / total[own].sum() + 0.5) / (count + 1)
        yield CloseProxy(
            feature=feature.name,
            column=column,
            low=low,
            high=high,
            label=_label(feature, low, high),
            attribute=names[mark[0]][0],
            group=names[mark[0]][1],
            odds_ratio=float(share / (1 - share) * (total.sum() / inside.sum() - 1)),
            rows=count,
        )


def _cells(feature: Feature, values: Vector) -> tuple[Vector, Vector, Indices]:
    """Give each cell's ends, and each row's cell. Missing values follow the cells, and then unseen ones."""
    if feature.categories is not None:
        lows = highs = np.arange(len(feature.categories), dtype=float)
        cells = np.where(values < 0, len(lows) + 1, np.nan_to_num(values, nan=len(lows))).astype(np.intp)
        return lows, highs, cells
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    firsts = np.arange(len(distinct))
    if len(distinct) > _RANGES:  # A value as common as a whole range stands alone.
        ends = np.cumsum(counts) * _RANGES // (counts.sum() + 1)
        common = np.flatnonzero(counts * _RANGES >= counts.sum())
        firsts = np.unique([0, *np.flatnonzero(np.diff(ends)) + 1, *common, *common + 1])
        firsts = firsts[firsts < len(distinct)]
    highs = np.append(distinct[firsts[1:] - 1], distinct[-1:])
    return distinct[firsts], highs, highs.searchsorted(values)


def _sides(inside: Vector, total: Vector, rows: Vector) -> Indices:
    """Mark with 1 the cells in which a group's odds are far above its overall odds, and with −1 far below."""
    overall = inside.sum() / total.sum()
    share = np.divide(inside, total, out=np.full(len(total), overall), where=total > 0).clip(0, 1)
    evidence = 2 * rows * (rel_entr(share, overall) + rel_entr(1 - share, 1 - overall))
    odds, usual = share * (1 - overall), (1 - share) * overall
    sides: Indices = (evidence >= _BEYOND_CHANCE) * ((odds >= CLOSE * usual) * 1 - (CLOSE * odds <= usual))
    return sides


def _label(feature: Feature, low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return f"{feature.name} is missing"
    if feature.categories is not None:
        return f"{feature.name} = {feature.categories[int(low)]}"
    return f"{feature.name} = {low:g}" if low == high else f"{feature.name} from {low:g} to {high:g}"
