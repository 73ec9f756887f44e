"""Sums over rows, from which every figure follows. They add across time, partitions and replicas."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.data.weights import effective_size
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
    sums: Iterator[Any] = map(sum, zip(*map(msgspec.structs.astuple, tallies), strict=True))
    return BucketTally(**dict(zip(BucketTally.__struct_fields__, sums, strict=True)))


Counter: TypeAlias = Callable[[Records, BundleSettings], Iterator[tuple[int, BucketTally]]]
"""Counts one side of some rows. Each side is counted once, when what it needs has arrived."""


def count_scores(rows: Records, settings: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    weights, reference = np.ones(len(rows)), settings.reference
    score_bins = _NOTHING
    if reference:
        score_bins = weighted_counts(reference.score_bins(rows["score"]).astype(np.intp), weights, BINS)
    yield (
        EVERYONE,
        BucketTally(
            weight=len(rows), score_bins=score_bins, driver_bins=_driver_bins(rows, weights, settings)
        ),
    )


def count_labels(rows: Records, _: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    yield EVERYONE, BucketTally(labelled=np.isfinite(rows["label"]).sum())


def count_groups(rows: Records, settings: BundleSettings) -> Iterator[tuple[int, BucketTally]]:
    yield EVERYONE, BucketTally(grouped=rows["grouped"].sum())
    for column, members, weights in _by_group(rows):
        tally = BucketTally(
            weight=weights.sum(),
            squared_weight=float(weights @ weights),
            scores=_histogram(members["score"], weights, settings),
            original_scores=_histogram(members["original_score"], weights, settings),
            driver_bins=_driver_bins(members, weights, settings),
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
    for column, members, weights in _by_group(rows[labelled]):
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
    membership = np.ascontiguousarray(rows["membership"])
    for column in np.flatnonzero(np.ones(len(rows), np.float32) @ membership).tolist():
        members = np.flatnonzero(membership[:, column] > 0)
        yield column, rows.take(members), membership[members, column].astype(float)


def _histogram(scores: Vector, weights: Vector, settings: BundleSettings) -> Vector:
    if not (given := np.isfinite(scores)).all():
        scores, weights = scores[given], weights[given]
    return settings.histogram(scores, weights) if len(scores) else _NOTHING


def _driver_bins(rows: Records, weights: Vector, settings: BundleSettings) -> Matrix:
    if not (settings.reference and rows["has_drivers"].any()):
        return _NOTHING
    drivers = rows["drivers"].T[: len(settings.reference.drivers)]
    bins, weights = np.minimum(drivers, BINS - 1, order="C"), weights * rows["has_drivers"]
    return np.array([weighted_counts(driver, weights, BINS) for driver in bins])
