"""A file of rows with the options for reading it, and whatever else a Python caller passes as data."""

import csv
import re
import struct
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import fastexcel
import numpy as np
import polars as pl
import pyarrow as pa

from evenscore.core.data.tables.cells import codes_by_column
from evenscore.core.data.tables.delimited import inner_suffix, read_delimited
from evenscore.core.data.tables.formats import (
    read_feather,
    read_json_records,
    read_parquet,
    read_sas,
    read_stata,
)
from evenscore.core.data.tables.grids import read_workbook, refuse_totals, without_notes
from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError, listing
from evenscore.core.options import ReadOptions, takes

_DAMAGE = (
    *(pa.ArrowException, pl.exceptions.PolarsError, fastexcel.FastExcelError),
    *(csv.Error, struct.error, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError),
)
_Reader: TypeAlias = Callable[[Path, ReadOptions], Iterator[Table]]
_SIGNATURES = {
    b"PAR1": read_parquet,
    b"ARROW1": read_feather,
    b"FEA1": read_feather,
    b"<stata_dta>": read_stata,
}
_READERS: dict[str, _Reader] = {
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".feather", ".arrow"), read_feather),
    **dict.fromkeys((".sas7bdat", ".xpt"), read_sas),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_json_records),
    ".dta": read_stata,
}
_NOT_READ = re.compile(r"\.(z?sav|por|rds|rda|rdata|pkl|pickle|orc|avro|h5|hdf5|sqlite|db)")


@takes(ReadOptions)
class TableFile(ReadOptions):
    """A data file, with the options for reading it. Give one as ``data`` when a plain path is not enough.

    Parameters
    ----------
    path : str or Path
        A CSV, TSV, Parquet, Feather, JSON, Excel, Stata or SAS file, or a folder of Parquet files.

    Examples
    --------
    >>> with open("scores.csv", "w") as file:
    ...     _ = file.write("0.7,male\\n" * 50 + "0.4,female\\n" * 50 + "-9,male\\n")
    >>> data = evenscore.TableFile("scores.csv", columns=["score", "sex"], missing={"score": [-9]})
    >>> evenscore.audit(data, score="score", group="sex", reference="male", favorable="high").excluded_rows
    1
    """

    path: Path = field(kw_only=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise InputError(f"--separator is {self.separator!r}. Give one ASCII character, or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}. Give a point or a comma.")
        if self.percent not in (None, "points", "fraction"):
            raise InputError(f"--percent is {self.percent!r}. Give points or fraction.")
        try:
            "a".encode(self.encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"--encoding is {self.encoding!r}. Give a name such as cp1252 or utf-16."
            ) from error

    def read(self) -> Table:
        """Read the whole file."""
        first, *others = parts = list(self.chunks())
        if not others:
            return first
        frame = pl.concat([part.frame for part in parts], how="vertical_relaxed", rechunk=False)
        return replace(first, frame=frame, rows=np.concatenate([np.asarray(part.rows) for part in parts]))

    def chunks(self) -> Iterator[Table]:
        """Read the file a few megabytes at a time, in order."""
        if not (self.path.is_file() or self.path.is_dir()):
            cause = "is a pipe or a device" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {cause}. Give the path of a file.")
        last, codes, rows = None, None, 0
        try:
            read = self._reader()
            is_grid = read in (read_delimited, read_workbook)
            if self.columns and not is_grid:
                raise InputError(f"{self.path} names its own columns. Leave out --columns.")
            for chunk in filter(len, read(self.path, self)):
                codes = codes_by_column(self.missing, chunk.columns) if codes is None else codes
                categorical = [chunk.find(name, role="--categorical") for name in self.categorical]
                chunk = replace(chunk, categorical=categorical, missing=codes, percent=self.percent)
                if len(chunk := without_notes(chunk) if is_grid else chunk):
                    rows += len(chunk)
                    yield (last := chunk)
        except InputError:
            raise
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not text in {self.encoding}. Save it as UTF-8, or name its encoding with "
                "--encoding: Excel on Windows writes cp1252 or utf-16. If it is not a text file, save it as "
                "CSV or Parquet."
            ) from error
        except _DAMAGE as error:
            cause = str(error).partition("\n")[0][:300].rstrip(".")
            remedy = "A folder must hold Parquet files alone" if self.path.is_dir() else "Export it again"
            raise InputError(f"{self.path} cannot be read: {cause}. {remedy}.") from error
        if last is None:
            remedy = "Check --skip-rows" if self.skip_rows else "Export it again"
            raise InputError(f"{self.path} is empty: it has no rows of data. {remedy}.")
        if is_grid:
            refuse_totals(last, rows, partial(read, self.path, self))

    def _reader(self) -> _Reader:
        if self.path.is_dir():
            return read_parquet
        with self.path.open("rb") as file:
            start, suffix = file.read(16), inner_suffix(self.path)
        if signed := [read for signature, read in _SIGNATURES.items() if start.startswith(signature)]:
            return signed[0]
        if _NOT_READ.fullmatch(suffix):
            raise InputError(
                f"{self.path} is in the {suffix} format, which is not read. Save it as CSV or Parquet."
            )
        read = _READERS.get(suffix, read_delimited)
        if self.path.suffix.lower() == ".zip" and read not in (read_delimited, read_json_records):
            raise InputError(f"{self.path} holds a {suffix} file. Unzip it, and give that file.")
        return read


def as_table(data: Any) -> Table:
    """Take a path, a ``TableFile``, or pandas, Polars, Arrow or NumPy data, or a dict of columns."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | Path | TableFile):
        file = data if isinstance(data, TableFile) else TableFile(Path(data))
        table = file.read()
        return table if table.notation else replace(table, path=file.path)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return _from_pandas(data)
    if isinstance(data, pl.LazyFrame):
        return Table(data.collect())
    if isinstance(data, pl.DataFrame):
        return Table(data)
    try:
        arrow = sys.modules.get("pyarrow")
        if isinstance(data, Mapping) or (arrow and isinstance(data, arrow.Table | arrow.RecordBatch)):
            return Table(pl.DataFrame(data, strict=False))
        if isinstance(data, list) and data and isinstance(data[0], Mapping):
            return Table(pl.DataFrame(data, strict=False, infer_schema_length=None))
        return _from_array(np.asarray(data, dtype=object if isinstance(data, list) else None))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The data cannot be made into a table: {error}") from error


def _from_pandas(frame: Any) -> Table:
    from evenscore.core.data.tables.pandas_columns import from_pandas

    names = [str(name) for name in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The frame has more than one column called {listing(repeated)}. Rename them.")
    columns = {name: column for name, (_, column) in zip(names, frame.items(), strict=True)}
    return Table(
        pl.DataFrame([from_pandas(name, column) for name, column in columns.items()]),
        categorical=[name for name, column in columns.items() if column.dtype.name == "category"],
        positional=list(frame.columns) == list(range(len(names))),
        source=frame,
    )


def _from_array(array: Any) -> Table:
    from evenscore.core.data.tables.pandas_columns import from_pandas

    if array.ndim != 2:
        raise InputError(
            f"The data has the shape {array.shape}. Give a file's path, a pandas or Polars frame, "
            "or an array with one row for each person."
        )
    return Table(
        pl.DataFrame([from_pandas(f"x{at}", column) for at, column in enumerate(array.T)]), positional=True
    )
