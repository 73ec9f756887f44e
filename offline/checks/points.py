"""The points table of an additive model, before and after its correction, read off the real scorer."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.errors import UpstreamError
from evenscore.core.explain.explainer import ScoredModel
from evenscore.core.models.links import to_score
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import CurveEffect
from evenscore.offline.checks.results import PointsRow, PointsTable
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.checks.shapes import correction_edges
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.steps import find_steps

_TOLERANCE = 1e-5  # As a share of the largest score. Some models compute in single precision.
_UNSEEN = ("a category that the model has not seen",)
_CLOSED: dict[tuple[bool, bool], Any] = {
    (True, False): "left",
    (False, True): "right",
    (True, True): "both",
    (False, False): "neither",
}


def points_table(scored: ScoredRows, constraints: Constraints) -> PointsTable | None:
    """Return the table, or None unless it gives the original and the served score of every row."""
    model, values = scored.scorer.model, scored.sample.rows.values
    if not (constraints.additive and isinstance(scored.scorer.policy.calibrator, LinearCalibrator)):
        return None
    # Any row will do as the base, if it has no category whose code is its own.
    categorical = [feature.categories is not None for feature in model.features]
    probe = _Probe(scored, np.where(categorical & (values[0] < 0), 0, values[0]))
    base = probe.margins(probe.base[None])[0]
    totals, rows = np.tile(base, (len(values), 1)), []
    for column, feature in enumerate(model.features):
        if feature.categories is None:
            lines, places = _ranges(probe, column, constraints.steps.get(column))
        else:
            lines, places = _categories(probe, column, feature.categories)
        if missing := probe.special(column, "missing"):
            places[np.isnan(values[:, column])] = len(lines)
            lines.append(missing)
        points = np.array([[line.original_points, line.points] for line in lines])
        slopes = np.array([[line.original_per_unit, line.per_unit] for line in lines])
        earned = points[places] + slopes[places] * np.nan_to_num(values[:, [column]])
        totals += earned
        # A feature's points start at 0, and the correction leaves their average where it was.
        floor = earned[:, 0].min() + np.array([0, scored.sample.weights @ (earned[:, 1] - earned[:, 0])])
        base = base + floor
        if np.ptp(points, axis=0).any() or slopes.any():
            rows += [replace(line, **_points(own)) for line, own in zip(lines, points - floor, strict=True)]
        else:
            base += points[0] - floor

    scores = np.column_stack([scored.sample.scores, scored.scores])
    error = float(np.abs(to_score(totals, model.link) - scores).max())
    if not error <= _TOLERANCE * np.abs(scores).max():
        return None
    start = PointsRow(feature="", kind="base", bin="everyone", **_points(base))
    return PointsTable(link=model.link, rows=(start, *rows), largest_error=error)


@dataclasses.dataclass(frozen=True)
class _Span:
    """The values of a column that the model is asked about. Beyond them it is taken to go on at ``slope``."""

    column: int
    low: float
    high: float
    slope: float = 0.0


@dataclasses.dataclass(frozen=True)
class _Probe:
    """Scores variations of one row, in the space in which points add up."""

    scored: ScoredRows
    base: Vector
    span: _Span | None = None

    def margins(self, rows: Matrix, unseen: Sequence[str] = ()) -> Matrix:
        """Return the original and the corrected margin, shape (rows, 2)."""
        policy, original = self.scored.scorer.policy, self._original(rows, unseen)
        moved = self._original(policy.transform(rows), unseen) if policy.transforms else original
        return np.column_stack([original, policy.finish(moved, rows, "identity")])

    def _original(self, rows: Matrix, unseen: Sequence[str]) -> Vector:
        model, span = self.scored.scorer.model, self.span
        if span is None:
            return model.margins(rows, unseen)
        inside = rows.copy()
        inside[:, span.column] = rows[:, span.column].clip(span.low, span.high)
        return model.margins(inside, unseen) + span.slope * np.nan_to_num(rows - inside)[:, span.column]

    def within(self, column: int, known: Vector, steps: Sequence[float] | None) -> "_Probe":
        """Keep to values that the model can take: those that rows have, and both sides of each step."""
        low, high = known.min(), known.max()
        if steps is not None:
            high = np.max(np.nextafter(steps, np.inf), initial=high)
            return dataclasses.replace(self, span=_Span(column, np.min(steps, initial=low), high))
        high += high == low
        first, last = self.points(column, np.array([low, high]))[:, 0]
        return dataclasses.replace(self, span=_Span(column, low, low, (last - first) / (high - low)))

    def points(self, column: int, grid: Vector, unseen: Sequence[str] = ()) -> Matrix:
        rows = np.tile(self.base, (len(grid) + 1, 1))
        rows[1:, column] = grid
        margins = self.margins(rows, unseen)
        points: Matrix = margins[1:] - margins[0]
        return points

    def line(self, column: int, kind: Any, name: str, points: Vector, **more: Any) -> PointsRow:
        feature = self.scored.scorer.model.features[column].name
        return PointsRow(feature=feature, kind=kind, bin=name, **_points(points), **more)

    def special(self, column: int, kind: str) -> PointsRow | None:
        """Give the line for missing values or for other categories, unless the model refuses them."""
        value, unseen = (np.nan, ()) if kind == "missing" else (-1, _UNSEEN)
        with suppress(ValueError, UpstreamError):
            [points] = self.points(column, np.array([value]), unseen)
            return self.line(column, kind, kind, points) if np.isfinite(points).all() else None
        return None


def _categories(probe: _Probe, column: int, names: Sequence[str]) -> tuple[list[PointsRow], Indices]:
    points = probe.points(column, np.arange(len(names), dtype=float))
    lines = [probe.line(column, "category", *pair) for pair in zip(names, points, strict=True)]
    lines += filter(None, [probe.special(column, "other")])
    return lines, np.fmax(probe.scored.sample.rows.values[:, column], -1).astype(np.intp) % len(lines)


def _ranges(probe: _Probe, column: int, steps: Sequence[float] | None) -> tuple[list[PointsRow], Indices]:
    """Give a line for each range within which both models are level, or else straight."""
    scorer, values = probe.scored.scorer, probe.scored.sample.rows.values
    edges = np.union1d(steps or (), correction_edges(scorer.policy, column))
    if steps is not None and any(transform.column == column for transform in scorer.policy.transforms):
        moved = find_steps(ScoredModel(scorer, ()), values, column)
        edges = edges if moved is None else np.union1d(edges, moved)
    known = values[np.isfinite(values[:, column]), column]
    probe = probe.within(column, known if len(known) else np.zeros(1), steps)
    known = np.append(known, edges if len(edges) else 0)
    ends = np.array([known.min() - np.ptp(known) - 1, *edges, known.max() + np.ptp(known) + 1])
    curved = any(isinstance(each, CurveEffect) and each.column == column for each in scorer.policy.effects)
    if steps is not None and not curved:
        points, slopes = probe.points(column, ends[1:]), np.zeros((len(edges) + 1, 2))
    else:
        low, high = np.nextafter(ends[:-1] + np.diff(ends) / 4, ends[1:]), ends[1:]
        first, second = np.split(probe.points(column, np.append(low, high)), 2)
        slopes = (second - first) / np.maximum(high - low, 1e-300)[:, None]
        points = second - slopes * high[:, None]
    lasts = np.flatnonzero(np.append(np.diff(np.hstack([points, slopes]), axis=0).any(axis=1), True))
    edges = edges[lasts[:-1]]
    lines = [
        probe.line(column, "range", name, own, original_per_unit=slope[0], per_unit=slope[1], **limits)
        for (name, limits), own, slope in zip(
            _bins(edges), points[lasts], slopes[lasts].tolist(), strict=True
        )
    ]
    return lines, edges.searchsorted(values[:, column])


def _bins(edges: Vector) -> Iterator[tuple[str, dict[str, Any]]]:
    """Name the ranges ``low < value ≤ high``. An edge at 24.999999999999996 is written as "under 25"."""
    cuts = []
    for edge, beyond in zip(edges.tolist(), np.nextafter(edges, np.inf).tolist(), strict=True):
        cuts.append((beyond + 0.0, True) if edge and _is_rounder(beyond, edge) else (edge, False))
    for (low, left), (high, short) in pairwise([(None, False), *cuts, (None, True)]):
        start = "" if low is None else f"{low:,.10g}" if left else f"over {low:,.10g}"
        end = "" if high is None else f"under {high:,.10g}" if short else f"{high:,.10g}"
        if start and end:
            name = f"exactly {start}" if start == end else f"{start} to {end}"
        else:
            name = start + " and over" * left if start else end + " and under" * (not short)
        yield name or "any value", {"low": low, "high": high, "closed": _CLOSED[left, not short]}


def _is_rounder(value: float, other: float) -> bool:
    """Say whether a value is the likelier one to have been chosen: by its digits in decimal, or in binary."""
    return len(repr(value)) < len(repr(other)) - 3 or value.as_integer_ratio()[0].bit_length() <= 32


def _points(pair: Vector) -> dict[str, Any]:
    return {"original_points": float(pair[0]), "points": float(pair[1])}
