"""Further figures about a group and its reference, which the audit, Spark and the monitor all report.

To add one, write a function of the two groups' tallies, and give it a line in ``FIGURES``.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.metrics.tally import Tally, distributions
from evenscore.core.metrics.wasserstein import excess_mass


class Figure(NamedTuple):
    """``measure`` is positive where it favours the reference group, and None where it is not defined."""

    title: str
    measure: Callable[[Tally, Tally, Favorable], float | None]


def standardized_mean_difference(reference: Tally, group: Tally, favorable: Favorable) -> float | None:
    """Return the difference in mean scores, over the root of the two groups' mean variance."""
    support, *masses = distributions(reference, group)
    shares = np.array([mass / mass.sum() for mass in masses])
    means = shares @ support
    deviation = np.sqrt((shares * (support - means[:, None]) ** 2).sum(axis=1).mean())
    return float(favorable_sign(favorable) * (means[0] - means[1]) / deviation) if deviation > 0 else None


def largest_approval_gap(reference: Tally, group: Tally, favorable: Favorable) -> float:
    """Return the largest difference in approval rates over all cut-offs: the signed Kolmogorov distance."""
    gaps = np.cumsum(excess_mass(reference.scores, group.scores))
    return float(favorable_sign(favorable) * gaps[np.abs(gaps).argmax()])


FIGURES = {
    "standardized_mean_difference": Figure("Standardised mean difference", standardized_mean_difference),
    "largest_approval_gap": Figure("Largest approval gap at any cut-off", largest_approval_gap),
}


def measure_figures(reference: Tally, group: Tally, favorable: Favorable) -> dict[str, float | None]:
    return {name: figure.measure(reference, group, favorable) for name, figure in FIGURES.items()}
