"""Finding, from its predictions alone, where a model steps and whether it adds up like a scorecard."""

from contextlib import suppress

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.errors import InputError
from evenscore.core.explain.dependence import draw_background, individual_dependence
from evenscore.core.models.model import Model
from evenscore.core.policy.floats import float_ranks, ranked_floats

MOST_STEPS = 1100
"""A feature with more steps counts as smooth. An explainable boosting machine has up to 1,024."""

_GRID = 128
_BEYOND = 1e-5  # As a share of the largest value: enough to show in single precision.
_PROBES = 3
_CHECKED_ROWS = 300
_ADDITIVE_PROBES = 20_000
_LARGEST_LOG_ODDS = 9.0
_POINTS_A_CALL = 512
_ROUNDING = 2e-7  # As a share of the largest margin. Some models compute in single precision.
_NEARLY_ADDITIVE = 1e-4  # As a share of the margins' spread, for the same reason.


def is_additive(model: Model, values: Matrix, *, seed: int = 0) -> bool:
    """Say whether the margin is a sum of one term for each feature.

    That is tried on a sample of these rows, and on the best and the worst row that their values can make,
    which show a floor or a cap on the score.
    """
    count = _CHECKED_ROWS if model.remote else max(_CHECKED_ROWS, _ADDITIVE_PROBES // values.shape[1])
    rows = draw_background(values, np.ones(len(values)), count, seed)
    margins, columns = model.margins(rows), np.arange(values.shape[1])
    tolerance = _NEARLY_ADDITIVE * margins.std()
    for some in (slice(10), slice(None)):
        varied = [individual_dependence(model, rows[:1], at, own) for at, own in enumerate(rows[some].T)]
        terms = np.hstack(varied) - margins[0]
        if np.abs(margins[0] + terms.sum(axis=1) - margins[some]).max() > tolerance:
            return False
    ends = np.array([terms.argmin(axis=0), terms.argmax(axis=0)])
    expected = margins[0] + terms[ends, columns].sum(axis=1)
    if model.link == "logit":  # Beyond this, a probability has too few digits to give its margin back.
        kept = np.abs(expected) < _LARGEST_LOG_ODDS
        ends, expected = ends[kept], expected[kept]
    return not len(ends) or bool(
        np.abs(model.margins(rows[ends, columns]) - expected).max() <= 10 * tolerance
    )


def find_steps(model: Model, values: Matrix, column: int, *, seed: int = 0) -> Vector | None:
    """Return the ascending edges of a numeric feature's steps, ``low < value ≤ high``, or None if smooth.

    Trees give their own. Any other model is bisected down to neighbouring floats, within the range of these
    rows and just beyond it, so a bin written ``age < 25`` ends at 24.999999999999996. A special code,
    such as 999 for "never", is a step of its own.
    """
    if (thresholds := model.thresholds(column)) is not None:
        return thresholds[np.isfinite(thresholds)]
    present = np.sort(values[np.isfinite(values[:, column]), column])
    if model.features[column].categories is not None or not len(present):
        return None
    rows = draw_background(values, np.ones(len(values)), _CHECKED_ROWS, seed)
    distinct, counts = np.unique(present, return_counts=True)
    commonest = distinct[np.argsort(-counts, kind="stable")[:_GRID]]
    grid = np.unique(np.concatenate([spaced(present, _GRID), spaced(distinct, _GRID), commonest]))
    margin = 1.0 if model.features[column].takes.whole else _BEYOND * max(abs(grid).max(), 1)
    for points in (np.array([grid[0] - margin, *grid, grid[-1] + margin]), grid):
        with suppress(InputError):  # It may take only the range, or only the very values, that rows have.
            edges = _bisect(model, rows[:_PROBES], column, points)
            return (
                edges if edges is not None and _level_between(model, rows, column, edges, grid[-1]) else None
            )
    return None


def spaced(ascending: Vector, count: int) -> Vector:
    """Pick values at even steps from the first to the last."""
    return ascending[np.linspace(0, len(ascending) - 1, count).round().astype(np.intp)]


def _bisect(model: Model, probes: Matrix, column: int, grid: Vector) -> Vector | None:
    def changes(points: Matrix) -> Matrix:
        """Say, for each line of points, between which neighbours some probe's margin changes."""
        margins = individual_dependence(model, probes, column, points.ravel()).reshape(*points.shape, -1)
        moved: Matrix = np.abs(np.diff(margins, axis=1)).max(axis=2) > _ROUNDING * np.abs(margins).max()
        return moved

    changed = np.flatnonzero(changes(grid[None])[0])
    low, high = grid[changed], grid[changed + 1]
    if not len(low):
        return low
    near = low[:, None] + (high - low)[:, None] * np.array([0.37, 0.37 + 1 / 64])
    if changes(near).mean() > 0.5:
        return None

    lows, highs = float_ranks(low), float_ranks(high)
    while len(lows) and (lows + 1 < highs).any():
        pieces = min(max(_POINTS_A_CALL // len(lows), 2), 64)
        width = np.maximum(highs // pieces - lows // pieces, 1)  # Their own difference could overflow.
        cuts = np.minimum(lows[:, None] + width[:, None] * np.arange(pieces + 1), highs[:, None])
        cuts[:, -1] = highs
        lines, places = np.nonzero(changes(ranked_floats(cuts)))
        lows, highs = cuts[lines, places], cuts[lines, places + 1]
        if len(lows) > MOST_STEPS:
            return None
    return ranked_floats(lows)


def _level_between(model: Model, rows: Matrix, column: int, edges: Vector, largest: float) -> bool:
    """Say whether each row keeps its margin when its value moves to the top of its step."""
    rows = rows[np.isfinite(rows[:, column])]
    moved = rows.copy()
    moved[:, column] = np.append(edges, largest)[edges.searchsorted(rows[:, column])]
    margins = model.margins(np.concatenate([rows, moved])).reshape(2, -1) if len(rows) else np.zeros((2, 1))
    return bool(np.abs(margins[0] - margins[1]).max() <= 10 * _ROUNDING * np.abs(margins).max())
