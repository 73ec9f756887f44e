"""Increasing maps that pull a numeric feature towards a focal point, or push it away."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector


class GlobalTransform(Struct, frozen=True, tag="global"):
    """``(t − focal_point) / compression + focal_point``."""

    column: int
    focal_point: float
    compression: float

    def __call__(self, values: Vector) -> Vector:
        return (values - self.focal_point) / self.compression + self.focal_point


class AsymmetricTransform(Struct, frozen=True, tag="asymmetric"):
    """The global transform with one compression below the focal point and another above it."""

    column: int
    focal_point: float
    below: float
    above: float

    def __call__(self, values: Vector) -> Vector:
        offsets = values - self.focal_point
        return offsets / np.where(offsets < 0, self.below, self.above) + self.focal_point


Transform: TypeAlias = GlobalTransform | AsymmetricTransform
