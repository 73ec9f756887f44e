"""The Wasserstein-1 distance between two groups' scores, split by whom it favours."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Favorable, favorable_sign


@dataclass(frozen=True)
class Bias:
    """W1 in two parts: ``positive`` favours the reference group, and ``negative`` the other group."""

    positive: float
    negative: float

    @property
    def w1(self) -> float:
        return self.positive + self.negative

    @property
    def net(self) -> float:
        return self.positive - self.negative

    def parts(self) -> dict[str, float]:
        return {"w1": self.w1, "positive": self.positive, "negative": self.negative, "net": self.net}


def score_bias(
    scores: Vector, reference_weights: Vector, group_weights: Vector, favorable: Favorable
) -> Bias:
    """Measure exact W1 between two weightings of the same scores.

    >>> score_bias(np.array([1.0, 4.0, 2.0, 2.0]), np.array([1, 1, 0, 0]), np.array([0, 0, 1, 1]), "high")
    Bias(positive=1.0, negative=0.5)
    """
    # Sorting a second time is quicker than fetching the scores in the first sort's order.
    excess = excess_mass(reference_weights, group_weights)[np.argsort(scores)]
    return Bias(*map(float, bias_parts(np.sort(scores), excess, favorable)))


def bias_on_support(
    support: Vector, reference_mass: Vector, group_mass: Vector, favorable: Favorable
) -> Bias:
    """Measure W1 between two distributions on the same ascending points: sorted rows, or a histogram's grid.

    The masses need not sum to one.
    """
    return Bias(*map(float, bias_parts(support, excess_mass(reference_mass, group_mass), favorable)))


def rank_w1(everyone: Vector, reference_mass: Vector, group_mass: Vector) -> float:
    """Measure W1 between two groups' percentiles among ``everyone``. Rescaling scores cannot change it."""
    return bias_on_support(mid_ranks(everyone), reference_mass, group_mass, "high").w1


def mid_ranks(mass: Vector) -> Vector:
    """Return the share of a distribution below each of its points, counting half of the point's own mass."""
    ranks: Vector = (np.cumsum(mass) - mass / 2) / mass.sum()
    return ranks


def excess_mass(reference_mass: Vector, group_mass: Vector) -> Vector:
    """Return the group's share at each point, less the reference group's."""
    excess: Vector = group_mass / group_mass.sum() - reference_mass / reference_mass.sum()
    return excess


def bias_parts(support: Matrix, excess: Matrix, favorable: Favorable) -> tuple[Vector, Vector]:
    """Integrate ``F_group − F_reference`` along the last axis, and return the positive and negative parts.

    This is equation 2.4 of Miroshnikov et al. ``support`` ascends, and ``excess`` is from ``excess_mass``.
    """
    areas = np.cumsum(excess[..., :-1], axis=-1) * np.diff(support, axis=-1)
    above, below = np.maximum(areas, 0).sum(axis=-1), abs(np.minimum(areas, 0).sum(axis=-1))
    return (above, below) if favorable_sign(favorable) > 0 else (below, above)
