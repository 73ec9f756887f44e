"""Each feature's average effect, and the parts of it that effect compression scales."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.explain.dependence import individual_dependence
from evenscore.core.policy.effects import CategoryEffect, CurveEffect, Effect, StepEffect
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.margins import tamed
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.steps import spaced

MOST_CATEGORIES = 200
"""So many of a feature's categories get a part of their own. The rest are pooled."""

_SEGMENTS = 6
_MOST_STEPS = 128
_KNOTS = 25
_LEANINGS = 6
_FEWEST_ROWS = 10  # With fewer in a part, the search could only fit their noise.
_PLENTY_OF_ROWS = 200


def average_effect(
    sample: Sample, background: Matrix, column: int, constraints: Constraints
) -> Effect | None:
    """Return a feature's centred partial dependence in link space, or None if it has too few values.

    It steps where the model steps, and never goes against the feature's direction.
    """
    model, values = sample.model, sample.rows.values[:, column]
    present = np.sort(values[~np.isnan(values)])
    background = background[: 1 if constraints.additive else None]

    def dependence(grid: Vector) -> Vector:
        means: Vector = tamed(individual_dependence(model, background, column, grid), model.link).mean(axis=1)
        return means

    if (categories := model.features[column].categories) is not None:
        weights = np.bincount(_cells(values, len(categories)), sample.weights, len(categories) + 2)[:-1]
        if len(codes := np.flatnonzero(weights)) < 2:
            return None
        levels, table = dependence(np.where(codes < len(categories), codes, np.nan)), np.zeros(len(weights))
        levels -= levels[0]  # Exactly zero throughout for a feature that the model ignores.
        table[codes] = levels - np.average(levels, weights=weights[codes])
        return CategoryEffect(column, tuple(table[:-1].tolist()), float(table[-1]))

    if len(present) < _FEWEST_ROWS:
        return None
    effect: Effect
    if (edges := _edges(sample, column, constraints)) is None:
        grid = np.union1d(spaced(present, _KNOTS), spaced(np.unique(present), _KNOTS // 3))
        effect = CurveEffect(column, tuple(grid.tolist()), ())
    else:
        grid = np.append(edges, max(present[-1], np.nextafter(edges.max(initial=-np.inf), np.inf)))
        effect = StepEffect(column, tuple(edges.tolist()), ())
    levels = dependence(grid)
    levels, origin = levels - levels[0], levels[0]
    if sign := constraints.sign(column):
        seen = slice(None)
        if constraints.additive and edges is not None:  # Beyond a special code, a scorecard may turn back.
            seen = slice(edges.searchsorted(present[0]), edges.searchsorted(present[-1]) + 1)
        levels[seen] = sign * np.maximum.accumulate(sign * levels[seen])
    centre, missing = replace(effect, offsets=tuple(levels))(present).mean(), 0.0
    if len(values) - len(present) >= _FEWEST_ROWS:
        missing = float(dependence(np.array([np.nan]))[0] - origin - centre)
    return replace(effect, offsets=tuple((levels - centre).tolist()), missing=missing)


def cut_into_parts(effect: Effect, sample: Sample, constraints: Constraints) -> list[Effect]:
    """Return parts that add up to an effect.

    A category is one part, and so are missing values and each pool of rare categories. A number has up to
    six, each rising or falling over one range of values and level outside it.
    """
    values = sample.rows.values[:, effect.column]
    if isinstance(effect, CategoryEffect):
        parts = _category_parts(effect, sample, constraints)
    else:
        parts = _numeric_parts(effect, np.sort(values[~np.isnan(values)]))
    size = np.abs([*effect.offsets, effect.missing]).max()
    return [part for part in parts if np.ptp([*part.offsets, part.missing]) > 1e-9 * size]


def _edges(sample: Sample, column: int, constraints: Constraints) -> Vector | None:
    if constraints.additive and column in constraints.steps:
        return np.array(constraints.steps[column])
    edges = (
        np.array(constraints.steps[column])
        if column in constraints.steps
        else sample.model.thresholds(column)
    )
    if edges is None:
        return None
    edges = edges[np.isfinite(edges)]
    return spaced(edges, _MOST_STEPS) if len(edges) > _MOST_STEPS else edges


def _numeric_parts(effect: StepEffect | CurveEffect, present: Vector) -> Iterator[Effect]:
    levels = np.array(effect.offsets)
    grid = np.array(effect.edges if isinstance(effect, StepEffect) else effect.knots)
    # Square roots keep one common value, such as zero, from using up every segment.
    sizes = np.cumsum(np.sqrt(np.bincount(grid.searchsorted(present), minlength=len(levels))[: len(levels)]))
    inner = sizes.searchsorted(sizes[-1] * np.arange(1, _SEGMENTS) / _SEGMENTS)
    # A scorecard's special code lies inside a bin, whose two sides must keep equal points.
    ends = [
        at
        for at in inner
        if not (0 < at < len(levels) - 1 and levels[at - 1] == levels[at + 1] != levels[at])
    ]
    some = spaced(present, 1000) if len(present) else grid
    for first, last in pairwise(np.unique([0, *ends, len(levels) - 1])):
        offsets = levels[np.arange(len(levels)).clip(first, last)]
        offsets -= replace(effect, offsets=tuple(offsets))(some).mean()
        yield replace(effect, offsets=tuple(offsets.tolist()), missing=0.0)
    yield replace(effect, offsets=(0.0,) * len(levels))


def _category_parts(effect: CategoryEffect, sample: Sample, constraints: Constraints) -> Iterator[Effect]:
    count, table = len(effect.offsets), np.array([*effect.offsets, effect.missing])
    cells = _cells(sample.rows.values[:, effect.column], count)
    contrast = sample.segment_weights @ np.array([sample.contrast(pair) for pair in sample.worst_pairs])
    rows, weights, contrasts, variances = (
        np.bincount(cells, each, count + 2)[:-1].astype(np.float64)
        for each in (None, sample.weights, contrast, contrast**2)
    )
    codes = np.flatnonzero(rows)
    # A rare category's leaning is shrunk, as if it had some more rows that lean nowhere.
    leanings = contrasts[codes] / (weights[codes] + _FEWEST_ROWS / len(cells))
    close = np.zeros(len(codes), bool)
    for proxy in constraints.proxies:
        close |= proxy.holds(np.where(codes < count, codes, np.nan)) & (proxy.column == effect.column)
    needed = _rows_needed(rows, contrasts, variances)
    for members in _pools(rows[codes], needed, leanings, table[codes] > 0, close):
        own = np.zeros(count + 1)
        own[codes[members]] = table[codes[members]]
        yield CategoryEffect(effect.column, tuple(own[:-1].tolist()), float(own[-1]))


def _cells(values: Vector, count: int) -> Indices:
    """Number the categories, then missing values, and then unseen categories."""
    return np.where(values < 0, count + 1, np.nan_to_num(values, nan=count)).astype(np.intp)


def _rows_needed(rows: Vector, contrasts: Vector, variances: Vector) -> float:
    """Estimate from how many rows a small category's leaning towards a group is more signal than noise."""
    small = (rows < _PLENTY_OF_ROWS) & (variances > 0)
    beyond_chance = (contrasts[small] ** 2 / variances[small] - 1).sum()
    needed = rows[small].sum() / beyond_chance if beyond_chance > 0 else np.inf
    return float(np.clip(needed, _FEWEST_ROWS, _PLENTY_OF_ROWS))


def _pools(rows: Vector, needed: float, leanings: Vector, raises: Mask, close: Mask) -> list[Indices]:
    """Leave common categories alone. Pool the others that lean alike and move the score the same way."""
    commonest = np.argsort(-rows, kind="stable")[:MOST_CATEGORIES]
    common = np.sort(commonest[(rows[commonest] >= needed) | (close & (rows >= _FEWEST_ROWS))[commonest]])
    rare = np.setdiff1d(np.arange(len(rows)), common)
    rare = rare[np.argsort(leanings[rare], kind="stable")]
    bands = (np.cumsum(rows[rare]) - rows[rare]) * _LEANINGS // max(rows[rare].sum(), 1)
    keys = 4 * bands * (needed == _FEWEST_ROWS) + 2 * raises[rare] + close[rare]
    pools = [rare[keys == key] for key in np.unique(keys)]
    return [*common[:, None], *(pool for pool in pools if rows[pool].sum() >= _FEWEST_ROWS)]
