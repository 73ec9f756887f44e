"""Increasing maps from a post-processed margin to the score that is served.

They are calibrators C1 to C4 of Miroshnikov et al., section 5.5. Each can be ``flattened``: its result, in
link space, then keeps only a share of its distance from a centre.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.models.links import Link, to_margin, to_score


class IsotonicCalibrator(Struct, frozen=True, tag="isotonic"):
    """C1: straight lines through ``(knots, levels)``, which are scores, and level beyond the ends."""

    knots: tuple[float, ...]
    levels: tuple[float, ...]

    def __call__(self, margins: Vector, link: Link) -> Vector:
        scores: Vector = np.interp(to_score(margins, link), self.knots, self.levels)
        return scores

    def flattened(self, share: float, centre: float, link: Link) -> "IsotonicCalibrator":
        return IsotonicCalibrator(self.knots, _flattened(self.levels, share, centre, link))


class SplineCalibrator(Struct, frozen=True, dict=True, tag="spline"):
    """C2: a monotone cubic through ``(knots, levels)``, which are scores, and level beyond the ends."""

    knots: tuple[float, ...]
    levels: tuple[float, ...]

    @cached_property
    def _spline(self) -> Callable[[Vector], Vector]:
        from scipy.interpolate import PchipInterpolator

        spline: Callable[[Vector], Vector] = PchipInterpolator(self.knots, self.levels)
        return spline

    def __call__(self, margins: Vector, link: Link) -> Vector:
        return self._spline(np.clip(to_score(margins, link), self.knots[0], self.knots[-1]))

    def flattened(self, share: float, centre: float, link: Link) -> "SplineCalibrator":
        return SplineCalibrator(self.knots, _flattened(self.levels, share, centre, link))


class LogisticCalibrator(Struct, frozen=True, tag="logistic"):
    """C3: a logistic regression on the post-processed probability."""

    slope: float
    intercept: float

    def __call__(self, margins: Vector, link: Link) -> Vector:
        return to_score(self.slope * to_score(margins, link) + self.intercept, "logit")

    def flattened(self, share: float, centre: float, link: Link) -> "LogisticCalibrator":
        return LogisticCalibrator(share * self.slope, centre + share * (self.intercept - centre))


class LinearCalibrator(Struct, frozen=True, tag="linear"):
    """C4: a straight line in link space."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, margins: Vector, link: Link) -> Vector:
        return to_score(self.slope * margins + self.intercept, link)

    def flattened(self, share: float, centre: float, link: Link) -> "LinearCalibrator":
        return LinearCalibrator(share * self.slope, centre + share * (self.intercept - centre))


def _flattened(levels: tuple[float, ...], share: float, centre: float, link: Link) -> tuple[float, ...]:
    return tuple(to_score(centre + share * (to_margin(np.array(levels), link) - centre), link).tolist())


Calibrator: TypeAlias = IsotonicCalibrator | SplineCalibrator | LogisticCalibrator | LinearCalibrator
