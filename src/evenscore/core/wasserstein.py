"""The Wasserstein-1 distance between two groups' scores, split by whom it favours."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.schema import Favorable, favorable_sign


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


def bias_on_support(
    support: Vector, reference_mass: Vector, group_mass: Vector, favorable: Favorable
) -> Bias:
    """Integrate ``F_group − F_reference`` for two distributions on the same ascending points.

    The points may be sorted rows or a histogram's grid. The masses need not sum to one.
    """
    positive, negative = bias_parts(support, reference_mass, group_mass, favorable)
    return Bias(float(positive), float(negative))


def bias_parts(
    support: Matrix, reference_mass: Matrix, group_mass: Matrix, favorable: Favorable
) -> tuple[Vector, Vector]:
    """Do as ``bias_on_support`` does along the last axis, and return the positive and the negative parts."""
    gap = group_mass / group_mass.sum(axis=-1, keepdims=True)
    gap -= reference_mass / reference_mass.sum(axis=-1, keepdims=True)
    areas = np.cumsum(gap, axis=-1, out=gap)[..., :-1]
    areas *= np.diff(support, axis=-1)
    above, below = np.maximum(areas, 0).sum(axis=-1), abs(np.minimum(areas, 0).sum(axis=-1))
    return (above, below) if favorable_sign(favorable) > 0 else (below, above)


def score_bias(
    scores: Vector, reference_weights: Vector, group_weights: Vector, favorable: Favorable
) -> Bias:
    """Measure exact W1 between two weightings of the same scores."""
    order = np.argsort(scores)
    return bias_on_support(scores[order], reference_weights[order], group_weights[order], favorable)
