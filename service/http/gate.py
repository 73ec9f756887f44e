"""What stands between a request and the model: the token, the limits, the metrics and the trace."""

import asyncio
import hmac
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from evenscore.core.telemetry.tracing import Attributes, span

from ..deployment.batch import TooLargeError
from ..deployment.deployment import Deployment
from ..deployment.loaded import LoadedBundle
from ..protocols.wire_format import WireRequest
from .responses import error_response, overloaded
from .threads import WorkThreads

Work: TypeAlias = Callable[[LoadedBundle, WireRequest], Callable[[], bytes]]
"""Reads a request, and gives what scores and answers it."""

BODY_SECONDS = 30
INLINE_BYTES = 1 << 20
"""A quick model answers a body up to this size on the event loop itself."""

_BODIES_HELD = 16  # Times the largest body: the bytes that a worker holds at once, before it is overloaded.
_DURATION_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Gate:
    """Admits the requests of one worker. ``admitted`` counts those that it holds now."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.settings = deployment, deployment.settings
        self.threads = WorkThreads()
        self.parsing = threading.Lock()
        self.admitted = self.held_bytes = 0
        self.refused_connections = deployment.metrics.counter(
            "connections_refused", "Connections that were closed for passing a limit.", "reason"
        )
        for reason in ("too_many", "large_headers", "slow_headers", "slow_body", "unread"):
            self.refused_connections.labels(reason)

    def is_authorized(self, authorization: str) -> bool:
        if (token := self.settings.token) is None:
            return True
        scheme, _, given = authorization.partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())

    def authorize(self, headers: Mapping[str, str]) -> None:
        if not self.is_authorized(headers.get("authorization", "")):
            raise HTTPException(
                401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
            )

    def bundle_for(self, request: Request) -> LoadedBundle:
        return self.deployment.current(request.scope.get("bundle") or request.path_params.get("name"))


class ScoringRoute:
    """A counted and limited route. ``slow`` work goes to a thread whatever the model."""

    def __init__(
        self, gate: Gate, name: str, work: Work, *, media_type: str = "application/json", slow: bool = False
    ) -> None:
        self.gate, self.work, self.media_type = gate, work, media_type
        self._name, self._slow = name, slow
        metrics = gate.deployment.metrics
        self._requests = metrics.counter("requests", "Scoring requests answered.", "route", "status")
        self._successes = self._requests.labels(name, "200")
        self._durations = metrics.histogram(
            "request_duration_seconds",
            "Time from a request's headers to its answer.",
            "route",
            buckets=_DURATION_BUCKETS,
        ).labels(name)

    def count(self, status: int, started: float) -> None:
        (self._successes if status == 200 else self._requests.labels(self._name, str(status))).inc()
        self._durations.observe(time.perf_counter() - started)

    async def respond(self, request: Request) -> Response:
        started = time.perf_counter()
        with span(f"POST {self._name}", "server", request.headers) as attributes:
            try:
                self.gate.authorize(request.headers)
                response = await self._admit(request, attributes)
            except Exception as error:
                response = error_response(error)
            attributes["http.response.status_code"] = response.status_code
            if response.status_code >= 500:
                attributes["error.type"] = str(response.status_code)
        self.count(response.status_code, started)
        return response

    async def _admit(self, request: Request, attributes: Attributes) -> Response:
        gate, body = self.gate, bytearray()
        if gate.admitted >= gate.settings.max_concurrency:
            raise overloaded()
        gate.admitted, size = gate.admitted + 1, 0
        try:
            try:
                await self._read(request, body)
            finally:
                size = len(body)
            wire = WireRequest(bytes(body), request.headers, request.path_params.get("name", ""))
            body.clear()
            loaded = gate.bundle_for(request)
            attributes["evenscore.bundle"] = loaded.manifest.id
            if self._slow or not loaded.quick or size > INLINE_BYTES:
                return await gate.threads.run(lambda: self._answer(loaded, wire))
            # Inline work never yields, so the requests that wait behind it are counted or refused first.
            await asyncio.sleep(0)
            return self._answer(loaded, wire)
        except asyncio.CancelledError:
            raise HTTPException(503, "The service is stopping. Try again.", {"Retry-After": "1"}) from None
        finally:
            gate.admitted -= 1
            gate.held_bytes -= size

    def _answer(self, loaded: LoadedBundle, request: WireRequest) -> Response:
        try:
            if len(request.body) > INLINE_BYTES:
                # Parsed JSON is ten times its text, and two parsers would only take turns in the interpreter.
                with self.gate.parsing:
                    finish = self.work(loaded, request)
            else:
                finish = self.work(loaded, request)
            return Response(finish(), media_type=self.media_type)
        except Exception as error:
            return error_response(error)

    async def _read(self, request: Request, body: bytearray) -> None:
        gate = self.gate
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "The body is compressed. Send it without a Content-Encoding.")
        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    gate.held_bytes += len(chunk)
                    self._check_size(len(body))
                    if gate.held_bytes > _BODIES_HELD * max(gate.settings.max_body_mb, 16) << 20:
                        raise overloaded()
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The whole body did not arrive within {BODY_SECONDS} s.") from None

    def _check_size(self, size: int) -> None:
        if size > (limit := self.gate.settings.max_body_mb) << 20:
            raise TooLargeError(f"The body is over the limit of {limit} MB. Split it.")
