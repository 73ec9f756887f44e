"""The Parquet files of a decision log. Each holds one day's rows of one layout, and appears whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from evenscore.core.arrays import Mask
from evenscore.core.decision_log.journal import sync
from evenscore.core.decision_log.layout import DAY_COLUMN, JOURNALS, LOG_FORMAT, Layout, new_name
from evenscore.core.errors import InputError
from evenscore.core.private import private_folder, private_opener

if TYPE_CHECKING:
    import polars as pl

CELLS_AT_ONCE, _ROWS_AT_ONCE = 1_500_000, 125_000
_LAYOUT_KEY, _REPLACES_KEY = b"evenscore", b"evenscore.replaces"


@dataclass(frozen=True)
class LogFile:
    """A merged file names those that it ``replaces``, which may still be there after a crash."""

    path: Path
    layout: Layout
    rows: int
    width: int
    replaces: bytes

    @classmethod
    def open(cls, path: Path) -> "LogFile":
        try:
            metadata = pyarrow.parquet.read_metadata(path)
            stored = metadata.metadata or {}
            layout = _layout(stored[_LAYOUT_KEY])
        except (pa.ArrowException, OSError, KeyError, ValueError) as error:
            raise _unreadable(path, error) from error
        if isinstance(layout, int):
            raise InputError(
                f"{path} has format {layout} of the decision log, and this evenscore reads format "
                f"{LOG_FORMAT}. Upgrade evenscore."
            )
        return cls(path, layout, metadata.num_rows, metadata.num_columns, stored.get(_REPLACES_KEY, b""))

    @property
    def day(self) -> str:
        return day_of(self.path.parent)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        size = min(CELLS_AT_ONCE // (len(columns) if columns else self.width), _ROWS_AT_ONCE)
        try:
            with pyarrow.parquet.ParquetFile(
                self.path, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            ) as file:
                for batch in file.iter_batches(size, columns=columns, use_threads=False):
                    yield pa.Table.from_batches([batch])
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(self.path, error) from error

    def has_any(self, ids: Sequence[str]) -> bool:
        return any(has_id(table[0], ids).any() for table in self.tables([self.layout.names["id"]]))

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator["pl.DataFrame"]:
        import polars as pl  # A service merges files without it.

        return map(pl.DataFrame, self.tables(columns))


class Draft:
    """A file that is being written. Only the holder of the sealing lock has any."""

    def __init__(self, log: Path, layout: Layout, schema: pa.Schema) -> None:
        self._path = log / JOURNALS / f"{new_name()}.draft"
        FileIO(self._path, "x", opener=private_opener).close()
        self._writer = pyarrow.parquet.ParquetWriter(
            self._path,
            schema.with_metadata({_LAYOUT_KEY: msgspec.json.encode(layout)}),
            use_dictionary=[field.name for field in schema if pa.types.is_dictionary(field.type)],
            write_statistics=[layout.names["time"]],
            write_page_checksum=True,
        )
        self.write = self._writer.write_table

    def publish(self, target: Path, replaces: bytes = b"") -> None:
        if replaces:
            self._writer.add_key_value_metadata({_REPLACES_KEY: replaces})
        self._writer.close()
        sync(self._path)
        self._path.replace(private_folder(target.parent) / target.name)
        sync(target.parent)
        sync(target.parent.parent)


def has_id(column: pa.ChunkedArray, ids: Sequence[str]) -> Mask:
    """Find the rows that have one of these ids, whatever spaces a caller put around it."""
    trimmed = pyarrow.compute.utf8_trim_whitespace(column)
    found: Mask = pyarrow.compute.is_in(trimmed, pa.array([each.strip() for each in ids])).to_numpy()
    return found


def day_folders(log: Path) -> list[Path]:
    return sorted(log.glob(f"{DAY_COLUMN}=*"))


def day_of(folder: Path) -> str:
    return folder.name.removeprefix(f"{DAY_COLUMN}=")


def day_paths(folder: Path) -> list[Path]:
    """List a day's files in order of time. ``glob`` would take a folder that it may not read for empty."""
    try:
        return sorted(path for path in folder.iterdir() if path.suffix == ".parquet" and path.name[0] != ".")
    except OSError as error:
        raise _unreadable(folder, error) from error


def current(files: Sequence[LogFile]) -> list[LogFile]:
    """Of one day's files, leave out those whose rows are in a merged one."""
    replaced = {name for file in files for name in file.replaces.decode().split("/")}
    return [file for file in files if file.path.name not in replaced]


@lru_cache
def _layout(stored: bytes) -> Layout | int:
    """Read a layout, which thousands of files may share, or give the number of a format that is unknown."""
    found: int = msgspec.json.decode(stored)["format"]
    return msgspec.json.decode(stored, type=Layout) if found == LOG_FORMAT else found


def _unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, PermissionError):
        return InputError(f"This account may not read {path}. Use one in the group that shares the log.")
    return InputError(
        f"{path} is damaged, or evenscore did not write it. Restore it, or move it out of the log."
    )
