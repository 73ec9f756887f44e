"""A file of rows with the options for reading it, and whatever else a Python caller passes as data."""

import csv
import struct
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from functools import partial
from pathlib import Path
from typing import Any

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
_GRIDS = ("text", "Excel")
_SIGNATURES = {b"PAR1": "Parquet", b"ARROW1": "Feather", b"FEA1": "Feather", b"<stata_dta>": "Stata"}
_SUFFIXES = {
    suffix: kind
    for kind, suffixes in {
        "Parquet": ".parquet .pq",
        "Feather": ".feather .arrow",
        "Stata": ".dta",
        "SAS": ".sas7bdat",
        "SAS transport": ".xpt",
        "Excel": ".xlsx .xlsm .xlsb .xls .ods",
        "JSON": ".json .jsonl .ndjson",
        "SPSS": ".sav .zsav .por",
        "R": ".rds .rda .rdata",
        "pickle": ".pkl .pickle",
        "ORC": ".orc",
        "Avro": ".avro",
        "HDF5": ".h5 .hdf5",
        "SQLite": ".sqlite .db",
    }.items()
    for suffix in suffixes.split()
}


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
            kind = self._kind()
            for chunk in filter(len, self._parts(kind)):
                codes = codes_by_column(self.missing, chunk.columns) if codes is None else codes
                categorical = [chunk.find(name, role="--categorical") for name in self.categorical]
                chunk = replace(chunk, categorical=categorical, missing=codes, percent=self.percent)
                if len(chunk := without_notes(chunk) if kind in _GRIDS else chunk):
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
        if kind in _GRIDS:
            refuse_totals(last, rows, partial(self._parts, kind))

    def _kind(self) -> str:
        if self.path.is_dir():
            return "Parquet"
        with self.path.open("rb") as file:
            start = file.read(16)
        signed = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
        kind = next(signed, None) or _SUFFIXES.get(inner_suffix(self.path), "text")
        if self.path.suffix.lower() == ".zip" and kind not in ("text", "JSON"):
            raise InputError(f"{self.path} holds a file in the {kind} format. Unzip it, and give that file.")
        return kind

    def _parts(self, kind: str) -> Iterator[Table]:
        path, encoding, decimal = self.path, self.encoding, self.decimal
        if self.columns and kind not in _GRIDS:
            raise InputError(f"{path} is in the {kind} format, which names its columns. Leave out --columns.")
        match kind:
            case "text":
                return read_delimited(
                    path,
                    encoding=encoding,
                    separator=self.separator,
                    decimal=decimal,
                    skip_rows=self.skip_rows,
                    columns=self.columns,
                )
            case "Excel":
                return read_workbook(
                    path, sheet=self.sheet, decimal=decimal, skip_rows=self.skip_rows, columns=self.columns
                )
            case "JSON":
                return read_json_records(path, encoding=encoding, decimal=decimal)
            case "Parquet":
                return read_parquet(path)
            case "Feather":
                return read_feather(path)
            case "Stata":
                return read_stata(path)
            case "SAS" | "SAS transport":
                return read_sas(path, transport=kind != "SAS")
        raise InputError(f"{path} is in the {kind} format, which is not read. Save it as CSV or Parquet.")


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
