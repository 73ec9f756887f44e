"""Liveness, readiness and metrics over HTTP, for a process that serves nothing else."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from evenscore.core.errors import InputError, as_written

Probe = Callable[[], str | BaseException | None]
"""Says what is wrong, if anything is."""

_MOST_CONNECTIONS = 32
_TIMEOUT_SECONDS = 5


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, probes: dict[str, Probe], metrics: Callable[[], bytes]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.probes, self.metrics = probes, metrics
        self._places = threading.Semaphore(_MOST_CONNECTIONS)
        super().__init__((host, port), _Handler)

    def verify_request(self, *_: Any, **__: Any) -> bool:
        return self._places.acquire(blocking=False)

    def finish_request(self, *arguments: Any, **options: Any) -> None:
        try:
            super().finish_request(*arguments, **options)
        except ConnectionError:
            pass
        finally:
            self._places.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = _TIMEOUT_SECONDS

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            status, body = 200, self.server.metrics()
        elif path not in self.server.probes:
            status, body = 404, b"The pages are /livez, /readyz and /metrics.\n"
        elif fault := self.server.probes[path]():
            status, body = 503, f"{as_written(fault)}\n".encode()
        else:
            status, body = 200, b"ok\n"
        self.send_response(status)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


@contextmanager
def serving_probes(
    host: str, port: int, *, live: Probe, ready: Probe, metrics: Callable[[], bytes]
) -> Iterator[None]:
    try:
        server = _Server(host, port, {"/livez": live, "/readyz": ready}, metrics)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change --host or --port."
        ) from error
    with server:
        threading.Thread(
            target=server.serve_forever, args=[0.2], name="evenscore-probes", daemon=True
        ).start()
        try:
            yield
        finally:
            server.shutdown()
