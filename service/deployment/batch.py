"""One request, whichever protocol brought it: rows, and the ids and groups that go to the monitor."""

from dataclasses import dataclass

from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError
from evenscore.core.policy.scorer import RowGroups

MAX_ROWS = 10_000


class TooLargeError(InputError):
    """A request past one of the stated limits."""


@dataclass(frozen=True)
class Batch:
    rows: Rows
    ids: list[str] | None = None
    groups: RowGroups | None = None
    warnings: tuple[str, ...] = ()
