"""The disparate impact ratio, and its sampling noise."""

import numpy as np

from evenscore.core.arrays import Vector


def impact_ratio(group_rate: float | Vector, reference_rate: float | Vector) -> float | None:
    """Return a group's approval rate over its reference's, or None if no one in that is approved."""
    return float(group_rate / reference_rate) if reference_rate > 0 else None


def impact_error(
    ratio: Vector | float,
    reference_rate: Vector | float,
    reference_size: Vector | float,
    size: Vector | float,
) -> Vector:
    """Return the standard error of a group's approval rate over its reference's, by the delta method."""
    rate = ratio * reference_rate
    variance = rate * (1 - rate) / size + ratio**2 * reference_rate * (1 - reference_rate) / reference_size
    error: Vector = np.sqrt(np.maximum(variance, 0.0)) / reference_rate
    return error
