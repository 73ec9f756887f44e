"""The latest rows, by id, in a fixed amount of memory: for joins and for recognising repeats."""

import numpy as np

from evenscore.core.arrays import Indices, Mask
from evenscore.monitoring.sources.rows import NO_ID, Records

ABSENT = -1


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

    def find(self, rows: Records) -> Indices:
        """Return the position in ``self.rows`` of the newest row with each row's id, or ``ABSENT``."""
        keys, found = rows["key"], np.full(len(rows), ABSENT, np.intp)
        seeking, numbers = np.arange(len(rows)), self._newest[self._chains(keys)]
        while (kept := numbers > self._added - len(self)).any():
            seeking, slots = seeking[kept], numbers[kept] % len(self.rows)
            matches = self._keys[slots] == keys[seeking]
            found[seeking[matches]] = slots[matches]
            seeking, numbers = seeking[~matches], self._previous[slots[~matches]]
        return found

    def find_near(self, rows: Records, clock: str, seconds: float) -> Indices:
        """Find ids as ``find`` does, but only where the two rows' ``clock`` fields are this close."""
        slots = self.find(rows)
        return np.where(np.abs(self.rows[clock][slots] - rows[clock]) <= seconds, slots, ABSENT)

    def unseen(self, rows: Records, clock: str, seconds: float) -> Mask:
        """Say which rows repeat neither a remembered row nor an earlier one among themselves."""
        unseen: Mask = self.find_near(rows, clock, seconds) == ABSENT
        if not np.diff(np.sort(rows["key"])).all():
            first = np.zeros(len(rows), dtype=bool)
            first[np.unique(rows["key"], return_index=True)[1]] = True
            unseen &= first | (rows["key"] == NO_ID)
        return unseen

    def add(self, rows: Records) -> None:
        """Remember rows whose ids all differ. Rows without an id are passed over."""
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
