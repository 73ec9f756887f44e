"""A small HTTP server on which no client can hold more than a bounded amount of time or memory."""

import io
import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.client import HTTPException
from socketserver import ThreadingMixIn
from typing import Any, Self
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from evenscore.core.errors import InputError, as_written

MAX_CONNECTIONS = 64
MAX_HEADER_BYTES = 64 << 10
REQUEST_SECONDS = 10.0

_log = logging.getLogger(__name__)


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"Cannot listen on {host}:{port}: {cause}. Change {flag} or --host.") from error


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def page(
    answer: Callable[[WSGIEnvironment], tuple[int, str | bytes]], kind: str = "text/plain; charset=utf-8"
) -> WSGIApplication:
    """Make a page of a function that gives a status and a body."""

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        status, body = answer(environ)
        start_response(f"{status} {HTTPStatus(status).phrase}", [("Content-Type", kind)])
        return [body.encode() if isinstance(body, str) else body]

    return application


def probe(check: Callable[[], str | BaseException | None]) -> WSGIApplication:
    """Make a page that answers 503 while ``check`` gives a fault."""
    return page(lambda _: (503, f"{as_written(fault)}\n") if (fault := check()) else (200, "ok\n"))


class PageServer(ThreadingMixIn, WSGIServer):
    """Takes its port at once, and serves pages by their paths within a ``with`` block."""

    daemon_threads = True

    def __init__(self, host: str, port: int, pages: Mapping[str, WSGIApplication]) -> None:
        super().__init__((host, port), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listen(host, port)
        self.server_name, self.server_port = host, self.socket.getsockname()[1]
        self.setup_environ()
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        absent = page(lambda _: (404, f"The pages are {', '.join(pages)}.\n"))
        self.set_app(lambda environ, start: pages.get(environ["PATH_INFO"], absent)(environ, start))

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.1], name="evenscore-pages", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, *_: object) -> bool:
        return self._places.acquire(timeout=0.1)

    def process_request_thread(self, *arguments: Any) -> None:
        try:
            super().process_request_thread(*arguments)
        finally:
            self._places.release()

    def handle_error(self, *_: object) -> None:
        _log.debug("A client went away.", exc_info=True)


class _Request(io.RawIOBase):
    """Reads a whole request against one deadline, and its headers against ``allowance``."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._deadline = connection, time.monotonic() + REQUEST_SECONDS
        self.allowance: float = MAX_HEADER_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.allowance <= 0:
            raise HTTPException("The headers are too large")  # The handler answers this with 431.
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(left)
        count = self._connection.recv_into(buffer)
        self._connection.settimeout(REQUEST_SECONDS)
        self.allowance -= count
        return count


class _Handler(WSGIRequestHandler):
    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._request = _Request(self.connection)
        self.rfile = io.BufferedReader(self._request)

    def parse_request(self) -> bool:
        parsed = super().parse_request()
        self._request.allowance = float("inf")  # The application bounds the body.
        return parsed

    def log_message(self, format: str, *args: object) -> None:
        _log.debug(format, *args)
