"""Tallies by event time. A window is a fixed number of buckets, however many rows they hold.

A row's score, group and label are each counted once, when what they need has arrived.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.linear import blocks_of, count_mixture
from evenscore.core.metrics.tally import EVERYONE, Tally, count_outcomes, count_scores
from evenscore.monitoring.settings import BundleSettings, Window
from evenscore.monitoring.sources.group_index import Group, GroupIndex
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records
from evenscore.monitoring.sources.streams import StreamName

BUCKETS = 60
QUORUM = 10
SAVED_AFTER = 60.0
"""A file whose events were this many seconds old when the monitor opened it is a saved stream."""

Bucket: TypeAlias = dict[tuple[str, int], Tally]
"""By bundle, and by the group's column or ``EVERYONE``."""
_CALIBRATION_BANDS = 10

Counted: TypeAlias = Iterator[tuple[int, Tally]]


class Clock:
    """Follows the newest events, and runs on by itself when they stop, so that idle windows empty.

    A leap of more than a window counts only once ``QUORUM`` rows have made it. Otherwise one wrong
    time would end every window.
    """

    def __init__(self) -> None:
        self._times: Vector = np.empty(0)
        self._arrivals: Vector = np.empty(0)

    def observe(self, times: Vector, arrivals: Vector, *, backlog: bool) -> None:
        """Note some rows. The clock stands still at the end of a saved stream, to keep it on show."""
        if len(times) > QUORUM:  # Rows come roughly in order, so the last few rule out nearly all the others.
            newest = np.flatnonzero(times >= times[-QUORUM:].min())
            times, arrivals = times[newest], arrivals[newest]
        if backlog:
            arrivals = np.where(arrivals - times > SAVED_AFTER, math.inf, arrivals)
        times, arrivals = np.append(self._times, times), np.append(self._arrivals, arrivals)
        newest = np.argsort(times)[-QUORUM:]
        self._times, self._arrivals = times[newest], arrivals[newest]

    def latest(self, window: float) -> float:
        """Return the newest trusted event time. It does not depend on when the monitor runs."""
        return self.now(window, -math.inf)

    def now(self, window: float, wall_time: float) -> float:
        """Return the newest trusted event time, plus the time that has passed since that event arrived."""
        if not len(self._times):
            return -math.inf
        trusted = self._times <= self._times.min() + window
        return float((self._times + np.maximum(wall_time - self._arrivals, 0))[trusted].max())


class Buckets:
    """One window's tallies, in slices of ``width`` seconds."""

    def __init__(self, window: Window, count: int = BUCKETS) -> None:
        self.window = window
        self.width = window.seconds / count
        self.tallies: dict[int, Bucket] = defaultdict(dict)

    def add(self, time: float, key: tuple[str, int], tally: Tally) -> None:
        bucket = self.tallies[math.floor(time / self.width)]
        bucket[key] = bucket[key] + tally if key in bucket else tally

    def start(self, end: float) -> float:
        """Return where the window that ends at a time begins. Its oldest bucket is taken whole."""
        return float(np.floor((end - self.window.seconds) / self.width)) * self.width

    def forget_before(self, time: float) -> None:
        for index in [index for index in self.tallies if (index + 0.5) * self.width < time]:
            del self.tallies[index]

    def ending_at(self, end: float) -> dict[int, Bucket]:
        """Copy the buckets of a window. Tallies never change, so the copies can be read at leisure."""
        first, last = np.floor((end - self.window.seconds) / self.width), np.floor(end / self.width)
        return {
            index: dict(bucket) for index, bucket in sorted(self.tallies.items()) if first <= index <= last
        }


def same_buckets(times: Vector, windows: Sequence[Buckets]) -> Iterator[Indices | slice]:
    """Split rows into sets that share their bucket in every window, and so are counted only once."""
    # Each window's bucket number rises with time, so their sum changes whenever any of them does.
    cells = reduce(np.add, (np.floor(times / buckets.width) for buckets in windows))
    order = None if (cells[1:] >= cells[:-1]).all() else np.argsort(cells, kind="stable")
    cells = cells if order is None else cells[order]
    cuts = [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), len(cells)]
    for start, end in pairwise(cuts) if len(cells) else ():
        yield slice(start, end) if order is None else order[start:end]


def tally_rows(stream: StreamName, rows: Records, settings: BundleSettings, index: GroupIndex) -> Counted:
    """Count what a stream has brought to some rows. A score may come with its group and its label."""
    if stream == "scores":
        bins = _driver_bins(rows)
        if reference := settings.reference:
            score_bins = reference.score_bins(rows["score"]).astype(np.intp)
            bins["score_bins"] = weighted_counts(score_bins, None, BINS)
        yield EVERYONE, Tally(weight=rows.count, **bins)
    if stream != "labels":
        yield from _tally_groups(rows, settings)
        if index.has_probabilities:
            yield from _tally_probabilities(index.groups_of(settings), rows, settings)
    if stream != "groups":
        yield EVERYONE, Tally(labelled=int(np.count_nonzero(np.isfinite(rows["label"]))))
    yield from _tally_outcomes(rows, settings)


def _tally_groups(rows: Records, settings: BundleSettings) -> Counted:
    yield EVERYONE, Tally(grouped=int(np.count_nonzero(rows["grouped"])))
    for column, members, weights in _by_group(rows):
        more = _driver_bins(members, None if (weights == 1).all() else weights)
        if (given := np.isfinite(members["original_score"])).any():
            own = slice(None) if given.all() else given
            more["original_scores"] = settings.binned(members["original_score"][own]).histogram(weights[own])
        more["screened"] = weights @ (members["flagged"] != NOT_GIVEN)
        more |= {name: weights @ (members[name] == 1) for name in ("flagged", "overridden")}
        yield column, count_scores(settings.binned(members["score"]), weights, members["approved"], **more)


def _tally_outcomes(rows: Records, settings: BundleSettings) -> Counted:
    """Count the rows that have both a group and a label."""
    if (labelled := np.isfinite(rows["label"])).any():
        edges = np.linspace(*settings.score_range, _CALIBRATION_BANDS + 1)[1:-1]
        for column, members, weights in _by_group(rows.take(np.flatnonzero(labelled))):
            scores, labels = settings.binned(members["score"]), members["label"]
            yield column, count_outcomes(scores, weights, labels, members["approved"], band_edges=edges)


def _tally_probabilities(groups: Mapping[int, Group], rows: Records, settings: BundleSettings) -> Counted:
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
