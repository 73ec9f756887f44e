"""Joining by id in constant memory: rows wait on disk in order of key, and come back a range at a time."""

import os
import tempfile
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix

SpilledRows: TypeAlias = NDArray[np.void]
Keys: TypeAlias = NDArray[np.uint64]

ROWS_AT_ONCE = 250_000
_RANGE_BITS = 10


def keys_of(ids: pl.Series) -> Keys:
    """Hash ids to 64 bits. A row without an id gets a random key, which joins nothing.

    ``102001.0``, as pandas saves ids after a merge, has the key of ``102001``.
    """
    keys: Keys = ids.cast(pl.String).str.replace(r"^(-?\d+)[.,]0+$", "$1").hash().to_numpy(writable=True)
    absent = ids.is_null().to_numpy()
    keys[absent] = np.random.default_rng().integers(2**64, size=absent.sum(), dtype=np.uint64)
    return keys


class Spill:
    """Records with a ``key``, in a temporary file that has no name and so cannot outlive the process."""

    def __init__(self, fields: list[Any]) -> None:
        self.dtype = np.dtype([("key", np.uint64), *fields])
        self.rows = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it is open until `close`.
        self._starts: list[NDArray[np.int64]] = []

    def add(self, records: SpilledRows) -> None:
        ranges = (records["key"] >> np.uint64(64 - _RANGE_BITS)).astype(np.uint16)
        self._file.write(records.take(ranges.argsort(kind="stable")).data)
        self._file.flush()
        self._starts.append(self.rows + np.append(0, np.bincount(ranges, minlength=2**_RANGE_BITS).cumsum()))
        self.rows += len(records)

    def read(self, part: tuple[int, int]) -> SpilledRows:
        """Give the records in one of the ``parts``. Those of one key are in the order that they came."""
        spans = [(starts[list(part)] * self.dtype.itemsize).tolist() for starts in self._starts]
        pieces = (os.pread(self._file.fileno(), end - start, start) for start, end in spans)
        return np.frombuffer(bytearray().join(pieces), self.dtype)

    def close(self) -> None:
        self._file.close()


def parts(spills: Iterable[Spill]) -> list[tuple[int, int]]:
    """Divide the keys so finely that a part of any of the spills is small."""
    count = min(max(spill.rows for spill in spills) // ROWS_AT_ONCE + 1, 2**_RANGE_BITS)
    return list(pairwise(step * 2**_RANGE_BITS // count for step in range(count + 1)))


class Lookup(Spill):
    """Values by id, of which the last one given counts.

    Its counts are of ids: those that ``find`` matched, those it did not, and those with differing values.
    """

    def __init__(self, width: int) -> None:
        super().__init__([("values", np.float64, (width,))])
        self.matched = self.unmatched = self.revised = 0

    def put(self, ids: pl.Series, values: Matrix) -> None:
        """Keep the rows that have a value."""
        records = np.empty(len(ids), self.dtype)
        records["key"], records["values"] = keys_of(ids), values
        self.add(records[~np.isnan(values[:, 0])])

    def find(self, part: tuple[int, int], keys: Keys) -> Matrix:
        """Give each key's values, or NaN."""
        records = self.read(part)
        given = pl.DataFrame({"key": records["key"]}).with_row_index("place")
        last = given.filter(pl.col("key").is_last_distinct())
        if len(last) < len(given):
            versions = given.select("key").hstack(pl.DataFrame(records["values"], orient="row")).unique()
            self.revised += versions["key"].filter(versions["key"].is_duplicated()).n_unique()
        places = pl.DataFrame({"key": keys}).join(last, on="key", how="left", maintain_order="left")["place"]
        matched = places.drop_nulls().n_unique()
        self.matched, self.unmatched = self.matched + matched, self.unmatched + len(last) - matched
        values = np.vstack([records["values"], np.full(self.dtype["values"].shape, np.nan)])
        return values.take(places.fill_null(len(records)).to_numpy(), axis=0)
