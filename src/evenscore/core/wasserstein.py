"""The Wasserstein-1 distance between two groups' scores, split by whom it favours."""

from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector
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
    gap = np.cumsum(group_mass / group_mass.sum() - reference_mass / reference_mass.sum())[:-1]
    areas = favorable_sign(favorable) * gap * np.diff(support)
    return Bias(float(np.maximum(areas, 0).sum()), float(np.maximum(-areas, 0).sum()))


def score_bias(
    scores: Vector, reference_weights: Vector, group_weights: Vector, favorable: Favorable
) -> Bias:
    """Measure exact W1 between two weightings of the same scores."""
    order = np.argsort(scores)
    return bias_on_support(scores[order], reference_weights[order], group_weights[order], favorable)
