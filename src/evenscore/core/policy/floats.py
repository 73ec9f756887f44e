"""The floats, numbered in order, so that a bisection can end on two neighbours."""

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Vector


def float_ranks(values: Vector) -> NDArray[np.int64]:
    """Count the floats between zero and each value, negatively below zero."""
    ranks: NDArray[np.int64] = np.abs(values).view(np.int64) * np.where(values < 0, -1, 1)
    return ranks


def ranked_floats(ranks: NDArray[np.int64]) -> Vector:
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
