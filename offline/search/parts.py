"""Cutting each driver's average effect into the parts that effect compression scales."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.explain.dependence import individual_dependence
from evenscore.core.models.model import Model
from evenscore.core.policy.effects import CategoryEffect, CurveEffect, Effect, StepEffect
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saturation import tamed
from evenscore.offline.search.steps import spaced

MOST_CATEGORIES = 200
"""So many of a feature's categories get a part of their own. The rest are pooled."""

_SEGMENTS = 6
_MOST_STEPS = 128
_KNOTS = 25
_LEANINGS = 6
_FEWEST_ROWS = 10  # With fewer in a part, the search could only fit their noise.
_PLENTY_OF_ROWS = 200
_NEGLIGIBLE = 0.02  # As a share of the margins' spread.


def effect_parts(
    sample: Sample, background: Matrix, drivers: Sequence[int], constraints: Constraints
) -> list[Effect]:
    """Return parts that add up to each driver's centred partial dependence, in link space.

    A category is one part, and so are missing values and each pool of rare categories. A numeric driver has
    up to six, each rising or falling over one range of values and level outside it. They step where the
    model steps, and never go against the driver's direction.
    """
    model, parts = sample.model, []
    for column in drivers:
        values = sample.rows.values[:, column]
        dependence = partial(_dependence, model, background[: 1 if constraints.additive else None], column)
        if model.features[column].categories is None:
            own = _numeric_parts(column, values, dependence, _edges(model, column, constraints), constraints)
        else:
            own = _category_parts(column, sample, dependence, constraints)
        parts += [part for part in own if np.ptp(part(values)) > 1e-12 * _size(part)]
    return parts


def whole_effects(
    sample: Sample, background: Matrix, columns: Sequence[int], constraints: Constraints
) -> list[Effect]:
    """Return one part for each feature that matters: the whole of its centred partial dependence."""
    wholes = []
    for column in columns:
        if parts := effect_parts(sample, background, [column], constraints):
            *offsets, missing = np.sum([[*part.offsets, part.missing] for part in parts], axis=0).tolist()
            wholes.append(replace(parts[0], offsets=tuple(offsets), missing=missing))
    least = _NEGLIGIBLE * tamed(sample.margins, sample.link).std()
    return [whole for whole in wholes if whole(sample.rows.values[:, whole.column]).std() > least]


def _dependence(model: Model, background: Matrix, column: int, grid: Vector) -> Vector:
    means: Vector = tamed(individual_dependence(model, background, column, grid), model.link).mean(axis=1)
    return means


def _size(part: Effect) -> float:
    return float(np.abs([*part.offsets, part.missing]).max())


def _edges(model: Model, column: int, constraints: Constraints) -> Vector | None:
    edges = np.array(constraints.steps[column]) if column in constraints.steps else model.thresholds(column)
    if edges is None or (constraints.additive and column in constraints.steps):
        return edges
    edges = edges[np.isfinite(edges)]
    return spaced(edges, _MOST_STEPS) if len(edges) > _MOST_STEPS else edges


def _category_parts(
    column: int, sample: Sample, dependence: Callable[[Vector], Vector], constraints: Constraints
) -> list[Effect]:
    values, count = sample.rows.values[:, column], len(sample.model.features[column].categories or ())
    cells = np.where(values < 0, count + 1, np.nan_to_num(values, nan=count)).astype(np.intp)
    rows, weights, contrasts, variances = (
        np.bincount(cells, each, count + 2)[:-1].astype(np.float64)
        for each in (None, sample.weights, sample.worst_contrast, sample.worst_contrast**2)
    )
    codes = np.flatnonzero(rows)
    if len(codes) < 2 or not weights.any():
        return []
    points = np.where(codes < count, codes, np.nan)
    levels = dependence(points)
    levels -= levels[0]  # Exactly zero throughout for a feature that the model ignores.
    levels -= np.average(levels, weights=weights[codes])

    # A rare category's leaning towards a group is shrunk, as if it had some more rows that lean nowhere.
    leanings = contrasts[codes] / (weights[codes] + _FEWEST_ROWS / len(values))
    close = np.zeros(len(codes), bool)
    for proxy in constraints.proxies:
        close |= proxy.holds(points) & (proxy.column == column)
    parts: list[Effect] = []
    for members in _pools(rows[codes], _rows_needed(rows, contrasts, variances), leanings, levels > 0, close):
        table = np.zeros(count + 1)
        table[codes[members]] = levels[members]
        parts.append(CategoryEffect(column, tuple(table[:-1].tolist()), float(table[-1])))
    return parts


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


def _numeric_parts(
    column: int,
    values: Vector,
    dependence: Callable[[Vector], Vector],
    edges: Vector | None,
    constraints: Constraints,
) -> list[Effect]:
    present = np.sort(values[~np.isnan(values)])
    if len(present) < _FEWEST_ROWS:
        return []
    whole: Effect
    if edges is None:
        grid = np.union1d(spaced(present, _KNOTS), spaced(np.unique(present), _KNOTS // 3))
        whole = CurveEffect(column, tuple(grid.tolist()), ())
    else:
        grid = np.append(edges, max(present[-1], np.nextafter(edges.max(initial=-np.inf), np.inf)))
        whole = StepEffect(column, tuple(edges.tolist()), ())
    levels = dependence(grid)
    levels, origin = levels - levels[0], levels[0]
    if sign := constraints.sign(column):
        levels = sign * np.maximum.accumulate(sign * levels)

    # Square roots keep one common value, such as zero, from using up every segment.
    sizes = np.cumsum(np.sqrt(np.bincount(grid.searchsorted(present), minlength=len(grid))))
    inner = sizes.searchsorted(sizes[-1] * np.arange(1, _SEGMENTS) / _SEGMENTS)
    parts: list[Effect] = []
    for first, last in pairwise(np.unique([0, *inner, len(grid) - 1])):
        offsets = levels[np.arange(len(grid)).clip(first, last)] - levels[first]
        offsets -= replace(whole, offsets=tuple(offsets))(present).mean()
        parts.append(replace(whole, offsets=tuple(offsets.tolist())))

    if len(values) - len(present) >= _FEWEST_ROWS:
        centre = origin + replace(whole, offsets=tuple(levels))(present).mean()
        missing = float(dependence(np.array([np.nan]))[0] - centre)
        parts.append(replace(whole, offsets=(0.0,) * len(grid), missing=missing))
    return parts
