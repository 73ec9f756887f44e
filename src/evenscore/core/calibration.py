"""Increasing maps from a post-processed margin to the score that is served."""

from typing import TypeAlias

from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.links import Link, to_score


class LinearCalibrator(Struct, frozen=True, tag="linear"):
    """A straight line in link space."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, margins: Vector, link: Link) -> Vector:
        return to_score(self.slope * margins + self.intercept, link)


Calibrator: TypeAlias = LinearCalibrator
