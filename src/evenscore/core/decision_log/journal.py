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
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TypeAlias

import msgspec

from evenscore.core.atomic import append_whole, lock
from evenscore.core.decision_log.layout import JOURNALS, Layout, new_name
from evenscore.core.decision_log.records import DecisionRecord, is_sound
from evenscore.core.private import private_folder, private_opener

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
    entries, damaged = [], list[memoryview]()
    read = _read_format_1 if _is_format_1(path) else _read_format_2
    for content, entry in read(path.read_bytes()):
        if entry:
            entries.append(entry)
        else:
            damaged.append(content)
    return entries, b"".join(damaged)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _header(payload: bytes | memoryview) -> bytes:
    return _HEADER.pack(_MARKER, len(payload), zlib.crc32(payload))


def _is_format_1(path: Path) -> bool:
    return path.name.endswith(".v1.journal")


def _read_format_2(content: bytes) -> Iterator[tuple[memoryview, Entry | None]]:
    view, start, layouts, records = memoryview(content), 0, {}, []
    while start < len(content):
        header = content[start : start + _HEADER.size]
        _, length, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
        payload = view[start + _HEADER.size :][:length]
        end = start + _HEADER.size + length
        if header != _header(payload):
            end = found if (found := content.find(_MARKER, start + 1)) > 0 else len(content)
            yield view[start:end], None
        elif isinstance(frame := _decode(payload), Layout):
            layouts[checksum] = frame
        elif length:
            records.append((payload, frame))
        start = end
    for payload, record in records:
        yield (
            payload,
            (layouts[record.layout], record) if record is not None and record.layout in layouts else None,
        )


def _read_format_1(content: bytes) -> Iterator[tuple[memoryview, Entry | None]]:
    rest, layouts = memoryview(content), {}
    while rest:
        end = 4 + int.from_bytes(rest[:4], "little")
        part, rest = rest[:end], rest[end:]
        if isinstance(frame := _decode(part[4:]), Layout):
            layouts[frame.bundle] = frame
        elif frame is not None and frame.bundle in layouts and is_sound(layouts[frame.bundle], frame):
            yield part, (layouts[frame.bundle], frame)
        else:
            yield part, None


def _decode(payload: memoryview) -> Layout | DecisionRecord | None:
    try:
        return _DECODER.decode(payload)
    except (ValueError, RecursionError):
        return None
