"""Reading Kafka topics in lots of a bounded size, past whatever cannot be read."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    Deserializer,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)
from msgspec import Struct

from evenscore.core.kafka.settings import Headers, KafkaTopic

POLL_BYTES = 8 * 2**20
"""The most that one poll gives after decompression, apart from its last message."""

FETCH_BYTES = 4 * 2**20
"""The most to fetch from a partition at once, before decompression."""

TIMEOUT_MS = 3000

_POLL_MS, _JOIN_MS = 200, 1000
_FIRST_COUNT = 64
_STALLED_JOIN_SECONDS = 15
_LEFT_OUT = object()

_log = logging.getLogger(__name__)


class Record(Struct, frozen=True, gc=False):
    """A message. ``timestamp`` is in epoch milliseconds. An unreadable one has only its place."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    is_readable: bool = True


class TopicReader(ConsumerRebalanceListener):  # type: ignore[misc]
    """Wraps a ``consumer``, for use by one thread. It reads committed messages, and commits no offset.

    A partition with no stored offset is read from its start. ``on_expired`` is told how many messages of a
    partition were deleted before they were read. ``reassigned`` is set whenever the group rebalances.
    """

    def __init__(
        self,
        topic: KafkaTopic,
        *,
        client_id: str,
        group: str | None = None,
        on_expired: Callable[[TopicPartition, int], object] = lambda *_: None,
    ) -> None:
        self.reassigned, self.is_rebalancing = threading.Event(), False
        self._topic, self._on_expired = topic, on_expired
        self._budget, self._count = _Budget(), _FIRST_COUNT
        self._generation, self._generation_seen_at = -1, 0.0
        # A consumer that fails to connect leaves its thread running. A producer does not, so it tries first.
        topic.connect(KafkaProducer, enable_idempotence=False).close()
        self.consumer = topic.connect(
            KafkaConsumer,
            client_id=client_id,
            group_id=group,
            value_deserializer=self._budget,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_bytes=4 * FETCH_BYTES,
            max_partition_fetch_bytes=FETCH_BYTES,
            fetch_max_wait_ms=100,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
        )

    def subscribe(self, topics: Collection[str]) -> None:
        """Share the topics' partitions with the other members of the group."""
        if self.consumer.subscription():
            self.consumer.unsubscribe()  # Or kafka-python forgets the change if the join outlasts a poll.
        self.consumer.subscribe(list(topics), listener=self)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.is_rebalancing = True
        self.reassigned.set()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.is_rebalancing = False
        self.reassigned.set()

    def poll(self, most: int = 4000) -> dict[TopicPartition, list[Record]]:
        """Give the next records, after a short wait at most. After an error, make a new reader.

        While it ``is_rebalancing``, do not commit or ask for a position. Those wait for the join to end, and
        kafka-python repeats a join that ends between two polls.
        """
        self._check_join()
        count = min(most, self._count)
        self._budget.left = POLL_BYTES if count > 1 else math.inf
        fetched = {}
        try:
            with self._mending_positions():
                fetched = self.consumer.poll(_JOIN_MS if self.is_rebalancing else _POLL_MS, count)
        except errors.CorruptRecordError:
            if unreadable := self._skip_unreadable():
                return unreadable
            raise
        return self._within_budget(fetched)

    def position(self, partition: TopicPartition) -> int:
        """Give the offset that will be read next."""
        with self._mending_positions():
            return self.consumer.position(partition, TIMEOUT_MS) or 0
        return self.consumer.position(partition, TIMEOUT_MS) or 0

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self.consumer.close(timeout_ms=1000)

    def _within_budget(self, fetched: dict[TopicPartition, list[Any]]) -> dict[TopicPartition, list[Record]]:
        """Go back to the first message that did not fit, and ask next time for as many as are likely to."""
        taken, size = {}, 1
        for partition, messages in fetched.items():
            (topic, number), records = partition, []
            for one in messages:
                if one.value is _LEFT_OUT:
                    self.consumer.seek(partition, one.offset)
                    break
                size += one.serialized_key_size + one.serialized_value_size + one.serialized_header_size + 100
                records.append(
                    Record(topic, number, one.offset, one.timestamp, one.key, one.value, one.headers)
                )
            if records:
                taken[partition] = records
        if fetched:
            self._count = max(sum(map(len, taken.values())) * POLL_BYTES // (2 * size), 1)
        return taken

    @contextmanager
    def _mending_positions(self) -> Iterator[None]:
        """Do what ``auto_offset_reset="earliest"`` does, but not silently."""
        try:
            yield
        except errors.NoOffsetForPartitionError as error:
            self.consumer.seek_to_beginning(*error.args[0])
        except errors.OffsetOutOfRangeError as error:
            for partition, offset in error.args[0].items():
                self._move(partition, offset, None)
        except errors.LogTruncationError as error:
            for partition, last_shared in error.divergent_offsets.items():
                self._move(partition, None, last_shared.offset if last_shared else None)

    def _move(self, partition: TopicPartition, old: int | None, new: int | None) -> None:
        if new is None:
            new = self.consumer.beginning_offsets([partition], TIMEOUT_MS)[partition]
        self.consumer.seek(partition, new)
        if old is not None and old < new:
            _log.error(
                "Kafka deleted %d messages of %s-%d, from offset %d, before they were read. "
                "Raise the topic's retention.",
                *(new - old, *partition, old),
            )
            self._on_expired(partition, new - old)
        else:
            _log.warning("%s-%d is shorter than it was, so it is read again from offset %d.", *partition, new)

    def _skip_unreadable(self) -> dict[TopicPartition, list[Record]]:
        """Pass a message that kafka-python cannot parse. The error does not name its partition."""
        skipped = {}
        for partition in self.consumer.assignment():
            if not self._is_readable(partition, offset := self.position(partition)):
                self.consumer.seek(partition, offset + 1)
                topic, number = partition
                skipped[partition] = [Record(topic, number, offset, 0, None, None, is_readable=False)]
        return skipped

    def _is_readable(self, partition: TopicPartition, offset: int) -> bool:
        """A header's name that is not UTF-8 makes the rest of its producer's batch unreadable."""
        settings = {"isolation_level": "read_committed", "fetch_max_wait_ms": 10}
        with closing(self._topic.connect(KafkaConsumer, **settings)) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, offset)
            try:
                if offset < consumer.end_offsets([partition], TIMEOUT_MS)[partition]:
                    consumer.poll(TIMEOUT_MS, 1)
            except errors.CorruptRecordError as error:
                return not isinstance(error.__context__, UnicodeDecodeError)
        return True

    def _check_join(self) -> None:
        """Notice a join that the group finished and kafka-python lost, as it can when a topic grows."""
        generation, now = self.consumer.group_metadata().generation_id, time.monotonic()
        if not self.is_rebalancing:
            self._generation, self._generation_seen_at = generation, math.inf
        elif generation != self._generation:
            self._generation, self._generation_seen_at = generation, now
        elif generation > 0 and now - self._generation_seen_at > _STALLED_JOIN_SECONDS:
            raise errors.KafkaError("Joining the consumer group has stalled")


class _Budget(Deserializer):  # type: ignore[misc]
    """Lets go of values once a poll has had its fill. Kafka's own limits count compressed bytes."""

    left: float = POLL_BYTES

    def deserialize(self, topic: str, headers: Headers, data: bytes | None) -> object:
        if self.left <= 0:
            return _LEFT_OUT
        self.left -= len(data or b"")
        return data
