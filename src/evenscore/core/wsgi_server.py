"""A small HTTP server on which no client can hold more than a bounded amount of time or memory."""

import io
import logging
import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import WSGIApplication

from evenscore.core.errors import InputError

MAX_CONNECTIONS = 64
MAX_HEADER_BYTES = 64 << 10
REQUEST_SECONDS = 10.0

_log = logging.getLogger(__name__)


def listen(host: str, port: int, application: WSGIApplication) -> WSGIServer:
    class Server(_Server):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), _Handler)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    server.set_app(application)
    return server


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128

    def server_activate(self) -> None:
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        super().server_activate()

    def verify_request(self, *_: object) -> bool:
        return self._places.acquire(timeout=0.1)

    def process_request_thread(self, *arguments: Any) -> None:
        try:
            super().process_request_thread(*arguments)
        finally:
            self._places.release()

    def handle_error(self, *_: object) -> None:
        _log.debug("A client went away.", exc_info=True)


class _HeadersTooLargeError(Exception):
    pass


class _Request(io.RawIOBase):
    """Reads a whole request against one deadline, and its headers against ``allowance``."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._deadline = connection, time.monotonic() + REQUEST_SECONDS
        self.allowance: float = MAX_HEADER_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.allowance <= 0:
            raise _HeadersTooLargeError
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

    def handle(self) -> None:
        self.requestline = self.request_version = self.command = ""
        try:
            super().handle()
        except _HeadersTooLargeError:
            with suppress(OSError):
                self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)

    def parse_request(self) -> bool:
        parsed = super().parse_request()
        self._request.allowance = float("inf")  # The application bounds the body.
        return parsed

    def log_message(self, format: str, *args: object) -> None:
        _log.debug(format, *args)
