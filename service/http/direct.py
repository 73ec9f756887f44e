"""Answering a plain scoring request straight from the parser.

For one row, ASGI's task, messages and two writes cost more than the model. Whatever is in any way unusual
takes that road all the same, so each limit and each refusal is written once.
"""

import time
from typing import Any

from evenscore.core.telemetry.tracing import span

from ..deployment.loaded import LoadedBundle
from ..protocols.wire_format import WireRequest
from .connection import LimitedConnection
from .gate import INLINE_BYTES
from .responses import error_response
from .routes import Shortcut

_UNUSUAL_HEADERS = frozenset({"content-encoding", "transfer-encoding", "expect", "upgrade"})


class DirectConnection(LimitedConnection):
    """Holds back an ordinary request from ASGI until it is whole, or until it turns out to be slow."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._gate = self.api.gate
        self._held: tuple[Shortcut, LoadedBundle, dict[str, str], float] | None = None
        self._chunks: list[bytes] = []
        self._is_whole = False

    def on_message_begin(self) -> None:
        self._answer()  # A client may send its next request before it has an answer.
        super().on_message_begin()

    def start_request(self) -> None:
        gate, parser = self._gate, self.parser
        if (shortcut := self.api.shortcuts.get(self.url)) and parser.get_method() == b"POST":
            headers = {
                name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(self.headers)
            }
            loaded = gate.deployment.current(shortcut.bundle)
            if (
                loaded.quick
                and gate.admitted < gate.settings.max_concurrency
                and int(headers.get("content-length", 0)) <= INLINE_BYTES
                and _UNUSUAL_HEADERS.isdisjoint(headers)
                and gate.is_authorized(headers.get("authorization", ""))
                and parser.should_keep_alive()
                and parser.get_http_version() == "1.1"
                and not (self.is_answering or self.flow.write_paused)
            ):
                gate.admitted += 1
                self._held = shortcut, loaded, headers, time.perf_counter()
                return
        super().start_request()

    def take_body(self, body: bytes) -> None:
        if self._held:
            self._chunks.append(body)
        else:
            super().take_body(body)

    def end_request(self) -> None:
        if self._held:
            self._is_whole = True
            self.loop.call_soon(self._answer)  # The requests that came with it are counted or refused first.
        else:
            super().end_request()

    def on_tick(self) -> None:
        self._let_go()
        super().on_tick()

    def shutdown(self) -> None:
        self._let_go()
        super().shutdown()

    def connection_lost(self, exc: Exception | None) -> None:
        self._let_go()
        super().connection_lost(exc)

    def _release(self) -> bytes:
        body = b"".join(self._chunks)
        self._held, self._is_whole = None, False
        self._chunks.clear()
        self._gate.admitted -= 1
        return body

    def _let_go(self) -> None:
        """Answer the request that is held or, if it is still arriving, hand it to ASGI."""
        self._answer()
        if self._held:
            body = self._release()
            super().start_request()
            super().take_body(body)

    def _answer(self) -> None:
        if not (self._is_whole and self._held):
            return
        (route, _, name), loaded, headers, started = self._held
        status = 200
        try:
            body = route.work(loaded, WireRequest(self._release(), headers, name))()
        except Exception as error:
            with span("refusal", "server", headers):  # So that a line in the log has the trace's id.
                response = error_response(error)
            status = response.status_code
        route.count(status, started)
        if self.transport.is_closing():
            return
        if status == 200:
            self.write(
                200,
                b"content-length: %d\r\ncontent-type: %s\r\n" % (len(body), route.media_type.encode()),
                body,
            )
        else:
            self.write_response(response)
