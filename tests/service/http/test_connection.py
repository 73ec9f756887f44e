"""Real connections to a server of the test's own, with its clock sped up."""

import http.client
import json
import socket
from contextlib import suppress

import httpx
import pytest

from evenscore.service.http import connection
from support.processes import eventually
from support.serving import listening, metric


@pytest.fixture(scope="module")
def server(bundle):
    with listening(bundle, token="s3cret", max_rows=40) as server:
        yield server


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(connection, "TICK_SECONDS", 0.02)


@pytest.fixture
def link(server):
    with socket.create_connection(server[1], timeout=30) as link:
        yield link


def head(length, path="/v1/score", more=""):
    headers = f"Authorization: Bearer s3cret\r\nContent-Length: {length}\r\n{more}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def post(content, **options):
    body = json.dumps(content).encode()
    return head(len(body), **options) + body


def answer(link):
    response = http.client.HTTPResponse(link)
    response.begin()
    return response.status, json.loads(response.read())


def counted(server, name, **labels):
    return metric(server[0].deployment.metrics.exposition().decode(), f"evenscore_{name}_total", **labels)


@pytest.mark.parametrize(
    "path", ["/v1/score", "/models/bundle/v1/score", "/invocations", "/v2/models/bundle/infer"]
)
@pytest.mark.parametrize("count", [0, 1, 40, 41])
def test_the_direct_road_answers_and_counts_as_asgi_does(server, rows, path, count):
    some = (rows * 2)[:count]
    columns = [
        {"name": k, "shape": [count], "datatype": "BYTES", "data": [r[k] for r in some]} for k in rows[0]
    ]
    key = {"score": "rows", "invocations": "dataframe_records"}.get(path.rpartition("/")[2])
    content, before = {key: some} if key else {"inputs": columns}, counted(server, "requests")
    with httpx.Client(
        base_url="http://{}:{}".format(*server[1]), headers={"Authorization": "Bearer s3cret"}
    ) as client:
        direct, usual = (client.post(path + query, json=content) for query in ("", "?asgi"))
    assert path.encode() in server[0].shortcuts
    assert direct.status_code == usual.status_code == {0: 400, 41: 413}.get(count, 200)
    assert (direct.content, list(direct.headers)) == (usual.content, list(usual.headers))
    assert (counted(server, "requests") - before, server[0].gate.admitted) == (2, 0)


def test_the_direct_road_needs_the_token(link, rows):
    link.sendall(post({"rows": rows}).replace(b"s3cret", b"guess!"))
    assert answer(link)[0] == 401


def test_requests_that_are_sent_without_waiting_are_answered_in_order(link, rows, expected):
    paths = ["/v1/score", "/v1/score", "/v1/explain", "/v1/score", "/v1/score"]
    link.sendall(b"".join(post({"rows": [row]}, path=path) for row, path in zip(rows, paths, strict=False)))
    with link.makefile("rb") as stream:
        for score in expected.score[:5]:
            assert b"200 OK" in stream.readline()
            length = http.client.parse_headers(stream)["content-length"]
            assert json.loads(stream.read(int(length)))["scores"] == [score]


def test_requests_that_are_held_count_against_the_concurrency_limit(bundle, rows):
    request = post({"rows": rows})
    with listening(bundle, max_concurrency=1) as (api, address):
        with socket.create_connection(address) as first, socket.create_connection(address) as second:
            first.sendall(request[:-1])
            eventually(lambda: api.gate.admitted)
            second.sendall(request)
            assert answer(second)[0] == 503
        eventually(lambda: (api.gate.admitted, api.gate.held_bytes) == (0, 0))


def test_a_body_that_pauses_is_still_answered(server, link, rows, expected):
    request = post({"rows": rows})
    link.sendall(request[:-9])
    eventually(lambda: server[0].gate.held_bytes)  # It has been handed to ASGI.
    link.sendall(request[-9:])
    assert answer(link)[1]["scores"] == expected.score.tolist()


@pytest.mark.parametrize(
    "more", ["X: " + "x" * 70_000 + "\r\n", "X: " + "x" * 2**24 + "\r\n", "X: x\r\n" * 20_000], ids=len
)
def test_large_headers_get_431(server, link, more):
    before = counted(server, "connections_refused", reason="large_headers")
    link.sendall(head(0, more=more))
    assert answer(link) == (431, {"error": "The headers are over the limit of 64 kB."})
    assert counted(server, "connections_refused", reason="large_headers") == before + 1


def test_headers_within_the_limit_are_accepted_beside_a_large_body(link, rows):
    link.sendall(post({"rows": rows, "note": "x" * 200_000}, more="X: " + "x" * 60_000 + "\r\n"))
    assert answer(link)[0] == 200


def test_endless_trailers_close_the_connection(hurried, link):
    link.sendall(b"POST /v1/score HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ")
    with pytest.raises(ConnectionError):  # noqa: PT012
        while True:
            link.sendall(b"x" * 100_000)


@pytest.mark.usefixtures("hurried")
def test_headers_that_trickle_get_408(server):
    with socket.create_connection(server[1], timeout=30) as link:
        link.sendall(b"POST /v1/score HTTP/1.1\r\nX: ")

        def trickle():
            link.sendall(b"x")
            return counted(server, "connections_refused", reason="slow_headers")

        with suppress(ConnectionError):
            eventually(trickle)
        assert answer(link) == (408, {"error": "The headers did not arrive within 10 s."})


@pytest.mark.usefixtures("hurried")
@pytest.mark.parametrize("sent", ["nothing", "a request", "part of a refused body"])
def test_a_connection_that_goes_silent_is_closed(server, rows, sent):
    with socket.create_connection(server[1], timeout=30) as link:
        if sent != "nothing":
            link.sendall(post({"rows": rows}) if sent == "a request" else head(2**30))
            assert answer(link)[0] == (200 if sent == "a request" else 413)
            link.sendall(b"" if sent == "a request" else b"{")
        assert link.recv(1) == b""


@pytest.mark.usefixtures("hurried")
def test_a_client_that_never_reads_is_dropped(server):
    with socket.socket() as link:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        link.connect(server[1])
        link.sendall(b"GET /docs.json HTTP/1.1\r\nAuthorization: Bearer s3cret\r\n\r\n" * 500)
        eventually(lambda: counted(server, "connections_refused", reason="unread"))


def test_a_connection_too_many_gets_503(server, monkeypatch):
    monkeypatch.setattr(connection, "MAX_CONNECTIONS", 0)
    with socket.create_connection(server[1], timeout=30) as link:
        assert answer(link)[0] == 503
