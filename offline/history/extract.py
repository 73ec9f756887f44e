"""A decision log as one table, with the groups and outcomes that came later, for a fit to read."""

from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path

import polars as pl

from evenscore.core.data.names import fold_name
from evenscore.core.data.tables import Table
from evenscore.core.decision_log.files import LogFile
from evenscore.core.decision_log.reading import open_log
from evenscore.core.errors import InputError, listing, warn
from evenscore.offline.history.decisions import keys_of
from evenscore.offline.history.late import LateRows

_ID, _KEY = "\0id", "\0key"  # No feature has such a name.


def extract(
    log: Path,
    days: tuple[date | None, date | None],
    features: Collection[str],
    late: Sequence[LateRows],
    *,
    texts: Sequence[str],
    numbers: Sequence[str],
) -> Table:
    """Give each id's last decision among those that have ``features``, or else the newest one's features.

    The columns ``texts`` and ``numbers`` are joined from the ``late`` files that have them. An id's last
    value counts, and takes the place of a logged one.
    """
    with open_log(log, *days) as files:
        frame = _decisions(_with_features(log, files, features))
    ids = frame[_ID].str.strip_chars().replace("", None)
    frame = frame.with_columns(pl.Series(_KEY, keys_of(ids))).filter(pl.col(_KEY).is_last_distinct())
    for rows in [each for each in late if each.sources]:
        given = pl.concat([_late(rows, chunk, texts, numbers) for chunk in rows.chunks()], how="diagonal")
        if given.width == 1:
            raise InputError(
                f"{rows.flag} has {listing(rows.other_columns(rows.heads[0]))}, and the fit needs "
                f"{listing([*texts, *numbers])}. Rename the column, or name it with --group or --label."
            )
        if not frame[_KEY].is_in(given[_KEY].implode()).any():
            raise rows.unmatched(next(iter(ids.drop_nulls()), None))
        for name in given.drop(_KEY).columns:
            last = given.select(_KEY, name).drop_nulls().unique(_KEY, keep="last")
            joined = frame.select(_KEY).join(last, on=_KEY, how="left", maintain_order="left")[name]
            logged = next((own for own in frame.columns if fold_name(own) == fold_name(name)), None)
            frame = frame.with_columns(pl.coalesce(joined, logged).alias(logged) if logged else joined)
    return Table(frame.drop(_ID, _KEY))


def _with_features(log: Path, files: Sequence[LogFile], features: Collection[str]) -> list[LogFile]:
    def names(file: LogFile) -> set[str]:
        return {fold_name(each.name) for each in file.layout.features}

    whole = [file for file in files if not file.layout.archived]
    wanted = set(map(fold_name, features)) or next(map(names, reversed(whole)), set())
    if not (usable := [file for file in whole if wanted <= names(file)]):
        raise InputError(
            f"No decision in {log} has the model's features, and an archive never has any. Give the folder "
            "that `serve --log` wrote for this model, or the original rows."
        )
    if skipped := sum(file.rows for file in files) - sum(file.rows for file in usable):
        warn(f"{skipped:,} decisions are left out, because they lack some of the model's features.")
    return usable


def _decisions(files: Sequence[LogFile]) -> pl.DataFrame:
    """Read the ids, the features that every file has, and the groups that any has."""
    layouts = {file.layout for file in files}
    shared = set.intersection(*(set(layout.inputs) for layout in layouts))
    shared |= {name for layout in layouts for name in layout.groups}
    frames = [
        chunk.rename({file.layout.names["id"]: _ID}).with_columns(pl.col(pl.Categorical).cast(pl.String))
        for file in files
        for chunk in file.chunks(
            [file.layout.names["id"], *(name for name in dict.fromkeys(file.layout.inputs) if name in shared)]
        )
    ]
    return pl.concat(frames, how="diagonal_relaxed", rechunk=True)


def _late(rows: LateRows, chunk: Table, texts: Sequence[str], numbers: Sequence[str]) -> pl.DataFrame:
    columns = {name: chunk.classes(name, role=rows.flag).cast(pl.String) for name in texts if chunk.has(name)}
    for name in filter(chunk.has, numbers):
        columns[name] = pl.Series(chunk.numbers(name, role=rows.flag), nan_to_null=True)
    return pl.DataFrame({_KEY: keys_of(rows.ids(chunk)), **columns})
