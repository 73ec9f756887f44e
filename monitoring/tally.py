"""Sums over rows, from which every figure follows. They add across time, partitions and replicas."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.histogram import linear_histogram
from evenscore.core.reference import BINS, Reference
from evenscore.core.uncertainty import effective_size
from evenscore.monitoring.rows import NOT_GIVEN, Records
from evenscore.monitoring.settings import Settings

EVERYONE = -1
"""Stands for all of a bundle's rows, where a group's column is expected."""

_CALIBRATION_BINS = 10
_NOTHING: Any = np.zeros(())
_CERTAINTY = 1e-15


class Tally(Struct, frozen=True, kw_only=True):
    """Weighted sums for one group. An array that was never filled is a scalar zero, which adds to any."""

    weight: float = 0.0
    squared_weight: float = 0.0
    grouped: float = 0.0
    labelled: float = 0.0

    scores: Vector = _NOTHING
    original_scores: Vector = _NOTHING
    score_bins: Vector = _NOTHING
    driver_bins: Matrix = _NOTHING

    decided: float = 0.0
    approved: float = 0.0
    screened: float = 0.0
    flagged: float = 0.0
    overridden: float = 0.0

    loss: float = 0.0
    residuals: Vector = _NOTHING
    scores_of_positives: Vector = _NOTHING
    scores_of_negatives: Vector = _NOTHING

    def __add__(self, other: "Tally") -> "Tally":
        return total([self, other])

    @property
    def size(self) -> float:
        """Return the effective number of rows, which is the count when groups are certain."""
        return effective_size(self.weight, self.squared_weight)


def total(tallies: list[Tally]) -> Tally:
    sums = map(sum, zip(*map(msgspec.structs.astuple, tallies), strict=True))
    return Tally(**dict(zip(Tally.__struct_fields__, sums, strict=True)))


Counter: TypeAlias = Callable[[Records, Settings, Reference | None], Iterator[tuple[int, Tally]]]
"""Counts one side of some rows. Each side is counted once, when what it needs has arrived."""


def count_scores(rows: Records, _: Settings, reference: Reference | None) -> Iterator[tuple[int, Tally]]:
    score_bins = np.bincount(reference.score_bins(rows["score"]), minlength=BINS) if reference else _NOTHING
    yield (
        EVERYONE,
        Tally(weight=len(rows), score_bins=score_bins, driver_bins=_driver_bins(rows, np.ones(len(rows)))),
    )


def count_labels(rows: Records, *_: object) -> Iterator[tuple[int, Tally]]:
    yield EVERYONE, Tally(labelled=np.count_nonzero(~np.isnan(rows["label"])))


def count_groups(rows: Records, settings: Settings, _: object) -> Iterator[tuple[int, Tally]]:
    yield EVERYONE, Tally(grouped=np.count_nonzero(rows["grouped"]))
    for column, members, weights in _by_group(rows):
        original = members["original_score"]
        known = np.isfinite(original)
        tally = Tally(
            weight=weights.sum(),
            squared_weight=weights @ weights,
            scores=linear_histogram(settings.grid, members["score"], weights),
            original_scores=linear_histogram(settings.grid, original[known], weights[known])
            if known.any()
            else _NOTHING,
            driver_bins=_driver_bins(members, weights),
            decided=weights @ (members["approved"] != NOT_GIVEN),
            approved=weights @ (members["approved"] == 1),
            screened=weights @ (members["flagged"] != NOT_GIVEN),
            flagged=weights @ (members["flagged"] == 1),
            overridden=weights @ (members["overridden"] == 1),
        )
        yield column, tally


def count_outcomes(rows: Records, settings: Settings, _: object) -> Iterator[tuple[int, Tally]]:
    low, high = settings.score_range
    for column, members, weights in _by_group(rows[~np.isnan(rows["label"])]):
        scores, labels = members["score"], members["label"]
        bins = np.minimum((scores - low) / (high - low) * _CALIBRATION_BINS, _CALIBRATION_BINS - 1)
        residuals = np.bincount(bins.astype(np.intp), weights * (scores - labels), _CALIBRATION_BINS)
        if not settings.probabilities:
            yield (
                column,
                Tally(labelled=weights.sum(), loss=weights @ (scores - labels) ** 2, residuals=residuals),
            )
            continue
        tally = Tally(
            labelled=weights.sum(),
            loss=weights @ -np.log(np.maximum(np.where(labels == 1, scores, 1 - scores), _CERTAINTY)),
            residuals=residuals,
            scores_of_positives=linear_histogram(settings.grid, scores, weights * labels),
            scores_of_negatives=linear_histogram(settings.grid, scores, weights * (1 - labels)),
        )
        yield column, tally


def _by_group(rows: Records) -> Iterator[tuple[int, Records, Vector]]:
    membership = np.ascontiguousarray(rows["membership"])
    for column in np.flatnonzero(np.ones(len(rows), np.float32) @ membership).tolist():
        members = np.flatnonzero(membership[:, column])
        yield column, rows.take(members), membership[members, column].astype(float)


def _driver_bins(rows: Records, weights: Vector) -> Matrix:
    present: Mask = rows["has_drivers"]
    if not present.any():
        return np.asarray(_NOTHING)
    bins, weights = np.minimum(rows["drivers"].T, BINS - 1, order="C"), weights * present
    return np.array([np.bincount(driver, weights, BINS) for driver in bins])
