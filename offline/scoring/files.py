"""Scoring a file into another, a chunk at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from evenscore.core.data.tables import TableFile
from evenscore.core.errors import InputError
from evenscore.offline.scoring.cautions import Cautions
from evenscore.offline.scoring.tables import Scoring
from evenscore.offline.scoring.writers import write_frames


def score_file(
    scoring: Scoring, data: TableFile, out: Path, *, on_progress: Callable[[int], None] = lambda _: None
) -> int:
    """Write a file in the format that its suffix names, whole or not at all, and return its count of rows."""
    if out.resolve().is_relative_to(data.path.resolve()):
        raise InputError(f"Writing {out} would change the data being scored. Choose another --out.")
    count, cautions = 0, Cautions()

    def scored() -> Iterator[pl.DataFrame]:
        nonlocal count, cautions
        for chunk in data.chunks():
            if not count:
                scoring.check(chunk)
            frame, found = scoring.score(chunk)
            yield frame
            count, cautions = count + len(chunk), cautions + found
            on_progress(count)

    write_frames(scored(), out)
    cautions.warn()
    return count
