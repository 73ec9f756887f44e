"""From a micro-batch of requests to everything that must be stored before its offsets are committed."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from evenscore.core.errors import InputError, UpstreamError, as_written
from evenscore.core.events import Scored
from evenscore.core.kafka.avro import SCHEMA_HEADER
from evenscore.core.kafka.reader import Record
from evenscore.core.kafka.settings import Headers
from evenscore.core.models.upstream.endpoint import RowsRefusedError
from evenscore.core.telemetry import TRACE_HEADERS, failure_place, span, trace_headers

from ..deployment.deployment import Deployment
from ..deployment.loaded import LoadedBundle
from ..deployment.outputs.producer import Message, TopicWriter
from .messages import DeadLetter, MessageBinder, MessageFormat, Request, origin
from .progress import StreamProgress

MOST_ATTEMPTS = 5
"""How often one message may fail, with the canaries passing in between, before it takes the blame."""
_OUTPUT_SECONDS = 3

_log = logging.getLogger(__name__)


class BundleReplacedError(Exception):
    """A reload came while the model was waited for. The messages start again with the new bundle."""


class _ModelRefusedError(InputError):
    """A model in this process refused rows that were well formed. It may be refusing every row."""


class MicroBatch:
    """Gives each message either a result or a dead letter, all by one bundle.

    Messages are scored in one call. If that fails they are halved, until the bad ones stand alone. A
    failure counts against a message only while the model still scores the bundle's canary rows.
    """

    def __init__(
        self, current: Callable[[], LoadedBundle], form: MessageFormat, progress: StreamProgress
    ) -> None:
        self.loaded = current()
        self.results: list[tuple[Record, bytes]] = []
        self.dead_letters: list[DeadLetter] = []
        self._current, self._form, self._progress = current, form, progress
        self._binder = self.loaded.derived(MessageBinder)
        self._parts: list[tuple[Sequence[Request], Scored]] = []

    def score(self, records: Sequence[Record]) -> None:
        usual = self._binder.usual_request
        if requests := [request for record in records if (request := usual(record) or self._read(record))]:
            self._score(requests)

    def decided(self, undelivered: Collection[str]) -> Iterator[Scored]:
        """Give the rows that were scored, but for those of the messages with these origins."""
        for requests, scored in self._parts:
            if not undelivered:
                yield scored
            elif any(delivered := [origin(request.record) not in undelivered for request in requests]):
                yield scored.take(np.flatnonzero(np.repeat(delivered, [len(one.rows) for one in requests])))

    def _read(self, record: Record) -> Request | None:
        try:
            message = self._progress.retry("registry", lambda: self._form.decode(record))
        except InputError as error:
            self._progress.pause(0)  # It may have cost a call to the registry.
            self.dead_letters.append(DeadLetter(record, "unreadable", as_written(error)))
            return None
        try:
            return self._binder.request(record, message)
        except Exception as error:
            self._set_aside(record, error)
            return None

    def _score(self, requests: Sequence[Request]) -> None:
        refusals = 0
        for attempt in range(1, MOST_ATTEMPTS + 1):
            if (error := self._attempt(requests)) is None:
                return
            refused = isinstance(error, RowsRefusedError | _ModelRefusedError)
            is_malformed = isinstance(error, InputError) and not refused
            if is_malformed or (refused and len(requests) > 1):
                break
            # Twice, since an outage may have ended just between the refusal and the check.
            if self._await_model() and refused and (refusals := refusals + 1) == 2:
                break
            if len(requests) > 1:
                break
            if not refused and isinstance(error, UpstreamError) and attempt < MOST_ATTEMPTS:
                self._progress.pause(0.25 * 2 ** (attempt - 1))
        if len(requests) > 1:
            self._score(requests[: len(requests) // 2])
            self._score(requests[len(requests) // 2 :])
        elif error:
            self._set_aside(requests[0].record, error)

    def _attempt(self, requests: Sequence[Request]) -> Exception | None:
        self._progress.pause(0)
        try:
            batch = self._binder.batch(requests)
            try:
                scores = self.loaded.score(batch)
            except InputError as error:
                return _ModelRefusedError(*error.args)
            values = list(map(self._form.encode, self._binder.results(requests, batch, scores)))
        except Exception as error:
            return error
        self.results += zip([request.record for request in requests], values, strict=True)
        self._parts.append((requests, Scored(time.time(), batch.rows, scores, batch.ids, batch.groups)))
        return None

    def _await_model(self) -> bool:
        """Return once the model scores the canary rows, and say whether it did so at once."""
        checks = 0

        def check() -> None:
            nonlocal checks
            checks += 1
            if self._current() is not self.loaded:
                raise BundleReplacedError
            if self.loaded.remote:
                self.loaded.check_upstream()
                self.loaded.require_ready()
            else:
                _check_local_model(self.loaded)

        self._progress.retry("upstream", check)
        return checks == 1

    def _set_aside(self, record: Record, error: Exception) -> None:
        if isinstance(error, InputError | UpstreamError):
            is_invalid = isinstance(error, InputError)
            letter = DeadLetter(record, "invalid" if is_invalid else "upstream", as_written(error))
        else:
            if not any(other.reason == "error" for other in self.dead_letters):
                _log.error("Scoring %s failed with %s", origin(record), failure_place(error))
            letter = DeadLetter(record, "error", f"Scoring failed with {type(error).__name__}. See the log.")
        self.dead_letters.append(letter)


def _check_local_model(loaded: LoadedBundle) -> None:
    try:
        loaded.bundle.model_changed()
    except Exception as error:
        raise UpstreamError(f"The model fails on its canary rows with {type(error).__name__}.") from error


@dataclass(frozen=True)
class StreamPipeline:
    deployment: Deployment
    form: MessageFormat
    results: TopicWriter
    dead_letters: TopicWriter
    progress: StreamProgress

    def handle(self, records: Sequence[Record]) -> None:
        """Return when each record's result or dead letter, its events and its log entry are safe."""
        if not records:
            return
        with traced(records, spans=self.deployment.settings.trace) as within_traces:
            batch = self._scored(within_traces)
            undelivered = self._store_results(batch)
            for scored in batch.decided({origin(letter.record) for letter in undelivered}):
                self.deployment.record(batch.loaded, scored)
            self._store_dead_letters(batch.dead_letters + undelivered)
            self.progress.retry("outputs", self._flush_outputs)
        self.progress.messages.inc(len(records))

    def _scored(self, records: Sequence[Record]) -> MicroBatch:
        while True:
            with suppress(BundleReplacedError):
                batch = MicroBatch(self.deployment.current, self.form, self.progress)
                batch.score(records)
                return batch

    def _store_results(self, batch: MicroBatch) -> list[DeadLetter]:
        self.results.queue(
            Message(value, record.key, record.headers and _passed_on(record.headers), None, record)
            for record, value in batch.results
        )
        explanation = "The result is too large for its topic. Send fewer rows, or raise max.message.bytes."
        too_large = self.progress.retry("results", self.results.flush)
        return [DeadLetter(message.about, "too_large", explanation) for message in too_large]

    def _store_dead_letters(self, letters: list[DeadLetter]) -> None:
        if not letters:
            return
        letters.sort(key=lambda letter: letter.record.offset)
        self.dead_letters.queue(letter.whole() for letter in letters)
        while too_large := self.progress.retry("dead_letters", self.dead_letters.flush):
            self.dead_letters.queue(message.about.stub() for message in too_large)
        counts = Counter(letter.reason for letter in letters)
        for reason, count in counts.items():
            self.progress.dead_letters[reason].inc(count)
        _log.warning(
            "Messages went to %s: %s. The first is %s.",
            self.dead_letters.topic.topic,
            ", ".join(f"{count} {reason}" for reason, count in counts.items()),
            origin(letters[0].record),
        )

    def _flush_outputs(self) -> None:
        if not self.deployment.outputs.flush(_OUTPUT_SECONDS):
            raise TimeoutError("Nothing is committed until they are stored.")


def _passed_on(headers: Headers) -> Headers:
    return [header for header in headers if header[0] != SCHEMA_HEADER]


@contextmanager
def traced(records: Sequence[Record], *, spans: bool) -> Iterator[Sequence[Record]]:
    """Handle records within their traces, and yield them with the headers that their results should have.

    With ``spans``, each record that is part of a trace gets a span, which becomes its result's parent. The
    work that they share, such as the call to an upstream, joins a trace only if all are in that one.
    """
    with ExitStack() as stack:
        if spans:
            records = [_within_span(record, stack) if record.headers else record for record in records]
        first = _context(records[0].headers)
        if first and any(_trace(_context(record.headers)) != _trace(first) for record in records):
            first = {}
        attributes = stack.enter_context(span("score micro-batch", "internal", first))
        attributes["messaging.batch.message_count"] = len(records)
        yield records


def _within_span(record: Record, stack: ExitStack) -> Record:
    if "traceparent" not in (context := _context(record.headers)):
        return record
    attributes = stack.enter_context(span(f"process {record.topic}", "consumer", context))
    attributes["messaging.system"] = "kafka"
    attributes["messaging.destination.name"] = record.topic
    attributes["messaging.destination.partition.id"] = str(record.partition)
    attributes["messaging.kafka.offset"] = record.offset
    others = [header for header in record.headers if header[0] not in TRACE_HEADERS]
    return replace(record, headers=others + [(name, text.encode()) for name, text in trace_headers().items()])


def _context(headers: Headers) -> dict[str, str]:
    return {name: text.decode("latin-1") for name, text in headers if name in TRACE_HEADERS and text}


def _trace(context: dict[str, str]) -> str:
    return context.get("traceparent", "")[3:35]
