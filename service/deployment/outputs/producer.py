"""Writing to Kafka, and knowing what the broker has stored."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kafka import KafkaProducer
from kafka.errors import KafkaError
from kafka.producer.future import FutureRecordMetadata

from evenscore.core.events.routing import partition_of_keys
from evenscore.core.kafka.settings import KafkaTopic

MAX_MESSAGE_BYTES = 1_000_000
"""Just under what a broker accepts by default."""


class Message(NamedTuple):
    """A message with a key goes to that key's partition. ``partition`` is for one without."""

    value: bytes
    key: bytes | None = None
    headers: list[tuple[str, bytes]] | None = None
    partition: int | None = None

    def size(self) -> int:
        headers = sum(len(name) + len(value) for name, value in self.headers) if self.headers else 0
        return len(self.value) + len(self.key or b"") + headers


class TopicWriter:
    """A producer for one topic. It connects when first used, and raises ``KafkaError`` if it cannot."""

    def __init__(self, topic: KafkaTopic) -> None:
        self.topic = topic
        self._settings = topic.client_settings()
        self._producer: KafkaProducer | None = None

    def partitions(self) -> int:
        return len(self._connected().partitions_for(self.topic.topic))

    def write(self, messages: Sequence[Message]) -> list[KafkaError | None]:
        """Send messages and wait for the broker. Return, for each, None or why it was not stored."""
        producer = self._connected()
        partitions = self.partitions()  # Fails at once, where each send would wait its turn to fail.
        routes = partition_of_keys([message.key or b"" for message in messages], partitions).tolist()
        outcomes = [self._send(producer, *pair) for pair in zip(messages, routes, strict=True)]
        producer.flush()
        return [outcome if isinstance(outcome, KafkaError) else outcome.exception for outcome in outcomes]

    def drain(self, messages: list[Message]) -> None:
        """Write messages and take the stored ones off the list. Raise if any is left, to be tried again."""
        errors = self.write(messages) if messages else []
        messages[:] = [message for message, error in zip(messages, errors, strict=True) if error]
        if messages:
            raise next(filter(None, errors))

    def close(self) -> None:
        if self._producer is not None:
            with suppress(KafkaError):
                self._producer.close(timeout=1)

    def _send(
        self, producer: KafkaProducer, message: Message, route: int
    ) -> KafkaError | FutureRecordMetadata:
        value, key, headers, partition = message
        try:
            return producer.send(self.topic.topic, value, key, headers, partition if key is None else route)
        except KafkaError as error:
            return error

    def _connected(self) -> KafkaProducer:
        if self._producer is None:
            self._producer = KafkaProducer(
                **self._settings,
                # Each write ends in a flush, so lingering costs no time and fills the batches.
                linger_ms=1000,
                batch_size=MAX_MESSAGE_BYTES,
                bootstrap_timeout_ms=5000,
                max_block_ms=5000,
                request_timeout_ms=10_000,
                delivery_timeout_ms=30_000,
                reconnect_backoff_max_ms=1000,
                metrics_enabled=False,
            )
        return self._producer
