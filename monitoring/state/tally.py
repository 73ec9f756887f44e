"""Sums over rows, from which every figure follows. They add across time, partitions and replicas."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.data.groups import effective_size
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.performance import row_losses
from evenscore.monitoring.settings import BundleSettings
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records

EVERYONE = -1
"""Stands for all of a bundle's rows, where a group's column is expected."""

_CALIBRATION_BANDS = 10
_NOTHING: Vector = np.zeros(())


class BucketTally(Struct, frozen=True, kw_only=True):
    """Weighted sums for one group. An array that was never filled is a scalar zero, which adds to any."""

    weight: float = 0.0
    squared_weight: float = 0.0
    grouped: float = 0.0
    labelled: float = 0.0

    scores: Vector = _NOTHING
    original_scores: Vector = _NOTHING
    score_bins: Vector = _NOTHING
    driver_bins: Matrix = _NOTHING
    products: Vector = _NOTHING

    decided: float = 0.0
    approved: float = 0.0
    screened: float = 0.0
    flagged: float = 0.0
    overridden: float = 0.0

    loss: float = 0.0
    residuals: Vector = _NOTHING
    scores_of_positives: Vector = _NOTHING
    scores_of_negatives: Vector = _NOTHING

    def __add__(self, other: "BucketTally") -> "BucketTally":
        return total([self, other])

    @property
    def size(self) -> float:
        """Return the effective number of rows, which is the count when groups are certain."""
        return effective_size(self.weight, self.squared_weight)


def total(tallies: list[BucketTally]) -> BucketTally:
    sums: Iterator[Any] = map(_sum, zip(*map(msgspec.structs.astuple, tallies), strict=True))
    return BucketTally(**dict(zip(BucketTally.__struct_fields__, sums, strict=True)))


def _sum(values: tuple[Any, ...]) -> Any:
    if not isinstance(values[0], np.ndarray):
        return sum(values)
    first, *others = [value for value in values if value is not _NOTHING] or [_NOTHING]
    summed = first.copy() if others else first
    for other in others:
        summed += other
    return summed


Counter: TypeAlias = Callable[[Records, BundleSettings], Iterator[tuple[int, BucketTally]]]
"""Counts one side of some rows. Each side is counted once, when what it needs has arrived."""


def count_scores(rows: Records, settings: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    score_bins = _NOTHING
    if reference := settings.reference:
        score_bins = weighted_counts(reference.score_bins(rows["score"]).astype(np.intp), None, BINS)
    yield EVERYONE, BucketTally(weight=rows.count, score_bins=score_bins, driver_bins=_driver_bins(rows))


def count_labels(rows: Records, _: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    yield EVERYONE, BucketTally(labelled=int(np.count_nonzero(np.isfinite(rows["label"]))))


def count_groups(rows: Records, settings: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    yield EVERYONE, BucketTally(grouped=int(np.count_nonzero(rows["grouped"])))
    for column, members, weights in _by_group(rows):
        tally = BucketTally(
            weight=weights.sum(),
            squared_weight=float(weights @ weights),
            scores=_histogram(members["score"], weights, settings),
            original_scores=_histogram(members["original_score"], weights, settings),
            driver_bins=_driver_bins(members, None if (weights == 1).all() else weights),
            decided=weights @ (members["approved"] != NOT_GIVEN),
            approved=weights @ (members["approved"] == 1),
            screened=weights @ (members["flagged"] != NOT_GIVEN),
            flagged=weights @ (members["flagged"] == 1),
            overridden=weights @ (members["overridden"] == 1),
        )
        yield column, tally


def count_outcomes(rows: Records, settings: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    if not (labelled := np.isfinite(rows["label"])).any():
        return
    band_edges = np.linspace(*settings.score_range, _CALIBRATION_BANDS + 1)[1:-1]
    for column, members, weights in _by_group(rows.take(np.flatnonzero(labelled))):
        scores, labels = members["score"], members["label"]
        losses = row_losses(scores, labels, probabilities=settings.probabilities)
        positives, negatives = _NOTHING, _NOTHING
        if settings.probabilities:
            positives = _histogram(scores, weights * labels, settings)
            negatives = _histogram(scores, weights * (1 - labels), settings)
        tally = BucketTally(
            labelled=weights.sum(),
            loss=float(weights @ losses),
            residuals=weighted_counts(
                np.digitize(scores, band_edges), weights * (scores - labels), _CALIBRATION_BANDS
            ),
            scores_of_positives=positives,
            scores_of_negatives=negatives,
        )
        yield column, tally


def _by_group(rows: Records) -> Iterator[tuple[int, Records, Vector]]:
    belongs = rows["membership"] > 0
    for column in np.flatnonzero(belongs.any(axis=1)).tolist():
        members = np.flatnonzero(belongs[column])
        yield column, rows.take(members), rows["membership"][column].take(members).astype(float)


def _histogram(scores: Vector, weights: Vector, settings: BundleSettings) -> Vector:
    if not (given := np.isfinite(scores)).all():
        scores, weights = scores[given], weights[given]
    return settings.histogram(scores, weights) if len(scores) else _NOTHING


def _driver_bins(rows: Records, weights: Vector | None = None) -> Matrix:
    """Count the drivers' bins two at a time, which halves the passes over the rows."""
    if not (given := rows["has_drivers"]).any():
        return _NOTHING
    bins = rows["drivers"]
    if not given.all():
        bins, weights = bins[:, given], None if weights is None else weights[given]
    half = (len(bins) + 1) // 2  # The middle one of an odd number is in both halves.
    pairs = bins[:half] * np.uint16(BINS) + bins[-half:]
    tables = np.reshape([weighted_counts(pair, weights, BINS**2) for pair in pairs], (half, BINS, BINS))
    counts = np.empty((len(bins), BINS))
    counts[:half], counts[-half:] = tables.sum(axis=2), tables.sum(axis=1)
    return counts
