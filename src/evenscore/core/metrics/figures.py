"""Further figures about a group and its reference, which the audit, Spark and the monitor all report.

Each is a function of two score distributions, so it can be taken from rows or from merged histograms.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.metrics.wasserstein import excess_mass


class Figure(NamedTuple):
    """``measure`` takes ascending scores, the reference's and the group's weight on them, and the direction.

    It returns None where the figure is not defined.
    """

    title: str
    measure: Callable[[Vector, Vector, Vector, Favorable], float | None]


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


FIGURES = {
    "standardized_mean_difference": Figure("Standardised mean difference", standardized_mean_difference),
    "largest_approval_gap": Figure("Largest approval gap at any cut-off", largest_approval_gap),
}


def measure_figures(
    support: Vector, reference_mass: Vector, group_mass: Vector, favorable: Favorable
) -> dict[str, float | None]:
    """Measure every figure in the table, by name."""
    return {
        name: figure.measure(support, reference_mass, group_mass, favorable)
        for name, figure in FIGURES.items()
    }
