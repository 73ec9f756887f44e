"""Writing to a Kafka topic, and knowing what became of each message."""

import threading
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from time import monotonic, time_ns
from typing import Any

from kafka import KafkaProducer, errors
from msgspec import Struct

from evenscore.core.errors import as_written
from evenscore.core.events import partition_of_keys
from evenscore.core.kafka.settings import KAFKA, Headers, KafkaTopic

SMALL_MESSAGE_BYTES = 1000
"""A topic that finds a message of this size too large is wrongly set up, and the message is not at fault."""

_LARGEST_BYTES = 32 * 2**20
_ANSWER_SECONDS = 5
_RETRY_SECONDS = 60  # For so long, a producer repeats a write in such a way that the broker stores it once.

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_REMEDIES = {
    errors.KafkaTimeoutError: "Check that it exists and has replicas in sync, and the broker is up.",
    errors.TopicAuthorizationFailedError: "Check that it exists, and allow this account to write to it.",
    errors.InvalidTimestampError: "Check this machine's clock, and the topic's message.timestamp settings.",
    **dict.fromkeys(_TOO_LARGE, "Even a small message is too large for it. Raise its max.message.bytes."),
}


class TopicUnavailableError(OSError):
    """The broker is away, or refuses whatever is sent to the topic. Waiting is the only remedy."""


class Message(Struct, frozen=True, gc=False):
    """A message to write. One with a key goes to that key's partition, unless ``partition`` is given.

    ``about`` is the sender's own note, for when the message comes back refused.
    """

    value: bytes
    key: bytes | None = None
    headers: Headers = ()
    partition: int | None = None
    about: Any = None

    @property
    def size(self) -> int:
        size = len(self.value) + len(self.key or b"")
        for name, value in self.headers:
            size += len(name) + len(value or b"")
        return size


class TopicWriter:
    """Writes to one topic, for use by one thread. It connects when it is first needed.

    One refusal ends a ``KafkaProducer`` and fails all that it holds, with the same error. So a message that
    the topic may refuse is sent alone: one larger than any that was stored, or the first without a key.
    """

    def __init__(self, topic: KafkaTopic) -> None:
        topic.client_settings()  # Wrong settings are refused now.
        self.topic = topic
        self._producer: Any = None
        self._password: str | None = None
        self._queued: deque[Message] = deque()
        self._sent: list[Message] = []
        self._answers: list[Any] = []
        self._sent_at = 0.0
        self._too_large: list[Message] = []
        self._largest_stored, self._smallest_refused = -1, _LARGEST_BYTES
        self._takes_keyless = self._needs_keys = False
        self._is_idempotent = True
        self._turns = count()

    def partitions(self) -> int:
        """Count the topic's partitions, as they were a few seconds ago."""
        with self._failing_as_a_whole():
            return self._partitions()

    def queue(self, messages: Iterable[Message]) -> None:
        self._queued += messages

    def flush(self) -> list[Message]:
        """Store what is queued, in order, and return the messages that are too large for the topic.

        After a ``TopicUnavailableError`` the rest is still queued, and the next call carries on.
        """
        with self._failing_as_a_whole():
            while self._queued or self._sent:
                if self._sent:
                    self._await_answers()
                    self._settle()
                elif self._queued[0].size >= self._smallest_refused:
                    self._too_large.append(self._queued.popleft())
                else:
                    self._send(self._next_messages())
        refused, self._too_large, self._smallest_refused = self._too_large, [], _LARGEST_BYTES
        return refused

    def close(self) -> None:
        producer, self._producer = self._producer, None
        self._largest_stored, self._takes_keyless = -1, False
        if producer is not None:  # It cannot be closed until what it holds is stored or expires.
            closer = threading.Thread(target=producer.close, name="evenscore-close-producer", daemon=True)
            closer.start()
            closer.join(0.5)

    @contextmanager
    def _failing_as_a_whole(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever the client raises, nothing that is queued is lost.
            if not self._sent:
                self.close()  # The next producer reads the secrets afresh.
            cause, remedy = as_written(error).rstrip(". "), _REMEDIES.get(type(error), "")
            raise TopicUnavailableError(f"{self.topic}: {cause}. {remedy}".strip()) from error

    def _partitions(self) -> int:
        if self._producer is None:
            self._password = KAFKA.get("SASL_PASSWORD")
            self._producer = self.topic.connect(
                KafkaProducer,
                client_id="evenscore",
                enable_idempotence=self._is_idempotent,
                batch_size=2**18,
                linger_ms=1000,  # Messages leave when they are flushed.
                max_request_size=2 * _LARGEST_BYTES,
                max_block_ms=1000 * _ANSWER_SECONDS,
                request_timeout_ms=15_000,
                delivery_timeout_ms=1000 * _RETRY_SECONDS,
            )
        return len(self._producer.partitions_for(self.topic.topic))

    def _next_messages(self) -> list[Message]:
        """List the first messages that are like ones already stored, or else only the first."""
        alike = []
        for message in self._queued:
            if message.size > self._largest_stored or (message.key is None and not self._takes_keyless):
                break
            alike.append(message)
        return alike or [self._queued[0]]

    def _send(self, messages: list[Message]) -> None:
        partitions, turn, now = self._partitions(), next(self._turns), time_ns() // 10**6
        by_key = [0] * len(messages)
        if partitions > 1 and any(message.key is not None for message in messages):
            by_key = partition_of_keys([message.key or b"" for message in messages], partitions).tolist()
        self._sent_at, send, topic = monotonic(), self._producer.send, self.topic.topic
        for message, partition in zip(messages, by_key, strict=True):
            key = message.key
            if message.partition is not None:
                partition = message.partition
            elif key is None:
                partition = turn
            if key is None and self._needs_keys:
                key = uuid.uuid4().hex.encode()  # A key that no other message has is never compacted away.
            headers = [(name, value or b"") for name, value in message.headers] if message.headers else None
            self._answers.append(send(topic, message.value, key, headers, partition % partitions, now))
            self._sent.append(self._queued.popleft())

    def _await_answers(self) -> None:
        deadline = monotonic() + _ANSWER_SECONDS
        while not all(answer.is_done for answer in self._answers):
            if monotonic() > deadline:
                # A producer that never got its id lets nothing expire, and none learns of a new password.
                if (
                    monotonic() > self._sent_at + _RETRY_SECONDS
                    or KAFKA.get("SASL_PASSWORD") != self._password
                ):
                    return
                raise errors.KafkaTimeoutError("The broker has not acknowledged a write")
            with suppress(errors.KafkaError):  # It also raises when it splits a batch.
                self._producer.flush(1)

    def _settle(self) -> None:
        """Queue again what was not stored, unless it was sent alone and is itself at fault."""
        sent, answers, self._sent, self._answers = self._sent, self._answers, [], []
        failed = [message for message, answer in zip(sent, answers, strict=True) if not answer.succeeded()]
        first, error = sent[0], answers[0].exception
        if not failed:
            self._largest_stored = max(self._largest_stored, first.size)
            self._takes_keyless |= first.key is None
            return
        self.close()
        self._queued.extendleft(reversed(failed))
        if len(sent) > 1:
            return
        if isinstance(error, _TOO_LARGE) and first.size > SMALL_MESSAGE_BYTES:
            self._smallest_refused = first.size
        elif isinstance(error, errors.InvalidRecordError) and first.key is None and not self._needs_keys:
            self._needs_keys = True  # The topic is compacted.
        elif isinstance(error, errors.ClusterAuthorizationFailedError) and self._is_idempotent:
            self._is_idempotent = False  # Before Kafka 2.8 that takes a permission of its own.
        else:
            raise error or errors.KafkaTimeoutError("The broker has not acknowledged a write")
