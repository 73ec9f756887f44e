"""Between Spark DataFrames and tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions

from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError

_MOST_VALUES = 10_000
_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Part(Table):
    """Some rows of a Spark DataFrame, which do not know their place in it."""

    def place(self, position: int) -> str:
        return "one of its rows"


def column(name: str) -> Column:
    """Refer to a column by its very name, which may hold dots."""
    return functions.col("`" + name.replace("`", "``") + "`")


def header(frame: DataFrame) -> Table:
    """Return a table with the frame's column names and no rows, for finding columns."""
    if len(set(frame.columns)) < len(frame.columns):
        raise InputError("The DataFrame has two columns of one name. Rename or drop one.")
    return Part(pl.DataFrame(schema=frame.columns))


def select(frame: DataFrame, headers: Iterable[str]) -> DataFrame:
    return frame.select([column(name) for name in dict.fromkeys(headers)])


def collect(frame: DataFrame) -> Table:
    """Bring a small frame to the driver."""
    return Part(pl.DataFrame(frame.toArrow()))


def values_of(frame: DataFrame, headers: Sequence[str]) -> Table:
    """Return each column's distinct values, repeated so that the commonest shows, and then an empty row."""
    columns = []
    for name in dict.fromkeys(headers):
        counts = frame.groupBy(column(name).alias("value")).count().dropna().limit(_MOST_VALUES + 1)
        found = collect(counts).frame.sort("value")
        if len(found) > _MOST_VALUES:
            raise InputError(
                f"The column {name!r} has over {_MOST_VALUES:,} different values, too many for groups or "
                "classes. Put numbers into bands, and give probabilities as --group-probabilities."
            )
        repeats = 1 + 1000 * pl.col("count") // pl.col("count").sum()
        columns.append(found.select(pl.col("value").repeat_by(repeats).explode().alias(name)))
    height = 1 + max(map(len, columns), default=0)
    return Part(
        pl.DataFrame([part.to_series().extend_constant(None, height - len(part)) for part in columns])
    )


def parts(batches: Iterable[pa.RecordBatch]) -> Iterator[Table]:
    """On an executor, join Arrow batches into tables large enough that their fixed costs do not matter."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _BATCH_ROWS:
            yield Part(pl.DataFrame(pa.Table.from_batches(waiting)))
            waiting = []
    if any(map(len, waiting)):
        yield Part(pl.DataFrame(pa.Table.from_batches(waiting)))
