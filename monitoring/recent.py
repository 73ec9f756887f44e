"""The latest rows, by id, in a fixed amount of memory: for joins and for recognising repeats."""

from itertools import repeat

import numpy as np

from evenscore.core.arrays import Indices, Mask
from evenscore.monitoring.rows import NO_ID, Records

ABSENT = -1


class Recent:
    """A ring of rows in which each new row pushes out the oldest."""

    def __init__(self, dtype: np.dtype[np.void], capacity: int) -> None:
        self.rows = np.zeros(capacity, dtype)
        self._slots: dict[int, int] = {}
        self._next = 0

    def __len__(self) -> int:
        return len(self._slots)

    def find(self, rows: Records) -> Indices:
        """Return the position in ``self.rows`` of each row's id, or ``ABSENT``."""
        return np.fromiter(map(self._slots.get, rows["key"].tolist(), repeat(ABSENT)), np.intp, len(rows))

    def find_near(self, rows: Records, clock: str, seconds: float) -> Indices:
        """Find ids as ``find`` does, but only where the two rows' ``clock`` fields are this close."""
        slots = self.find(rows)
        return np.where(np.abs(self.rows[clock][slots] - rows[clock]) <= seconds, slots, ABSENT)

    def unseen(self, rows: Records, clock: str, seconds: float) -> Mask:
        """Say which rows repeat neither a remembered row nor an earlier one among themselves."""
        first = np.zeros(len(rows), dtype=bool)
        first[np.unique(rows["key"], return_index=True)[1]] = True
        fresh: Mask = first & (self.find_near(rows, clock, seconds) == ABSENT)
        return fresh | np.equal(rows["key"], NO_ID)

    def add(self, rows: Records) -> None:
        named = rows["key"] != NO_ID
        rows = (rows if named.all() else rows[named])[-len(self.rows) :]
        slots = (self._next + np.arange(len(rows))) % len(self.rows)
        leaving = self.rows["key"][slots]
        for key, slot in zip(
            leaving[leaving != NO_ID].tolist(), slots[leaving != NO_ID].tolist(), strict=True
        ):
            if self._slots.get(key) == slot:  # Otherwise the id has come again, and has a newer slot.
                del self._slots[key]
        self.rows[slots] = rows
        self._slots.update(zip(rows["key"].tolist(), slots.tolist(), strict=True))
        self._next = (self._next + len(rows)) % len(self.rows)
