import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from evenscore.core import telemetry
from evenscore.core.kafka.reader import Record
from evenscore.service.streaming.pipeline import traced

FIRST, SECOND = (f"00-{digit * 32}-{digit * 16}-01" for digit in "12")


def records(*parents):
    return [
        Record(
            "requests",
            0,
            offset,
            0,
            None,
            b"{}",
            [("traceparent", parent.encode("latin-1"))] if parent else (),
        )
        for offset, parent in enumerate(parents)
    ]


@pytest.mark.parametrize(
    ("parents", "shared"),
    [([FIRST, FIRST], FIRST), ([FIRST, SECOND], None), ([FIRST, None], None), (["\xff"], None)],
)
def test_an_upstream_call_joins_a_trace_only_if_all_its_rows_are_in_it(parents, shared):
    with traced(records(*parents), spans=False) as passed_on:
        assert telemetry.trace_headers().get("traceparent") == shared
    assert passed_on == records(*parents)


def test_each_traced_message_gets_a_span_that_is_its_results_parent(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_provider", provider)
    with traced(records(FIRST, None, SECOND), spans=True) as (first, untraced, second):
        pass
    spans = {one.attributes.get("messaging.kafka.offset"): one for one in exporter.get_finished_spans()}
    for record, parent in ((first, FIRST), (second, SECOND)):
        span = spans[record.offset]
        assert f"{span.parent.span_id:016x}" == parent[36:52]
        assert (
            dict(record.headers)["traceparent"][:52].decode() == f"{parent[:35]}-{span.context.span_id:016x}"
        )
    assert (untraced.headers, spans[None].attributes["messaging.batch.message_count"]) == ((), 3)
    assert telemetry.trace_headers() == {}
