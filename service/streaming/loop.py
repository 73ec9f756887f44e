"""Streaming inference: requests from one topic, results to another, at least once."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from kafka import KafkaConsumer
from kafka.errors import KafkaError

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import InputError, UpstreamError
from evenscore.core.events.score_events import Scored
from evenscore.core.kafka.polling import poll_records
from evenscore.core.kafka.settings import KafkaTopic, parse_topic_url

from ..deployment.canaries import CANARY_SECONDS, CanaryWatch
from ..deployment.outputs.producer import MAX_MESSAGE_BYTES, Message, TopicWriter
from ..deployment.outputs.sinks import open_sink
from .messages import MessageScorer, ScoredMessages

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


class _StoppedError(Exception):
    """Told to stop while a micro-batch could not be finished. Its offsets stay uncommitted."""


class Stream:
    """Scores a topic in micro-batches, and commits a batch only when all that came of it is stored."""

    def __init__(
        self,
        bundle: Bundle | str | Path,
        *,
        source: str,
        target: str,
        dead_letter: str | None = None,
        events: str | None = None,
        consumer_group: str | None = None,
        batch_size: int = 10_000,
        canary_seconds: float = CANARY_SECONDS,
    ) -> None:
        self._source, results = parse_topic_url(source, "--from"), parse_topic_url(target, "--to")
        refusals = parse_topic_url(dead_letter or f"{self._source}.dead-letter", "--dead-letter")
        if len({str(self._source), str(results), str(refusals), events}) < 4:
            raise InputError("--from, --to, --dead-letter and --events must be different topics.")
        self._bundle = bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
        if bundle.manifest.detector:
            bundle.manifest.detector.warn()
        self._scorer = MessageScorer(bundle)
        self._results, self._refusals = TopicWriter(results), TopicWriter(refusals)
        self._events = open_sink(events, bundle.manifest) if events else None
        self._group = consumer_group or f"evenscore-stream-{results.topic}"
        self._batch_size = batch_size
        self._canary_seconds = canary_seconds
        self._canaries: CanaryWatch | None = None
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Make ``run`` return once the current micro-batch is done. For another thread to call."""
        self._stopping.set()

    def run(self) -> None:
        """Score until stopped. After a good start, a broker or an upstream that fails is waited for."""
        with ExitStack() as stack, suppress(_StoppedError):
            if getattr(self._bundle.model, "remote", False):
                self._canaries = CanaryWatch(self._bundle.model_changed, seconds=self._canary_seconds)
                stack.callback(self._canaries.close)
            stack.callback(self._results.close)
            stack.callback(self._refusals.close)
            if self._events:
                stack.callback(self._events.close)
            consumer = self._connect()
            stack.callback(consumer.close, timeout_ms=1000)
            _log.info("Scoring %s into %s, in the group %s.", self._source, self._results.topic, self._group)
            uncommitted = False
            while not self._stopping.is_set():
                polled = self._persist(lambda: poll_records(consumer))
                if records := [record for partition in polled.values() for record in partition]:
                    self._handle(records)
                if records or uncommitted:
                    uncommitted = not _commit(consumer)

    def _connect(self) -> KafkaConsumer:
        try:
            self._results.partitions()
            return _consumer(self._source, self._group, self._batch_size)
        except KafkaError as error:
            raise InputError(
                f"Cannot use {self._source} and {self._results.topic}: {error}. Check the addresses, "
                "that the topics exist, and EVENSCORE_KAFKA_* for TLS or SASL."
            ) from error

    def _handle(self, records: Sequence[Any]) -> None:
        origins = [f"{record.topic}-{record.partition}-{record.offset}" for record in records]
        outcomes = self._persist(lambda: self._score(records, origins))

        results = []
        for position, value in sorted(outcomes.results.items()):
            result = Message(value, records[position].key, _headers(records[position]))
            if result.size() <= MAX_MESSAGE_BYTES:
                results.append(result)
            else:
                outcomes.refusals[position] = (
                    "The result is too large for one message. Send fewer rows in each."
                )
        refusals = [
            _dead_letter(records[position], origins[position], reason)
            for position, reason in sorted(outcomes.refusals.items())
        ]
        if refusals:
            _log.warning(
                "%d messages could not be scored, and go to %s.", len(refusals), self._refusals.topic
            )
        self._persist(lambda: self._results.drain(results))
        self._persist(lambda: self._refusals.drain(refusals))
        self._persist(lambda: self._publish(outcomes.scored))

    def _publish(self, scored: Sequence[Scored]) -> None:
        if self._events and (lost := self._events.write(scored)):
            raise KafkaError(f"{lost} score events were not acknowledged")

    def _score(self, records: Sequence[Any], origins: Sequence[str]) -> ScoredMessages:
        if self._canaries:
            self._canaries.require_passed()
        return self._scorer.score([record.value for record in records], origins)

    def _persist(self, step: Callable[[], _Result]) -> _Result:
        while True:
            try:
                return step()
            except (KafkaError, OSError, UpstreamError) as error:
                _log.warning("Trying again after: %s", error)
                if self._stopping.wait(1):
                    raise _StoppedError from error


def _consumer(source: KafkaTopic, group: str, batch_size: int) -> KafkaConsumer:
    return KafkaConsumer(
        source.topic,
        **source.client_settings(),
        group_id=group,
        max_poll_records=batch_size,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        session_timeout_ms=10_000,
        heartbeat_interval_ms=1000,
        bootstrap_timeout_ms=10_000,
        reconnect_backoff_max_ms=1000,
        metrics_enabled=False,
    )


def _commit(consumer: KafkaConsumer) -> bool:
    try:
        consumer.commit(timeout_ms=3000)
    except KafkaError as error:
        _log.warning("Offsets were not committed, so some results may repeat: %s", error)
        return False
    return True


def _headers(record: Any) -> list[tuple[str, bytes]]:
    # kafka-python reads a header that has no value, but will not write one.
    return [(name, value or b"") for name, value in record.headers]


def _dead_letter(record: Any, origin: str, reason: str) -> Message:
    """Keep a refused message as it came. One that would then be too large is found by its origin."""
    notes = [("evenscore-error", reason[:1000].encode()), ("evenscore-origin", origin.encode())]
    whole = Message(record.value or b"", record.key, _headers(record) + notes)
    return whole if whole.size() <= MAX_MESSAGE_BYTES else Message(b"", None, notes)
