"""Increasing maps from a post-processed margin to the score that is served.

They are calibrators C1 to C4 of Miroshnikov et al., section 5.5.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.models.links import Link, to_score


class IsotonicCalibrator(Struct, frozen=True, tag="isotonic"):
    """C1: straight lines through ``(knots, levels)``, which are scores, and level beyond the ends."""

    knots: tuple[float, ...]
    levels: tuple[float, ...]

    def __call__(self, margins: Vector, link: Link) -> Vector:
        scores: Vector = np.interp(to_score(margins, link), self.knots, self.levels)
        return scores


class SplineCalibrator(Struct, frozen=True, dict=True, omit_defaults=True, tag="spline"):
    """C2: a monotone cubic through ``(knots, levels)``.

    Those are margins if it is ``on_margins``, and it then goes on at its average slope beyond the ends.
    In bundle formats 1 and 2 they are scores, and it is level beyond the ends.
    """

    knots: tuple[float, ...]
    levels: tuple[float, ...]
    on_margins: bool = False

    @property
    def slope(self) -> float:
        return (self.levels[-1] - self.levels[0]) / (self.knots[-1] - self.knots[0])

    @cached_property
    def _spline(self) -> Callable[[Vector], Vector]:
        from scipy.interpolate import PchipInterpolator

        spline: Callable[[Vector], Vector] = PchipInterpolator(self.knots, self.levels)
        return spline

    def __call__(self, margins: Vector, link: Link) -> Vector:
        if not self.on_margins:
            return self._spline(np.clip(to_score(margins, link), self.knots[0], self.knots[-1]))
        inside = np.clip(margins, self.knots[0], self.knots[-1])
        return to_score(self._spline(inside) + self.slope * (margins - inside), link)


class LogisticCalibrator(Struct, frozen=True, tag="logistic"):
    """C3: a logistic regression on the post-processed probability."""

    slope: float
    intercept: float

    def __call__(self, margins: Vector, link: Link) -> Vector:
        return to_score(self.slope * to_score(margins, link) + self.intercept, "logit")


class LinearCalibrator(Struct, frozen=True, tag="linear"):
    """C4: a straight line in link space."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, margins: Vector, link: Link) -> Vector:
        return to_score(self.slope * margins + self.intercept, link)


Calibrator: TypeAlias = IsotonicCalibrator | SplineCalibrator | LogisticCalibrator | LinearCalibrator
