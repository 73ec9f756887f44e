"""Linked features: those that move together in life, such as debt and debt over income.

If their effects offset each other, a correction can keep each one's direction and still reverse the joint
one. Adding only what goes the joint way keeps it for every row, and for moves of any size.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.names import find_name
from evenscore.core.errors import InputError, listing
from evenscore.core.explain.dependence import draw_background
from evenscore.core.models.model import Model

_CORRELATED = 0.5
_ONE_WAY = 0.8  # The share of the moved rows whose scores must agree on a direction.
_FACTOR = 1.25
_MOST_PAIRS, _MOST_REMOTE_PAIRS = 60, 10
_MOST_FEATURES = 200
_ROWS, _PROBES, _REMOTE_PROBES = 5_000, 500, 50
_ROUNDING = 1e-6  # As a share of the largest margin. Some models compute in single precision.


class Linked(Struct, frozen=True, kw_only=True):
    """Features that rise (1) or fall (−1) together, by ``ways``. The score then moves by ``sign``.

    The ``offsetting`` columns would on their own move it the other way. ``given`` is true if the user
    declared the link.
    """

    features: tuple[str, ...]
    columns: tuple[int, ...]
    ways: tuple[int, ...]
    sign: int
    offsetting: tuple[int, ...]
    given: bool

    def sign_of(self, column: int) -> int:
        """Return the way in which a rise in one of the features may move the score."""
        return self.sign * self.ways[self.columns.index(column)]


def find_linked(model: Model, values: Matrix, given: Sequence[Sequence[str]] = ()) -> tuple[Linked, ...]:
    """List the declared links, and the related pairs whose effects offset but have a joint direction."""
    rows = draw_background(values, np.ones(len(values)), _ROWS, seed=0)
    probes = rows[: _REMOTE_PROBES if model.remote else _PROBES]
    numeric = [
        column
        for column, feature in enumerate(model.features)
        if feature.categories is None and len(np.unique(rows[np.isfinite(rows[:, column]), column])) > 2
    ][:_MOST_FEATURES]
    moves = {}
    for names in given:
        columns = _named_columns(model, names)
        moves[columns] = tuple(np.where(_correlations(rows[:, columns])[0] < -0.1, -1, 1).tolist())
    declared = set(moves)
    related = [pair for pair in _related_pairs(rows[:, numeric]) if not _is_within(pair, numeric, declared)]
    for first, second, way in related[: _MOST_REMOTE_PAIRS if model.remote else _MOST_PAIRS]:
        moves.setdefault((numeric[first], numeric[second]), (1, way))

    found = []
    for columns, ways in moves.items():
        start, end = moved_together(probes, rows, columns, ways)
        if not len(start):
            continue
        alone = [np.where(np.arange(start.shape[1]) == column, end, start) for column in columns]
        before, *after = model.margins(np.concatenate([start, end, *alone])).reshape(-1, len(start))
        joint, *own = (
            np.where(abs(each - before) > _ROUNDING * abs(before).max(), each - before, 0) for each in after
        )
        sign = 1 if joint.mean() >= 0 else -1
        offsetting = tuple(
            column for column, each in zip(columns, own, strict=True) if sign * each.mean() < 0
        )
        is_one_way = (sign * joint > 0).sum() >= _ONE_WAY * np.count_nonzero(joint) > 0
        if columns in declared or (offsetting and is_one_way):
            features = tuple(model.features[column].name for column in columns)
            fields = {"columns": columns, "ways": ways, "offsetting": offsetting}
            found.append(Linked(features=features, sign=sign, given=columns in declared, **fields))
    return tuple(found)


def moved_together(
    rows: Matrix, population: Matrix, columns: Sequence[int], ways: Sequence[int]
) -> tuple[Matrix, Matrix]:
    """Return the rows that can make the move within the population's range, before and after it.

    Amounts move by a quarter of themselves, and features that can be negative by half of their spread.
    """
    moved, inside = rows.copy(), np.ones(len(rows), bool)
    known = [own[np.isfinite(own)] for own in population.T[list(columns)]]
    if not all(map(len, known)):
        return rows[:0], rows[:0]
    are_amounts = all(own.min() >= 0 for own in known)
    for column, way, own in zip(columns, ways, known, strict=True):
        spread = np.subtract(*np.quantile(own, [0.75, 0.25])) or own.std()
        new = rows[:, column] * _FACTOR**way if are_amounts else rows[:, column] + way * spread / 2
        moved[:, column] = way * np.ceil(way * new) if (own == own.round()).all() else new
        inside &= (own.min() <= moved[:, column]) & (moved[:, column] <= own.max())
    return rows[inside], moved[inside]


def _named_columns(model: Model, names: Sequence[str]) -> tuple[int, ...]:
    known, columns = [feature.name for feature in model.features], set()
    for name in names:
        if (match := find_name(str(name), known)) is None:
            raise InputError(f"--linked names {name!r}, and the features are {listing(known)}.")
        if model.features[known.index(match)].categories is not None:
            raise InputError(f"--linked names {name!r}, whose categories have no order. Leave it out.")
        columns.add(known.index(match))
    if len(columns) < 2:
        raise InputError(
            "--linked needs two features or more that move together, such as debt,debt_to_income."
        )
    return tuple(sorted(columns))


def _is_within(pair: tuple[int, int, int], columns: Sequence[int], links: set[tuple[int, ...]]) -> bool:
    return any({columns[pair[0]], columns[pair[1]]} <= set(link) for link in links)


def _related_pairs(rows: Matrix) -> Iterator[tuple[int, int, int]]:
    """Yield two columns and the way that the second moves: first the derived pairs, then the correlated."""
    if rows.shape[1] < 2:
        return
    logs = np.log(np.where(rows > 0, rows, np.nan))
    positive = np.flatnonzero(np.isfinite(logs).mean(axis=0) > 0.8)
    complete = logs[:, positive][np.isfinite(logs[:, positive]).all(axis=1)]
    if len(positive) > 2 and len(complete) > 30:
        for product, first, second in _products(np.cov(complete.T), positive):
            yield from ((min(product, factor), max(product, factor), 1) for factor in (first, second))
            yield first, second, -1
    correlations = _correlations(rows)
    for first, second in sorted(combinations(range(rows.shape[1]), 2), key=lambda at: -abs(correlations[at])):
        if abs(correlations[first, second]) >= _CORRELATED:
            yield first, second, int(np.sign(correlations[first, second]))


def _products(covariances: Matrix, columns: Indices) -> Iterator[list[int]]:
    """Find each column that is the product of two others, from the covariances of their logarithms."""
    variances = np.diag(covariances)
    of_sums = variances[:, None] + variances + 2 * covariances
    for product, own in enumerate(covariances):
        unexplained = own[product] + of_sums - 2 * (own[:, None] + own)
        exact = np.triu(unexplained < 0.02 * np.minimum.outer(variances, variances), 1)
        yield from (columns[[product, *pair]].tolist() for pair in np.argwhere(exact))


def _correlations(rows: Matrix) -> Matrix:
    """Give Spearman's correlations. A missing value ranks in the middle."""

    def ranks(values: Vector) -> Vector:
        known = np.sort(values[~np.isnan(values)])
        sides = known.searchsorted(values) + known.searchsorted(values, side="right") - len(known)
        return np.where(np.isnan(values), 0.0, sides)

    ranked = np.array(list(map(ranks, rows.T)))
    ranked /= np.maximum(np.linalg.norm(ranked, axis=1, keepdims=True), 1e-12)
    return np.asarray(ranked @ ranked.T)
