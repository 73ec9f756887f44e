"""Following the monitor's streams, in JSON Lines files that may be truncated or replaced, or in Kafka topics.

No offset is ever committed. At the start, and whenever its partitions change, the monitor forgets
everything and reads them again from far enough back. So a crash or a rebalance cannot lose or repeat a row.
"""

import logging
import math
import os
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeAlias

import msgspec
from kafka import TopicPartition
from kafka.errors import KafkaError

from evenscore.core.errors import InputError
from evenscore.core.kafka.reader import TIMEOUT_MS, Record, TopicReader
from evenscore.core.kafka.settings import Headers, KafkaTopic, parse_events_url
from evenscore.monitoring.options import MonitorOptions, ReplayOptions

StreamName: TypeAlias = Literal["scores", "groups", "labels"]
BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 16 << 20
_PAUSE = 0.05
_CHECK_SECONDS = 1.0
_MOST_LEAD_SECONDS = 60

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Delivery:
    """Messages, and when each reached the stream. ``backlog`` is what a file held when it was opened.

    ``headers`` has each Kafka message's, or is empty.
    """

    stream: StreamName
    messages: Sequence[bytes]
    arrivals: Sequence[float]
    backlog: bool = False
    headers: Sequence[Headers] = ()
    topic: str | None = None

    @classmethod
    def of_records(cls, stream: StreamName, records: Sequence[Any]) -> "Delivery":
        """Take one topic's Kafka records. One with no time, or a time to come, arrives now."""
        now = time.time()
        return cls(
            stream,
            [record.value or b"" for record in records],
            [stamp if 0 < (stamp := record.timestamp / 1000) < now else now for record in records],
            headers=[record.headers for record in records],
            topic=records[0].topic if records else None,
        )


@dataclass(frozen=True)
class ReadingState:
    """``ready`` means that all that was waiting at the start has been read. ``lag`` is in messages."""

    connected: bool = False
    ready: bool = False
    lag: int | None = None


@dataclass(frozen=True)
class Poll:
    """``start_over`` means that all that was read before is void, and will come again if it is ours."""

    progress: ReadingState
    deliveries: Sequence[Delivery] = ()
    start_over: bool = False


@dataclass(frozen=True)
class Sources:
    """Files or topics, and never both."""

    files: Mapping[StreamName, Path]
    topics: Mapping[StreamName, KafkaTopic]
    consumer_group: str | None = None

    @classmethod
    def of(cls, options: ReplayOptions) -> "Sources":
        places: dict[StreamName, KafkaTopic | Path] = {"scores": parse_events_url(options.events)}
        if options.group_events:
            places["groups"] = parse_events_url(options.group_events, "--group-events")
        if options.label_events:
            places["labels"] = parse_events_url(options.label_events, "--label-events")
        consumer_group = options.consumer_group if isinstance(options, MonitorOptions) else None
        files = {stream: place for stream, place in places.items() if isinstance(place, Path)}
        topics = {stream: place for stream, place in places.items() if isinstance(place, KafkaTopic)}

        if (files and topics) or len({frozenset(topic.servers) for topic in topics.values()}) > 1:
            raise InputError(
                "--events, --group-events and --label-events must all be files, or name the same brokers."
            )
        if len(set(places.values())) < len(places):
            raise InputError(
                "--events, --group-events and --label-events each need a topic or file of their own."
            )
        if files and consumer_group:
            raise InputError("--consumer-group is for Kafka, and --events is a file. Leave it out.")
        for path in files.values():
            if path.exists() and not path.is_file():
                raise InputError(
                    f"{path} is not a regular file. Give a JSON Lines file, as file:events.jsonl."
                )
        if topics:
            topics["scores"].client_settings()  # Refuses wrong TLS or SASL settings now, and not in a thread.
        return cls(files, topics, consumer_group)

    @property
    def streams(self) -> list[StreamName]:
        return [*self.files, *self.topics]

    def follow(self, *, lookback: float) -> Generator[Poll, None, None]:
        """Read files from their start, or topics from ``lookback`` seconds ago. A replay's is infinite."""
        if self.files:
            return follow_files(self.files, finished=lookback == math.inf)
        return follow_topics(self.topics, lookback=lookback, consumer_group=self.consumer_group)


def follow_files(paths: Mapping[StreamName, Path], *, finished: bool = False) -> Generator[Poll, None, None]:
    """Read each file from its start, and then for ever. A file need not exist yet.

    If the files are ``finished``, half a line at the end is delivered and not waited on.
    """
    opened = time.time()
    tails = [_Tail(stream, path, opened, finished) for stream, path in paths.items()]
    try:
        while True:
            # Catch up in step, or a join's two halves might not be in memory together.
            most = max(BLOCK_BYTES, *(tail.backlog for tail in tails))
            deliveries = [delivery for tail in tails if (delivery := tail.read(BLOCK_BYTES / most))]
            progress = ReadingState(all(tail.file for tail in tails), not any(tail.backlog for tail in tails))
            yield Poll(progress, deliveries)
            if not deliveries:
                time.sleep(_PAUSE)
    finally:
        for tail in tails:
            tail.close()


class _Tail:
    def __init__(self, stream: StreamName, path: Path, opened: float, finished: bool) -> None:
        self._stream, self._path, self._opened, self._finished = stream, path, opened, finished
        self.file: BinaryIO | None = None
        self.backlog = path.stat().st_size if path.exists() else 0
        self._unfinished = b""

    def read(self, share: float) -> Delivery | None:
        """Take a share of the backlog, or once that is read, a block of what has been added."""
        try:
            self.file = self.file or self._path.open("rb")
        except FileNotFoundError:
            self.backlog = 0
            return None
        superseded = self._superseded(self.file)  # Asked first, so that its last lines are still read.
        block, backlog = self.file.read(math.ceil(share * self.backlog) or BLOCK_BYTES), self.backlog > 0
        self.backlog = max(self.backlog - len(block), 0) if block else 0
        if not block:
            if superseded:
                self.close()
            return None

        *lines, self._unfinished = (self._unfinished + block).split(b"\n")
        # The last line of a file may lack its newline. It is whole if it parses.
        ended = self._finished and not self.backlog
        if ended or len(self._unfinished) > MAX_LINE_BYTES or is_whole_object(self._unfinished):
            lines.append(self._unfinished)
            self._unfinished = b""
        messages = [line for line in lines if line and not line.isspace()]
        # One time for the whole backlog, so that no join depends on how fast it is read.
        return Delivery(
            self._stream, messages, [self._opened if backlog else time.time()] * len(messages), backlog
        )

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file, self._unfinished = None, b""

    def _superseded(self, file: BinaryIO) -> bool:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False  # Renamed, perhaps, with its writer still writing to it.
        return not os.path.samestat(status, os.fstat(file.fileno())) or status.st_size < file.tell()


def is_whole_object(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True


def follow_topics(
    topics: Mapping[StreamName, KafkaTopic], *, lookback: float, consumer_group: str | None = None
) -> Generator[Poll, None, None]:
    """Read from ``lookback`` seconds ago, and then for ever, through any failure of the broker."""
    ready, complaint = False, None
    while True:
        try:  # Secrets are read for each connection, since their files may rotate.
            for poll in _Follower(topics, consumer_group, lookback).polls():
                ready, complaint = poll.progress.ready, None
                yield poll
        # The client raises the last two when a rebalance takes a partition away between two calls.
        except (KafkaError, OSError, KeyError, ValueError) as error:
            if complaint != (complaint := type(error)):
                _log.warning("Cannot read %s, and will keep trying: %s", topics["scores"], error)
        # A replica that is cut off has lost its partitions to the others, who now count those rows.
        alone = consumer_group is None
        yield Poll(ReadingState(connected=False, ready=ready and alone), start_over=not alone)
        time.sleep(_CHECK_SECONDS)


class _Follower:
    """One connection's worth of reading."""

    def __init__(self, topics: Mapping[StreamName, KafkaTopic], group: str | None, lookback: float) -> None:
        self._streams = {topic.topic: stream for stream, topic in topics.items()}
        self._grouped, self._lookback = group is not None, lookback
        self._reader = TopicReader(topics["scores"], client_id="evenscore-monitor", group=group)
        self._consumer, self._reassigned = self._reader.consumer, self._reader.reassigned
        self._partitions: set[TopicPartition] = set()
        self._backlog: dict[TopicPartition, int] = {}
        self._reached: dict[TopicPartition, float] = {}
        self._lag: int | None = None
        self._waiting_for: list[str] = []

    def polls(self) -> Generator[Poll, None, None]:
        started, checked = False, -math.inf
        try:
            while True:
                if time.monotonic() - checked > _CHECK_SECONDS:
                    self._check()
                    checked = time.monotonic()
                must_rewind = self._reassigned.is_set() and not self._reader.is_rebalancing
                fetched = {} if must_rewind else self._reader.poll()
                start_over = self._reassigned.is_set()
                if self._reader.is_rebalancing:
                    started, fetched, self._backlog = False, {}, {}
                elif start_over:
                    self._rewind()
                    started, fetched = True, {}
                self._keep_pace(fetched)
                progress = ReadingState(not self._waiting_for, started and not self._backlog, self._lag)
                yield Poll(progress, self._deliveries(fetched), start_over)
        finally:
            self._reader.close()

    def _check(self) -> None:
        """Notice new partitions, and measure the lag, which also proves that the broker answers."""
        numbers = {topic: self._consumer.partitions_for_topic(topic) for topic in self._streams}
        waiting_for = [stream for topic, stream in self._streams.items() if not numbers[topic]]
        if waiting_for and waiting_for != self._waiting_for:
            _log.warning("Waiting for the topic of the %s to be created.", " and the ".join(waiting_for))
        self._waiting_for = list(waiting_for)
        partitions = {TopicPartition(topic, number) for topic in numbers for number in numbers[topic]}
        if partitions != self._partitions:
            self._partitions = partitions
            if not self._grouped:
                self._consumer.assign(list(partitions))
                self._reassigned.set()
            elif existing := {topic: len(found) for topic, found in numbers.items() if found}:
                # Subscribing would create an absent topic: kafka-python ignores allow_auto_create_topics.
                self._reader.subscribe(existing)
                if len(set(existing.values())) > 1:
                    _log.warning("Replicas will miss joins: give the topics the same number of partitions.")
        ends = self._consumer.end_offsets(list(partitions), TIMEOUT_MS)
        if not self._reassigned.is_set():
            self._lag = sum(
                max(ends.get(own, 0) - self._reader.position(own), 0) for own in self._consumer.assignment()
            )

    def _rewind(self) -> None:
        self._reassigned.clear()
        assigned = list(self._consumer.assignment())
        since = max(time.time() - self._lookback, 0)
        ends = self._consumer.end_offsets(assigned, TIMEOUT_MS)
        starts = self._consumer.offsets_for_times(dict.fromkeys(assigned, int(1000 * since)), TIMEOUT_MS)
        for partition in assigned:
            self._consumer.seek(partition, starts[partition].offset if starts[partition] else ends[partition])
        self._backlog, self._reached = ends, dict.fromkeys(assigned, since)

    def _keep_pace(self, fetched: Mapping[TopicPartition, list[Record]]) -> None:
        """Catch up in roughly the order of time, or a join's two halves might not be in memory together."""
        if not self._backlog:
            return
        self._reached.update(
            {partition: records[-1].timestamp / 1000 for partition, records in fetched.items()}
        )
        self._backlog = {own: end for own, end in self._backlog.items() if self._reader.position(own) < end}
        slowest = min((self._reached[partition] for partition in self._backlog), default=math.inf)
        ahead = {own for own, reached in self._reached.items() if reached > slowest + _MOST_LEAD_SECONDS}
        self._consumer.pause(*ahead - self._consumer.paused())
        self._consumer.resume(*self._consumer.paused() - ahead)

    def _deliveries(self, fetched: Mapping[TopicPartition, list[Record]]) -> list[Delivery]:
        records: dict[str, list[Record]] = {topic: [] for topic in self._streams}
        for partition, own in fetched.items():
            records[partition.topic] += own
        return [Delivery.of_records(self._streams[topic], own) for topic, own in records.items() if own]
