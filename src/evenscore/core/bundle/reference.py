"""What the monitor compares live traffic with: the fit's bias, scores and drivers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.names import fold_name, meaning
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError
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
    """A group's W1 at the fit, the W1 that should raise an alert, and each driver's explanation."""

    attribute: str
    group: str
    w1: float
    limit: float
    explanations: tuple[float, ...]


class GroupBaseline(Struct, frozen=True):
    """A group's effective size and mean score at the fit, and for each driver its share in each bin."""

    attribute: str
    group: str
    size: float
    mean: float
    shares: tuple[tuple[float, ...], ...]


class Reference(Struct, frozen=True, omit_defaults=True):
    """``score_range`` is what the monitor's histograms span. ``score_shares`` is for ``score_bins``.

    ``groups`` leaves out those below the minimum size, and is empty in bundle formats 1 and 2.
    """

    score_range: tuple[float, float]
    score_bins: NumericBins
    score_shares: tuple[float, ...]
    baselines: tuple[Baseline, ...]
    drivers: tuple[DriftBaseline, ...]
    groups: tuple[GroupBaseline, ...] = ()

    def group(self, attribute: str, group: str) -> GroupBaseline | None:
        wanted = fold_name(attribute), meaning(group)
        found = (one for one in self.groups if (fold_name(one.attribute), meaning(one.group)) == wanted)
        return next(found, None)


def measure_reference(
    scorer: Scorer, rows: Rows, groups: Groups, *, drivers: Sequence[int], seed: int = 0
) -> Reference:
    """Describe the rows of a fit as the scorer serves them. ``drivers`` are columns, most important first.

    A group's limit is the highest of three: its baseline plus a quarter; its baseline plus a tenth of the
    scores' standard deviation, so that a baseline near zero leaves room; and the baseline's upper confidence
    bound, since few rows may understate the W1 that unchanged traffic has.
    """
    scores = scorer.score(rows)
    background = rows.take(np.random.default_rng(seed).permutation(len(rows))[:_BACKGROUND_ROWS])
    watched = _watched_columns(scorer, background, list(map(int, drivers)))
    measured = tuple(_measure_driver(scorer, rows.values, column, background) for column in watched)
    binned = [driver.bins(rows.values[:, driver.column]) for driver in measured]
    explainers = [np.take(driver.dependence, bins) for driver, bins in zip(measured, binned, strict=True)]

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
    by_group = tuple(_group_baselines(scores.score, binned, groups))
    return Reference(
        (low, high), score_bins, _shares(score_bins(scores.score)), tuple(baselines), measured, by_group
    )


def _watched_columns(scorer: Scorer, background: Rows, drivers: list[int]) -> list[int]:
    """Fill any room with the features that move the score most, since one may come to drive a gap later."""
    scores, moves = scorer.mitigated(background), {}
    for column in range(background.values.shape[1]) if len(drivers) < MAX_DRIVERS else ():
        if column not in drivers:
            shuffled = background.values.copy()
            shuffled[:, column] = np.roll(shuffled[:, column], 1)
            moves[column] = np.abs(scorer.mitigated(Rows(shuffled, background.unseen)) - scores).mean()
    others = sorted((column for column in moves if moves[column] > 0), key=lambda column: -moves[column])
    return [*drivers, *others][:MAX_DRIVERS]


def _group_baselines(
    scores: Vector, binned: Sequence[NDArray[np.uint8]], groups: Groups
) -> Iterator[GroupBaseline]:
    names = {}
    for pair in groups.sufficient:
        names[pair.reference_column] = pair.attribute, pair.reference
        names[pair.group_column] = pair.attribute, pair.group
    for column, (attribute, group) in names.items():
        weights, size = groups.membership[:, column], float(groups.effective_sizes[column])
        shares = tuple(_shares(bins, weights) for bins in binned)
        yield GroupBaseline(attribute, group, size, float(np.average(scores, weights=weights)), shares)


def _measure_driver(scorer: Scorer, values: Matrix, column: int, background: Rows) -> DriftBaseline:
    feature, observed = scorer.model.features[column], values[:, column]
    bins = (
        _numeric_bins(observed)
        if feature.categories is None
        else _category_bins(observed, len(feature.categories))
    )
    binned = bins(observed)

    def mean_score(tried: Vector) -> float:
        changed = background.values.copy()
        changed[:, column] = np.resize(tried, len(background))
        return float(scorer.mitigated(Rows(changed, background.unseen)).mean())

    # A bin that no row fell in has no values to try, and is taken to have the average effect.
    dependence = np.full(BINS, scorer.mitigated(background).mean())
    if not scorer.model.remote:  # But a feed may break later, so ask what a missing value would do.
        with suppress(InputError):  # The model takes none.
            dependence[MISSING] = np.nan_to_num(mean_score(np.array([np.nan])), nan=dependence[MISSING])
    for index in np.unique(binned):
        dependence[index] = mean_score(observed[binned == index])
    return DriftBaseline(feature.name, column, bins, _shares(binned), tuple(dependence.tolist()))


def _shares(binned: NDArray[np.uint8], weights: Vector | None = None) -> tuple[float, ...]:
    counts = np.bincount(binned, weights, BINS)
    return tuple((counts / counts.sum()).tolist())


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
