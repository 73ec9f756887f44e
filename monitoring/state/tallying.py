"""From events to tallies. Each side of a row is counted once, when what it needs has arrived."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.linear import blocks_of, count_mixture
from evenscore.core.metrics.tally import EVERYONE, Tally, count_outcomes, count_scores
from evenscore.monitoring.settings import BundleSettings
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records

_CALIBRATION_BANDS = 10

Counted: TypeAlias = Iterator[tuple[int, Tally]]
Side: TypeAlias = Callable[[Records, BundleSettings], Counted]


def tally_scores(rows: Records, settings: BundleSettings) -> Counted:
    bins = _driver_bins(rows)
    if reference := settings.reference:
        bins["score_bins"] = weighted_counts(reference.score_bins(rows["score"]).astype(np.intp), None, BINS)
    yield EVERYONE, Tally(weight=rows.count, **bins)


def tally_labels(rows: Records, _: BundleSettings) -> Counted:
    yield EVERYONE, Tally(labelled=int(np.count_nonzero(np.isfinite(rows["label"]))))


def tally_groups(rows: Records, settings: BundleSettings) -> Counted:
    yield EVERYONE, Tally(grouped=int(np.count_nonzero(rows["grouped"])))
    for column, members, weights in _by_group(rows):
        more = _driver_bins(members, None if (weights == 1).all() else weights)
        if (given := np.isfinite(members["original_score"])).any():
            own = slice(None) if given.all() else given
            more["original_scores"] = settings.binned(members["original_score"][own]).histogram(weights[own])
        more["screened"] = weights @ (members["flagged"] != NOT_GIVEN)
        more |= {name: weights @ (members[name] == 1) for name in ("flagged", "overridden")}
        yield column, count_scores(settings.binned(members["score"]), weights, members["approved"], **more)


def tally_outcomes(rows: Records, settings: BundleSettings) -> Counted:
    """Count the rows that have both a group and a label."""
    if (labelled := np.isfinite(rows["label"])).any():
        edges = np.linspace(*settings.score_range, _CALIBRATION_BANDS + 1)[1:-1]
        for column, members, weights in _by_group(rows.take(np.flatnonzero(labelled))):
            scores = settings.binned(members["score"])
            yield (
                column,
                count_outcomes(scores, weights, members["label"], members["approved"], band_edges=edges),
            )


def tally_probabilities(groups: Mapping[int, Group], rows: Records, settings: BundleSettings) -> Counted:
    membership, scores = rows["membership"].T, settings.binned(rows["score"])
    for attribute in {group.attribute for group in groups.values()}:
        for block in attribute_blocks(groups, attribute, settings):
            if (membership[:, block] % 1).any():
                yield from count_mixture(scores, membership, block, np.ones(rows.count), rows["approved"])


def attribute_blocks(
    groups: Mapping[int, Group], attribute: str, settings: BundleSettings
) -> list[list[int]]:
    columns = [column for column, group in groups.items() if group.attribute == attribute]
    return blocks_of(settings.attributes, attribute, columns)


def _by_group(rows: Records) -> Iterator[tuple[int, Records, Vector]]:
    belongs = rows["membership"] > 0
    for column in np.flatnonzero(belongs.any(axis=1)).tolist():
        members = np.flatnonzero(belongs[column])
        yield column, rows.take(members), rows["membership"][column].take(members).astype(float)


def _driver_bins(rows: Records, weights: Vector | None = None) -> dict[str, Any]:
    """Count the drivers' bins two at a time, which halves the passes over the rows."""
    if not (given := rows["has_drivers"]).any():
        return {}
    bins = rows["drivers"]
    if not given.all():
        bins, weights = bins[:, given], None if weights is None else weights[given]
    half = (len(bins) + 1) // 2  # The middle one of an odd number is in both halves.
    pairs = bins[:half] * np.uint16(BINS) + bins[-half:]
    tables = np.reshape([weighted_counts(pair, weights, BINS**2) for pair in pairs], (half, BINS, BINS))
    counts = np.empty((len(bins), BINS))
    counts[:half], counts[-half:] = tables.sum(axis=2), tables.sum(axis=1)
    return {"driver_bins": counts}
