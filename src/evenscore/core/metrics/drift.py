"""How far a distribution has moved from its baseline."""

from collections.abc import Sequence

import numpy as np

from evenscore.core.arrays import Vector

_LEAST_SHARE = 1e-3  # What an empty bin is taken to hold, which keeps drift finite.


def psi(counts: Vector, baseline_shares: Sequence[float] | Vector) -> float:
    """Return the population stability index, ``Σ (live − baseline) · ln(live / baseline)``."""
    live, baseline = np.maximum(np.array([counts / counts.sum(), baseline_shares]), _LEAST_SHARE)
    return float((live - baseline) @ np.log(live / baseline))
