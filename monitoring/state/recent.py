"""The latest rows, by id, in a fixed amount of memory: for joins and for recognising repeats."""

from bisect import bisect_left
from collections import defaultdict

import numpy as np

from evenscore.core.arrays import Indices, Mask
from evenscore.monitoring.sources.rows import NO_ID, Records


class Recent:
    """A ring of rows, in which each new row pushes out the oldest, with an index of their ids.

    Rows are numbered from 1 as they come. The index is a hash table of chains, each running from its
    newest row back. A chain ends at the first row that has left the ring, so nothing is ever deleted.
    """

    def __init__(self, dtype: np.dtype[np.void], capacity: int) -> None:
        self.rows = np.zeros(capacity, dtype)
        self._keys = np.zeros(capacity, np.int64)
        self._previous = np.zeros(capacity, np.int64)
        self._newest = np.zeros(2 ** capacity.bit_length(), np.int64)
        self._added = 0

    def __len__(self) -> int:
        return min(self._added, len(self.rows))

    def matches(self, rows: Records) -> tuple[Indices, Indices]:
        """Pair rows with the remembered rows that have their ids, by position. The newest come first."""
        keys = np.ascontiguousarray(rows["key"])
        seeking, numbers = np.arange(len(rows)), self._newest[self._chains(keys)]
        which, found = [seeking[:0]], [seeking[:0]]
        while len(kept := np.flatnonzero(numbers > self._added - len(self))):
            seeking, slots = seeking[kept], numbers[kept] % len(self.rows)
            same = np.flatnonzero(self._keys[slots] == keys[seeking])
            which.append(seeking[same])
            found.append(slots[same])
            numbers = self._previous[slots]
        return np.concatenate(which), np.concatenate(found)

    def matches_near(self, rows: Records, clock: str, seconds: float) -> tuple[Indices, Indices]:
        """Keep the ``matches`` in which the two rows' ``clock`` fields are this close."""
        which, slots = self.matches(rows)
        near = np.abs(self.rows[clock][slots] - rows[clock][which]) <= seconds
        return which[near], slots[near]

    def unseen(self, rows: Records, clock: str, seconds: float) -> Mask:
        """Say which rows repeat neither a remembered row nor an earlier one among themselves, that close."""
        unseen = np.ones(len(rows), dtype=bool)
        unseen[self.matches_near(rows, clock, seconds)[0]] = False
        keys = np.sort(rows["key"])
        twice = keys[1:][(keys[1:] == keys[:-1]) & (keys[1:] != NO_ID)]
        if len(twice):
            counted: dict[int, list[float]] = defaultdict(list)
            doubtful = np.flatnonzero(np.isin(rows["key"], twice) & unseen)
            for row, (key, time) in zip(doubtful, rows[["key", clock]][doubtful].tolist(), strict=True):
                times = counted[key]
                place = bisect_left(times, time - seconds)
                unseen[row] = place == len(times) or times[place] > time + seconds
                if unseen[row]:
                    times.insert(place, time)
        return unseen

    def add(self, rows: Records) -> None:
        """Remember rows. Those without an id are passed over."""
        named = np.flatnonzero(rows["key"] != NO_ID)[-len(self.rows) :]
        numbers = self._added + 1 + np.arange(len(named))
        slots, keys = numbers % len(self.rows), rows["key"][named]
        self.rows.put(slots, rows.take(named))
        self._keys[slots] = keys
        self._added += len(named)

        # Rows that share a chain join it in turns, oldest first.
        chains = self._chains(keys)
        while len(numbers):
            self._previous[numbers % len(self.rows)] = self._newest[chains]
            self._newest[chains] = self._added
            np.minimum.at(self._newest, chains, numbers)
            waiting = self._newest[chains] != numbers
            numbers, chains = numbers[waiting], chains[waiting]

    def _chains(self, keys: Indices) -> Indices:
        return keys & (len(self._newest) - 1)
