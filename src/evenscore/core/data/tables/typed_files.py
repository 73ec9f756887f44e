"""Feather, Stata and SAS files, whose columns have types of their own. Each is read whole."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from evenscore.core.data.tables.table import Table

_SAS_ZERO = 2.0**-260  # What pandas makes of a zero in a SAS transport file.


def read_feather(path: Path) -> Iterator[Table]:
    import pyarrow.feather

    yield Table(pl.DataFrame(pyarrow.feather.read_table(path)))


def read_stata(path: Path) -> Iterator[Table]:
    import pandas as pd

    from evenscore.core.data.tables.sources import as_table

    yield as_table(pd.read_stata(path))


def read_sas(path: Path, *, encoding: str, transport: bool) -> Iterator[Table]:
    import pandas as pd

    from evenscore.core.data.tables.sources import as_table

    frame = pd.read_sas(path, format="xport" if transport else "sas7bdat", encoding=encoding)
    yield as_table(frame.replace(_SAS_ZERO, 0.0) if transport else frame)
