"""A log's decisions, cut down to what a report needs, and joined by id in constant memory.

Rows wait on disk in order of key, and come back a range of keys at a time.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.names import fold_name
from evenscore.core.data.tables import Table
from evenscore.core.data.tables.cells import plain_ids
from evenscore.core.decision_log.files import LogFile
from evenscore.core.decision_log.journal import NO_BIN
from evenscore.core.decision_log.layout import Layout, bin_column
from evenscore.core.errors import InputError
from evenscore.core.metrics.histogram import score_grid
from evenscore.offline.history.bundles import KnownBundle
from evenscore.offline.history.late import ROWS_AT_ONCE, GroupReader
from evenscore.offline.measure.periods import period_names
from evenscore.offline.options import PeriodLength

SpilledRows: TypeAlias = NDArray[np.void]
Keys: TypeAlias = NDArray[np.uint64]

_RANGE_BITS = 10
MAX_PERIODS = 400
UNDECIDED = -1

_OWN = ("id", "mode", "score", "original_score", "decision")
_POINTS = 1024
_SAMPLE = 20_000


def keys_of(ids: pl.Series) -> Keys:
    """Hash ids to 64 bits. A row without an id gets a random key, which joins nothing."""
    ids = ids.cast(pl.String)
    has_decimals = ids.str.contains_any([".", ","]).any()  # Far quicker than the pattern in ``plain_ids``.
    keys: Keys = (plain_ids(ids) if has_decimals else ids).hash().to_numpy(writable=True)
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
        last = given
        if not np.diff(np.sort(records["key"])).all():
            last = given.filter(pl.col("key").is_last_distinct())
            versions = given.select("key").hstack(pl.DataFrame(records["values"], orient="row")).unique()
            self.revised += versions["key"].filter(versions["key"].is_duplicated()).n_unique()
        places = pl.DataFrame({"key": keys}).join(last, on="key", how="left", maintain_order="left")["place"]
        matched = int(np.count_nonzero(np.bincount(places.drop_nulls().to_numpy())))
        self.matched, self.unmatched = self.matched + matched, self.unmatched + len(last) - matched
        values = np.vstack([records["values"], np.full(self.dtype["values"].shape, np.nan)])
        return values.take(places.fill_null(len(records)).to_numpy(), axis=0)


class Cell(NamedTuple):
    """What a row of the report is about. In ``shadow`` mode, callers got the original model's scores."""

    period: str
    bundle: str
    shadow: bool


def files_by_period(files: Sequence[LogFile], length: PeriodLength) -> dict[str, list[LogFile]]:
    names = period_names(pl.Series([file.day for file in files]).str.to_date("%F"), length)
    if (count := names.n_unique()) > MAX_PERIODS:
        raise InputError(
            f"--period {length} makes {count:,} periods, and the limit is {MAX_PERIODS}. Choose a longer "
            "one, or give --since."
        )
    periods: dict[str, list[LogFile]] = {}
    for name, file in zip(names, files, strict=True):
        periods.setdefault(name, []).append(file)
    return periods


@dataclass
class _Spread:
    """The range of some scores, and a sample that is thinned as they come."""

    sample: Vector
    low: float = np.inf
    high: float = -np.inf
    step: int = 1

    def add(self, scores: Vector) -> None:
        self.low, self.high = min(self.low, scores.min()), max(self.high, scores.max())
        self.sample = np.append(self.sample, scores[:: self.step])
        while len(self.sample) > 2 * _SAMPLE:
            self.sample, self.step = self.sample[::2], 2 * self.step


class Decisions(Spill):
    """Each record has its ``cell``, its served ``score``, its ``decision``, and what the log has of its
    drivers' ``bins`` and its groups.
    """

    def __init__(self, bundles: Mapping[str, KnownBundle], groups: GroupReader, logged: Set[str]) -> None:
        """``logged`` has the folded names of the columns that came with any request."""
        drivers = max(len(each.reference.drivers) if each.reference else 0 for each in bundles.values())
        self.logged = [column for column in groups.columns if fold_name(column.columns[0]) in logged]
        super().__init__(
            [
                *[("cell", np.uint32), ("score", np.float64), ("decision", np.int8)],
                ("bins", np.uint8, (drivers,)),
                *[(column.field, np.float64, (column.width,)) for column in self.logged],
            ]
        )
        self._bundles = bundles
        self.cells: dict[Cell, int] = {}
        self.without_id = 0
        self.example: str | None = None
        self._spreads: dict[str, _Spread] = {}

    def take(self, period: str, files: Sequence[LogFile]) -> Iterator[int]:
        """Read one period's files, and yield the count of rows so far."""
        for layout in dict.fromkeys(file.layout for file in files):
            columns = self._columns(layout)
            chunks = (chunk for file in files if file.layout == layout for chunk in file.chunks(columns))
            for frame in _gathered(chunks):
                self.add(self._records(period, layout, Table(frame)))
                yield self.rows

    def grid(self, bundle: str) -> Vector:
        spread = self._spreads[bundle]
        quantiles = np.quantile(spread.sample, np.linspace(0, 1, _POINTS), method="lower")
        cuts = [self._bundles[bundle].threshold(shadow=shadow) for shadow in (False, True)]
        return score_grid(spread.low, spread.high, quantiles, cuts)

    def _columns(self, layout: Layout) -> list[str]:
        reference = self._bundles[layout.bundle].reference
        drivers = [driver.name for driver in reference.drivers] if reference else []
        wanted = {fold_name(name) for column in self.logged for name in column.columns}
        return [
            *(layout.names[name] for name in _OWN),
            *(name for name in layout.inputs if name in drivers or fold_name(name) in wanted),
            *(bin_column(name) for name in layout.drivers if name in drivers),
        ]

    def _records(self, period: str, layout: Layout, table: Table) -> SpilledRows:
        own = {name: table.frame[layout.names[name]] for name in _OWN}
        records = np.empty(len(table), self.dtype)
        ids = own["id"].str.strip_chars().replace("", None)
        self.without_id += ids.null_count()
        self.example = self.example or next(iter(ids.drop_nulls()), None)
        records["key"] = keys_of(ids)
        shadow = (own["mode"] == "shadow").fill_null(False).to_numpy()
        for mode in np.unique(shadow).tolist():
            cell = self.cells.setdefault(Cell(period, layout.bundle, mode), len(self.cells))
            records["cell"][shadow == mode] = cell
        records["score"] = np.where(shadow, own["original_score"].to_numpy(), own["score"].to_numpy())
        self._spreads.setdefault(layout.bundle, _Spread(np.empty(0))).add(records["score"])
        records["decision"] = own["decision"].fill_null(UNDECIDED).to_numpy()

        records["bins"] = NO_BIN
        reference = self._bundles[layout.bundle].reference
        for place, driver in enumerate(reference.drivers if reference else ()):
            if driver.name in layout.drivers:
                records["bins"][:, place] = table.frame[bin_column(driver.name)].fill_null(NO_BIN).to_numpy()
            elif layout.features and driver.name not in layout.withheld:
                values = table.encode([layout.features[driver.column]]).values[:, 0]
                records["bins"][:, place] = driver.bins(values)
        logged = set(map(fold_name, layout.inputs))
        for column in self.logged:
            records[column.field] = column.read(table) if fold_name(column.columns[0]) in logged else np.nan
        return records


def _gathered(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small chunks, since a quiet service writes many."""
    waiting: list[pl.DataFrame] = []
    for chunk in chunks:
        waiting.append(chunk)
        if len(waiting) >= 500 or sum(map(len, waiting)) >= ROWS_AT_ONCE // 2:
            yield pl.concat(waiting, rechunk=True)
            waiting = []
    if waiting:
        yield pl.concat(waiting, rechunk=True)
