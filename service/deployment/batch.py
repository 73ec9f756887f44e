"""One request, whichever protocol brought it: rows, and the ids and groups that go to the monitor."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError
from evenscore.core.policy.scorer import RowGroups

from ..options import LimitOptions

MAX_ROWS = LimitOptions.max_rows


class TooLargeError(InputError):
    """A request past one of the stated limits."""


class Batch(Struct, frozen=True):
    rows: Rows
    ids: list[str] | None = None
    groups: RowGroups | None = None
    warnings: tuple[str, ...] = ()


def join_rows(parts: Sequence[Rows], features: Sequence[Feature]) -> Rows:
    """Put rows end to end. Each part numbers its unseen categories in its own way."""
    unseen: dict[str, int] = {}
    matrices = []
    for rows in parts:
        values = rows.values
        if rows.unseen:
            codes = np.array([-1.0 - unseen.setdefault(text, len(unseen)) for text in rows.unseen])
            is_unseen = (values < 0) & np.array([feature.categories is not None for feature in features])
            values = values.copy()
            values[is_unseen] = codes[(-1 - values[is_unseen]).astype(np.intp)]
        matrices.append(values)
    return Rows(np.concatenate(matrices), tuple(unseen))
