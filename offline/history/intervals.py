"""Intervals for the figures that are taken from histograms. ``z`` is the standard errors on each side."""

import math
from collections.abc import Sequence

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.metrics.drift import psi
from evenscore.core.metrics.wasserstein import mid_ranks
from evenscore.offline.checks.results import Estimate

_LEAST_SHARE = 1e-3


def around(value: float, reach: float, *, most: float = math.inf, excess: float = 0.0) -> Estimate:
    """Bound a figure that cannot be negative, and that noise alone raises by up to ``excess``."""
    return Estimate(float(value), float(max(value - excess - reach, 0)), float(min(value + reach, most)))


def share(count: float, rows: float, z: float) -> Estimate:
    """Give Wilson's interval."""
    centre, reach = count + z**2 / 2, z * math.sqrt(max(count * (rows - count), 0) / rows + z**2 / 4)
    low, high = (float(np.clip((centre + side * reach) / (rows + z**2), 0, 1)) for side in (-1, 1))
    return Estimate(float(count / rows), low, high)


def auc_error(by_class: Matrix) -> float:
    """Return DeLong's standard error, from each class's rows at each of the ascending scores."""
    variance = 0.0
    for own, other in (by_class, by_class[::-1]):
        variance += float(np.cov(mid_ranks(other), aweights=own, ddof=0)) / own.sum()
    return math.sqrt(variance)


def psi_estimate(counts: Vector, baseline: Sequence[float], z: float) -> Estimate:
    """Bound the population stability index by the delta method, less what noise adds to each bin."""
    rows = counts.sum()
    live, expected = np.maximum([counts / rows, baseline], _LEAST_SHARE)
    slopes = np.log(live / expected) - expected / live
    error = math.sqrt(float(np.cov(slopes, aweights=counts, ddof=0)) / rows)
    used = np.count_nonzero(counts + baseline)
    return around(psi(counts, baseline), z * error, excess=(used - 1) / rows)
