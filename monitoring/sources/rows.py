"""Events as NumPy records, which is how they are joined, remembered and counted."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Records: TypeAlias = NDArray[np.void]

NO_ID = 0
NOT_GIVEN = -1
"""What a yes-or-no field holds when the event did not say."""


def row_type(groups: int, drivers: int) -> np.dtype[np.void]:
    """Describe a scored row. A group or label event is a row with only those fields filled.

    ``arrival`` is when the event reached the stream. ``membership`` is the row's weight in each group
    of the group_index, and means nothing unless ``grouped`` is set. A missing number is NaN.
    """
    return np.dtype(
        [
            ("key", np.int64),
            ("time", np.float64),
            ("arrival", np.float64),
            ("score", np.float64),
            ("original_score", np.float64),
            ("label", np.float64),
            ("membership", np.float32, (groups,)),
            ("drivers", np.uint8, (drivers,)),
            ("has_drivers", np.bool_),
            ("grouped", np.bool_),
            ("approved", np.int8),
            ("overridden", np.int8),
            ("flagged", np.int8),
        ],
        align=True,
    )


def blank_rows(count: int, dtype: np.dtype[np.void]) -> Records:
    rows = np.zeros(count, dtype)
    rows["original_score"] = rows["label"] = np.nan
    rows["approved"] = rows["overridden"] = rows["flagged"] = NOT_GIVEN
    return rows


def keys_of(ids: Sequence[str]) -> NDArray[np.int64]:
    """Hash ids to 64 bits, so that memory does not depend on their length. ``""`` gives ``NO_ID``."""
    return np.fromiter(map(hash, ids), np.int64, len(ids))
