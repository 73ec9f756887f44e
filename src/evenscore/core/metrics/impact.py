"""The disparate impact ratio, and its sampling noise."""

import math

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


def equal_rates_p_value(rates: Vector, sizes: Vector) -> float:
    """Return the chance of so wide a gap between two approval rates, if the true rates are equal.

    This is the two-sided likelihood-ratio test with Yates's correction, which stays close to Fisher's exact
    test for small groups, and takes effective sizes that are not whole numbers.
    """
    observed = np.array([rates, 1 - rates]).clip(0) * sizes
    expected = np.outer(observed.sum(axis=1), sizes) / sizes.sum()
    observed += (expected - observed).clip(-0.5, 0.5)
    present = observed > 0
    half_statistic = observed[present] @ np.log(observed[present] / expected[present])
    return math.erfc(math.sqrt(max(half_statistic, 0.0)))
