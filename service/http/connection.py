"""uvicorn's HTTP connection, with limits on what a client can make it hold or wait for."""

import asyncio
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from .gate import BODY_SECONDS
from .responses import error_response
from .routes import Api

MAX_HEADER_BYTES = 64 * 1024
MAX_CONNECTIONS = 10_000
HEADER_SECONDS = 10
READING_SECONDS = 30
"""How long a client may leave its answer unread."""

TICK_SECONDS = 1.0
_LINGER_SECONDS = 2


class LimitedConnection(HttpToolsProtocol):
    """Time is counted in ticks, so that a busy event loop is not held against a client."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.api: Api = self.app_state["api"]
        self._header_bytes = 0  # Received since the last byte of a body, and so chunks' trailers too.
        self._is_refused = False
        self._part: str | None = "headers"  # Of the request that is awaited. None between requests.
        self._part_seconds = self._unread_seconds = self._unread_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(TICK_SECONDS, self._tick)
        if len(self.connections) > MAX_CONNECTIONS:
            self._refuse("too_many", 503, "The service has too many connections. Try again shortly.")

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._refuse_headers()
        elif self._part is None and self._header_bytes:  # Blank lines must not keep a connection for ever.
            self._await("headers")

    def on_message_begin(self) -> None:
        if self._part is None:
            self._await("headers")
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._header_bytes > MAX_HEADER_BYTES and self._measure_headers() > MAX_HEADER_BYTES:
            self._refuse_headers()
        if not self._is_refused:
            self._header_bytes = 0
            self._await("body")
            self.start_request()

    def on_body(self, body: bytes) -> None:
        if not self._is_refused:
            self._header_bytes = 0
            self.take_body(body)

    def on_message_complete(self) -> None:
        if not self._is_refused:
            self._header_bytes = 0
            self._await(None)
            self.end_request()

    start_request = HttpToolsProtocol.on_headers_complete
    take_body = HttpToolsProtocol.on_body
    end_request = HttpToolsProtocol.on_message_complete

    @property
    def is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def write(self, status: int, headers: bytes, body: bytes) -> None:
        """Send a whole answer, whose headers are lines, in one call."""
        usual = [b"%s: %s\r\n" % header for header in self.server_state.default_headers]
        self.transport.write(b"".join([STATUS_LINE[status], *usual, headers, b"\r\n", body]))

    def write_response(self, response: Response) -> None:
        headers = b"".join([b"%s: %s\r\n" % header for header in response.raw_headers])
        self.write(response.status_code, headers, bytes(response.body))

    def on_tick(self) -> None:
        """Close the connection if its client has kept it waiting too long."""
        unread = self.transport.get_write_buffer_size()
        self._unread_seconds = self._unread_seconds + 1 if 0 < self._unread_bytes <= unread else 0
        self._unread_bytes = unread
        # A request that waits behind another is not the client's delay.
        is_ours = self.pipeline or (self._part != "body" and self.is_answering)
        self._part_seconds += not is_ours or self._is_refused
        if self._unread_seconds >= READING_SECONDS:
            self._count("unread")
            self.transport.abort()
        elif self._is_refused:
            if self._part_seconds > _LINGER_SECONDS:
                self.transport.close()
        elif self._part == "headers" and self._part_seconds > HEADER_SECONDS:
            if self._header_bytes:
                self._refuse("slow_headers", 408, f"The headers did not arrive within {HEADER_SECONDS} s.")
            else:
                self.transport.close()
        elif self._part == "body" and self._part_seconds > BODY_SECONDS + _LINGER_SECONDS:
            self._count("slow_body")  # It has had its answer, and is still sending.
            self.transport.close()
        elif self._part is None and self._part_seconds > self.timeout_keep_alive:
            self.transport.close()

    def _tick(self) -> None:
        self._timer = self.loop.call_later(TICK_SECONDS, self._tick)
        self.on_tick()

    def _await(self, part: str | None) -> None:
        self._part, self._part_seconds = part, 0

    def _measure_headers(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)

    def _refuse_headers(self) -> None:
        self._refuse("large_headers", 431, f"The headers are over the limit of {MAX_HEADER_BYTES >> 10} kB.")

    def _refuse(self, reason: str, status: int, message: str) -> None:
        """Answer, and discard what comes for a moment: to close on unread bytes would lose the answer."""
        if self._is_refused or self.transport.is_closing():
            return
        self._is_refused = True
        self._count(reason)
        self._await(None)
        if self.is_answering:
            self.transport.close()
            return
        self.write_response(error_response(HTTPException(status, message, {"Connection": "close"})))
        if self.transport.can_write_eof():
            self.transport.write_eof()

    def _count(self, reason: str) -> None:
        self.api.gate.refused_connections.labels(reason).inc()
