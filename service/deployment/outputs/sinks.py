"""Where score events go: a Kafka topic, or a JSON Lines file."""

import logging
import math
import os
from collections import deque
from collections.abc import Iterable, Sequence
from io import FileIO
from pathlib import Path
from typing import Protocol

import msgspec

from evenscore.core.atomic import append_whole, lock
from evenscore.core.errors import InputError
from evenscore.core.events.score_events import ScoreBatch, halves, pack, route
from evenscore.core.kafka.settings import KafkaTopic, parse_events_url
from evenscore.core.private import private_folder, private_opener

from .output import OutputMetrics, ScoredBatch, by_bundle
from .producer import Message, TopicWriter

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


def open_sink(url: str, metrics: OutputMetrics, limit_mb: int | None) -> Sink:
    """Check an events URL and its settings. No broker is contacted yet."""
    place = parse_events_url(url)
    return FileSink(place, metrics, limit_mb) if isinstance(place, Path) else KafkaSink(place, metrics)


def _message(partition: int | None, batch: ScoreBatch) -> Message:
    return Message(msgspec.json.encode(batch), partition=partition, about=batch)
