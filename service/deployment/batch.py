"""One request, whichever protocol brought it: rows, and the ids and groups that go to the monitor."""

from msgspec import Struct

from evenscore.core.data.schema import Rows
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
