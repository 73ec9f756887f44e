"""What stands between a request and the model: the token, the limits, threads, and errors as statuses."""

import asyncio
import hmac
import logging
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeAlias

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from evenscore.core.errors import InputError, UpstreamError, UpstreamTimeoutError

from ..deployment.batch import TooLargeError
from ..deployment.deployment import Deployment

Work: TypeAlias = Callable[[Request, bytes], Any]
Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]

_BODY_SECONDS = 30
_THREADS = 64
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_INLINE_BYTES = 1 << 20
_STATUSES = ((TooLargeError, 413), (InputError, 400), (UpstreamTimeoutError, 504), (UpstreamError, 502))

_log = logging.getLogger(__name__)


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_response(error: Exception) -> Response:
    """Answer ``{"error": message}``, with the status that the kind of error calls for."""
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code, error.headers)
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return json_response({"error": str(error)}, status)
    # A library's message may quote the request, so only the place is logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _log.error("A request failed with %s at:\n%s", type(error).__name__, place)
    return json_response({"error": f"Scoring failed with {type(error).__name__}. See the server's log."}, 500)


class Gate:
    """Admits the requests of one worker."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._settings = deployment.settings
        self._threads = asyncio.Semaphore(_THREADS)
        self._admitted = 0

    def authorize(self, request: Request) -> None:
        if (token := self._settings.token) is None:
            return
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
            raise HTTPException(
                401, "Send the header Authorization: Bearer TOKEN.", {"WWW-Authenticate": "Bearer"}
            )

    def endpoint(self, route: str, work: Work, *, slow: bool = False) -> Endpoint:
        """Make a counted, limited endpoint of a function from a request and its body to JSON."""
        metrics = self._deployment.metrics
        requests = metrics.counter("requests", "Scoring requests answered.", "route", "status")
        durations = metrics.histogram(
            "request_duration_seconds",
            "Time from a request's headers to its answer.",
            "route",
            buckets=_BUCKETS,
        ).labels(route)
        successes = requests.labels(route, "200")

        async def respond(request: Request) -> Response:
            start = time.perf_counter()
            try:
                self.authorize(request)
                inline = self._deployment.current().quick and not slow
                response = json_response(await self._admit(request, work, inline))
                successes.inc()
            except Exception as error:
                response = error_response(error)
                requests.labels(route, str(response.status_code)).inc()
            durations.observe(time.perf_counter() - start)
            return response

        return respond

    async def _admit(self, request: Request, work: Work, inline: bool) -> Any:
        if self._admitted >= self._settings.max_concurrency:
            raise HTTPException(503, "The service is overloaded. Try again shortly.", {"Retry-After": "1"})
        self._admitted += 1
        try:
            body = await self._read(request)
            if not inline or len(body) > _INLINE_BYTES:
                async with self._threads:
                    return await _in_thread(lambda: work(request, body))
            # Inline work never yields, so the requests that wait behind it are counted or refused first.
            await asyncio.sleep(0)
            return work(request, body)
        except asyncio.CancelledError:
            raise HTTPException(503, "The service is stopping. Try again.", {"Retry-After": "1"}) from None
        finally:
            self._admitted -= 1

    async def _read(self, request: Request) -> bytes:
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "The body is compressed. Send it without a Content-Encoding.")
        self._check_size(int(request.headers.get("content-length", 0)))
        chunks, size = [], 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    self._check_size(size := size + len(chunk))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The whole body did not arrive within {_BODY_SECONDS} s.") from None
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._settings.max_body_mb << 20:
            raise TooLargeError(f"The body is over the limit of {self._settings.max_body_mb} MB. Split it.")


async def _in_thread(call: Callable[[], Any]) -> Any:
    """Run in a daemon thread. A pool's threads would hold up the exit while an upstream hangs."""
    outcome: Future[Any] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
