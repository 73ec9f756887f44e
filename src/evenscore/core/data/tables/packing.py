"""Holding a whole text file in no more memory than its numbers take."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from evenscore.core.data.names import PANDAS_MISSING
from evenscore.core.data.tables.notation import CODE
from evenscore.core.data.tables.table import Table

_FEW_VALUES = 1_000


def gather(read_chunks: Callable[[], Iterator[Table]], *, as_text: frozenset[str] = frozenset()) -> Table:
    """Join a file's chunks, packing each as it arrives.

    A column with few values is held as categories, which keeps its spelling, and one of varied numbers
    as numbers. If such a column later turns out to hold text, the file is read again to keep that text.
    """
    chunks = read_chunks()
    first = next(chunks)
    repetitive = numeric = set[str]()
    if first.notation:
        few = min(_FEW_VALUES, len(first) // 2)
        repetitive = {column.name for column in first.frame if column.n_unique() <= few}
        varied = set(first.columns) - repetitive - as_text - set(first.categorical)
        numeric = {name for name in varied if _numbers(first, name) is not None}
    second = next(chunks, None)
    if second is None:
        return first

    frames: list[pl.DataFrame] = []
    rows = []
    for chunk in chain([first, second], chunks):
        numbers = {name: _numbers(chunk, name) for name in numeric}
        if texts := {name for name, column in numbers.items() if column is None}:
            frames.clear()
            return gather(read_chunks, as_text=as_text | texts)
        packed = chunk.frame.with_columns(column for column in numbers.values() if column is not None)
        frames.append(packed.cast(dict.fromkeys(repetitive, pl.Categorical)))
        rows.append(np.asarray(chunk.rows))
    return replace(
        first, frame=pl.concat(frames, how="vertical_relaxed", rechunk=False), rows=np.concatenate(rows)
    )


def _numbers(chunk: Table, name: str) -> pl.Series | None:
    """Parse a column, unless that loses what a model may need: leading zeros, or a word such as ``?``."""
    assert chunk.notation
    cells = chunk.frame[name].str.strip_chars()
    numbers = chunk.notation.parse(cells)
    if numbers.has_nulls() or cells.filter(numbers == numbers.floor()).str.contains(CODE).any():
        return None
    if not cells.filter(numbers.is_nan()).drop_nulls().is_in(list(PANDAS_MISSING)).all():
        return None
    integers = cells.cast(pl.Int64, strict=False)
    return integers if ((integers == numbers).fill_null(False) | numbers.is_nan()).all() else numbers
