"""Where score events go: a Kafka topic or a JSON Lines file, and a spool on disk until they are sent."""

import errno
import logging
import math
import os
import threading
import time
import uuid
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Protocol

import msgspec

from evenscore.core.atomic import append_whole, lock, private_folder, private_opener, sync
from evenscore.core.errors import InputError
from evenscore.core.events import ScoreBatch, halves, pack, route
from evenscore.core.kafka.settings import KafkaTopic

from .output import OutputMetrics, ScoredBatch, by_bundle
from .producer import Message, TopicWriter

SUFFIX = ".spool1"
_FILE_BYTES = 2**20
_RETRY_SECONDS = 1.0
_CLOSE_SECONDS = 2.0

_log = logging.getLogger(__name__)


class Sink(Protocol):
    """Stores events, and counts each row as sent or dropped. One thread uses it."""

    def queue(self, batches: Iterable[ScoreBatch]) -> None: ...

    def flush(self) -> None:
        """Store what is queued. After an ``OSError`` the next call carries on, and repeats nothing."""

    def close(self) -> None: ...


class KafkaSink:
    """Cuts a message that is too large for the topic in half, down to a single row."""

    def __init__(self, topic: KafkaTopic, metrics: OutputMetrics) -> None:
        self._writer, self._metrics = TopicWriter(topic), metrics
        self._unrouted: list[ScoreBatch] = []
        self._rows = 0

    def queue(self, batches: Iterable[ScoreBatch]) -> None:
        self._unrouted += batches

    def flush(self) -> None:
        partitions = self._writer.partitions() if self._unrouted else 1
        batches, self._unrouted = self._unrouted, []
        for batch in batches:
            self._writer.queue(_message(*routed) for routed in route(batch, partitions))
            self._rows += batch.rows
        while too_large := self._writer.flush():
            for message in too_large:
                self._make_smaller(message)
        self._metrics.sent(self._rows)
        self._rows = 0

    def close(self) -> None:
        self._writer.close()

    def _make_smaller(self, message: Message) -> None:
        if message.about.rows > 1:
            self._writer.queue(_message(message.partition, half) for half in halves(message.about))
            return
        _log.warning("A row's event is too large for %s. Raise its max.message.bytes.", self._writer.topic)
        self._metrics.dropped("too_large", 1)
        self._rows -= 1


class FileSink:
    """Appends to a file that workers share. At ``limit_mb`` it is deleted, and another is begun."""

    def __init__(self, path: Path, metrics: OutputMetrics, limit_mb: int | None) -> None:
        self._path, self._metrics, self._limit = path, metrics, (limit_mb or math.inf) * 2**20
        self._waiting: deque[ScoreBatch] = deque()
        try:
            self._open().close()
        except OSError as error:
            raise InputError(f"Cannot write events to {path}: {error.strerror}. Change --events.") from error

    def queue(self, batches: Iterable[ScoreBatch]) -> None:
        self._waiting += [message for batch in batches for _, message in route(batch, 1)]

    def flush(self) -> None:
        while self._waiting:
            with self._open() as file:  # Opening each time follows a rotated file.
                lock(file)
                status = os.fstat(file.fileno())
                if status.st_nlink and status.st_size >= self._limit:
                    self._path.unlink()  # A monitor that has it open still reads to its end.
                elif status.st_nlink:
                    self._append(file, status.st_size)

    def close(self) -> None:
        pass

    def _open(self) -> FileIO:
        private_folder(self._path.parent)
        return FileIO(self._path, "a+", opener=private_opener)

    def _append(self, file: FileIO, size: int) -> None:
        """Write a line at a time, so that a reader never sees a whole one that is then taken back."""
        file.seek(max(size - 1, 0))
        if file.read(1) not in b"\n":
            append_whole(file, b"\n")  # A killed process left this line unfinished.
        while self._waiting:
            append_whole(file, msgspec.json.encode(self._waiting[0]) + b"\n")
            self._metrics.sent(self._waiting.popleft().rows)


class EventWriter:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._queued: Sequence[ScoredBatch] = ()

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        if batches is not self._queued:
            self._queued = batches
            for run in by_bundle(batches):
                self._sink.queue(pack(run[0].bundle.manifest, [batch.scored for batch in run], run[0].mode))
        self._sink.flush()
        self._queued = ()

    def close(self) -> None:
        self._sink.close()


def _message(partition: int | None, batch: ScoreBatch) -> Message:
    return Message(msgspec.json.encode(batch), partition=partition, about=batch)


class Spool:
    """A queue of batches in a folder. One thread appends, and another takes.

    With ``sync``, what is appended survives a loss of power, and not only the end of the process.
    ``docs/reference/streaming.md`` gives the format. A process holds a lock on the file that it is writing or
    sending, so any number may share a folder, and each takes over what a dead one left.
    """

    def __init__(self, folder: Path, *, limit_bytes: int, sync: bool = False) -> None:
        self.folder, self.limit_bytes, self._sync = folder, limit_bytes, sync
        self._file_bytes = min(_FILE_BYTES, limit_bytes // 16)
        self._lock = threading.RLock()
        self._file: FileIO | None = None
        try:
            self._file = self._new_file()
        except OSError as error:
            raise InputError(f"Cannot keep events in {folder}: {error.strerror}. Change --spool.") from error
        if newer := [path for path in folder.glob("*.spool*") if path.suffix != SUFFIX]:
            _log.warning("%d files in %s are for a newer evenscore, and are left to it.", len(newer), folder)

    def size(self) -> int:
        """Count the bytes that are waiting, whichever process wrote them."""
        total = 0
        for path in self._paths():
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def append(self, batch: ScoreBatch) -> None:
        """Keep a batch, or raise ``OSError`` and keep none of it."""
        body = b"%d %b" % (batch.rows, msgspec.json.encode(batch))
        line = b"%08x %b\n" % (zlib.crc32(body), body)
        with self._lock:
            if self._file is None or not 0 < self._file.tell() <= self._file_bytes - len(line):
                self.close()
                # Measuring the folder is slow, so room is sought for a whole file at once.
                if (size := self.size()) and size + max(len(line), self._file_bytes) > self.limit_bytes:
                    raise OSError(errno.ENOSPC, "The spool is full. Mend the broker, or raise --spool-mb")
                self._file = self._new_file()
            try:
                append_whole(self._file, line)
            finally:
                self._file.seek(0, os.SEEK_END)
            if self._sync:
                os.fsync(self._file.fileno())

    @contextmanager
    def oldest(self) -> Iterator[tuple[list[ScoreBatch], int] | None]:
        """Lend the oldest free file's batches and its count of damaged rows, and then delete the file."""
        if (file := self._claim()) is None:
            self.close()
            file = self._claim()
        if file is None:
            yield None
            return
        with file:
            yield _decoded(file.readall())
            Path(file.name).unlink(missing_ok=True)

    def close(self) -> None:
        """Let go of the file that is being written, so that it can be sent."""
        with self._lock:
            file, self._file = self._file, None
            if file is not None:
                with file:
                    if not file.tell():
                        Path(file.name).unlink(missing_ok=True)

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob(f"*{SUFFIX}"))

    def _new_file(self) -> FileIO:
        private_folder(self.folder)
        while True:  # Another process may take the empty file for an abandoned one.
            path = self.folder / f"{time.time_ns():020d}-{uuid.uuid4().hex[:8]}{SUFFIX}"
            if file := _locked(path, "ab"):
                break
        if self._sync:
            sync(self.folder)
        return file

    def _claim(self) -> FileIO | None:
        for path in self._paths():
            with suppress(FileNotFoundError, PermissionError):  # An unshared file is its owner's to send.
                if file := _locked(path, "r+b"):
                    return file
        return None


class SpooledSink:
    """Puts every batch in a spool, from which a thread of its own feeds the real sink."""

    def __init__(self, spool: Spool, sink: Sink, metrics: OutputMetrics) -> None:
        self._spool, self._sink, self._metrics = spool, sink, metrics
        self._queued: list[ScoreBatch] = []
        self._outage = metrics.outage("Score events are waiting in the spool")
        self._bytes = metrics.gauge("spool_bytes", "Bytes of score events that wait on disk.")
        metrics.gauge("spool_limit_bytes", "The most that the spool may hold.").set(spool.limit_bytes)
        self._appended, self._closing, self._abandoned = (threading.Event() for _ in range(3))
        self._thread = threading.Thread(target=self._run, name="evenscore-spool", daemon=True)
        self._thread.start()

    def queue(self, batches: Iterable[ScoreBatch]) -> None:
        self._queued += batches

    def flush(self) -> None:
        while self._queued:
            self._spool.append(self._queued[0])
            del self._queued[0]
            self._appended.set()

    def close(self) -> None:
        self._closing.set()
        self._appended.set()
        self._thread.join(_CLOSE_SECONDS)
        self._abandoned.set()
        self._spool.close()

    def _run(self) -> None:
        while not self._abandoned.is_set():
            last = self._closing.is_set()
            self._appended.clear()
            try:
                busy = self._send_oldest()
                self._outage.ended()
            except InterruptedError:
                break
            except Exception as error:  # The file stays, and the thread must live to send it.
                self._outage.noted(error)
                self._abandoned.wait(_RETRY_SECONDS)
                continue
            if not busy:
                if last:
                    break
                self._appended.wait(_RETRY_SECONDS)
        self._sink.close()

    def _send_oldest(self) -> bool:
        self._bytes.set(self._spool.size())
        with self._spool.oldest() as contents:
            if contents is None:
                return False
            batches, damaged = contents
            self._sink.queue(batches)
            while True:
                try:
                    self._sink.flush()
                    break
                except OSError as error:
                    self._outage.noted(error)
                self._bytes.set(self._spool.size())
                if self._abandoned.wait(_RETRY_SECONDS):
                    raise InterruptedError
            if damaged:
                _log.warning("%d rows in %s were damaged, and are lost.", damaged, self._spool.folder)
                self._metrics.dropped("spool_damaged", damaged)
        return True


def _locked(path: Path, mode: str) -> FileIO | None:
    """Open a file for this holder alone, or give None if another has it or has just deleted it."""
    file = FileIO(path, mode, opener=private_opener)
    if lock(file, wait=False) and os.fstat(file.fileno()).st_nlink:
        return file
    file.close()
    return None


def _decoded(data: bytes) -> tuple[list[ScoreBatch], int]:
    batches, damaged = [], 0
    for line in filter(None, data.split(b"\n")):
        check, _, body = line.partition(b" ")
        rows, _, document = body.partition(b" ")
        if check == b"%08x" % zlib.crc32(body):
            batches.append(msgspec.json.decode(document, type=ScoreBatch))
        else:
            damaged += int(rows) if rows.isdigit() and len(rows) < 6 else 1
    return batches, damaged
