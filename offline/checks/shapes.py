"""Checking the shape of the score along each feature: its directions, and a scorecard's steps."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.errors import listing
from evenscore.core.policy.effects import CurveEffect, StepEffect
from evenscore.core.policy.policy import Policy
from evenscore.offline.checks.results import Check
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.directions import Monotone
from evenscore.offline.search.linked import Linked, moved_together
from evenscore.offline.search.steps import spaced

_PROBES, _REMOTE_PROBES = 60_000, 3_000
_MOST_ROWS, _FEWEST_ROWS, _FEWEST_REMOTE_ROWS = 200, 20, 3
_VALUES = 24
_ROUNDING = 1e-6  # As a share of the largest score. Some models compute in single precision.
_SOURCES = {
    "declared": "declared by the model",
    "given": "given with --monotone",
    "probed": "found by probing",
}


def check_directions(scored: ScoredRows, constraints: Constraints) -> Check:
    """Move each monotone feature through its values, row by row, and look for a score that goes back."""
    name, directions = "Monotone directions", constraints.directions
    if not (directions or constraints.linked):
        return Check(name=name, passed=None, detail="No feature moves the original's score one way only.")
    grids = [_grid(scored, each.column, constraints.steps) for each in directions]
    probes, fewest = (
        (_REMOTE_PROBES, _FEWEST_REMOTE_ROWS) if scored.scorer.model.remote else (_PROBES, _FEWEST_ROWS)
    )
    rows = scored.draw(int(np.clip(probes // max(sum(map(len, grids)), 1), fewest, _MOST_ROWS)))
    broken = np.array([_reversals(scored, rows, *pair) for pair in zip(directions, grids, strict=True)], bool)
    parts = [
        _direction_check(each.feature, f"The score goes {each.way}, as {_SOURCES[each.source]}.", own)
        for each, own in zip(directions, broken, strict=True)
    ]
    parts += [_joint_check(scored, each) for each in constraints.linked]
    if failed := [part.name for part in parts if part.passed is False]:
        detail = f"The score now goes the wrong way for some values of {listing(failed, most=5)}."
    else:
        detail = f"The original's directions are kept, on {len(rows)} rows moved through each feature."
        detail += " So are those of features that move together." * bool(constraints.linked)
    # The figures are for any feature alone, unless it is a joint direction that is broken.
    shown = _direction_check(name, "", broken.reshape(-1, 2, len(rows)).sum(axis=0) > 0)
    shown = next((part for part in parts[len(directions) :] if part.passed is False), shown)
    return replace(shown, name=name, passed=not failed, detail=detail, parts=tuple(parts))


def _direction_check(name: str, detail: str, broken: Mask) -> Check:
    """``broken`` says for each row whether the original score, and the corrected, goes the wrong way."""
    original, corrected = broken.mean(axis=-1).tolist()
    return Check(
        name=name,
        passed=not (broken[1] > broken[0]).any(),
        detail=detail,
        measure="rows whose score goes the wrong way",
        form="share",
        original=original,
        corrected=corrected,
    )


def _joint_check(scored: ScoredRows, linked: Linked) -> Check:
    name, rows = " with ".join(linked.features), scored.draw(100 if scored.scorer.model.remote else 2000)
    start, end = moved_together(rows, scored.draw(5000), linked.columns, linked.ways)
    if not len(start):
        return Check(name=name, passed=None, detail="No row can be moved within the range of these rows.")
    scores = np.array([scored.score(start), scored.score(end)])
    falls = linked.sign * (scores[0] - scores[1])
    source = "given with --linked" if linked.given else "found in the data"
    detail = (
        f"The score goes {'up' if linked.sign > 0 else 'down'} as they move together. The link was {source}."
    )
    # A fall in the original that is too small to count can show in the corrected score.
    return _direction_check(name, detail, falls > [[0], [_ROUNDING * np.abs(scores).max()]])


def _reversals(scored: ScoredRows, rows: Matrix, direction: Monotone, grid: Vector) -> Mask:
    """Say for which rows the original's score, and the corrected score, ever goes the wrong way."""
    if not len(grid):
        return np.zeros((2, len(rows)), bool)
    curves = direction.sign * np.array(scored.sweep(rows, direction.column, grid))
    falls = (np.maximum.accumulate(curves, axis=1) - curves).max(axis=1)
    broken: Mask = falls > _ROUNDING * np.abs(curves).max()
    return broken


def check_steps(scored: ScoredRows, constraints: Constraints) -> Check:
    """Look for a score that moves inside one of a scorecard's bins."""
    name, steps = "Scorecard steps", {column: edges for column, edges in constraints.steps.items() if edges}
    if not (constraints.additive and steps):
        return Check(name=name, passed=None, detail="The model is not a scorecard.")
    rows, counts = scored.draw(_FEWEST_REMOTE_ROWS), {}
    for column, edges in steps.items():
        grid = np.union1d(_grid(scored, column, steps), np.nextafter(edges, np.inf))
        inside = np.diff(np.searchsorted(edges, grid)) == 0
        curves = np.array(scored.sweep(rows, column, grid))
        moves = np.abs(np.diff(curves, axis=1)).max(axis=2) > _ROUNDING * np.abs(curves).max()
        counts[scored.scorer.model.features[column].name] = (moves & inside).sum(axis=1)
    cut = [feature for feature, (original, corrected) in counts.items() if corrected > original]
    original, corrected = np.sum(list(counts.values()), axis=0).tolist()
    return Check(
        name=name,
        passed=not cut,
        detail=f"The correction cuts across the bins of {listing(cut, most=5)}."
        if cut
        else f"The score moves only at the scorecard's own {sum(map(len, steps.values())):,} steps.",
        measure="steps inside a bin",
        form="count",
        original=original,
        corrected=corrected,
    )


def _grid(scored: ScoredRows, column: int, steps: Mapping[int, Sequence[float]]) -> Vector:
    """Choose values that rows have, and one in every step of the model and of its correction."""
    values = scored.sample.rows.values[:, column]
    present = np.sort(values[np.isfinite(values)])
    grid = (
        np.append(spaced(present, _VALUES), spaced(np.unique(present), _VALUES)) if len(present) else present
    )
    edges = np.union1d(steps.get(column, ()), correction_edges(scored.scorer.policy, column))
    if column in steps:
        return np.union1d(grid, [*edges, *np.nextafter(edges[-1:], np.inf)])
    # A model may take only such values as rows have, so each edge is tried at its neighbours among them.
    after = present.searchsorted(edges, side="right")
    return (
        np.union1d(grid, present[np.append(after - 1, after).clip(0, len(present) - 1)])
        if len(present)
        else grid
    )


def correction_edges(policy: Policy, column: int) -> list[float]:
    """List the values of a numeric feature at which a policy steps or bends."""
    edges = [transform.focal_point for transform in policy.transforms if transform.column == column]
    for effect in policy.effects:
        if effect.column == column and isinstance(effect, StepEffect | CurveEffect):
            edges += effect.edges if isinstance(effect, StepEffect) else effect.knots
    return edges
