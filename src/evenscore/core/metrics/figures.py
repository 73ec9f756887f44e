"""Further figures about a group and its reference, which the audit, Spark and the monitor all report.

Each is a function of two score distributions, so it can be taken from rows or from merged histograms.
"""

from collections.abc import Callable
from typing import NamedTuple

from evenscore.core.arrays import Vector
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.gaps import largest_approval_gap, standardized_mean_difference


class Figure(NamedTuple):
    """``measure`` takes ascending scores, the reference's and the group's weight on them, and the direction.

    It returns None where the figure is not defined.
    """

    title: str
    measure: Callable[[Vector, Vector, Vector, Favorable], float | None]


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
