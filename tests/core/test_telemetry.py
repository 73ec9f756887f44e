import json
import subprocess
import sys

import pytest

from evenscore.core.telemetry import span, trace_headers

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def test_a_context_is_passed_on_inside_its_span_alone_and_without_baggage():
    given = {"traceparent": PARENT, "tracestate": "vendor=1"}
    with span("outer", "server", given | {"baggage": "sex=female"}), span("inner", "client"):
        assert trace_headers() == given
    assert trace_headers() == {}


@pytest.mark.parametrize(
    "parent", ["", "female", PARENT.upper(), PARENT + "\r\nX: y", "00-" + "0" * 32 + PARENT[35:]]
)
def test_a_malformed_context_is_dropped(parent):
    with span("request", "server", {"traceparent": parent, "tracestate": "vendor=1"}):
        assert trace_headers() == {}


def test_a_json_line_has_the_trace_and_an_errors_place_but_not_its_message():
    script = f"""
import logging
from evenscore.core.telemetry import configure_logging, span
configure_logging(json_logs=True)
with span("request", "server", {{"traceparent": "{PARENT}"}}):
    try:
        float("fem" + "ale")
    except ValueError:
        logging.getLogger("evenscore.test").exception("It failed.")
"""
    line = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    entry = json.loads(line)
    assert (entry["level"], entry["message"], entry["trace_id"]) == ("error", "It failed.", PARENT[3:35])
    assert entry["error"].startswith("ValueError at:")
    assert "female" not in line
