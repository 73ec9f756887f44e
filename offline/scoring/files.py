"""Scoring a file into another, a chunk at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow.parquet

from evenscore.core.atomic import replacing
from evenscore.core.data.tables import TableFile
from evenscore.core.errors import InputError
from evenscore.offline.scoring.tables import Scoring
from evenscore.offline.scoring.unseen import Unseen

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?$"


def score_file(
    scoring: Scoring, data: TableFile, out: Path, *, on_progress: Callable[[int], None] = lambda _: None
) -> int:
    """Write a file in the format that its suffix names, whole or not at all, and return its count of rows."""
    write = _WRITERS.get(out.suffix.lower())
    if write is None:
        raise InputError(f"--out is {out}. End its name in one of {', '.join(_WRITERS)}.")
    if out.resolve().is_relative_to(data.path.resolve()):
        raise InputError(f"Writing {out} would change the data being scored. Choose another --out.")
    count, unseen = 0, Unseen()

    def scored() -> Iterator[pl.DataFrame]:
        nonlocal count, unseen
        for chunk in data.chunks():
            if not count:
                scoring.check(chunk)
            frame, found = scoring.score(chunk)
            yield frame
            count, unseen = count + len(chunk), unseen + found
            on_progress(count)

    with replacing(out) as draft:
        write(scored(), draft)
    unseen.warn()
    return count


def _write_delimited(frames: Iterator[pl.DataFrame], path: Path, *, separator: str) -> None:
    with path.open("wb") as file:
        for position, frame in enumerate(frames):
            if nested := [
                name for name, kind in frame.schema.items() if kind.is_nested() or kind == pl.Binary
            ]:
                raise InputError(f"The column {nested[0]!r} does not fit in a cell. Write Parquet instead.")
            columns = [_inert(column.cast(pl.String)) if _is_text(column) else column for column in frame]
            safe = pl.DataFrame(dict(zip(_inert(pl.Series(frame.columns)), columns, strict=True)))
            safe.write_csv(file, include_header=not position, separator=separator)


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _inert(texts: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(formula.fill_null(False), texts)


def _write_json_lines(frames: Iterator[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            frame.write_ndjson(file)


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    first = next(frames)
    with pyarrow.parquet.ParquetWriter(path, first.to_arrow().schema) as writer:
        for frame in chain([first], frames):
            writer.write_table(frame.to_arrow())


_WRITERS: dict[str, Callable[[Iterator[pl.DataFrame], Path], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
}
