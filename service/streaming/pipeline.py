"""From a micro-batch of requests to everything that must be stored before its offsets are committed."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from evenscore.core.kafka.avro import SCHEMA_HEADER
from evenscore.core.kafka.reader import Record
from evenscore.core.kafka.settings import Headers
from evenscore.core.telemetry import TRACE_HEADERS, span, trace_headers

from ..deployment.deployment import Deployment
from ..deployment.outputs.producer import Message, TopicWriter
from .messages import DeadLetter, MessageFormat, origin
from .micro_batch import BundleReplacedError, MicroBatch
from .progress import StreamProgress

_OUTPUT_SECONDS = 3

_log = logging.getLogger(__name__)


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
    stack.enter_context(span(f"process {record.topic}", "consumer", context)).update(
        {
            "messaging.system": "kafka",
            "messaging.destination.name": record.topic,
            "messaging.destination.partition.id": str(record.partition),
            "messaging.kafka.offset": record.offset,
        }
    )
    others = [header for header in record.headers if header[0] not in TRACE_HEADERS]
    return replace(record, headers=others + [(name, text.encode()) for name, text in trace_headers().items()])


def _context(headers: Headers) -> dict[str, str]:
    return {name: text.decode("latin-1") for name, text in headers if name in TRACE_HEADERS and text}


def _trace(context: dict[str, str]) -> str:
    return context.get("traceparent", "")[3:35]
