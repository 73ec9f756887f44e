"""What a candidate does to each driver, for a validator to read."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.offline.search.frontier import Candidate, Frontier

_POINTS = 101
_ROUNDING = 1e-4
_SHOWN_CATEGORIES = 25


class DriverChange(Struct, frozen=True, kw_only=True):
    """A driver's centred average effect in link space at ``values``, before and after.

    ``least`` and ``most`` are the extreme factors on its parts, or on distances from its focal point. They
    and ``after`` include the calibrator's slope, which scales every feature alike. ``amplified`` says
    that some factor is above 1, and not only by that scaling. Of many categories, ``values`` has
    the commonest, and ``left_out`` counts the others.
    """

    feature: str
    column: int
    least: float
    most: float
    amplified: bool
    values: tuple[float, ...] | tuple[str, ...]
    before: tuple[float, ...]
    after: tuple[float, ...]
    left_out: int = 0


def driver_changes(
    frontier: Frontier, candidate: Candidate, features: Sequence[Feature], values: Matrix
) -> tuple[DriverChange, ...]:
    """Describe each driver that the candidate changes, over the range of these rows."""
    transforms = {transform.column: transform for transform in candidate.transforms}
    multipliers = np.array(candidate.multipliers or [1.0] * len(frontier.parts))
    calibrator = candidate.calibrator
    slope = calibrator.slope if isinstance(calibrator, LinearCalibrator) else candidate.scale
    changes = []
    for column in frontier.drivers:
        own = [index for index, part in enumerate(frontier.parts) if part.column == column]
        parts, transform = [frontier.parts[index] for index in own], transforms.get(column)
        factors = np.array(transform.factors) if transform else multipliers[own]
        if not len(factors) or (factors == 1).all():
            continue
        categories = features[column].categories
        left_out = 0
        if categories is None:
            grid = np.unique(np.nanquantile(values[:, column], np.linspace(0.005, 0.995, _POINTS)))
            shown = tuple(grid.tolist())
        else:
            codes = np.flatnonzero(np.any([part.offsets for part in parts], axis=0))
            rows = np.bincount(
                values[values[:, column] >= 0, column].astype(np.intp), minlength=len(categories)
            )
            left_out = max(len(codes) - _SHOWN_CATEGORIES, 0)
            codes = np.sort(codes[np.argsort(-rows[codes], kind="stable")[:_SHOWN_CATEGORIES]])
            grid, shown = codes.astype(float), tuple(categories[code] for code in codes)
        changes.append(
            DriverChange(
                feature=features[column].name,
                column=column,
                least=float(slope * factors.min()),
                most=float(slope * factors.max()),
                amplified=bool(min(slope, candidate.scale) * factors.max() > 1 + _ROUNDING),
                values=shown,
                left_out=left_out,
                before=_total(parts, np.ones(len(parts)), grid),
                after=_total(parts, slope * multipliers[own], transform(grid) if transform else grid),
            )
        )
    return tuple(changes)


def _total(parts: Sequence[Effect], multipliers: Vector, grid: Vector) -> tuple[float, ...]:
    terms = (multiplier * part(grid) for part, multiplier in zip(parts, multipliers, strict=True))
    return tuple(sum(terms, np.zeros(len(grid))).tolist())
