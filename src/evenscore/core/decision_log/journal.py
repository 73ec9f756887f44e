"""Journals: where a process appends its decisions until they are sealed into Parquet.

A journal is a run of frames, each holding a layout or a record in MessagePack. In format 2 a frame begins
with a marker, its length and its CRC-32, so that damage is seen and the next whole frame can be found. In
format 1 it began with its length alone.

A writer locks its journal only while it appends, so that any process can seal it. To take a journal, a
process adds an empty frame, and the writer, who finds the size changed, begins another.
"""

import os
import struct
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from evenscore.core.arrays import Mask
from evenscore.core.atomic import append_whole, lock, private_folder, private_opener, sync, write_private
from evenscore.core.data.schema import Feature, Rows, join_rows
from evenscore.core.decision_log.layout import JOURNALS, LOG_FORMAT, Layout, bin_column, locked, new_name
from evenscore.core.errors import InputError
from evenscore.core.events import NUMBER, Scored, join_columns, join_groups

NO_BIN = 255
LAST_TIME = 253_402_300_799  # The end of the year 9999.
_ABSENT = b"\xff"
SAVE_REQUEST = "save-now"
"""A file by which ``erase`` asks the archiving process to commit. It is deleted once that is done."""

REJECTED = ".rejected.v1.jsonl"
"""How the names end of the files of messages that were set aside."""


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
        groups={name: own for name, own in join_groups(requests, sizes).items() if name in layout.groups},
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


Entry: TypeAlias = tuple[Layout, DecisionRecord]

JOURNAL_FILES = "*.v[12].journal"
_MARKER, _HEADER = b"\xffES2", struct.Struct("<4sII")
_DECODER: msgspec.msgpack.Decoder[Layout | DecisionRecord] = msgspec.msgpack.Decoder(Layout | DecisionRecord)


class Journal:
    """For one thread at a time. What ``append`` returned from survives the process."""

    def __init__(self, log: Path) -> None:
        self._folder = log / JOURNALS
        self._begin()

    def _begin(self) -> None:
        self.path, self.size = self._folder / f"{new_name()}.v2.journal", 0
        self._uses: Counter[int] = Counter()

    def append(self, entries: Sequence[Entry]) -> None:
        """Add all the records or, after an ``OSError``, none."""
        while entries:
            if not self.path.exists():
                self._begin()
                private_folder(self._folder)
            with FileIO(self.path, "a", opener=private_opener) as file:
                lock(file)
                if os.fstat(file.fileno()).st_size == self.size:
                    content, uses = self._encode(entries)
                    append_whole(file, content)
                    self.size, self._uses = self.size + len(content), uses
                    return
            self._begin()

    def sync(self) -> None:
        """Make what was appended survive the machine, too."""
        with suppress(FileNotFoundError):  # It has been taken, and synced then.
            sync(self.path)
            sync(self._folder)

    def _encode(self, entries: Sequence[Entry]) -> tuple[bytes, Counter[int]]:
        """Put copies of a layout around its 1st, 2nd, 4th, 8th... record, so that losing one costs no row."""
        payloads, uses = [], self._uses.copy()
        for layout, record in entries:
            stored = msgspec.msgpack.encode(layout)
            record.layout = zlib.crc32(stored)
            uses[record.layout] += 1
            copies = [stored] if uses[record.layout].bit_count() == 1 else []
            payloads += [*copies, msgspec.msgpack.encode(record), *copies]
        return b"".join(part for payload in payloads for part in (_header(payload), payload)), uses


def take_journal(path: Path, folder: Path) -> None:
    """Move a journal away from its writer. One of format 1 stays until its writer has ended it."""
    with FileIO(path, "a") as file:
        if lock(file, wait=not _is_format_1(path)):
            append_whole(file, b"" if _is_format_1(path) else _header(b""))
            os.fsync(file.fileno())
            path.rename(private_folder(folder) / path.name)


def read_journal(path: Path) -> tuple[list[Entry], bytes]:
    """Give the records that are whole, and the bytes that are damaged or cut short."""
    parts = list((_read_format_1 if _is_format_1(path) else _read_format_2)(path.read_bytes()))
    damaged = b"".join(part for part in parts if isinstance(part, memoryview))
    return [part for part in parts if isinstance(part, tuple)], damaged


def _header(payload: bytes | memoryview) -> bytes:
    return _HEADER.pack(_MARKER, len(payload), zlib.crc32(payload))


def _is_format_1(path: Path) -> bool:
    return path.name.endswith(".v1.journal")


def _read_format_2(content: bytes) -> Iterator[Entry | memoryview]:
    view, start, layouts, records = memoryview(content), 0, {}, []
    while start < len(content):
        header = content[start : start + _HEADER.size]
        _, length, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
        payload = view[start + _HEADER.size :][:length]
        end = start + _HEADER.size + length
        if header != _header(payload):
            end = found if (found := content.find(_MARKER, start + 1)) > 0 else len(content)
            yield view[start:end]
        elif isinstance(frame := _decode(payload), Layout):
            layouts[checksum] = frame
        elif length:
            records.append((payload, frame))
        start = end
    for payload, record in records:
        yield payload if record is None or record.layout not in layouts else (layouts[record.layout], record)


def _read_format_1(content: bytes) -> Iterator[Entry | memoryview]:
    rest, layouts = memoryview(content), {}
    while rest:
        end = 4 + int.from_bytes(rest[:4], "little")
        part, rest = rest[:end], rest[end:]
        if isinstance(frame := _decode(part[4:]), Layout):
            layouts[frame.bundle] = frame
        elif frame is not None and frame.bundle in layouts and is_sound(layouts[frame.bundle], frame):
            yield layouts[frame.bundle], frame
        else:
            yield part


def _decode(payload: memoryview) -> Layout | DecisionRecord | None:
    try:
        return _DECODER.decode(payload)
    except (ValueError, RecursionError):
        return None


class Position(Struct, frozen=True):
    """``offsets`` are of the next message in each partition, and ``seen`` the keys of the latest messages."""

    offsets: dict[str, int] = {}
    seen: list[int] = []
    journal: str = ""


class Ledger:
    """How far a source has been archived, kept in step with the rows so that each is written once.

    Rows go to a journal that only the archiving process sees. One atomic write then records both the new
    positions and that journal's name, and only afterwards is the journal handed to the log. After a crash, a
    journal that is on record is handed over, and any other is deleted, since its messages will be read again.
    ``folder`` belongs to one source, and to the process that has opened its ledger.
    """

    def __init__(self, log: Path, folder: Path) -> None:
        self._log, self.folder, self._path = log, folder, folder / "position.v1.json"
        self.journal, self.save_request = Journal(folder), folder / SAVE_REQUEST
        try:
            stored = self._path.read_bytes() if self._path.exists() else b"{}"
            self.position = msgspec.json.decode(stored, type=Position)
        except ValueError as error:
            raise InputError(
                f"{self._path} is damaged, so it is not known which rows are archived. Restore it, or "
                "archive into a new folder."
            ) from error
        self._hand_over()

    def set_aside(self, messages: bytes) -> Path:
        write_private(path := self.folder / f"{new_name()}{REJECTED}", messages)
        return path

    def commit(self, offsets: dict[str, int], seen: list[int]) -> None:
        if self.journal.size or offsets != self.position.offsets:
            self.journal.sync()
            self.position = Position(offsets, seen, self.journal.path.name)
            write_private(self._path, msgspec.json.encode(self.position))
            sync(self.folder)
            self.journal = Journal(self.folder)
        self._hand_over()

    def _hand_over(self) -> None:
        for path in (self.folder / JOURNALS).glob("*"):
            if path.name == self.position.journal:
                path.rename(self._log / JOURNALS / path.name)
            else:
                path.unlink()
        self.save_request.unlink(missing_ok=True)


@contextmanager
def open_ledger(log: Path, folder: Path) -> Iterator[Ledger | None]:
    """Yield a source's ledger, or None if another process has it."""
    with locked(folder / "lock", wait=False) as alone:
        yield Ledger(log, folder) if alone else None
