"""The transforms of the numeric drivers, as a box of numbers for an optimiser to move in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.policy.transforms import AsymmetricTransform, GlobalTransform, LocalTransform, Transform
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import FocalPoint, SearchSettings, TransformKind


@dataclass(frozen=True)
class _Driver:
    """``focal_points`` holds the one focal point, or the quantiles that it is searched among."""

    column: int
    focal_points: Vector
    widths: tuple[float, float]


class TransformSpace:
    """Maps the unit cube to one transform for each driver. Compressions are on a logarithmic scale."""

    def __init__(self, sample: Sample, columns: Sequence[int], settings: SearchSettings) -> None:
        rules = settings.focal_point
        self._kind: TransformKind = settings.transform
        self._bounds = settings.compression_bounds
        self._drivers = []
        for column, rule in zip(
            columns, [rules] * len(columns) if isinstance(rules, str) else rules, strict=True
        ):
            spread = float(np.nanstd(sample.rows.values[:, column]))
            widths = settings.width_bounds or (0.5 * spread, 1.5 * spread)
            self._drivers.append(_Driver(column, focal_points(sample, column, rule), widths))
        shape = 1 if self._kind == "global" else 2
        self.dimensions = sum(shape + (len(driver.focal_points) > 1) for driver in self._drivers)

    def transforms(self, point: Vector) -> tuple[Transform, ...]:
        shares = iter(point.clip(0, 1).tolist())
        low, high = self._bounds

        def compression() -> float:
            return float(low * (high / low) ** next(shares))

        def among(values: Vector | tuple[float, ...]) -> float:
            share = next(shares) if len(values) > 1 else 0
            return float(np.interp(share * (len(values) - 1), range(len(values)), values))

        transforms: list[Transform] = []
        for driver in self._drivers:
            common = driver.column, among(driver.focal_points), compression()
            if self._kind == "global":
                transforms.append(GlobalTransform(*common))
            elif self._kind == "asymmetric":
                transforms.append(AsymmetricTransform(*common, compression()))
            else:
                transforms.append(LocalTransform(*common, among(driver.widths)))
        return tuple(transforms)


def focal_points(sample: Sample, column: int, rule: FocalPoint) -> Vector:
    """Return a driver's focal point, or for a searched one its quantiles from 5% to 95%.

    The KS point is where the distribution functions of a group and its reference are furthest apart.
    """
    values = sample.rows.values[:, column]
    present = ~np.isnan(values)
    values, weights = values[present], sample.weights[present]
    if rule == "mean":
        return np.average(values, weights=weights, keepdims=True)
    if rule == "ks":
        distinct, position = np.unique(values, return_inverse=True)
        gaps = []
        for pair in sample.masses.reshape(-1, 2, len(sample))[:, :, present]:
            reference, group = (np.bincount(position, mass).cumsum() / (mass.sum() or 1) for mass in pair)
            gaps.append(np.abs(group - reference))
        return distinct[[np.max(gaps, axis=0).argmax()]]
    levels = [0.5] if rule == "median" else np.linspace(0.05, 0.95, 19)
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
