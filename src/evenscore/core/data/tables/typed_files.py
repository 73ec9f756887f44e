"""Feather, Stata and SAS files, whose columns have types of their own. Each is read whole."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from evenscore.core.data.tables.table import Table
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra


def read_feather(path: Path) -> Iterator[Table]:
    import pyarrow.feather

    yield Table(pl.DataFrame(pyarrow.feather.read_table(path)))


def read_stata(path: Path) -> Iterator[Table]:
    import pandas as pd

    yield Table(pl.from_pandas(pd.read_stata(path)))


def read_sas(path: Path, *, transport: bool) -> Iterator[Table]:
    """pandas would misread the zeros in a transport file, and cannot open a recent one."""
    readstat = import_extra("pyreadstat", extra="sas")
    try:
        frame, _ = (readstat.read_xport if transport else readstat.read_sas7bdat)(
            path, output_format="polars"
        )
    except (readstat.ReadstatError, readstat.PyreadstatError) as error:
        raise InputError(f"{path} cannot be read: {error}. Export it again.") from error
    yield Table(frame)
