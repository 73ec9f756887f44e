"""Events as columns, which is how they are joined, remembered and counted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenscore.core.arrays import Indices

NO_ID = 0
NOT_GIVEN = -1
"""What a yes-or-no field holds when the event did not say."""


class Records(dict[str, NDArray[Any]]):
    """Scored rows, as an array for each field, whose last axis runs over the rows.

    A group or label event is a row with only those fields filled. ``arrival`` is when the event reached the
    stream. ``membership`` is the row's weight in each group of the index, and means nothing unless
    ``grouped`` is set. ``drivers`` has its bin for each driver. A missing number is NaN.
    """

    @property
    def count(self) -> int:
        return len(self["key"])

    def take(self, which: Indices | slice) -> "Records":
        """Choose rows. A field is gathered when it is first read, so these must not change meanwhile."""
        return _Chosen(self, which)


class _Chosen(Records):
    def __init__(self, source: Records, which: Indices | slice) -> None:
        self._source, self._which = source, which

    def __missing__(self, field: str) -> NDArray[Any]:
        column, which = self._source[field], self._which
        self[field] = column[..., which] if isinstance(which, slice) else column.take(which, axis=-1)
        return self[field]


def blank_rows(count: int, *, groups: int, drivers: int) -> Records:
    return Records(
        key=np.zeros(count, np.int64),
        **{
            field: np.full(count, np.nan) for field in ("time", "arrival", "score", "original_score", "label")
        },
        membership=np.zeros((groups, count), np.float32),
        drivers=np.zeros((drivers, count), np.uint8),
        **{field: np.zeros(count, bool) for field in ("has_drivers", "grouped")},
        **{field: np.full(count, NOT_GIVEN, np.int8) for field in ("approved", "overridden", "flagged")},
    )


def keys_of(ids: Sequence[str]) -> NDArray[np.int64]:
    """Hash ids to 64 bits, so that memory does not depend on their length. ``""`` gives ``NO_ID``."""
    return np.fromiter(map(hash, ids), np.int64, len(ids))
