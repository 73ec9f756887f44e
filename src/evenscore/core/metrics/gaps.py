"""Two customary measures of the gap between groups. A positive figure favours the reference group."""

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.metrics.wasserstein import excess_mass


def standardized_mean_difference(
    support: Vector, reference_mass: Vector, group_mass: Vector, favorable: Favorable
) -> float | None:
    """Return the difference in mean scores, over the root of the two groups' mean variance."""
    shares = np.array([mass / mass.sum() for mass in (reference_mass, group_mass)])
    means = shares @ support
    deviation = np.sqrt((shares * (support - means[:, None]) ** 2).sum(axis=1).mean())
    return float(favorable_sign(favorable) * (means[0] - means[1]) / deviation) if deviation > 0 else None


def largest_approval_gap(
    _: Vector, reference_mass: Vector, group_mass: Vector, favorable: Favorable
) -> float:
    """Return the largest difference in approval rates over all cut-offs: the signed Kolmogorov distance."""
    gaps = np.cumsum(excess_mass(reference_mass, group_mass))
    return float(favorable_sign(favorable) * gaps[np.abs(gaps).argmax()])
