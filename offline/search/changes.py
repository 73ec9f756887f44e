"""What a candidate does to each driver, for a validator to read."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.transforms import AsymmetricTransform, Transform
from evenscore.offline.search.frontier import Candidate, Frontier

_POINTS = 101


class DriverChange(Struct, frozen=True, kw_only=True):
    """A driver's centred average effect in link space at ``values``, before and after.

    ``least`` and ``most`` are the extreme factors on its parts, or on distances from its focal point. They
    and ``after`` include a linear calibrator's slope, which scales every feature alike. ``amplified`` says
    that some factor is above 1 both with that slope and without it.
    """

    feature: str
    column: int
    least: float
    most: float
    amplified: bool
    values: tuple[float, ...] | tuple[str, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]


def driver_changes(
    frontier: Frontier, candidate: Candidate, features: Sequence[Feature], values: Matrix
) -> tuple[DriverChange, ...]:
    """Describe each driver that the candidate changes, over the range of these rows."""
    transforms = {transform.column: transform for transform in candidate.transforms}
    multipliers = np.array(candidate.multipliers or [1.0] * len(frontier.parts))
    slope = candidate.calibrator.slope if isinstance(candidate.calibrator, LinearCalibrator) else 1.0
    changes = []
    for column in frontier.drivers:
        own = [index for index, part in enumerate(frontier.parts) if part.column == column]
        parts, transform = [frontier.parts[index] for index in own], transforms.get(column)
        factors = _factors(transform) if transform else multipliers[own]
        if (factors == 1).all():
            continue
        categories = features[column].categories
        if categories is None:
            grid = np.unique(np.nanquantile(values[:, column], np.linspace(0.005, 0.995, _POINTS)))
            shown = tuple(grid.tolist())
        else:
            codes = np.flatnonzero(np.any([part.offsets for part in parts], axis=0))
            grid, shown = codes.astype(float), tuple(categories[code] for code in codes)
        changes.append(
            DriverChange(
                feature=features[column].name,
                column=column,
                least=float(slope * factors.min()),
                most=float(slope * factors.max()),
                amplified=bool(min(slope, 1) * factors.max() > 1),
                values=shown,
                before=_total(parts, np.ones(len(parts)), grid),
                after=_total(parts, slope * multipliers[own], transform(grid) if transform else grid),
            )
        )
    return tuple(changes)


def _factors(transform: Transform) -> Vector:
    if isinstance(transform, AsymmetricTransform):
        return np.array([1 / transform.below, 1 / transform.above])
    return np.array([1 / transform.compression])


def _total(parts: Sequence[Effect], multipliers: Vector, grid: Vector) -> tuple[float, ...]:
    terms = (multiplier * part(grid) for part, multiplier in zip(parts, multipliers, strict=True))
    return tuple(sum(terms, np.zeros(len(grid))).tolist())
