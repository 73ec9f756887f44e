"""Opening a file of rows in any format, and whatever else a Python caller passes as data."""

import csv
import json
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import fastexcel
import numpy as np
import polars as pl
import pyarrow as pa

from evenscore.core.data.tables.cells import Notation, codes_by_column
from evenscore.core.data.tables.grids import (
    inner_suffix,
    open_text,
    read_delimited,
    read_workbook,
    refuse_totals,
    without_notes,
)
from evenscore.core.data.tables.table import Table, check_width
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra
from evenscore.core.options import ReadOptions, takes

_PARQUET_CELLS = 1_000_000
_JSON_CELLS = 200_000


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read files in order of name. A folder named ``key=value`` adds a column that its files lack."""
    import pyarrow.dataset  # It imports pandas.
    import pyarrow.parquet

    dataset = pyarrow.dataset.dataset(path, format="parquet")
    if not any(f"/{name}=" in file for name in dataset.schema.names for file in dataset.files[:1]):
        dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive")
    schema = pl.DataFrame(dataset.schema.empty_table()).schema
    check_width(len(schema))
    done = 0
    for fragment in sorted(dataset.get_fragments(), key=lambda fragment: fragment.path):
        keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        with pyarrow.parquet.ParquetFile(fragment.path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(_PARQUET_CELLS // len(schema)):
                frame = pl.DataFrame(batch).with_columns(
                    pl.lit(value).alias(key) for key, value in keys.items()
                )
                frame = frame.select(pl.selectors.by_name(schema.names())).cast(schema)
                yield Table(frame, rows=np.arange(done + 1, done + 1 + len(frame)))
                done += len(frame)


def read_feather(path: Path, options: ReadOptions) -> Iterator[Table]:
    import pyarrow.feather

    yield Table(pl.DataFrame(pyarrow.feather.read_table(path)))


def read_stata(path: Path, options: ReadOptions) -> Iterator[Table]:
    import pandas as pd

    yield Table(pl.from_pandas(pd.read_stata(path)))


def read_sas(path: Path, options: ReadOptions) -> Iterator[Table]:
    """pandas would misread the zeros in a transport file, and cannot open a recent one."""
    readstat = import_extra("pyreadstat", extra="sas")
    read = readstat.read_xport if path.suffix.lower() == ".xpt" else readstat.read_sas7bdat
    try:
        frame, _ = read(path, output_format="polars")
    except (readstat.ReadstatError, readstat.PyreadstatError) as error:
        raise InputError(f"{path} cannot be read: {error}. Export it again.") from error
    yield Table(frame)


def read_json_records(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Read the file twice, since a key may first appear on its last line."""
    keys: dict[str, Any] = {}
    for _, record in _records(path, options.encoding):
        keys.update(record)
        check_width(len(keys))
    if keys and all(isinstance(value, dict | list) for value in keys.values()):
        raise InputError(
            f"{path} holds columns or nested data, and not one object for each row. "
            "From pandas, write it with to_json(orient='records')."
        )
    records = _records(path, options.encoding)
    notation = Notation(options.decimal, thousands=True) if options.decimal else Notation()
    while keys and (chunk := list(islice(records, _JSON_CELLS // len(keys)))):
        cells = {key: [_text(record.get(key)) for _, record in chunk] for key in keys}
        frame = pl.DataFrame(cells, dict.fromkeys(keys, pl.String))
        yield Table(frame, notation, rows=np.array([line for line, _ in chunk]))


def _records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line, or its place in the array, with numbers as they are spelled."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return record

    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=once_each
    )
    with open_text(path, encoding) as file:
        lines = ((number, line) for number, line in enumerate(file, start=1) if line.strip())
        for position, (number, line) in enumerate(lines):
            is_array = position == 0 and line.lstrip().startswith("[")
            try:
                records = decoder.decode(line + file.read()) if is_array else [decoder.decode(line)]
                if not all(isinstance(record, dict) for record in records):
                    raise ValueError("it holds another kind of value")
            except (ValueError, RecursionError) as error:
                fault = (
                    f"{path} is not an array of JSON objects"
                    if is_array
                    else f"Line {number} of {path} is not a JSON object"
                )
                raise InputError(
                    f"{fault}: {error if is_array else getattr(error, 'msg', error)}. "
                    "Write each row as one object, in an array or on a line of its own."
                ) from error
            yield from enumerate(records, start=1 if is_array else number)


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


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
        from evenscore.core.data.tables.pandas_columns import frame_or_array

        return frame_or_array(data)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The data cannot be made into a table: {error}") from error
