"""A decision log's Parquet files: reading or rewriting one, sealing journals, and merging a finished day's.

Each holds one day's rows of one layout, and appears whole. Sealing and merging can be killed at any point.
The next try finishes the work, and no row is lost or counted twice.
"""

import logging
import shutil
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from evenscore.core.arrays import Mask
from evenscore.core.atomic import append_private, private_folder, sync, write_private
from evenscore.core.decision_log.journal import JOURNAL_FILES, read_journal, take_journal, unpack
from evenscore.core.decision_log.layout import (
    DAY_COLUMN,
    JOURNALS,
    LOG_FORMAT,
    READING_LOCK,
    SEAL_SECONDS,
    SEALING_LOCK,
    Layout,
    locked,
    new_name,
)
from evenscore.core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

CELLS_AT_ONCE, _ROWS_AT_ONCE = 1_500_000, 125_000
_LAYOUT_KEY, _REPLACES_KEY = b"evenscore", b"evenscore.replaces"
_SEALED_CELLS = 600_000  # Unpacked at once.
_SEALED_BYTES = 256 * 2**20  # Of journals, into one file.
_MERGED_BYTES = 8 * 2**20  # A larger file gains nothing from being merged.
_OPEN_FILES = 100

_log = logging.getLogger(__name__)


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
        return self.path.parent.name.removeprefix(f"{DAY_COLUMN}=")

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
        return any(_has_id(table[0], ids).any() for table in self.tables([self.layout.names["id"]]))

    def erase(self, ids: Sequence[str]) -> int:
        """Write the file again without the rows that have these ids, and count those."""
        draft, left = None, 0
        for table in self.tables():
            table = table.filter(~_has_id(table[self.layout.names["id"]], ids))
            # A dictionary is made again, or it would keep a text that only the erased rows had.
            columns = [
                each.cast(pa.string()).dictionary_encode() if pa.types.is_dictionary(each.type) else each
                for each in table.columns
            ]
            if len(table):
                draft, left = (
                    draft or _Draft(self.path.parents[1], self.layout, table.schema),
                    left + len(table),
                )
                draft.write(pa.table(columns, schema=table.schema))
        if draft:
            draft.publish(self.path, self.replaces)
        else:
            self.path.unlink()
        return self.rows - left

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator["pl.DataFrame"]:
        import polars as pl  # A service merges files without it.

        return map(pl.DataFrame, self.tables(columns))


class _Draft:
    """A file that is being written. Only the holder of the sealing lock has any."""

    def __init__(self, log: Path, layout: Layout, schema: pa.Schema) -> None:
        self._path = log / JOURNALS / f"{new_name()}.draft"
        append_private(self._path)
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


def _has_id(column: pa.ChunkedArray, ids: Sequence[str]) -> Mask:
    """Find the rows that have one of these ids, whatever spaces a caller put around it."""
    trimmed = pyarrow.compute.utf8_trim_whitespace(column)
    found: Mask = pyarrow.compute.is_in(trimmed, pa.array([each.strip() for each in ids])).to_numpy()
    return found


def day_folders(log: Path) -> dict[str, Path]:
    """Give each day's folder by its date, in order."""
    return {path.name.removeprefix(f"{DAY_COLUMN}="): path for path in sorted(log.glob(f"{DAY_COLUMN}=*"))}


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


def seal(log: Path, before: float | None = None) -> None:
    """Make Parquet of every journal, whoever writes it, or of those that were begun ``before`` a time."""
    with changing(log):
        seal_journals(log, before)


@contextmanager
def changing(log: Path) -> Iterator[None]:
    """Hold the sealing lock. First finish what a process that was killed had begun."""
    with locked(log / SEALING_LOCK):
        try:
            for spent in (log / JOURNALS).glob(f"{JOURNAL_FILES}s.spent"):
                shutil.rmtree(spent)
            for workspace in sorted((log / JOURNALS).glob(f"{JOURNAL_FILES}s")):
                _seal_folder(log, workspace)
            yield
        finally:  # On a disk that is nearly full, a draft would take the room that the journals need.
            for draft in (log / JOURNALS).glob("*.draft"):
                draft.unlink()


def seal_journals(log: Path, before: float | None = None) -> None:
    """Journals are first moved into a folder, which names their files and shows what is unfinished."""
    paths = sorted((log / JOURNALS).glob(JOURNAL_FILES), reverse=True)
    paths = [path for path in paths if before is None or path.name < new_name(before)]
    while paths:
        workspace, size = log / JOURNALS / f"{new_name()}.v2.journals", 0
        while paths and size < _SEALED_BYTES:
            size += paths[-1].stat().st_size
            take_journal(paths.pop(), workspace)
        if workspace.exists():
            _seal_folder(log, workspace)


def damaged_parts(log: Path) -> list[Path]:
    return sorted((log / JOURNALS).glob("*.damaged"))


def _seal_folder(log: Path, workspace: Path) -> None:
    name = workspace.name.partition(".")[0]
    drafts: dict[tuple[str, Layout], _Draft] = {}
    counts: dict[str, int] = {}

    def publish(day: str, layout: Layout) -> None:
        folder = log / f"{DAY_COLUMN}={day}"
        for earlier_try in () if day in counts else list(folder.glob(f"{name}-*.parquet")):
            earlier_try.unlink()
        counts[day] = counts.get(day, -1) + 1
        drafts.pop((day, layout)).publish(folder / f"{name}-{counts[day]:04}.parquet")

    for layout, table in _tables(log, sorted(workspace.glob(JOURNAL_FILES))):
        days = table[layout.names["time"]].to_numpy().astype("datetime64[D]")
        distinct = days[:1] if days.min() == days.max() else np.unique(days)
        for day in distinct:
            if (key := (str(day), layout)) not in drafts:
                drafts[key] = _Draft(log, layout, table.schema)
            drafts[key].write(table if len(distinct) == 1 else table.filter(days == day))
            if len(drafts) > _OPEN_FILES:
                publish(*next(iter(drafts)))
    for key in list(drafts):
        publish(*key)
    # Renamed first, since a later try would take what is left of its journals for all of them.
    spent = workspace.rename(f"{workspace}.spent")
    sync(spent.parent)
    shutil.rmtree(spent)


def _tables(log: Path, journals: Iterable[Path]) -> Iterator[tuple[Layout, pa.Table]]:
    """Unpack journals, and set aside what is damaged."""
    waiting, cells = defaultdict(list), defaultdict[Layout, int](int)
    for path in journals:
        entries, damaged = read_journal(path)
        if damaged:
            write_private(log / JOURNALS / (name := f"{path.name}.damaged"), damaged)
            _log.error("Set aside %d damaged bytes of a journal as %s. The rest is kept.", len(damaged), name)
        for layout, record in entries:
            waiting[layout].append(record)
            cells[layout] += len(record) * (len(layout.features) + 10)
            if cells[layout] >= _SEALED_CELLS:
                del cells[layout]
                yield layout, unpack(layout, waiting.pop(layout))
    for layout, records in waiting.items():
        yield layout, unpack(layout, records)


def merge_days(log: Path, stop: threading.Event, merged: dict[Path, int]) -> None:
    """Leave each finished day with one file for each layout, unless the log is being read.

    ``merged`` is the caller's memory of when each folder last changed, so that no day is looked at twice.
    """
    today = f"{datetime.fromtimestamp(time.time() - 2 * SEAL_SECONDS, UTC):%F}"
    for day, folder in reversed(day_folders(log).items()):
        if day < today and merged.get(folder) != folder.stat().st_mtime_ns and not stop.is_set():
            with locked(log / READING_LOCK, wait=False) as alone:
                if not alone:
                    return
                with changing(log):
                    _merge_day(log, folder)
                    merged[folder] = folder.stat().st_mtime_ns


def tidy_day(folder: Path) -> tuple[list[LogFile], list[InputError]]:
    """Delete what a merge that was killed left behind. Give a day's files, and the faults of any others."""
    files, faults = [], []
    for path in day_paths(folder):
        try:
            files.append(LogFile.open(path))
        except InputError as fault:
            faults.append(fault)
    kept = current(files)
    for path in {file.path for file in files} - {file.path for file in kept}:
        path.unlink()
    return kept, faults


def _merge_day(log: Path, folder: Path) -> None:
    files, faults = tidy_day(folder) if len(day_paths(folder)) > 1 else ([], [])
    alike = defaultdict(list)
    for file in files:
        if file.path.stat().st_size < _MERGED_BYTES:
            alike[file.layout].append(file)
    for same in alike.values():
        if len(same) > 1:
            faults += _merge_files(log, same)
    for fault in faults:
        _log.error("%s", fault)


def _merge_files(log: Path, files: Sequence[LogFile]) -> list[InputError]:
    """Merge the files that can be read, and give the faults of the others, which stay as they are."""
    draft, waiting, sources, faults = None, list[pa.Table](), [], []
    for file in files:
        try:
            waiting += list(file.tables())
            sources.append(file.path)
        except InputError as fault:
            faults.append(fault)
        if waiting and (file is files[-1] or sum(map(len, waiting)) * file.width >= CELLS_AT_ONCE):
            draft = draft or _Draft(log, file.layout, waiting[0].schema)
            draft.write(pa.concat_tables(waiting).combine_chunks())
            waiting = []
    if draft:
        name = f"{sources[0].name.partition('.')[0]}.merged-{uuid.uuid4().hex[:8]}.parquet"
        draft.publish(sources[0].with_name(name), "/".join(path.name for path in sources).encode())
        for path in sources:
            path.unlink()
    return faults
