"""Writing to a Kafka topic, and knowing what became of each message.

This speaks the produce protocol over kafka-python's connections, in place of its ``KafkaProducer``. That
one repeats records when it splits a batch, stays dead after a refusal, buffers without limit, forgets its
sequence numbers when a long outage expires a batch, and costs more for each message than scoring does.
"""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from time import monotonic, sleep, time_ns
from typing import Any, NamedTuple

import numpy as np
from kafka import errors
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from msgspec.structs import replace

from evenscore.core.errors import as_written
from evenscore.core.events.routing import partition_of_keys
from evenscore.core.kafka.connection import open_client
from evenscore.core.kafka.records import Message, encode_contents, write_batch
from evenscore.core.kafka.settings import KafkaTopic

SMALL_MESSAGE_BYTES = 1000
"""A topic that finds a message of this size too large is wrongly set up, and the message is not at fault."""

_BATCH_BYTES = 900_000
_REQUEST_BYTES = 8_000_000
_RECORD_OVERHEAD = 8
_METADATA_SECONDS = 10
_CONNECT_MS, _ANSWER_MS = 5000, 10_000
_QUICK_RETRIES = (0.05, 0.1, 0.2, 0.4, 0.8)
_SEQUENCES = 2**31
_ANONYMOUS = (-1, -1)

_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_KEY_WANTED = (errors.InvalidRecordError, errors.CorruptRecordError)
_FORGOTTEN = (
    errors.OutOfOrderSequenceNumberError,
    errors.UnknownProducerIdError,
    errors.InvalidProducerEpochError,
)
_REMEDIES = {
    ConnectionError: "Check the broker, its address, and EVENSCORE_KAFKA_* for TLS or SASL.",
    errors.TopicAuthorizationFailedError: "Check that it exists, and allow this account to write to it.",
    errors.UnknownTopicOrPartitionError: "Create the topic.",
    errors.InvalidTimestampError: "Check this machine's clock, and the topic's message.timestamp settings.",
    errors.NotEnoughReplicasError: "Fewer of its replicas are in sync than min.insync.replicas.",
    **dict.fromkeys(_TOO_LARGE, "Even a small message is too large for it. Raise its max.message.bytes."),
}


class TopicUnavailableError(OSError):
    """The broker is away, or refuses whatever is sent to the topic. Waiting is the only remedy."""


class _Batch(NamedTuple):
    messages: list[Message]
    contents: list[bytes]

    def part(self, start: int, end: int | None = None) -> "_Batch":
        return _Batch(self.messages[start:end], self.contents[start:end])


class TopicWriter:
    """An idempotent producer for one topic, for use by one thread. It connects when it is first needed.

    A batch that got no answer is sent again under the same sequence numbers, however long the outage, so
    the broker stores it once.
    """

    def __init__(self, topic: KafkaTopic) -> None:
        topic.client_settings()  # Wrong settings are refused now.
        self.topic = topic
        self._client: Any = None
        self._leaders: list[int] = []
        self._described_at = 0.0
        self._identity = _ANONYMOUS
        self._sequences: dict[int, int] = defaultdict(int)
        self._unrouted: list[Message] = []
        self._batches: dict[int, deque[_Batch]] = defaultdict(deque)
        self._too_large: list[Message] = []
        self._turns = count()

    def partitions(self) -> int:
        """Count the topic's partitions, as they were at most ten seconds ago."""
        with self._failing_as_a_whole():
            self._describe()
        return len(self._leaders)

    def queue(self, messages: Iterable[Message]) -> None:
        self._unrouted += messages

    def flush(self) -> list[Message]:
        """Store what is queued, in order, and return the messages that are too large for the topic.

        After a ``TopicUnavailableError`` the rest is still queued, and the next call carries on.
        """
        pauses = iter(_QUICK_RETRIES)
        with self._failing_as_a_whole():
            while self._unrouted or self._batches:
                try:
                    self._describe()
                    self._route()
                    self._produce()
                except errors.InvalidMetadataError:  # A leader has moved, or the topic is being created.
                    if (pause := next(pauses, None)) is None:
                        raise
                    self.close()
                    sleep(pause)
        refused, self._too_large = self._too_large, []
        return refused

    def close(self) -> None:
        client, self._client, self._leaders = self._client, None, []
        if client is not None:
            client.close()

    @contextmanager
    def _failing_as_a_whole(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Whatever the client raises, nothing that is queued is lost.
            self.close()  # The next connection reads the secrets afresh.
            cause = as_written(error).rstrip(". ")
            remedy = _REMEDIES.get(type(error), "")
            raise TopicUnavailableError(f"{self.topic}: {cause}. {remedy}".strip()) from error

    def _describe(self) -> None:
        if self._leaders and monotonic() - self._described_at < _METADATA_SECONDS:
            return
        if self._client is None:
            self._client = open_client(
                _CONNECT_MS,
                **self.topic.client_settings(),
                client_id="evenscore",
                request_timeout_ms=_ANSWER_MS + _CONNECT_MS,
                reconnect_backoff_max_ms=1000,
            )
        request = MetadataRequest(
            topics=[MetadataRequest.MetadataRequestTopic(name=self.topic.topic)],
            allow_auto_topic_creation=True,
            include_cluster_authorized_operations=False,
            include_topic_authorized_operations=False,
        )
        for pause in (*_QUICK_RETRIES, 0):  # A topic that is created on demand takes a moment.
            response = self._answer(self._client.send(None, request))
            error = errors.for_code(response.topics[0].error_code)
            if not issubclass(error, errors.RetriableError):
                break
            sleep(pause)
        if error is not errors.NoError:
            raise error()
        self._client.cluster.update_metadata(response)
        leaders = {one.partition_index: one.leader_id for one in response.topics[0].partitions}
        self._leaders = [leaders[number] for number in range(len(leaders))]
        self._described_at = monotonic()

    def _identify(self) -> None:
        """Ask for a producer id. An account that may not have one writes without."""
        request = InitProducerIdRequest(
            transactional_id=None, transaction_timeout_ms=60_000, producer_id=-1, producer_epoch=-1
        )
        for pause in _QUICK_RETRIES:  # A broker that has just started has no ids to give yet.
            response = self._answer(self._client.send(None, request))
            error = errors.for_code(response.error_code)
            if error is errors.NoError:
                self._identity = (response.producer_id, response.producer_epoch)
                self._sequences.clear()
                return
            if error is errors.ClusterAuthorizationFailedError:
                return
            sleep(pause)
        raise error()

    def _route(self) -> None:
        partitions = len(self._leaders)
        for gone in [number for number in self._batches if number >= partitions]:  # It was made anew.
            self._unrouted[:0] = [message for batch in self._batches.pop(gone) for message in batch.messages]
        messages, self._unrouted = self._unrouted, []
        shares: dict[int, list[Message]] = defaultdict(list)
        if partitions > 1 and messages:
            turn = next(self._turns)
            by_key = partition_of_keys([message.key or b"" for message in messages], partitions).tolist()
            for message, number in zip(messages, by_key, strict=True):
                if message.partition is not None:
                    number = message.partition
                elif message.key is None:
                    number = turn
                shares[number % partitions].append(message)
        elif messages:
            shares[0] = messages
        for number, share in shares.items():
            self._batches[number] += _batched(share)

    def _produce(self) -> None:
        """Send the first batch of each partition, to all their leaders at once."""
        if self._identity == _ANONYMOUS:
            self._identify()
        topic_data = ProduceRequest.TopicProduceData
        by_leader: dict[int, list[Any]] = defaultdict(list)
        room = _REQUEST_BYTES
        for number in self._batches:
            if self._leaders[number] < 0:
                raise errors.LeaderNotAvailableError()
            records = self._encoded(number)
            by_leader[self._leaders[number]].append(
                topic_data.PartitionProduceData(index=number, records=records)
            )
            if (room := room - len(records)) < 0:
                break
        sent = []
        for leader, data in by_leader.items():
            request = ProduceRequest(
                transactional_id=None,
                acks=-1,
                timeout_ms=_ANSWER_MS,
                topic_data=[topic_data(name=self.topic.topic, partition_data=data)],
                max_version=9,  # Later ones name a topic by its id.
            )
            sent.append(self._client.send(leader, request))
        answers = [one for future in sent for one in self._answer(future).responses[0].partition_responses]
        for failure in [self._settle(answer) for answer in answers]:
            if failure:
                raise failure

    def _encoded(self, number: int) -> bytes:
        sequence = -1 if self._identity == _ANONYMOUS else self._sequences[number]
        return write_batch(self._batches[number][0].contents, time_ns() // 10**6, self._identity, sequence)

    def _settle(self, answer: Any) -> Exception | None:
        """Act on the broker's answer for one partition, and return a refusal that must be waited out."""
        error, batches = errors.for_code(answer.error_code), self._batches[answer.index]
        batch, count = batches[0], len(batches[0].messages)
        if error in (errors.NoError, errors.DuplicateSequenceNumberError):
            self._sequences[answer.index] = (self._sequences[answer.index] + count) % _SEQUENCES
            batches.popleft()
        elif error in _TOO_LARGE and count > 1:
            batches[0] = batch.part(count // 2)
            batches.appendleft(batch.part(0, count // 2))
        elif error in _TOO_LARGE and len(batch.contents[0]) > SMALL_MESSAGE_BYTES:
            self._too_large += batches.popleft().messages
        elif error in _KEY_WANTED and any(message.key is None for message in batch.messages):
            # The topic is compacted. A key that no other message has is never compacted away.
            keyed = [
                replace(message, key=uuid.uuid4().hex.encode()) if message.key is None else message
                for message in batch.messages
            ]
            batches[0] = _Batch(keyed, encode_contents(keyed))
        elif error in _FORGOTTEN and self._sequences[answer.index]:
            self._identity = _ANONYMOUS
        else:
            if error in _FORGOTTEN:
                self._identity = _ANONYMOUS
            failure: Exception = error(answer.error_message) if answer.error_message else error()
            return failure
        if not batches:
            del self._batches[answer.index]
        return None

    def _answer(self, future: Any) -> Any:
        self._client.poll(_ANSWER_MS + _CONNECT_MS, future)
        if not future.is_done:
            raise errors.KafkaTimeoutError("The broker did not answer")
        if future.failed():
            raise future.exception
        return future.value


def _batched(messages: list[Message]) -> Iterator[_Batch]:
    whole = _Batch(messages, encode_contents(messages))
    sizes = np.fromiter(map(len, whole.contents), np.int64) + _RECORD_OVERHEAD
    ends, start = sizes.cumsum(), 0
    while start < len(messages):
        end = max(int(ends.searchsorted(ends[start] - sizes[start] + _BATCH_BYTES)), start + 1)
        yield whole.part(start, end)
        start = end
