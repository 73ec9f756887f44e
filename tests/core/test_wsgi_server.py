import socket

import pytest

from evenscore.core.wsgi_server import PageServer, page, probe
from support.streaming import Probes


@pytest.fixture
def probes():
    pages = {
        "/livez": probe(lambda: None),
        "/readyz": probe(lambda: "Away."),
        "/metrics": page(lambda _: (200, b"up 1")),
    }
    with PageServer("127.0.0.1", 0, pages) as server:
        yield Probes(server.server_port)


def test_each_page_gives_its_own_answer(probes):
    answers = [probes.get(path) for path in ("/livez?verbose", "/readyz", "/metrics")]
    assert [(one.status, one.data) for one in answers] == [(200, b"ok\n"), (503, b"Away.\n"), (200, b"up 1")]
    assert probes.get("/").status == 404


def test_headers_over_the_limit_are_refused(probes):
    with socket.create_connection(("127.0.0.1", probes.port), timeout=30) as connection:
        connection.sendall(b"GET /livez HTTP/1.1\r\n" + (b"X-Padding: " + b"x" * 9000 + b"\r\n") * 9)
        assert b" 431 " in connection.recv(100)
