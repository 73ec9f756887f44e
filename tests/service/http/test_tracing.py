"""Spans as a collector of the test's own receives them, over OTLP."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from scipy.special import expit

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.telemetry import start_tracing, stop_tracing
from evenscore.service.protocols.binding import Binder
from support import needs
from support.serving import in_process
from support.upstreams import json_server

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADERS = {"traceparent": f"00-{TRACE}-{CALLER}-01", "baggage": "sex=private"}


@pytest.fixture
def sidecar(bundle, bundle_path):
    """The service, and the headers of each call that its upstream has had."""
    calls = []

    def answer(request, headers):
        calls.append(headers)
        values = Binder(bundle.model.features).records(request["rows"]).values
        return 200, {"scores": expit(bundle.model.margins(values)).tolist()}

    with json_server(answer) as url, in_process(Bundle.load(bundle_path, upstream=url)) as client:
        yield client, calls


@pytest.fixture
def exports(monkeypatch):
    needs.module("opentelemetry.exporter.otlp.proto.http")
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
        threading.Thread(target=collector.serve_forever, args=(0.02,)).start()
        try:
            yield bodies
        finally:
            stop_tracing()
            collector.shutdown()


def test_the_callers_context_reaches_the_upstream_and_its_baggage_does_not(sidecar, rows):
    client, calls = sidecar
    assert client.post("/v1/score", json={"rows": rows}, headers=HEADERS).is_success
    assert (calls[-1]["traceparent"], calls[-1]["baggage"]) == (HEADERS["traceparent"], None)


def test_spans_chain_from_the_caller_to_the_upstream_and_hold_no_value_or_group(sidecar, exports, rows):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    client, calls = sidecar
    start_tracing("evenscore")
    for column, status in (("occupation", 200), ("income", 400)):
        request = {"rows": [rows[0] | {column: "private"}], "groups": ["private"], "ids": ["private"]}
        assert client.post("/v1/score", json=request, headers=HEADERS).status_code == status
    stop_tracing()
    resources = [one for body in exports for one in ExportTraceServiceRequest.FromString(body).resource_spans]
    call, scored, refused = (span for one in resources for scope in one.scope_spans for span in scope.spans)
    assert [call.name, scored.name, refused.name] == ["POST upstream", "POST score", "POST score"]
    assert (scored.parent_span_id.hex(), call.parent_span_id) == (CALLER, scored.span_id)
    assert calls[-1]["traceparent"].startswith(f"00-{TRACE}-{call.span_id.hex()}")
    assert b"private" not in b"".join(exports)
