"""Sealing journals into Parquet files, and merging the files of finished days.

Either can be killed at any point. The next try finishes the work, and no row is lost or counted twice.
"""

import logging
import shutil
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from evenscore.core.decision_log.files import (
    CELLS_AT_ONCE,
    Draft,
    LogFile,
    current,
    day_folders,
    day_of,
    day_paths,
)
from evenscore.core.decision_log.journal import JOURNAL_FILES, read_journal, sync, take_journal
from evenscore.core.decision_log.layout import (
    DAY_COLUMN,
    JOURNALS,
    READING_LOCK,
    SEAL_SECONDS,
    SEALING_LOCK,
    Layout,
    locked,
    new_name,
)
from evenscore.core.decision_log.records import DecisionRecord, unpack
from evenscore.core.errors import InputError
from evenscore.core.private import write_private

_SEALED_CELLS = 600_000  # Unpacked at once.
_SEALED_BYTES = 256 * 2**20  # Of journals, into one file.
_MERGED_BYTES = 8 * 2**20  # A larger file gains nothing from being merged.
_OPEN_FILES = 100
_log = logging.getLogger(__name__)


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
    drafts: dict[tuple[str, Layout], Draft] = {}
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
                drafts[key] = Draft(log, layout, table.schema)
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
    waiting, cells = defaultdict[Layout, list[DecisionRecord]](list), defaultdict[Layout, int](int)
    for path in journals:
        entries, damaged = read_journal(path)
        if damaged:
            write_private(log / JOURNALS / f"{path.name}.damaged", damaged)
            _log.error(
                "Set aside %d damaged bytes of a journal as %s. The rest is kept.",
                len(damaged),
                f"{path.name}.damaged",
            )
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
    for folder in reversed(day_folders(log)):
        if day_of(folder) < today and merged.get(folder) != folder.stat().st_mtime_ns and not stop.is_set():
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
            draft = draft or Draft(log, file.layout, waiting[0].schema)
            draft.write(pa.concat_tables(waiting).combine_chunks())
            waiting = []
    if draft:
        name = f"{sources[0].name.partition('.')[0]}.merged-{uuid.uuid4().hex[:8]}.parquet"
        draft.publish(sources[0].with_name(name), "/".join(path.name for path in sources).encode())
        for path in sources:
            path.unlink()
    return faults
