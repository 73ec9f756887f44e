"""Turning records into Parquet files that appear whole, and never change afterwards."""

import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from evenscore.core.decision_log.journal import SUFFIX, locked, new_name, read_journal
from evenscore.core.decision_log.layout import JOURNALS, METADATA_KEY, Layout, day_folder
from evenscore.core.decision_log.records import DecisionRecord, unpack

_CELLS_AT_ONCE = 600_000
_BYTES_AT_ONCE = 256 * 2**20  # Of journals, into one file.
_SPENT = ".spent"
_log = logging.getLogger(__name__)


class DayFiles:
    """Writes one file for each day and layout. They are drafts in ``workspace``, whose name they take."""

    def __init__(self, log: Path, workspace: Path) -> None:
        self._log, self._workspace = log, workspace
        self._waiting: dict[Layout, tuple[list[DecisionRecord], int]] = {}
        self._writers: dict[tuple[str, Layout], pyarrow.parquet.ParquetWriter] = {}

    def add(self, layout: Layout, record: DecisionRecord) -> None:
        records, rows = self._waiting.get(layout, ([], 0))
        records.append(record)
        self._waiting[layout] = records, rows + len(record)
        if (rows + len(record)) * (len(layout.features) + 10) >= _CELLS_AT_ONCE:
            self._write(layout)

    def publish(self) -> None:
        """Move the files into their days' folders. One that is there already was made by an earlier try."""
        for layout in list(self._waiting):
            self._write(layout)
        for number, ((day, _), writer) in enumerate(self._writers.items()):
            writer.close()
            target = (
                day_folder(self._log, day) / f"{self._workspace.name.partition('.')[0]}-{number:04}.parquet"
            )
            if not target.exists():
                _sync(self._draft(number))
                target.parent.mkdir(exist_ok=True)
                self._draft(number).rename(target)
                _sync(target.parent)

    def _draft(self, number: int) -> Path:
        return self._workspace / f"{number}.draft"

    def _write(self, layout: Layout) -> None:
        table = unpack(layout, self._waiting.pop(layout)[0])
        days = table[layout.names["time"]].to_numpy().astype("datetime64[D]")
        distinct = days[:1] if days.min() == days.max() else np.unique(days)
        for day in distinct:
            if (key := (str(day), layout)) not in self._writers:
                self._writers[key] = pyarrow.parquet.ParquetWriter(
                    self._draft(len(self._writers)),
                    table.schema.with_metadata({METADATA_KEY: msgspec.json.encode(layout)}),
                    use_dictionary=[
                        field.name for field in table.schema if pa.types.is_dictionary(field.type)
                    ],
                    write_statistics=[layout.names["time"]],
                )
            self._writers[key].write_table(table if len(distinct) == 1 else table.filter(days == day))


def seal(log: Path) -> None:
    """Make Parquet of every journal that no process is writing to, whoever wrote it.

    Journals are first moved into a folder, which names the files. So a try that is cut short is finished by
    the next, and no row is written twice.
    """
    journals = log / JOURNALS
    with locked(journals / "lock", wait=True, create=True):
        for spent in journals.glob(f"*{SUFFIX}s{_SPENT}"):
            shutil.rmtree(spent)
        for workspace in sorted(journals.glob(f"*{SUFFIX}s")):
            _finish(log, workspace)
        for _ in range(len(list(journals.glob(f"*{SUFFIX}")))):
            if not (gathered := _gather(journals)):
                break
            _finish(log, gathered)


def _gather(journals: Path) -> Path | None:
    workspace, size = journals / f"{new_name()}{SUFFIX}s", 0
    for path in sorted(journals.glob(f"*{SUFFIX}")):
        with locked(path) as ended:
            if ended and size < _BYTES_AT_ONCE:
                size += path.stat().st_size
                workspace.mkdir(exist_ok=True)
                path.rename(workspace / path.name)
    return workspace if workspace.exists() else None


def _finish(log: Path, workspace: Path) -> None:
    files = DayFiles(log, workspace)
    for path in sorted(workspace.glob(f"*{SUFFIX}")):
        for layout, record in _salvaged(path, log / JOURNALS / f"{path.name}.damaged"):
            files.add(layout, record)
    files.publish()
    # Renamed first, since a later try would take what is left of its journals for other files' rows.
    shutil.rmtree(workspace.rename(f"{workspace}{_SPENT}"))


def _salvaged(path: Path, copy: Path) -> Iterator[tuple[Layout, DecisionRecord]]:
    try:
        yield from read_journal(path)
    except (msgspec.DecodeError, UnicodeError, KeyError):
        shutil.copyfile(path, copy)
        _log.error(
            "A journal of the decision log is damaged. The rows after the damage are only in %s.", copy
        )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
