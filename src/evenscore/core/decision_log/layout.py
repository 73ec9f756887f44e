"""What a decision log's folder and files hold, and under which names."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from io import FileIO
from pathlib import Path

from msgspec import Struct

from evenscore.core.atomic import append_private, lock, private_folder, private_opener
from evenscore.core.data.names import fold_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError

LOG_FORMAT = 1
"""The format of the Parquet files. Journals have a number of their own."""

DAY_COLUMN = "decision_date"

# Readers of Parquet folders pass over names that begin with an underscore.
JOURNALS, BUNDLES, ARCHIVES = "_journals", "_bundles", "_archives"

SEALING_LOCK, READING_LOCK = f"{JOURNALS}/lock", f"{JOURNALS}/readers"
"""One process at a time seals. Readers share the second lock, and merging and erasing take it first."""

SEAL_SECONDS, JOURNAL_BYTES = 900, 64 * 2**20
"""A journal becomes Parquet when it is this old, or this large."""

OWN_COLUMNS = ("id", "time", "bundle", "mode", "score", "original_score", "decision")
IGD_COLUMNS = ("decision_before", "flagged")
"""Only members of a group are flagged, so these are null unless the groups are kept."""


class Layout(Struct, frozen=True, dict=True, kw_only=True, forbid_unknown_fields=True, tag="layout"):
    """The columns of one bundle's decisions. Each Parquet file has its layout in its metadata.

    ``features`` are all that the model takes, and those in ``withheld`` have no column. ``groups`` are
    protected attributes. An archived file has no features, but the bin of each of its ``drivers``.
    """

    format: int = LOG_FORMAT
    bundle: str
    features: tuple[Feature, ...] = ()
    withheld: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    drivers: tuple[str, ...] = ()
    archived: bool = False

    @property
    def inputs(self) -> list[str]:
        """Name the columns that came with the request."""
        return [*(each.name for each in self.features if each.name not in self.withheld), *self.groups]

    @cached_property
    def names(self) -> dict[str, str]:
        """Name the log's own columns. One gives way to a feature or an attribute that has its name."""
        taken = {fold_name(name) for name in (*self.groups, *(feature.name for feature in self.features))}
        return {name: f"evenscore_{name}" if name in taken else name for name in OWN_COLUMNS + IGD_COLUMNS}


def bin_column(driver: str) -> str:
    return f"{driver}_bin"


def is_log(path: Path) -> bool:
    return (path / JOURNALS).is_dir() or any(path.glob(f"{DAY_COLUMN}=*"))


def check_is_log(path: Path) -> None:
    if not is_log(path):
        cause = "is not a decision log" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}. Give the folder that `serve --log` or `archive` wrote.")


def create_log(log: Path, flag: str) -> None:
    try:
        private_folder(log / JOURNALS)
        for name in (SEALING_LOCK, READING_LOCK):
            append_private(log / name)
    except OSError as error:
        raise InputError(
            f"{flag} is {log}, which cannot be written: {error.strerror}. Choose another folder."
        ) from None


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Try to be the only holder of a lock file, and yield whether that succeeded."""
    with FileIO(path, "a", opener=private_opener) as file:
        yield lock(file, wait=wait)


def new_name(time: float | None = None) -> str:
    """Make a name that no other process will, and that sorts by time."""
    moment = datetime.now(UTC) if time is None else datetime.fromtimestamp(time, UTC)
    return f"{moment:%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"
