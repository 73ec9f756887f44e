"""Journals: where a process appends its decisions until they are sealed into Parquet.

A journal is a run of frames, each a four-byte length and then a layout or a record in MessagePack. Its writer
holds a lock on it, which the system releases however the process ends.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from evenscore.core.decision_log.layout import JOURNALS, LOG_FORMAT, Layout
from evenscore.core.decision_log.records import DecisionRecord

SUFFIX = f".v{LOG_FORMAT}.journal"
_LENGTH_BYTES = 4
_DECODER: msgspec.msgpack.Decoder[Any] = msgspec.msgpack.Decoder(Layout | DecisionRecord)


def new_name() -> str:
    """Make a name that no other process will, and that sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}"


@contextmanager
def locked(path: Path, *, wait: bool = False, create: bool = False) -> Iterator[bool]:
    """Try to be the only holder of a file, and yield whether that succeeded."""
    with path.open("ab" if create else "rb+") as file:
        yield _lock(file, wait=wait)


def _lock(file: BinaryIO, *, wait: bool) -> bool:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


class Journal:
    """A new journal, for one thread at a time. What ``append`` returned from survives the process."""

    def __init__(self, log: Path) -> None:
        draft = log / JOURNALS / f"{new_name()}.new"  # Nobody may find it before it is locked.
        draft.parent.mkdir(parents=True, exist_ok=True)
        self._file = draft.open("wb", buffering=0)
        _lock(self._file, wait=True)
        self.path = draft.rename(draft.with_suffix(SUFFIX))
        self.size = 0
        self._buffer = bytearray()  # Kept, since growing a new one copies it several times.
        self._layouts: dict[str, Layout] = {}

    def append(self, records: Sequence[tuple[Layout, DecisionRecord]]) -> None:
        """Add all the records or, after an ``OSError``, none."""
        layouts, frames = dict(self._layouts), list[Layout | DecisionRecord]()
        for layout, record in records:
            frames += [record] if layouts.get(layout.bundle) == layout else [layout, record]
            layouts[layout.bundle] = layout
        content, end, encoder = self._buffer, 0, msgspec.msgpack.Encoder()
        for frame in frames:
            start = end + _LENGTH_BYTES
            encoder.encode_into(frame, content, start)
            end = len(content)
            content[start - _LENGTH_BYTES : start] = (end - start).to_bytes(_LENGTH_BYTES, "little")
        try:
            written = 0
            while written < end:
                written += os.pwrite(self._file.fileno(), memoryview(content)[written:], self.size + written)
        except OSError:
            self._file.truncate(self.size)
            raise
        self.size += end
        self._layouts = layouts

    def sync(self) -> None:
        """Make what was appended survive the machine, too."""
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def read_journal(path: Path) -> Iterator[tuple[Layout, DecisionRecord]]:
    """Read up to a frame that was cut short. Any other damage raises ``msgspec.DecodeError`` there."""
    layouts: dict[str, Layout] = {}
    with path.open("rb") as file:
        left = os.fstat(file.fileno()).st_size
        while (left := left - _LENGTH_BYTES) > 0:
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            if (left := left - length) < 0:
                return
            frame = _DECODER.decode(file.read(length))
            if isinstance(frame, Layout):
                layouts[frame.bundle] = frame
            else:
                yield layouts[frame.bundle], frame
