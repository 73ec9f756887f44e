"""The one reader for users' tables."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.arrays import Indices, Vector
from evenscore.core.errors import InputError, listing
from evenscore.core.schema import Feature, Rows


@dataclass(frozen=True)
class Table:
    """Users' rows, read column by column as whatever the caller needs them to be."""

    frame: pl.DataFrame

    def __len__(self) -> int:
        return self.frame.height

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    def find(self, name: str, *, role: str = "the model") -> str:
        """Return the header that a name refers to. ``role`` is who asks, such as ``--label``."""
        if name not in self.columns:
            raise InputError(
                f"There is no column {name!r} for {role}. The columns are {listing(self.columns)}."
            )
        return name

    def numbers(self, name: str, *, role: str = "the model") -> Vector:
        """Read a column as numbers, with NaN where one is missing."""
        return self.frame[self.find(name, role=role)].cast(pl.Float64).to_numpy()

    def texts(self, name: str, *, role: str = "the model") -> pl.Series:
        """Read a column as text, with null where a cell is empty."""
        return self.frame[self.find(name, role=role)].cast(pl.String)

    def labels(self, name: str, positive: object) -> Vector:
        """Read ``--label`` as 1 for ``positive``, 0 for the other class, and NaN where it is missing."""
        return (self.texts(name, role="--label") == str(positive)).cast(pl.Float64).to_numpy()

    def take(self, which: Indices) -> "Table":
        return Table(self.frame[which])

    def infer_features(self, *, without: Collection[str] = ()) -> tuple[Feature, ...]:
        """Describe every column but the named ones as a feature."""
        return tuple(self.infer_feature(name) for name in self.columns if name not in without)

    def infer_feature(self, name: str) -> Feature:
        """Describe one column as a number or as a category."""
        if self.frame[self.find(name)].dtype.is_numeric():
            return Feature(name)
        return Feature(name, tuple(self.texts(name).drop_nulls().unique().sort()))

    def encode(self, features: Sequence[Feature]) -> Rows:
        """Bind the table's columns to a model's features, by name."""
        values = np.empty((len(self), len(features)))
        for column, feature in enumerate(features):
            if feature.categories is None:
                values[:, column] = self.numbers(feature.name)
            else:
                codes = {category: float(code) for code, category in enumerate(feature.categories)}
                values[:, column] = self.texts(feature.name).replace_strict(codes, default=None).to_numpy()
        return Rows(values)


@dataclass(frozen=True)
class TableFile:
    """A file, and the options that settle how to read it."""

    path: Path

    def read(self) -> Table:
        parquet = self.path.suffix == ".parquet"
        return Table(
            pl.read_parquet(self.path) if parquet else pl.read_csv(self.path, infer_schema_length=None)
        )

    def chunks(self) -> Iterator[Table]:
        yield self.read()


def as_table(data: Any) -> Table:
    """Take a path, a ``TableFile``, or pandas, Polars or NumPy data."""
    if isinstance(data, str | Path):
        data = TableFile(Path(data))
    if isinstance(data, TableFile):
        return data.read()
    return data if isinstance(data, Table) else Table(pl.DataFrame(data))
