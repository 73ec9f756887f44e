"""Tallies by event time. A window is a fixed number of buckets, however many rows they hold."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.metrics.tally import Tally
from evenscore.monitoring.settings import Window

BUCKETS = 60
QUORUM = 10
SAVED_AFTER = 60.0
"""A file whose events were this many seconds old when the monitor opened it is a saved stream."""

Bucket: TypeAlias = dict[tuple[str, int], Tally]
"""By bundle, and by the group's column or ``EVERYONE``."""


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
