"""The monitor's loops start again after a failure, and no client holds it for long."""

import socket
import threading
from urllib.parse import urlsplit

import httpx
import pytest

import evenscore
from evenscore.monitoring.sources import streams
from evenscore.monitoring.state.counting import Counts
from support.monitoring import InProcess, Watching, plain_events, write_lines
from support.processes import eventually


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("evenscore.core.wsgi_server.REQUEST_SECONDS", 1.0)
    events = write_lines(tmp_path / "events.jsonl", plain_events(100))
    with evenscore.monitor(events=events, reference="a", favorable="high", limit=0.1, port=0) as server:
        Watching(None, server.url).after(100)
        yield server


def connect(server):
    return socket.create_connection(("127.0.0.1", urlsplit(server.url).port), timeout=30)


def test_reading_starts_again_after_a_failure_and_counts_each_row_once(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(streams._Tail, "read", lambda *_: 1 / 0)
        Watching(None, server.url).once(
            lambda metrics: metrics("monitor_restarts_total") and metrics("monitor_connected") == 0
        )
    assert Watching(None, server.url).after(100).rejected() == {}


def test_a_loop_that_is_stuck_fails_the_liveness_check(server, monkeypatch):
    release = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr("evenscore.monitoring.server.STUCK_SECONDS", 0.3)
        patch.setattr(streams._Tail, "read", lambda *_: release.wait(60) and None)
        eventually(lambda: httpx.get(f"{server.url}/healthz").status_code == 503)
        release.set()
    assert httpx.get(f"{server.url}/healthz").status_code == 200


def test_events_on_which_counting_fails_are_passed_over_and_shown(monkeypatch):
    monitor = InProcess()
    with monkeypatch.context() as patch:
        patch.setattr(Counts, "add", lambda *_: 1 / 0)
        monitor.send(plain_events(3))
    metrics = monitor.send(plain_events(100)).scrape()
    assert (metrics.counted(), metrics.rejected()) == (100, {"error": 3})


def test_headers_over_the_limit_are_refused(server):
    with connect(server) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n" + (b"X-Padding: " + b"x" * 9000 + b"\r\n") * 9)
        assert b" 431 " in connection.recv(100)
    assert httpx.get(f"{server.url}/healthz", headers={"X-Padding": "x" * 9000}).status_code == 200


def test_headers_that_trickle_in_are_cut_off(server):
    def closed():
        try:
            connection.sendall(b"x")
        except OSError:
            return True

    with connect(server) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Slow: ")
        assert eventually(closed, 30)
