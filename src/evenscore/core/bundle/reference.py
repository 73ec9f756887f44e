"""What the monitor compares live traffic with: the held-out rows' bias, scores and drivers."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Rows
from evenscore.core.metrics.intervals import w1_interval
from evenscore.core.metrics.wasserstein import score_bias
from evenscore.core.policy.scorer import Scorer

MAX_DRIVERS = 16
BINS = 32
MISSING, UNSEEN, FIRST_VALUE = 0, 1, 2
"""The first two bins are for missing values and unseen categories. The values follow."""

_DECILES = np.linspace(0.1, 0.9, 9)
_BACKGROUND_ROWS = 200
_LIMIT_LEVEL = 0.998  # The true W1 is above this upper bound for one bundle in a thousand.


class NumericBins(Struct, frozen=True, tag="numeric"):
    """Intervals between ``edges``, each closed above."""

    edges: tuple[float, ...]

    def __call__(self, values: Vector) -> NDArray[np.uint8]:
        # With so few edges, comparing with all of them is several times faster than a binary search.
        below = np.less.outer(self.edges, np.ascontiguousarray(values)).view(np.uint8)
        bins: NDArray[np.uint8] = below.sum(axis=0, dtype=np.uint8, initial=FIRST_VALUE)
        bins[np.isnan(values)] = MISSING
        return bins


class CategoryBins(Struct, frozen=True, dict=True, tag="category"):
    """The bin of each category's code. The rarest categories may share one."""

    bins: tuple[int, ...]

    @cached_property
    def _lookup(self) -> NDArray[np.uint8]:
        return np.array([*self.bins, MISSING, UNSEEN], dtype=np.uint8)

    def __call__(self, values: Vector) -> NDArray[np.uint8]:
        return self._lookup[np.where(np.isnan(values), -2, np.maximum(values, -1)).astype(np.intp)]


class DriftBaseline(Struct, frozen=True):
    """For each bin of a bias driver, its share of the rows and the served score's partial dependence."""

    name: str
    column: int
    bins: NumericBins | CategoryBins
    shares: tuple[float, ...]
    dependence: tuple[float, ...]


class Baseline(Struct, frozen=True):
    """A group's W1 on held-out rows, the W1 that should raise an alert, and each driver's explanation."""

    attribute: str
    group: str
    w1: float
    limit: float
    explanations: tuple[float, ...]


class Reference(Struct, frozen=True):
    """``score_range`` is what the monitor's histograms span. ``score_shares`` is for ``score_bins``."""

    score_range: tuple[float, float]
    score_bins: NumericBins
    score_shares: tuple[float, ...]
    baselines: tuple[Baseline, ...]
    drivers: tuple[DriftBaseline, ...]


def measure_reference(
    scorer: Scorer, rows: Rows, groups: Groups, *, drivers: Sequence[int], seed: int = 0
) -> Reference:
    """Describe held-out rows as the scorer serves them. ``drivers`` are columns, most important first.

    A group's limit is the highest of three: its baseline plus a quarter; its baseline plus a tenth of the
    scores' standard deviation, so that a baseline near zero leaves room; and the baseline's upper confidence
    bound, since few rows may understate the W1 that unchanged traffic has.
    """
    scores = scorer.score(rows)
    background = rows.take(np.random.default_rng(seed).permutation(len(rows))[:_BACKGROUND_ROWS])
    measured = tuple(
        _measure_driver(scorer, rows.values, int(column), background) for column in drivers[:MAX_DRIVERS]
    )
    explainers = [
        np.take(driver.dependence, driver.bins(rows.values[:, driver.column])) for driver in measured
    ]

    baselines, order = [], np.argsort(scores.score)
    for comparison in groups.comparisons:
        reference_weights, group_weights = groups.weights(comparison)
        if reference_weights.any() and group_weights.any():
            w1, *explanations = (
                score_bias(values, reference_weights, group_weights, scorer.favorable).w1
                for values in (scores.score, *explainers)
            )
            masses = reference_weights[order], group_weights[order]
            sizes = groups.effective_sizes[[comparison.reference_column, comparison.group_column]]
            bound = w1_interval(scores.score[order], *masses, *sizes, level=_LIMIT_LEVEL).high
            limit = max(w1 + w1 / 4, w1 + float(scores.score.std()) / 10, bound)
            baselines.append(Baseline(comparison.attribute, comparison.group, w1, limit, tuple(explanations)))

    low, high = 0.0, 1.0
    if scorer.model.link != "logit":
        both = np.concatenate([scores.score, scores.original_score])
        room = float(np.ptp(both)) / 2 or 1.0
        low, high = float(both.min()) - room, float(both.max()) + room
    score_bins = _numeric_bins(scores.score)
    return Reference((low, high), score_bins, _shares(score_bins(scores.score)), tuple(baselines), measured)


def _measure_driver(scorer: Scorer, values: Matrix, column: int, background: Rows) -> DriftBaseline:
    feature, observed = scorer.model.features[column], values[:, column]
    bins = (
        _numeric_bins(observed)
        if feature.categories is None
        else _category_bins(observed, len(feature.categories))
    )
    binned = bins(observed)

    # A bin that no row fell in has no values to try, and is taken to have the average effect.
    dependence = np.full(BINS, scorer.mitigated(background).mean())
    for index in np.unique(binned):
        changed = background.values.copy()
        changed[:, column] = np.resize(observed[binned == index], len(background))
        dependence[index] = scorer.mitigated(Rows(changed, background.unseen)).mean()
    return DriftBaseline(feature.name, column, bins, _shares(binned), tuple(dependence.tolist()))


def _shares(binned: NDArray[np.uint8]) -> tuple[float, ...]:
    return tuple((np.bincount(binned, minlength=BINS) / len(binned)).tolist())


def _numeric_bins(values: Vector) -> NumericBins:
    """Cut at the deciles of the rows and of the distinct values, which resolve a mostly constant column."""
    known = values[np.isfinite(values)]
    if not len(known):
        return NumericBins(())
    edges = [np.quantile(sample, _DECILES, method="lower") for sample in (known, np.unique(known))]
    return NumericBins(tuple(np.unique(edges).tolist()))


def _category_bins(codes: Vector, categories: int) -> CategoryBins:
    counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=categories)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return CategoryBins(tuple(np.minimum(FIRST_VALUE + ranks, BINS - 1).tolist()))
