"""Reading a decision log, whose files may differ in their columns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from evenscore.core.decision_log.journal import SUFFIX
from evenscore.core.decision_log.layout import DAY_COLUMN, JOURNALS, LOG_FORMAT, METADATA_KEY, Layout, is_log
from evenscore.core.decision_log.sealing import seal
from evenscore.core.errors import InputError

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 1_500_000, 125_000


@dataclass(frozen=True)
class LogFile:
    path: Path
    layout: Layout
    rows: int
    width: int

    @classmethod
    def open(cls, path: Path) -> "LogFile":
        try:
            metadata = pyarrow.parquet.read_metadata(path)
            layout = _layout((metadata.metadata or {})[METADATA_KEY])
            if isinstance(layout, int):
                raise InputError(
                    f"{path} has format {layout} of the decision log, and this evenscore reads format "
                    f"{LOG_FORMAT}. Upgrade evenscore."
                )
            return cls(path, layout, metadata.num_rows, metadata.num_columns)
        except (pa.ArrowException, OSError, KeyError, msgspec.DecodeError) as error:
            raise _unreadable(path) from error

    @property
    def day(self) -> str:
        return day_of(self.path)

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        try:
            with pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
                size = min(_CELLS_AT_ONCE // (len(columns) if columns else self.width), _ROWS_AT_ONCE)
                yield from map(pl.DataFrame, file.iter_batches(size, columns=columns, use_threads=False))
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(self.path) from error


@lru_cache
def _layout(stored: bytes) -> Layout | int:
    """Read a layout, which thousands of files may share, or give the number of a format that is unknown."""
    found: int = msgspec.json.decode(stored)["format"]
    return msgspec.json.decode(stored, type=Layout) if found == LOG_FORMAT else found


def day_of(path: Path) -> str:
    return path.parent.name.removeprefix(f"{DAY_COLUMN}=")


def log_paths(log: Path) -> list[Path]:
    """List a log's files in order of time, after sealing what a process that was killed left behind."""
    if not is_log(log):
        cause = "is not a decision log" if log.exists() else "does not exist"
        raise InputError(f"{log} {cause}. Give the folder that `serve --log` or `archive` wrote.")
    if any((log / JOURNALS).glob(f"*{SUFFIX}*")):
        with suppress(OSError):  # A reader need not be allowed to write.
            seal(log)
    if not (paths := sorted(log.glob(f"{DAY_COLUMN}=*/*.parquet"))):
        raise InputError(f"The log {log} has no decisions yet. They appear within 15 minutes of being made.")
    return paths


def _unreadable(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or evenscore did not write it. Restore it, or move it out of the log."
    )
