"""What a decision log's folder and files hold, and under which names."""

from functools import cached_property
from pathlib import Path

from msgspec import Struct

from evenscore.core.data.names import fold_name
from evenscore.core.data.schema import Feature

LOG_FORMAT = 1
DAY_COLUMN = "decision_date"
METADATA_KEY = b"evenscore"

# Readers of Parquet folders pass over names that begin with an underscore.
JOURNALS, BUNDLES, ARCHIVES = "_journals", "_bundles", "_archives"

SEAL_SECONDS, JOURNAL_BYTES = 900, 64 * 2**20
"""A journal becomes Parquet when it is this old, or this large."""

OWN_COLUMNS = (
    "id",
    "time",
    "bundle",
    "mode",
    "score",
    "original_score",
    "decision",
    "decision_before",
    "flagged",
)


class Layout(Struct, frozen=True, dict=True, kw_only=True, tag="layout"):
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
        return {name: f"evenscore_{name}" if name in taken else name for name in OWN_COLUMNS}


def bin_column(driver: str) -> str:
    return f"{driver}_bin"


def is_log(path: Path) -> bool:
    return (path / JOURNALS).is_dir() or any(path.glob(f"{DAY_COLUMN}=*"))


def day_folder(log: Path, day: str) -> Path:
    return log / f"{DAY_COLUMN}={day}"
