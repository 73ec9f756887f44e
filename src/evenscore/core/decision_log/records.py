"""Decisions packed as they are cheapest to append, and unpacked into a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from evenscore.core.arrays import Mask
from evenscore.core.data.schema import Feature, Rows, join_rows
from evenscore.core.decision_log.layout import LOG_FORMAT, Layout, bin_column
from evenscore.core.events.score_events import NUMBER, Scored, join_columns

NO_BIN = 255
LAST_TIME = 253_402_300_799  # The end of the year 9999.
_ABSENT = b"\xff"


class DecisionRecord(Struct, kw_only=True, forbid_unknown_fields=True, tag="record", gc=False):
    """Some of one bundle's decisions, in columns.

    ``times`` (epoch seconds), the scores and the rows of ``values`` are each a ``NUMBER``. The other
    bytes are one for each row. ``values`` and ``unseen`` are those of a ``Rows``. ``layout`` is the
    checksum of its layout's frame in a journal.
    """

    layout: int = 0
    bundle: str
    mode: str | None = None
    times: bytes
    score: bytes
    original_score: bytes
    decision: bytes = b""
    decision_before: bytes = b""
    flagged: bytes = b""
    ids: Sequence[str | None] = ()
    values: memoryview = memoryview(b"")  # The bulk of a record, so it is not copied in or out.
    unseen: Sequence[str] = ()
    groups: dict[str, Sequence[str | None]] = {}
    drivers: dict[str, bytes] = {}
    event: str | None = None

    def __len__(self) -> int:
        return len(self.times) // NUMBER.itemsize

    def rows(self, width: int) -> Rows:
        return Rows(np.frombuffer(self.values, NUMBER).reshape(len(self), width), tuple(self.unseen))


def pack(
    layout: Layout, requests: Sequence[Scored], results: Mapping[str, bytes], mode: str
) -> DecisionRecord:
    """Pack requests that one bundle scored. Nothing that the layout leaves out is kept."""
    sizes = [len(each.rows.values) for each in requests]
    rows = join_rows([each.rows for each in requests], layout.features)
    values, unseen = rows.values.astype(NUMBER, copy=False), list(rows.unseen)
    if layout.withheld:
        values[:, [feature.name in layout.withheld for feature in layout.features]] = np.nan
    if layout.withheld and unseen:
        codes = set(values[:, [each.categories is not None for each in layout.features]].ravel().tolist())
        unseen = [text if -1 - place in codes else "" for place, text in enumerate(unseen)]
    return DecisionRecord(
        bundle=layout.bundle,
        mode=mode,
        times=np.array([each.time for each in requests], NUMBER).repeat(sizes).tobytes(),
        ids=_joined([each.ids for each in requests], sizes),
        values=values.reshape(-1).data,
        unseen=unseen,
        groups={
            name: _joined([(each.groups or {}).get(name) for each in requests], sizes)
            for name in layout.groups
        },
        **results,  # type: ignore[arg-type]
    )


def is_sound(layout: Layout, record: DecisionRecord) -> bool:
    """Say whether a record that came without a checksum can be unpacked."""
    rows, width = len(record), len(layout.features)
    numbers = {len(record.times), len(record.score), len(record.original_score)}
    optional = [record.decision, record.decision_before, record.flagged, record.ids]
    lengths = set(map(len, [*optional, *record.groups.values(), *record.drivers.values()]))
    if not rows or numbers != {rows * NUMBER.itemsize} or not lengths <= {0, rows}:
        return False
    if layout.format != LOG_FORMAT or record.values.nbytes != rows * width * NUMBER.itemsize:
        return False
    times = np.frombuffer(record.times, NUMBER)
    for feature, codes in zip(layout.features, record.rows(width).values.T, strict=True):
        known = [*range(-len(record.unseen), len(feature.categories or ()))]
        if feature.categories is not None and not np.isin(codes[~np.isnan(codes)], known).all():
            return False
    return bool(((times >= 0) & (times < LAST_TIME)).all())


def unpack(layout: Layout, records: Sequence[DecisionRecord]) -> pa.Table:
    """Make a table of one bundle's records. A missing value is null, and a category is its text."""
    sizes = list(map(len, records))

    def numbers(name: str) -> Any:
        return np.frombuffer(bytearray().join(getattr(record, name) for record in records), NUMBER)

    def small(column: Callable[[DecisionRecord], bytes | None], kind: type) -> pa.Array:
        if not any(map(column, records)):
            return pa.nulls(sum(sizes), pa.from_numpy_dtype(kind))
        cells = np.frombuffer(b"".join(column(each) or _ABSENT * len(each) for each in records), np.uint8)
        return pa.array(cells.astype(kind), mask=_if_any(cells == NO_BIN))

    def texts(column: Callable[[DecisionRecord], Sequence[str | None] | None]) -> pa.Array:
        cells = _joined(list(map(column, records)), sizes)
        return pa.array(cells, pa.string()) if cells else pa.nulls(sum(sizes), pa.string())

    def repeated(name: str) -> pa.Array:
        each = pa.array([getattr(record, name) for record in records], pa.string()).dictionary_encode()
        return each.take(np.arange(len(records)).repeat(sizes))

    own = {
        "id": texts(lambda record: record.ids),
        "time": pa.array((numbers("times") * 1e6).round().astype(np.int64), pa.timestamp("us", "UTC")),
        "bundle": repeated("bundle"),
        "mode": repeated("mode"),
        "score": pa.array(numbers("score")),
        "original_score": pa.array(numbers("original_score"), from_pandas=True),
        "decision": small(lambda record: record.decision, np.int8),
        "decision_before": small(lambda record: record.decision_before, np.int8),
        "flagged": small(lambda record: record.flagged, np.int8),
    }
    columns = {layout.names[name]: column for name, column in own.items()}
    rows = join_rows([record.rows(len(layout.features)) for record in records], layout.features)
    for feature, cells in zip(layout.features, rows.values.T, strict=True):
        if feature.name not in layout.withheld:
            columns[feature.name] = _feature_column(feature, cells, rows.unseen)
    for name in layout.groups:
        columns[name] = texts(lambda record, name=name: record.groups.get(name))  # type: ignore[misc]
    for name in layout.drivers:
        columns[bin_column(name)] = small(lambda record, name=name: record.drivers.get(name), np.int16)  # type: ignore[misc]
    if layout.archived:
        columns["event"] = repeated("event")
    return pa.table(columns)


def _if_any(missing: Mask) -> Mask | None:
    """Give no mask in place of an empty one, which Arrow is slow to apply."""
    return missing if missing.any() else None


def _feature_column(feature: Feature, cells: Any, unseen: Sequence[str]) -> pa.Array:
    mask = _if_any(np.isnan(cells))
    if feature.categories is None:
        return pa.array(cells, mask=mask)
    codes = (cells if mask is None else np.where(mask, 0, cells)).astype(np.int32)
    own: list[str] = []
    if unseen and (new := codes < 0).any():
        positions, codes[new] = np.unique(-1 - codes[new], return_inverse=True)
        codes[new] += len(feature.categories)
        own = [unseen[position] for position in positions]
    texts = pa.array([*feature.categories, *own], pa.string())
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=mask), texts, safe=False)


def _joined(columns: Sequence[Sequence[str | None] | None], sizes: Sequence[int]) -> list[str | None]:
    """Join optional columns, with None for what was not given. If none was, the list is empty."""
    return join_columns(columns, sizes) if any(columns) else []
