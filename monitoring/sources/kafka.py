"""Reading Kafka topics so that the windows depend on the topics' contents alone.

No offset is ever committed. At the start, and whenever its partitions change, the monitor forgets
everything and reads them again from far enough back. So a crash or a rebalance cannot lose or repeat a row.
"""

import logging
import math
import time
from collections.abc import Generator, Mapping

from kafka import TopicPartition
from kafka.errors import KafkaError

from evenscore.core.kafka.reader import TIMEOUT_MS, Record, TopicReader
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.monitoring.sources.polls import Delivery, Poll, ReadingState, StreamName

_CHECK_SECONDS = 1.0
_MOST_LEAD_SECONDS = 60
_log = logging.getLogger(__name__)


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
