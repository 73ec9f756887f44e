"""Figures that know how each row sways them, so that any difference between two gets a paired interval.

This is the delta method: a figure's error is close to the sum of its rows' influences.
"""

from dataclasses import dataclass, replace

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import effective_size, standard_error
from evenscore.core.metrics.intervals import Estimate, deviations, wilson


@dataclass(frozen=True)
class Statistic:
    """A figure, and each row's influence on it. A share knows how many people it is ``out_of``.

    ``people`` is ``Groups.people``. A figure that is made from two others takes it from either.
    """

    value: float
    influence: Vector
    out_of: float | None = None
    people: Indices | None = None

    @classmethod
    def sum_of(cls, terms: Vector, people: Indices | None = None) -> "Statistic":
        """Make a total, as a step towards a ratio."""
        return cls(float(terms.sum()), terms, people=people)

    def __add__(self, other: "Statistic") -> "Statistic":
        return self._with(other, self.value + other.value, self.influence + other.influence)

    def __sub__(self, other: "Statistic") -> "Statistic":
        return self._with(other, self.value - other.value, self.influence - other.influence)

    def __mul__(self, factor: float) -> "Statistic":
        return self._with(self, self.value * factor, self.influence * factor)

    def __truediv__(self, other: "Statistic") -> "Statistic":
        ratio = self.value / other.value
        return self._with(other, ratio, (self.influence - ratio * other.influence) / other.value)

    def _with(self, other: "Statistic", value: float, influence: Vector) -> "Statistic":
        return Statistic(value, influence, people=other.people if self.people is None else self.people)

    def share_of(self, whole: "Statistic") -> "Statistic":
        share = self / whole
        size = effective_size(whole.value, standard_error(whole.influence, share.people) ** 2)
        return replace(share, value=min(max(share.value, 0.0), 1.0), out_of=size)

    @property
    def error(self) -> float:
        return standard_error(self.influence, self.people)

    def estimate(self, level: float) -> Estimate:
        """Give Wilson's interval for a share, which stays honest for few rows, and otherwise the normal."""
        z, value, error = deviations(level), self.value, self.error
        if self.out_of is None:
            return Estimate(value, value - z * error, value + z * error)
        variance = value * (1 - value)
        return wilson(value, variance / max(error**2, 1e-300) if variance > 1e-12 else self.out_of, z)


def mean_of(values: Vector, weights: Vector, people: Indices | None = None) -> Statistic:
    return Statistic.sum_of(weights * values, people) / Statistic.sum_of(weights)
