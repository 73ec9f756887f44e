"""Real connections to a server of the test's own, with its time limits cut short."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

from evenscore.service.http import admission, workers
from support.processes import eventually
from support.serving import Controlled, listening


@pytest.fixture(scope="module")
def address(bundle):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "HEADER_SECONDS", 1)
        with listening(bundle, max_body_mb=1) as (_, address):
            yield address


@pytest.fixture
def link(address):
    with socket.create_connection(address, timeout=30) as link:
        yield link


def head(length, more=""):
    return f"POST /v1/score HTTP/1.1\r\nContent-Length: {length}\r\n{more}\r\n".encode()


def status(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response.status


@pytest.mark.parametrize(("size", "expected"), [(60_000, 400), (140_000, 431)])
def test_headers_are_limited(link, size, expected):
    link.sendall(head(0, f"X: {'x' * size}\r\n"))
    assert status(link) == expected


@pytest.mark.parametrize("sent", [b"", b"POST /v1/score HTTP/1.1\r\nX: "])
def test_a_connection_whose_headers_stall_is_closed(link, sent):
    link.sendall(sent)
    assert link.recv(1) == b""


def test_a_body_that_stalls_gets_408(link, monkeypatch):
    monkeypatch.setattr(admission, "BODY_SECONDS", 0.1)
    link.sendall(head(100) + b"{")
    assert status(link) == 408


def test_a_client_that_sends_all_of_a_large_body_first_sees_its_refusal(link):
    link.sendall(head(20 << 20) + bytes(20 << 20))
    assert status(link) == 413


def test_a_client_that_asks_first_is_refused_before_it_sends(link):
    link.sendall(head(20 << 20, "Expect: 100-continue\r\n"))
    assert link.recv(12) == b"HTTP/1.1 413"


def test_large_requests_beyond_the_memory_bound_get_503_while_small_ones_and_probes_answer(bundle, rows):
    model, released = Controlled(bundle.model), threading.Event()
    large = json.dumps({"rows": rows}).encode() + b" " * (15 << 20)
    with (
        listening(replace(bundle, model=model)) as (_, address),
        httpx.Client(base_url="http://{}:{}".format(*address), timeout=60) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        model.answer = lambda values: (len(values) < 40 or released.wait(60), bundle.model.margins(values))[1]
        calls = [pool.submit(client.post, "/v1/score", content=large) for _ in range(8)]
        eventually(lambda: sum(call.done() for call in calls) >= 4)
        assert client.post("/v1/score", json={"rows": rows[:1]}).is_success
        assert client.get("/livez").is_success
        released.set()
        answers = {(call.result().status_code, call.result().headers.get("Retry-After")) for call in calls}
        assert answers == {(200, None), (503, "1")}
        assert client.post("/v1/score", content=large).is_success
