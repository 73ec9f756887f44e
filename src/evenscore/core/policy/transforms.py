"""Increasing maps that pull a numeric feature towards a focal point, or push it away.

They are equations 5.14, 5.15 and C.1 of Miroshnikov et al. A compression of 1 changes nothing, a larger
one compresses, and a smaller one expands. Missing values pass through. ``factors`` are what a transform
does to distances from its focal point, for the report.
"""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.errors import InputError

LEAST_LOCAL_COMPRESSION = 0.31
"""The local transform's slope is least at √3 widths from the focal point, and reaches zero near this."""


class GlobalTransform(Struct, frozen=True, tag="global"):
    """``(t − focal_point) / compression + focal_point``."""

    column: int
    focal_point: float
    compression: float

    @property
    def factors(self) -> tuple[float, ...]:
        return (1 / self.compression,)

    def __call__(self, values: Vector) -> Vector:
        return (values - self.focal_point) / self.compression + self.focal_point


class AsymmetricTransform(Struct, frozen=True, tag="asymmetric"):
    """The global transform with one compression below the focal point and another above it."""

    column: int
    focal_point: float
    below: float
    above: float

    @property
    def factors(self) -> tuple[float, ...]:
        return 1 / self.below, 1 / self.above

    def __call__(self, values: Vector) -> Vector:
        offsets = values - self.focal_point
        return offsets / np.where(offsets < 0, self.below, self.above) + self.focal_point


class LocalTransform(Struct, frozen=True, tag="local"):
    """The global transform near the focal point, fading to no change a few ``width`` away from it."""

    column: int
    focal_point: float
    compression: float
    width: float

    def __post_init__(self) -> None:
        if self.compression <= LEAST_LOCAL_COMPRESSION:
            raise InputError(
                f"A local transform with compression {self.compression:g} would reorder values. "
                f"Keep it above {LEAST_LOCAL_COMPRESSION}."
            )

    @property
    def factors(self) -> tuple[float, ...]:
        return (1 / self.compression,)

    def __call__(self, values: Vector) -> Vector:
        offsets = values - self.focal_point
        nearness = np.exp(-0.5 * np.clip(offsets / self.width, -40, 40) ** 2)
        moved: Vector = values - offsets * nearness * (1 - 1 / self.compression)
        return moved


Transform: TypeAlias = GlobalTransform | AsymmetricTransform | LocalTransform
