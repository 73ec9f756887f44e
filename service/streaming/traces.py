"""Carrying trace context from requests to results, and to the upstream."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from evenscore.core.kafka.reader import Record
from evenscore.core.kafka.settings import Headers
from evenscore.core.telemetry.tracing import TRACE_HEADERS, span, trace_headers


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
