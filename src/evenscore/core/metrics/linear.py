"""The linear estimate of a bias, for groups that are known only by their probabilities.

Weighting rows by their probabilities mixes the groups, which dilutes every gap between them. A regression
on the probabilities unmixes them. It is right if the probabilities are calibrated, and say nothing more about
the score once the true group is known (Chen, Kallus, Mao, Svacha and Udell, 2019).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.decisions import approval_rates, impact_ratio
from evenscore.core.metrics.intervals import impact_error, w1_interval
from evenscore.core.metrics.wasserstein import bias_on_support, rank_w1

_ROUNDING = 1e-10  # A direction with less than this share of the largest sum of squares holds only rounding.
_IDENTIFIED = 0.999


@dataclass(frozen=True)
class Regression:
    """Sums of products of one attribute's ``Groups.regressors``, times the rows' weights and their squares.

    Without sample weights the two are the same matrix. They add up across parts of a table.
    """

    products: Matrix
    squared_products: Matrix

    @classmethod
    def of(cls, regressors: Matrix, weights: Vector) -> "Regression":
        weighted = regressors * weights[:, None]
        return cls(weighted.T @ regressors, weighted.T @ weighted)

    def __add__(self, other: "Regression") -> "Regression":
        return Regression(self.products + other.products, self.squared_products + other.squared_products)

    @cached_property
    def _inverse(self) -> Matrix:
        return np.asarray(np.linalg.pinv(self.products, _ROUNDING, hermitian=True), float)

    def unmix(self, sums: Matrix) -> Matrix:
        """Turn each regressor's weighted sum of anything into the estimate of its mean in each true group.

        A row of ``sums`` that is a histogram becomes a distribution, in which a share may be below zero.
        """
        means: Matrix = self._inverse @ sums
        return means

    def sizes(self, reference: int, group: int) -> Vector:
        """Return how many rows with known groups would measure the gap as well, or zeros if none can."""
        pair = [reference, group]
        if np.diag(self._inverse @ self.products)[pair].min() < _IDENTIFIED:
            return np.zeros(2)
        covariance = self._inverse[pair] @ self.squared_products @ self._inverse[:, pair]
        variances = np.diag(covariance)
        sizes: Vector = variances.sum() / (variances.sum() - 2 * covariance[0, 1]) / variances
        return sizes


class LinearBias(Struct, frozen=True, kw_only=True):
    """A comparison by the linear estimate. The fields mean what they do for the weighted one.

    ``impact_error`` is the standard error of ``impact_ratio``. ``group_size`` and ``reference_size`` are the
    numbers of rows with known groups that would tell as much.
    """

    w1: float
    positive: float
    negative: float
    net: float
    low: float
    high: float
    noise: float
    rank_w1: float
    impact_ratio: float | None
    impact_error: float | None
    group_approval: float
    reference_approval: float
    group_size: float
    reference_size: float


def linear_bias(
    support: Vector,
    masses: Matrix,
    regression: Regression,
    reference: int,
    group: int,
    *,
    everyone: Vector,
    favorable: Favorable,
    approval_rate: float,
    min_group_size: int,
    level: float = 0.95,
    comparisons: int = 1,
) -> LinearBias | None:
    """Compare two groups from ``masses``: a weighted histogram on ``support`` for each regressor.

    Return None if the probabilities are worth fewer than ``min_group_size`` rows with known groups.
    """
    reference_size, group_size = regression.sizes(reference, group).tolist()
    if round(min(reference_size, group_size)) < min_group_size:
        return None
    first, second = regression.unmix(masses)[[reference, group]]
    bias = bias_on_support(support, first, second, favorable)
    mixed = masses[reference], masses[group]
    low, high, noise = w1_interval(
        support,
        first,
        second,
        reference_size,
        group_size,
        level=level,
        comparisons=comparisons,
        sampled=mixed,
    )
    reference_rate, rate, mixed_rate = (
        float(np.clip(approval_rates(mass, everyone, approval_rate, favorable), 0, 1))
        for mass in (first, second, masses[group])
    )
    error = None
    if reference_rate:  # A rate near 0 or 1 is still as noisy as the rows that the group is mixed with.
        ratios = np.array([rate, (rate + mixed_rate) / 2]) / reference_rate
        error = float(impact_error(ratios, reference_rate, reference_size, group_size).max())
    return LinearBias(
        w1=bias.w1,
        positive=bias.positive,
        negative=bias.negative,
        net=bias.net,
        low=low,
        high=high,
        noise=noise,
        rank_w1=rank_w1(everyone, first, second),
        impact_ratio=impact_ratio(rate, reference_rate),
        impact_error=error,
        group_approval=rate,
        reference_approval=reference_rate,
        group_size=group_size,
        reference_size=reference_size,
    )


def linear_membership(groups: Groups) -> Matrix:
    """Return ``groups.membership`` with each group's weights replaced by those of the linear estimate.

    A mean under these weights, which may be below zero, estimates the true group's. Each column keeps its
    total, and the columns of known groups are unchanged.
    """
    membership = groups.membership.copy()
    for name in groups.from_probabilities:
        regressors, own = groups.regressors(name), membership[:, groups.columns(name)]
        weighted = regressors.T * groups.sample_weights
        own[:] = Regression.of(regressors, groups.sample_weights).unmix(weighted)[: own.shape[1]].T * own.sum(
            0
        )
    return membership
