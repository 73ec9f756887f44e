"""Cutting each driver's average effect into the parts that effect compression scales."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.explain.dependence import individual_dependence
from evenscore.core.models.model import Model
from evenscore.core.policy.effects import CategoryEffect, CurveEffect, Effect, StepEffect
from evenscore.offline.search.saturation import tamed

_SEGMENTS = 6
_MOST_STEPS = 128
_KNOTS = 25
_MOST_CATEGORIES = 50
_FEWEST_ROWS = 10
"""A rarer category, or rarer missing values, keep their effect: the search could only fit their noise."""


def effect_parts(model: Model, values: Matrix, background: Matrix, drivers: Sequence[int]) -> list[Effect]:
    """Return parts that add up to each driver's centred partial dependence, in link space.

    A category is one part, and so are missing values. A numeric driver has up to six, each rising or
    falling over one range of values and level outside it.
    """
    parts: list[Effect] = []
    for column in drivers:
        dependence = partial(_dependence, model, background, column)
        categories = model.features[column].categories
        if categories is None:
            own = _numeric_parts(column, values[:, column], dependence, model.thresholds(column))
        else:
            own = _category_parts(column, values[:, column], dependence, len(categories))
        parts += [part for part in own if np.ptp(part(values[:, column])) > 1e-12 * _size(part)]
    return parts


def _dependence(model: Model, background: Matrix, column: int, grid: Vector) -> Vector:
    means: Vector = tamed(individual_dependence(model, background, column, grid), model.link).mean(axis=1)
    return means


def _size(part: Effect) -> float:
    return float(np.abs([*part.offsets, part.missing]).max())


def _category_parts(
    column: int, values: Vector, dependence: Callable[[Vector], Vector], count: int
) -> list[Effect]:
    rows = np.bincount(values[values >= 0].astype(np.intp), minlength=count)
    rows = np.append(rows, np.isnan(values).sum())
    commonest = np.sort(np.argsort(-rows, kind="stable")[:_MOST_CATEGORIES])
    codes = commonest[rows[commonest] >= _FEWEST_ROWS]
    if len(codes) < 2:
        return []
    levels = dependence(np.where(codes < count, codes, np.nan))
    levels -= levels[0]  # Exactly zero throughout for a feature that the model ignores.
    tables = np.zeros((len(codes), count + 1))
    tables[np.arange(len(codes)), codes] = levels - np.average(levels, weights=rows[codes])
    return [CategoryEffect(column, tuple(table[:-1]), table[-1]) for table in tables.tolist()]


def _numeric_parts(
    column: int, values: Vector, dependence: Callable[[Vector], Vector], thresholds: Vector | None
) -> list[Effect]:
    present = np.sort(values[~np.isnan(values)])
    if len(present) < _FEWEST_ROWS:
        return []
    whole: Effect
    if thresholds is None:
        grid = np.unique(np.append(_quantiles(present, _KNOTS), _quantiles(np.unique(present), _KNOTS // 3)))
        whole = CurveEffect(column, tuple(grid.tolist()), ())
    else:
        edges = thresholds[np.isfinite(thresholds)]
        edges = _quantiles(edges, _MOST_STEPS) if len(edges) > _MOST_STEPS else edges
        grid = np.append(edges, max(present[-1], np.nextafter(edges.max(initial=-np.inf), np.inf)))
        whole = StepEffect(column, tuple(edges.tolist()), ())
    levels = dependence(grid)
    levels, origin = levels - levels[0], levels[0]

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


def _quantiles(ascending: Vector, count: int) -> Vector:
    return ascending[np.linspace(0, len(ascending) - 1, count).round().astype(np.intp)]
