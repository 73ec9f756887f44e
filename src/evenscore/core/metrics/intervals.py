"""Confidence intervals and tests. ``z`` is a number of standard errors, and a size is a number of people."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.metrics.wasserstein import mid_ranks

_POINTS = 48
_DRAWS = 4000
_SPARE_DRAWS = 16
_CLEAR_GAP = 3.0  # A gap counts as real only for its part beyond this many standard errors.
_LEAST_SHARE = 1e-3  # What an empty bin is taken to hold, which keeps drift finite.
_normal_quantile = NormalDist().inv_cdf


class Estimate(Struct, frozen=True):
    """A figure with the ends of its confidence interval."""

    value: float
    low: float
    high: float


def deviations(level: float, tests: int = 1) -> float:
    """Return the standard errors on each side of intervals that hold together, by Bonferroni's rule."""
    return _normal_quantile(1 - (1 - level) / 2 / tests)


def around(value: float, reach: float, *, most: float = math.inf, excess: float = 0.0) -> Estimate:
    """Bound a figure that cannot be negative, and that noise alone raises by up to ``excess``."""
    return Estimate(float(value), float(max(value - excess - reach, 0)), float(min(value + reach, most)))


def mean_and_variance(values: Vector, weights: Vector) -> tuple[float, float]:
    mean = float(weights @ values / weights.sum())
    return mean, float(weights @ (values - mean) ** 2 / weights.sum())


def wilson(share: float, size: float, z: float) -> Estimate:
    """Give Wilson's interval for a share, which stays honest for few people."""
    pull = z**2 / size
    reach = math.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return Estimate(float(share), float(max(low, 0)), float(min(high, 1)))


def impact_error(
    ratio: Vector | float,
    reference_rate: Vector | float,
    reference_size: Vector | float,
    size: Vector | float,
) -> Vector:
    """Return the standard error of a group's approval rate over its reference's, by the delta method."""
    rate = ratio * reference_rate
    variance = rate * (1 - rate) / size + ratio**2 * reference_rate * (1 - reference_rate) / reference_size
    error: Vector = np.sqrt(np.maximum(variance, 0.0)) / reference_rate
    return error


def equal_rates_p_value(rates: Vector, sizes: Vector) -> float:
    """Return the chance of so wide a gap between two approval rates, if the true rates are equal.

    This is the two-sided likelihood-ratio test with Yates's correction, which stays close to Fisher's exact
    test for small groups, and takes effective sizes that are not whole numbers.
    """
    observed = np.array([rates, 1 - rates]).clip(0) * sizes
    expected = np.outer(observed.sum(axis=1), sizes) / sizes.sum()
    observed += (expected - observed).clip(-0.5, 0.5)
    present = observed > 0
    half_statistic = observed[present] @ np.log(observed[present] / expected[present])
    return math.erfc(math.sqrt(max(half_statistic, 0.0)))


def auc_error(negatives: Vector, positives: Vector) -> float:
    """Return DeLong's standard error, from each class's rows at each of the ascending scores."""
    pairs = (negatives, positives), (positives, negatives)
    return math.sqrt(sum(np.cov(mid_ranks(other), aweights=own, ddof=0) / own.sum() for own, other in pairs))


def drift(counts: Vector, baseline: Sequence[float], z: float = 0.0) -> Estimate:
    """Give the population stability index of binned rows, ``Σ (live − baseline) · ln(live / baseline)``.

    Its bounds are by the delta method, less what noise adds to each bin.
    """
    rows = counts.sum()
    live, expected = np.maximum([counts / rows, baseline], _LEAST_SHARE)
    logs = np.log(live / expected)
    slopes = logs - expected / live
    error = math.sqrt(counts @ (slopes - counts @ slopes / rows) ** 2) / rows
    return around(
        (live - expected) @ logs, z * error, excess=(np.count_nonzero(counts + baseline) - 1) / rows
    )


class Interval(NamedTuple):
    """Confidence bounds for W1, and the W1 that two samples of one population would show on average."""

    low: float
    high: float
    noise: float


def w1_interval(
    support: Vector,
    reference_mass: Vector,
    group_mass: Vector,
    reference_size: float,
    group_size: float,
    *,
    level: float = 0.95,
    comparisons: int = 1,
    sampled: tuple[Vector, Vector] | None = None,
) -> Interval:
    """Bound the true W1 between two distributions on the same ascending points.

    The measured gap between two distribution functions is the true gap plus a Gaussian process, and W1 is
    the area of that gap. Where the true gap is near zero, noise can only add area. So an ordinary bootstrap
    interval never reaches zero, and these bounds allow for that.

    The sizes are effective numbers of rows. Each bound is wrong with probability ``(1 − level) / 2`` or
    less, for large samples. The same input always gives the same bounds. With a number of
    ``comparisons``, that many such intervals hold together. If the masses were estimated from mixtures of the
    groups, give those as ``sampled``, since the noise is theirs.
    """
    sizes = np.array([reference_size, group_size])
    cdfs = _cdfs((reference_mass, group_mass))
    observed = cdfs if sampled is None else _cdfs(sampled)
    pooled = (sizes @ observed / sizes.sum()).clip(0, 1)
    steps = np.diff(support)
    w1 = float(np.abs(cdfs[1] - cdfs[0]) @ steps)

    spread = np.sqrt(pooled * (1 - pooled))
    total_spread = float(spread @ steps)
    if total_spread == 0:
        return Interval(w1, w1, 0.0)
    noise = float(total_spread * np.sqrt(2 / np.pi * (1 / sizes).sum()))

    # Integrate on a few points, each of which stands for an equal share of the noise.
    shares = (np.arange(_POINTS) + 0.5) / _POINTS
    points = np.searchsorted(np.cumsum(spread * steps), shares * total_spread)
    cdfs, pooled, widths = cdfs[:, points], pooled[points], total_spread / _POINTS / spread[points]

    tail = (1 - level) / 2
    deviations = _normal_quantile(1 - tail / comparisons)
    below, above = _margins(cdfs[1] - cdfs[0], cdfs, sizes, widths, tail, deviations)
    # A small sample of skewed scores understates its own variance just when it overstates the gap. As in
    # Wilson's interval, take the variance also from distributions that are only as far apart as the bound.
    closer = cdfs + (pooled - cdfs) * (below / w1 if w1 > below else 1.0)
    noisy = closer if sampled is None else observed[:, points]
    below, above = map(
        max, (below, above), _margins(closer[1] - closer[0], noisy, sizes, widths, tail, deviations)
    )
    # It also understates the gap when it misses a long tail. Hall's correction for skewness allows for that.
    skewness = _skewness(support, sampled or (reference_mass, group_mass), sizes)
    above *= 1 + abs(skewness) * (2 * deviations**2 + 1) / (6 * deviations)
    return Interval(max(w1 - below, 0.0), w1 + above, noise)


def _cdfs(masses: tuple[Vector, Vector]) -> Matrix:
    return np.stack([np.cumsum(mass[:-1]) / mass.sum() for mass in masses])


def _skewness(support: Vector, masses: tuple[Vector, Vector], sizes: Vector) -> float:
    """Return the skewness of the difference between the two samples' means."""
    variance = third_moment = 0.0
    for sign, mass, size in zip((1, -1), masses, sizes, strict=True):
        shares = mass / mass.sum()
        offsets = (support - shares @ support) / np.ptp(support)
        squares = shares * offsets**2
        variance += squares.sum() / size
        third_moment += sign * (squares @ offsets) / size**2
    return float(third_moment / variance**1.5) if variance > 1e-24 else 0.0


def _margins(
    gap: Vector, cdfs: Matrix, sizes: Vector, widths: Vector, tail: float, deviations: float
) -> tuple[float, float]:
    """Return how much sampling may add to the area between two distribution functions, and take from it."""
    covariance = sum(
        (np.minimum.outer(cdf, cdf) - np.outer(cdf, cdf)) / size
        for cdf, size in zip(cdfs.clip(0, 1), sizes, strict=True)
    )
    variances, directions = np.linalg.eigh(covariance)
    unclear = _CLEAR_GAP * np.sqrt(np.diag(covariance).clip(0))
    added = _added_area(
        gap - gap.clip(-unclear, unclear), directions * np.sqrt(variances.clip(0)), widths, tail
    )
    # Sampling can take most from a gap that has one sign, whose area is a difference of means.
    error = float(np.sqrt(max(float(widths @ covariance @ widths), 0.0)))
    # Nor can the area grow faster than that with the noise, which bounds tails too thin to simulate.
    further = (deviations - _normal_quantile(1 - tail)) * error
    return added + further, deviations * error


def _added_area(gap: Vector, loadings: Matrix, widths: Vector, tail: float) -> float:
    """Return what noise adds to the area of a gap, in all but a share ``tail`` of the draws."""
    # Single precision is twice as quick, and enough to find the few draws that are worth measuring.
    gaps = np.column_stack([loadings, gap]).astype(np.float32) @ _rough_draws()
    rough = (widths / widths.max()).astype(np.float32) @ np.abs(gaps, out=gaps)
    count = min(_SPARE_DRAWS * (int(tail * _DRAWS) // _SPARE_DRAWS + 2), _DRAWS)
    draws = _normal_draws()[np.argpartition(rough, -count)[-count:]]
    added = np.abs(draws @ loadings.T + gap) @ widths - np.abs(gap) @ widths
    return float(np.quantile(np.append(np.full(_DRAWS - count, added.min()), added), 1 - tail))


@cache
def _rough_draws() -> NDArray[np.float32]:
    """Give the draws as columns. Each ends in a 1, so that one product scales the noise and adds the gap."""
    return np.ascontiguousarray(np.vstack([_normal_draws().T, np.ones(_DRAWS)]), np.float32)


@cache
def _normal_draws() -> Matrix:
    """Make a fixed Latin hypercube of normal values, whose tails are truer than a random sample's."""
    quantiles = np.array([_normal_quantile((draw + 0.5) / _DRAWS) for draw in range(_DRAWS)])
    return np.random.default_rng(0).permuted(np.tile(quantiles[:, None], _POINTS), axis=0)
