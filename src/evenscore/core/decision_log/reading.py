"""Reading a decision log, whose files may differ in their columns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from io import FileIO
from pathlib import Path

import polars as pl

from evenscore.core.atomic import lock
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.names import fold_name
from evenscore.core.data.tables import Table
from evenscore.core.decision_log.files import LogFile, current, damaged_parts, day_folders, day_paths, seal
from evenscore.core.decision_log.layout import BUNDLES, DAY_COLUMN, JOURNALS, READING_LOCK, check_is_log
from evenscore.core.errors import InputError, listing, warn

_RESULTS = ("score", "original_score", "decision")


@contextmanager
def open_log(log: Path, since: date | None = None, until: date | None = None) -> Iterator[list[LogFile]]:
    """Give the files of some days, in order of time. None is merged or erased until the block ends."""
    check_is_log(log)
    with ExitStack() as stack:
        with suppress(OSError):  # A copy of a log may lack the lock.
            lock(stack.enter_context(FileIO(log / READING_LOCK)), shared=True)
        with suppress(OSError):  # A reader need not be allowed to write.
            if any((log / JOURNALS).glob("*.journal*")):
                seal(log)
        if damaged := damaged_parts(log):
            warn(f"Decisions may be missing. Damaged journals: {len(damaged)}, such as {damaged[0]}.")
        days = {_date(day, own): paths for day, own in day_folders(log).items() if (paths := day_paths(own))}
        if not days:
            raise InputError(f"The log {log} has no decisions yet.")
        wanted = [paths for day, paths in days.items() if (since or day) <= day <= (until or day)]
        if not wanted:
            raise InputError(
                f"No decision is between --since and --until. The log runs from {min(days)} to {max(days)}."
            )
        yield [file for paths in wanted for file in current(list(map(LogFile.open, paths)))]


def read_rows(
    log: Path,
    manifest: Manifest,
    ids: Sequence[str] = (),
    since: date | None = None,
    until: date | None = None,
) -> Iterator[Table]:
    """Read, in order of day, the decisions that have a bundle's features: all, or those with some ids.

    Each chunk has the log's columns, its ``decision_date``, and the results again as ``logged_score`` etc.
    """
    ids, found = [each.strip() for each in ids], dict[str, set[str]]()
    with open_log(log, since, until) as files:
        absent = {}
        for layout in {file.layout for file in files}:
            present = set(map(fold_name, layout.inputs))
            absent[layout] = [name for name in manifest.schema.names if fold_name(name) not in present]
        lacking = listing(sorted({name for names in absent.values() for name in names}), most=5)
        if all(absent.values()):
            raise InputError(
                f"The log {log} has no column {lacking}, which the model takes. An archive holds no "
                "features, and a protected attribute is logged only with `--log-groups`. "
                "Use the original rows."
            )
        for file in [file for file in files if not absent[file.layout] and (not ids or file.has_any(ids))]:
            names = file.layout.names
            for chunk in file.chunks():
                chunk = chunk.filter(pl.col(names["id"]).str.strip_chars().is_in(ids)) if ids else chunk
                for name in chunk[names["id"]].str.strip_chars() if ids else ():
                    found.setdefault(name, set()).add(file.layout.bundle)
                if len(chunk):
                    logged = {f"logged_{name}": names[name] for name in _RESULTS}
                    yield Table(chunk.with_columns(pl.lit(file.day).alias(DAY_COLUMN), **logged))
    if unknown := [each for each in ids if each not in found]:
        raise InputError(
            f"The log {log} has no decision with the id {listing(unknown)} for this model. Check --id."
        )
    for name, bundles in found.items():
        for other in sorted(bundles - {manifest.id}):
            warn(
                f"The bundle {other} decided {name!r}, and this one is {manifest.id}. To explain that "
                f"decision, score it with {log / BUNDLES / other}."
            )
    if not ids and (skipped := sum(file.rows for file in files if absent[file.layout])):
        warn(
            f"{skipped:,} decisions are left out, because they lack {lacking}. Use the bundle that made them."
        )


def _date(day: str, folder: Path) -> date:
    try:
        return date.fromisoformat(day)
    except ValueError:
        raise InputError(f"{folder} is no day. Move it out of the log.") from None
