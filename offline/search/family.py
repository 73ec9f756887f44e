"""The corrections that effect compression may choose from, as a box of numbers.

A member's margin is ``slope · g + Σ (total − slope) · part + shift``, where ``total`` is the factor on that
part in the final score. A part of a monotone feature has a total of at least the slope. It is then only ever
added to a scaled model, so no row can slope the wrong way. Such a feature is weakened by lowering the slope
and restoring the other features through their totals. In an additive model, such as a scorecard, a part is
the feature's own term in every row, and may be subtracted.
"""

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.policy.effects import CurveEffect, Effect
from evenscore.offline.search.task import SearchTask

_LEAST_SLOPE = 0.01
_MOST_SLOPE = 4.0
_LEAST_SHARE = 0.001  # Of an additive term that is kept, so that rounding cannot reverse it.


class CorrectionFamily:
    """Maps a point, ``[slope, shift, *shares]``, to totals. A share of 0 to 1 spans its part's range."""

    def __init__(self, task: SearchTask) -> None:
        settings, parts = task.settings, task.parts
        most = max(1 / settings.compression_bounds[0], 1)
        restored = np.array([part.column not in task.drivers for part in parts])
        monotone = np.array(
            [bool(task.constraints.sign(part.column)) and any(part.offsets) for part in parts]
        )
        exact = np.array([_is_whole_term(task, part) for part in parts])
        # The ends of each range are straight lines in the slope: a constant, and a factor on the slope.
        self._low = np.array([restored, monotone * ~restored * np.where(exact, _LEAST_SHARE, 1)], float)
        # A lower slope would gain nothing there, and would flatten the bins that no search row falls in.
        needless = monotone.any() and exact[monotone & ~restored].all() and not task.some_fixed
        self.slopes = (1.0, 1.0) if needless or settings.calibration == "none" else (_LEAST_SLOPE, 1.0)
        high = np.array([np.where(restored, 1, most), np.zeros(len(parts))])
        limited = settings.shrink_only or settings.bounds is not None
        if limited and settings.calibration != "none" and not (restored | monotone).any():
            # With no direction to keep, the user's limit applies before calibration.
            high, self.slopes = high[::-1], (_LEAST_SLOPE, _MOST_SLOPE)
        self._span = high - self._low

        spans = self._span.sum(axis=0)
        shares = np.divide(1 - self._low.sum(axis=0), spans, out=np.ones(len(parts)), where=spans > 0)
        self.identity = np.array([1.0, 0.0, *shares])
        shift = 0.0 if settings.calibration == "none" else np.inf
        self.lows = np.array([self.slopes[0], -shift, *np.zeros(len(parts))])
        self.highs = np.array([self.slopes[1], shift, *np.ones(len(parts))])
        self.spans: Vector = np.maximum(spans, 0.5)
        """About how far each total moves over its range."""

    def coefficients(self, point: Vector) -> Vector:
        """Return ``[slope, shift, *(totals − slope)]``, in which the margin is linear."""
        line = np.array([1, point[0]])
        return np.append(point[:2], line @ self._low + point[2:] * (line @ self._span) - point[0])

    def pull_back(self, point: Vector, gradient: Vector) -> Vector:
        """Turn a gradient in the coefficients into one in the point."""
        through_slope = gradient[2:] @ (self._low[1] + point[2:] * self._span[1] - 1)
        spans = self._span[0] + point[0] * self._span[1]
        return np.append([gradient[0] + through_slope, gradient[1]], gradient[2:] * spans)

    def multipliers(self, coefficients: Vector) -> tuple[float, ...]:
        """Return each part's factor before calibration. Rounding takes none below its floor."""
        return tuple(np.maximum((1 + coefficients[2:] / coefficients[0]).round(6), self._low[1]).tolist())


def _is_whole_term(task: SearchTask, part: Effect) -> bool:
    """Say whether a feature's parts are exactly its term of an additive model, and so safe to subtract."""
    constraints = task.constraints
    if not constraints.additive or not isinstance(part, CurveEffect):
        return constraints.additive and part.column in constraints.steps
    levels = np.sum([each.offsets for each in task.parts if each.column == part.column], axis=0)
    line = np.interp(part.knots, (part.knots[0], part.knots[-1]), (levels[0], levels[-1]))
    return bool(np.abs(levels - line).max() <= 1e-9 * np.ptp(levels))
