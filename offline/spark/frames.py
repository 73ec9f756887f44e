"""Between Spark and the rest: DataFrames as tables, and stack traces as users' errors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl
import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, functions

from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, UpstreamError

_MOST_VALUES = 10_000
BATCH_ROWS = 50_000
_OURS = re.compile(
    r"^evenscore\.core\.[\w.]+\.(InputError|Upstream\w+|RowsRefusedError|UnreachableError): (.*)",
    re.MULTILINE,
)
_UNREADABLE = re.compile(r"\[(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER)[\w.]*\] (.*)")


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


def parts(batches: Iterable[pa.RecordBatch], rows: float = BATCH_ROWS) -> Iterator[Table]:
    """On an executor, join Arrow batches into tables large enough that their fixed costs do not matter."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= rows:
            yield Part(pl.DataFrame(pa.Table.from_batches(waiting)))
            waiting = []
    if any(map(len, waiting)):
        yield Part(pl.DataFrame(pa.Table.from_batches(waiting)))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise what an executor refused as the error that it was, and unreadable data as an ``InputError``."""
    try:
        yield
    except AnalysisException as error:
        raise InputError(str(error).partition(" SQLSTATE")[0]) from error
    except (PySparkException, Py4JJavaError) as error:
        if ours := _OURS.search(str(error)):
            raise (InputError if ours[1] == "InputError" else UpstreamError)(ours[2]) from error
        if unreadable := _UNREADABLE.search(str(error)):
            cause = unreadable[1].partition(" SQLSTATE")[0]
            raise InputError(f"Spark needs Parquet files that are whole. {cause}") from error
        raise
