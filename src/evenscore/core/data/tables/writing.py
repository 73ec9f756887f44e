"""Writing tables to a file, a chunk at a time, with text kept as text in a spreadsheet."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from evenscore.core.atomic import replacing
from evenscore.core.errors import InputError


def write_frames(frames: Iterator[pl.DataFrame], out: Path) -> None:
    """Write a file in the format that its suffix names, whole or not at all."""
    write = _WRITERS.get(out.suffix.lower())
    if write is None:
        raise InputError(f"--out is {out}. End its name in one of {', '.join(_WRITERS)}.")
    with replacing(out) as draft:
        write(frames, draft)


def _write_delimited(frames: Iterator[pl.DataFrame], path: Path, *, separator: str) -> None:
    with path.open("wb") as file:
        for position, frame in enumerate(frames):
            if nested := [
                name for name, kind in frame.schema.items() if kind.is_nested() or kind == pl.Binary
            ]:
                raise InputError(f"The column {nested[0]!r} does not fit in a cell. Write Parquet instead.")
            spreadsheet_safe(frame).write_csv(file, include_header=not position, separator=separator)


def _write_json_lines(frames: Iterator[pl.DataFrame], path: Path) -> None:
    with path.open("wb") as file:
        for frame in frames:
            frame.write_ndjson(file)


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    import pyarrow.parquet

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

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-][\d ,.%\p{Sc}]*([eE][+-]?\d+)?$"


def spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    """Prepare a frame for CSV, so that no header or cell is run as a formula."""
    columns = [_inert(column.cast(pl.String)) if column.dtype in _TEXT else column for column in frame]
    return pl.DataFrame(dict(zip(_inert(pl.Series(frame.columns)), columns, strict=True)))


def _inert(texts: pl.Series) -> pl.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    formula = texts.str.contains(_FORMULA) & ~texts.str.contains(_NUMBER)
    return ("'" + texts).zip_with(formula.fill_null(False), texts)
