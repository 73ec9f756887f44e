"""A file of rows, and the options that settle how to read it."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path

import fastexcel
import polars as pl
import pyarrow as pa

from evenscore.core.data.tables.delimited import read_delimited
from evenscore.core.data.tables.grids import refuse_totals
from evenscore.core.data.tables.json_lines import read_json_lines
from evenscore.core.data.tables.packing import gather
from evenscore.core.data.tables.table import Table
from evenscore.core.data.tables.workbooks import read_workbook
from evenscore.core.errors import InputError

_DAMAGE = (pa.ArrowException, pl.exceptions.PolarsError, fastexcel.FastExcelError, csv.Error, OSError)


@dataclass(frozen=True)
class TableFile:
    """A CSV, TSV, Parquet, JSON Lines or Excel file, or a folder of Parquet files.

    The separator, the decimal mark, the header and the sheet are taken from the file when it leaves no
    doubt. ``skip_rows`` counts the lines above the header, ``missing`` lists further words for a missing
    value, and ``categorical`` names columns that hold categories though they look like numbers.
    """

    path: Path
    _: KW_ONLY
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))
        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise InputError(f"--separator is {self.separator!r}. Give one ASCII character, or 'tab'.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}. Give a point or a comma.")
        try:
            "a".encode(self.encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"--encoding is {self.encoding!r}. Give a name such as cp1252 or utf-16."
            ) from error

    def read(self) -> Table:
        """Read the whole file."""
        return gather(self.chunks)

    def chunks(self) -> Iterator[Table]:
        """Read the file a few megabytes at a time, in order."""
        if not (self.path.is_file() or self.path.is_dir()):
            cause = "is a pipe or a device" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {cause}. Give the path of a file.")
        chunk = None
        try:
            for chunk in filter(len, self._parts()):
                categorical = [chunk.find(name, role="--categorical") for name in self.categorical]
                yield replace(chunk, frame=self._without_missing(chunk.frame), categorical=categorical)
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not text in {self.encoding}. Save it as UTF-8, or name its encoding with "
                "--encoding: Excel on Windows writes cp1252 or utf-16. Files other than text must end in "
                ".parquet, .xlsx or .gz."
            ) from error
        except _DAMAGE as error:
            cause = str(error).partition("\n")[0][:300].rstrip(".")
            remedy = "A folder must hold Parquet files alone" if self.path.is_dir() else "Export it again"
            raise InputError(f"{self.path} cannot be read: {cause}. {remedy}.") from error
        if chunk is None:
            remedy = "Check --skip-rows" if self.skip_rows else "Export it again"
            raise InputError(f"{self.path} is empty: it has no rows of data. {remedy}.")
        if chunk.header_line:
            refuse_totals(chunk)

    def _parts(self) -> Iterator[Table]:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if self.path.is_dir() or suffix in (".parquet", ".pq"):
            from evenscore.core.data.tables.parquet import read_parquet  # pyarrow's datasets import pandas.

            return read_parquet(self.path)
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return read_workbook(self.path, sheet=self.sheet, decimal=self.decimal, skip_rows=self.skip_rows)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return read_json_lines(self.path, encoding=self.encoding, decimal=self.decimal)
        return read_delimited(
            self.path,
            encoding=self.encoding,
            separator=self.separator,
            decimal=self.decimal,
            skip_rows=self.skip_rows,
        )

    def _without_missing(self, frame: pl.DataFrame) -> pl.DataFrame:
        if not self.missing:
            return frame
        words = pl.Series(self.missing, dtype=pl.String)
        numbers = words.cast(pl.Float64, strict=False).drop_nulls().implode()
        text, number = pl.col(pl.String, pl.Categorical, pl.Enum), pl.selectors.numeric().as_expr()
        return frame.with_columns(
            pl.when(~text.cast(pl.String).is_in(words.implode())).then(text),
            pl.when(~number.cast(pl.Float64).is_in(numbers)).then(number),
        )
