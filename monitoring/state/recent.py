"""The latest rows, by id, in a fixed amount of memory: for joins and for recognising repeats."""

import math
from bisect import bisect_left
from collections import defaultdict

import numpy as np

from evenscore.core.arrays import Indices, Mask
from evenscore.monitoring.sources.rows import NO_ID, Records


class Recent:
    """A ring of rows, in which each new row pushes out the oldest, with an index of their ids.

    It keeps the fields that ``like`` has. Rows are numbered from 1 as they come. The index is a hash table
    of chains, each running from its newest row back. A chain ends at the first row that has left the ring,
    so nothing is ever deleted.
    """

    def __init__(self, like: Records, capacity: int) -> None:
        self.rows = _zeros_like(like, capacity)
        self._previous = np.zeros(capacity, np.int64)
        self._newest = np.zeros(2 ** capacity.bit_length(), np.int64)
        self._added, self._capacity = 0, capacity

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def matches(self, rows: Records) -> tuple[Indices, Indices]:
        """Pair rows with the remembered rows that have their ids, by position. The newest come first."""
        keys = rows["key"]
        seeking, numbers = np.arange(len(keys)), self._newest.take(self._chains(keys))
        which, found = [seeking[:0]], [seeking[:0]]
        while len(kept := np.flatnonzero(numbers > self._added - len(self))):
            seeking, slots = seeking.take(kept), self._slots(numbers.take(kept))
            same = np.flatnonzero(self.rows["key"].take(slots) == keys.take(seeking))
            which.append(seeking[same])
            found.append(slots[same])
            numbers = self._previous.take(slots)
        return np.concatenate(which), np.concatenate(found)

    def matches_near(self, rows: Records, clock: str, seconds: float) -> tuple[Indices, Indices]:
        """Keep the ``matches`` in which the two rows' ``clock`` fields are this close."""
        which, slots = self.matches(rows)
        near = np.abs(self.rows[clock][slots] - rows[clock][which]) <= seconds
        return which[near], slots[near]

    def unseen(self, rows: Records, clock: str, seconds: float) -> Mask:
        """Say which rows repeat neither a remembered row nor an earlier one among themselves, that close."""
        unseen = np.ones(rows.count, dtype=bool)
        unseen[self.matches_near(rows, clock, seconds)[0]] = False
        keys = np.sort(rows["key"])
        twice = keys[1:][(keys[1:] == keys[:-1]) & (keys[1:] != NO_ID)]
        if len(twice):
            counted: dict[int, list[float]] = defaultdict(list)
            doubtful = np.flatnonzero(np.isin(rows["key"], twice) & unseen)
            pairs = zip(rows["key"][doubtful].tolist(), rows[clock][doubtful].tolist(), strict=True)
            for row, (key, time) in zip(doubtful, pairs, strict=True):
                times = counted[key]
                place = bisect_left(times, time - seconds)
                unseen[row] = place == len(times) or times[place] > time + seconds
                if unseen[row]:
                    times.insert(place, time)
        return unseen

    def add(self, rows: Records) -> None:
        """Remember rows. Those without an id are passed over."""
        if not (named := rows["key"] != NO_ID).all():
            rows = rows.take(np.flatnonzero(named))
        rows = rows.take(slice(-self._capacity, None))
        while rows.count:
            room = self._capacity - self._added % self._capacity
            self._append(rows.take(slice(room)))
            rows = rows.take(slice(room, None))

    def _append(self, rows: Records) -> None:
        """Add rows that fit before the ring's end."""
        start = self._added % self._capacity
        for field, column in self.rows.items():
            column[..., start : start + rows.count] = rows[field]

        # Order the rows by chain, oldest first. Sorting both in one number is far quicker than an argsort.
        bits = rows.count.bit_length()
        ordered = np.sort(self._chains(rows["key"]) << bits | np.arange(rows.count))
        chains, places = ordered >> bits, ordered & (2**bits - 1)
        numbers, previous = self._added + 1 + places, self._newest.take(chains)
        followed = np.flatnonzero(chains[:-1] == chains[1:])
        previous[followed + 1] = numbers[followed]
        self._previous[start + places] = previous
        self._newest.put(chains, numbers)  # In order, so each chain is left with its newest.
        self._added += rows.count

    def _slots(self, numbers: Indices) -> Indices:
        return (numbers - 1) % self._capacity

    def _chains(self, keys: Indices) -> Indices:
        return keys & (len(self._newest) - 1)


def _zeros_like(like: Records, count: int) -> Records:
    """Lay all the fields in one block. NumPy asks for huge pages for that, which are cheaper to fill."""
    rows, start = Records(), 0
    sizes = {name: math.prod(one.shape[:-1]) * one.itemsize * count for name, one in like.items()}
    block = np.zeros(sum(sizes.values()), np.uint8)
    for name in sorted(like, key=lambda name: -like[name].itemsize):  # Widest first keeps each aligned.
        rows[name] = np.ndarray((*like[name].shape[:-1], count), like[name].dtype, block, start)
        start += sizes[name]
    return rows
