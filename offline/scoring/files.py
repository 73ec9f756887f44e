"""Scoring a file into another, a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from evenscore.core.data.tables import Table, TableFile
from evenscore.core.decision_log.layout import is_log
from evenscore.core.errors import InputError
from evenscore.offline.scoring.cautions import Cautions
from evenscore.offline.scoring.tables import Scoring
from evenscore.offline.scoring.writers import write_frames


def chunks_to_score(scoring: Scoring, data: TableFile, ids: Sequence[str]) -> Iterator[Table]:
    """Read a file, a folder or a decision log. Only a log can be searched for ids."""
    if is_log(data.path):
        from evenscore.offline.scoring.logs import log_chunks

        return log_chunks(data.path, scoring.bundle.manifest, ids)
    if ids:
        raise not_a_log()
    return data.chunks()


def not_a_log() -> InputError:
    return InputError("--id looks up decisions in a decision log, and the data is not one. Leave it out.")


def score_file(
    scoring: Scoring,
    data: TableFile,
    out: Path,
    *,
    ids: Sequence[str] = (),
    on_progress: Callable[[int], None] = lambda _: None,
) -> int:
    """Write a file in the format that its suffix names, whole or not at all, and return its count of rows."""
    if out.resolve().is_relative_to(data.path.resolve()):
        raise InputError(f"Writing {out} would change the data being scored. Choose another --out.")
    count = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal count
        for frame in score_chunks(scoring, chunks_to_score(scoring, data, ids)):
            yield frame
            count += len(frame)
            on_progress(count)

    write_frames(counted(), out)
    return count


def score_chunks(scoring: Scoring, chunks: Iterable[Table]) -> Iterator[pl.DataFrame]:
    """Score one table after another, and warn of what was found in them all at the end."""
    cautions = Cautions()
    for position, chunk in enumerate(chunks):
        if not position:
            scoring.check(chunk)
        frame, found = scoring.score(chunk)
        cautions += found
        yield frame
    cautions.warn()
