"""Where score events go: a Kafka topic, or a JSON Lines file."""

import logging
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Protocol

import msgspec

from evenscore.core.errors import InputError
from evenscore.core.events.score_events import ScoreBatch, halves, route
from evenscore.core.kafka.records import Message
from evenscore.core.kafka.settings import KafkaTopic, parse_events_url

from .output import OutputMetrics
from .producer import TopicWriter

if sys.platform != "win32":
    import fcntl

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
    def __init__(self, path: Path, metrics: OutputMetrics) -> None:
        self._path, self._metrics = path, metrics
        self._lines, self._rows = b"", 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            raise InputError(f"Cannot write events to {path}: {error.strerror}. Change --events.") from error

    def queue(self, batches: Iterable[ScoreBatch]) -> None:
        messages = [message for batch in batches for _, message in route(batch, 1)]
        self._lines += msgspec.json.Encoder().encode_lines(messages)
        self._rows += sum(message.rows for message in messages)

    def flush(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileIO(self._path, "ab") as file:  # Opening each time follows a rotated file.
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX)  # Workers share the file.
            while self._lines:
                # A line at a time, so that a reader never sees a whole one that is then taken back.
                end = self._lines.index(b"\n") + 1
                append_whole(file, self._line_break(file) + self._lines[:end])
                self._lines = self._lines[end:]
        self._metrics.sent(self._rows)
        self._rows = 0

    def close(self) -> None:
        pass

    def _line_break(self, file: FileIO) -> bytes:
        """End a line that a killed process left unfinished, so that it does not spoil the next."""
        if not os.fstat(file.fileno()).st_size:
            return b""
        with self._path.open("rb") as reader:
            reader.seek(-1, os.SEEK_END)
            return b"" if reader.read(1) == b"\n" else b"\n"


def append_whole(file: FileIO, data: bytes) -> None:
    """Append all of the data, or, if the disk fills, none of it."""
    size, rest = os.fstat(file.fileno()).st_size, memoryview(data)
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError:
        with suppress(OSError):
            file.truncate(size)
        raise


def open_sink(url: str, metrics: OutputMetrics) -> Sink:
    """Check an events URL and its settings. No broker is contacted yet."""
    place = parse_events_url(url)
    return FileSink(place, metrics) if isinstance(place, Path) else KafkaSink(place, metrics)


def _message(partition: int | None, batch: ScoreBatch) -> Message:
    return Message(msgspec.json.encode(batch), partition=partition, about=batch)
