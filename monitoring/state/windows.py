"""Tallies by event time. A window is a fixed number of buckets, however many rows they hold."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.monitoring.settings import Window
from evenscore.monitoring.state.tally import BucketTally, total

BUCKETS = 60

Tallies: TypeAlias = dict[tuple[str, int], BucketTally]
"""By bundle, and by the group's column or ``EVERYONE``."""


class Buckets:
    """One window's tallies, in slices of ``width`` seconds."""

    def __init__(self, window: Window, count: int = BUCKETS) -> None:
        self.window = window
        self.width = window.seconds / count
        self.tallies: dict[int, Tallies] = defaultdict(dict)

    def add(self, time: float, key: tuple[str, int], tally: BucketTally) -> None:
        bucket = self.tallies[math.floor(time / self.width)]
        bucket[key] = bucket[key] + tally if key in bucket else tally

    def start(self, end: float) -> float:
        """Return where the window that ends at a time begins. Its oldest bucket is taken whole."""
        return float(np.floor((end - self.window.seconds) / self.width)) * self.width

    def forget_before(self, time: float) -> None:
        for index in [index for index in self.tallies if (index + 0.5) * self.width < time]:
            del self.tallies[index]

    def ending_at(self, end: float) -> list[Tallies]:
        """Copy the buckets of a window. Tallies never change, so the copies can be read at leisure."""
        first, last = np.floor((end - self.window.seconds) / self.width), np.floor(end / self.width)
        return [dict(bucket) for index, bucket in sorted(self.tallies.items()) if first <= index <= last]


def merge(parts: Iterable[Tallies]) -> Tallies:
    gathered = defaultdict(list)
    for part in parts:
        for key, tally in part.items():
            gathered[key].append(tally)
    return {key: total(tallies) for key, tallies in gathered.items()}


def same_buckets(times: Vector, windows: Sequence[Buckets]) -> Iterator[Indices | slice]:
    """Split rows into sets that share their bucket in every window, and so are counted only once."""
    # Each window's bucket number rises with time, so their sum changes whenever any of them does.
    cells = reduce(np.add, (np.floor(times / buckets.width) for buckets in windows))
    order = None if (cells[1:] >= cells[:-1]).all() else np.argsort(cells, kind="stable")
    cells = cells if order is None else cells[order]
    cuts = [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), len(cells)]
    for start, end in pairwise(cuts) if len(cells) else ():
        yield slice(start, end) if order is None else order[start:end]
