"""The linear estimate of a bias, for groups that are known only by their probabilities.

Weighting rows by their probabilities mixes the groups, which dilutes every gap between them. A regression
on the probabilities unmixes them. It is right if the probabilities are calibrated, and say nothing more about
the score once the true group is known (Chen, Kallus, Mao, Svacha and Udell, 2019).
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Attribute, Comparison, Groups, by_person, group_columns
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.decisions import approval_rates, impact_ratio
from evenscore.core.metrics.histogram import Binned
from evenscore.core.metrics.intervals import impact_error, w1_interval
from evenscore.core.metrics.tally import EVERYONE, Decisions, Tally, count_scores, occupied
from evenscore.core.metrics.wasserstein import bias_on_support, rank_w1

_FLOAT32_ROUNDING = 1e-6
_IDENTIFIED = 0.999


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


def blocks_of(attributes: Sequence[Attribute], name: str, columns: Sequence[int] = ()) -> list[list[int]]:
    """List an attribute's columns in sets whose probabilities go together.

    An intersection has a set for each known group. Give ``columns`` if they are not in the attributes' order.
    """
    if not columns:
        own = group_columns(attributes, name)
        columns = range(own.start, own.stop)
    sizes = {each.name: len(each.values) for each in attributes}
    width = next((sizes[one.parts[-1]] for one in attributes if one.name == name and one.parts), len(columns))
    return [list(columns[start : start + width]) for start in range(0, len(columns), width)]


def count_mixture(
    scores: Binned,
    membership: Matrix,
    block: list[int],
    weights: Vector,
    decisions: Decisions | None = None,
    people: Indices | None = None,
) -> Iterator[tuple[int, Tally]]:
    """Sum the products of each pair of a block's probabilities, and tally the remainder as a group."""
    regressors, columns = _regressors(membership[:, block], weights), with_remainder(block)
    weighted = regressors.T * weights
    totals = np.array([by_person(own, people) for own in weighted])
    products = np.zeros((len(columns), 2, 2 * membership.shape[1] + 1))  # Remainders count back from the end.
    products[:, 0, columns], products[:, 1, columns] = weighted @ regressors, totals @ totals.T
    for column, own in zip(block, products, strict=False):
        if own.any():
            yield column, Tally(products=own)
    if weighted[-1].any():
        sums = {"products": products[-1], "squared_weight": totals[-1] @ totals[-1]}
        yield columns[-1], count_scores(scores, weighted[-1], decisions, **sums)


class Regression:
    """Unmixes the two groups of a comparison, from the tallies of all their attribute's groups.

    ``sizes`` are the numbers of rows with known groups that would measure the gap as well: zeros if none can.
    """

    def __init__(self, tallies: Mapping[int, Tally], blocks: list[list[int]], comparison: Comparison) -> None:
        columns = [column for block in blocks for column in with_remainder(block) if column in tallies]
        self._tallies = [tallies[column] for column in columns]
        self._pair = [columns.index(comparison.reference_column), columns.index(comparison.group_column)]
        none = np.zeros((2, len(columns)))
        products, squared = np.stack(
            [one.products[:, columns] if one.products.ndim else none for one in self._tallies], axis=1
        )
        # The diagonals follow from the other sums, so rows whose group is certain need no products.
        products += np.diag([one.weight for one in self._tallies] - products.sum(axis=1))
        np.fill_diagonal(squared, [one.squared_weight for one in self._tallies])
        self._unmix = _inverse(products)[self._pair]
        self.sizes = np.zeros(2)
        if np.diag(self._unmix @ products[:, self._pair]).min() >= _IDENTIFIED:
            covariance = self._unmix @ squared @ self._unmix.T
            variances = np.diag(covariance)
            self.sizes = variances.sum() / (variances.sum() - 2 * covariance[0, 1]) / variances

    def impact_ratio(self) -> float | None:
        """Estimate the impact ratio of the decisions that were made."""
        approved, decided = (self._unmix @ [(one.approved, one.decided) for one in self._tallies]).T
        return impact_ratio(*(approved / decided).clip(0, 1)[::-1]) if decided.min() > 0 else None

    def bias(
        self, everyone: Vector, favorable: Favorable, approval_rate: float, level: float, tests: int = 1
    ) -> LinearBias:
        """Compare the two groups' scores. Ranks and approvals are taken among ``everyone``."""
        masses = np.array([one.scores for one in self._tallies])
        kept = occupied(masses.any(axis=0) + everyone)
        support, masses, everyone = self._tallies[0].support[kept], masses[:, kept], everyone[kept]
        (first, second), (mixed_first, mixed_second) = self._unmix @ masses, masses[self._pair]
        sizes, sampled = self.sizes.tolist(), (mixed_first, mixed_second)
        bias = bias_on_support(support, first, second, favorable)
        interval = w1_interval(
            support, first, second, *sizes, level=level, comparisons=tests, sampled=sampled
        )
        reference_rate, rate, mixed_rate = (
            float(np.clip(approval_rates(mass, everyone, approval_rate, favorable), 0, 1))
            for mass in (first, second, mixed_second)
        )
        error = None
        if reference_rate:  # A rate near 0 or 1 is still as noisy as the rows that the group is mixed with.
            ratios = np.array([rate, (rate + mixed_rate) / 2]) / reference_rate
            error = float(impact_error(ratios, reference_rate, *sizes).max())
        return LinearBias(
            **bias.parts(),
            **interval._asdict(),
            rank_w1=rank_w1(everyone, first, second),
            impact_ratio=impact_ratio(rate, reference_rate),
            impact_error=error,
            group_approval=rate,
            reference_approval=reference_rate,
            group_size=sizes[1],
            reference_size=sizes[0],
        )


def linear_membership(groups: Groups) -> Matrix:
    """Return ``groups.membership`` with each group's weights replaced by those of the linear estimate.

    A mean under these weights, which may be below zero, estimates the true group's. Each column keeps its
    total, and the columns of known groups are unchanged.
    """
    membership, weights = groups.membership.copy(), groups.sample_weights
    for block in (
        block for name in groups.from_probabilities for block in blocks_of(groups.attributes, name)
    ):
        regressors = _regressors(membership[:, block], weights)
        weighted = regressors.T * weights
        unmixed = _inverse(weighted @ regressors) @ weighted
        membership[:, block] = unmixed[:-1].T * membership[:, block].sum(axis=0)
    return membership


def _inverse(products: Matrix) -> Matrix:
    """Leave out the directions that hold only rounding, which is in proportion to each group's own weight."""
    weights = np.abs(products).sum(axis=1)
    roots = np.sqrt(np.where(weights > 0, weights, 1))
    scales = np.outer(roots, roots)
    return np.asarray(np.linalg.pinv(products / scales, 10 * _FLOAT32_ROUNDING, hermitian=True) / scales)


def _regressors(membership: Matrix, weights: Vector) -> Matrix:
    """Return each row's probabilities, and what they leave of 1. A row that has none is all zeros."""
    shares = np.divide(
        membership, weights[:, None], out=np.zeros(membership.shape), where=weights[:, None] > 0
    )
    rest = 1 - shares.sum(axis=1)
    return np.column_stack([shares, rest * ((rest < 1) & (np.abs(rest) > _FLOAT32_ROUNDING))])


def with_remainder(block: list[int]) -> list[int]:
    """Give the remainder a column that no group has, and that stays the same as the monitor learns groups."""
    return [*block, EVERYONE - 1 - min(block)]
