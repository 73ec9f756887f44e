"""What stands between a request and the model: the token, the limits, and threads for the slow work."""

import asyncio
import contextvars
import hmac
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from evenscore.core.errors import InputError, UpstreamError, UpstreamTimeoutError, as_written
from evenscore.core.telemetry import Attributes, failure_place

from ..deployment.deployment import Deployment, UnknownBundleError
from ..deployment.loaded import LoadedBundle, TooLargeError
from ..protocols.wire_format import WireFormat, WireRequest

BODY_SECONDS = 30
QUEUE_SECONDS = 30
WORK_SECONDS = 300
SMALL_BYTES = 32 << 10
"""A quick model answers a body up to this size on the event loop. A larger one waits in a queue apart."""

THREADS = {("local", "small"): 8, ("local", "large"): 1, ("remote", "small"): 64, ("remote", "large"): 4}
"""By model and body. Threads that compute take turns with the event loop, so many would starve the probes."""

_BODIES_HELD = 4  # Times the largest body: the bytes that a worker holds at once.
_DISCARD_SECONDS = 5
_STATUSES = (
    (TooLargeError, 413),
    (UnknownBundleError, 404),
    (InputError, 400),
    (UpstreamTimeoutError, 504),
    (UpstreamError, 502),
)

_log = logging.getLogger(__name__)


class ErrorAnswer(msgspec.Struct):
    """Why a request was not answered."""

    error: str


def json_response(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_response(error: Exception) -> Response:
    """Answer ``{"error": message}``, with the status that the kind of error calls for."""
    if isinstance(error, HTTPException):
        return json_response(ErrorAnswer(error.detail), error.status_code, error.headers)
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return json_response(ErrorAnswer(as_written(error)), status)
    _log.error("A request failed with %s", failure_place(error))
    message = f"Scoring failed with {type(error).__name__}. See the server's log."
    return json_response(ErrorAnswer(message), 500)


def _unavailable(cause: str = "The service is overloaded.") -> HTTPException:
    return HTTPException(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


class Admission:
    """Admits the scoring requests of one worker, and counts those that it holds and their bytes."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._settings = deployment, deployment.settings
        self._threads = {kind: _Threads(count) for kind, count in THREADS.items()}
        self._largest_body = self._settings.max_body_mb << 20
        self._most_bytes = _BODIES_HELD * max(self._largest_body, 16 << 20)
        self._requests: set[asyncio.Task[Any] | None] = set()
        self._bytes = 0

    @property
    def fault(self) -> str | None:
        """Say why the process should be restarted, if it should. A thread cannot be stopped from outside."""
        is_stuck = any(threads.are_stuck for threads in self._threads.values())
        return "The scoring threads are stuck in the model." if is_stuck else None

    def authorize(self, headers: Mapping[str, str]) -> None:
        if (token := self._settings.token) is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
            message = "Send the header Authorization: Bearer TOKEN."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def bundle_for(self, scope: Scope) -> LoadedBundle:
        """Give the bundle that ``/models/NAME`` or ``/v2/models/NAME`` picks, or else the first."""
        name = scope["path_params"].get("bundle")
        if name and name not in self._deployment.names:
            raise UnknownBundleError("No bundle has that name. GET /models lists them.")
        return self._deployment.current(name or scope["path_params"].get("name"))

    async def respond(
        self,
        kind: type[WireFormat],
        scope: Scope,
        receive: Receive,
        headers: Mapping[str, str],
        traced: Attributes,
    ) -> Response:
        """Answer a scoring request, or refuse it."""
        chunks, body = Request(scope, receive).stream(), bytearray()
        self._requests.add(task := asyncio.current_task())
        try:
            self._check(headers)
            await self._read(chunks, body, headers)
            loaded = self.bundle_for(scope)
            traced["evenscore.bundle"] = loaded.manifest.id
            request = WireRequest(body, headers, scope["path_params"].get("name", ""))
            size = "small" if len(body) <= SMALL_BYTES else "large"
            if size == "small" and loaded.quick and kind.decides:
                return self._answer(kind, loaded, request)
            threads = self._threads["remote" if loaded.remote else "local", size]
            return await threads.run(lambda: self._answer(kind, loaded, request))
        except asyncio.CancelledError:
            return error_response(_unavailable("The service is stopping."))
        except Exception as error:
            refusal = error_response(error)
        finally:
            self._requests.remove(task)
            self._bytes -= len(body)
        del body
        if "expect" not in headers:  # Most clients see no answer until they have sent the whole body.
            with suppress(TimeoutError, ClientDisconnect):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    async for _ in chunks:
                        pass
        return refusal

    def refuse_open_requests(self) -> None:
        """Have each request that is still open answered with 503."""
        for task in filter(None, self._requests):
            task.cancel()

    def _check(self, headers: Mapping[str, str]) -> None:
        self.authorize(headers)
        if headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "The body is compressed. Send it without a Content-Encoding.")
        if len(self._requests) > self._settings.max_concurrency:
            raise _unavailable()
        self._check_size(declared := int(headers.get("content-length", 0)), declared)

    def _check_size(self, size: int, to_come: int = 0) -> None:
        if size > self._largest_body:
            raise TooLargeError(f"The body is over the limit of {self._settings.max_body_mb} MB. Split it.")
        if size > SMALL_BYTES and self._bytes + to_come > self._most_bytes:
            raise _unavailable()

    async def _read(self, chunks: AsyncIterator[bytes], body: bytearray, headers: Mapping[str, str]) -> None:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in chunks:
                    body += chunk
                    self._bytes += len(chunk)
                    self._check_size(len(body))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, f"The whole body did not arrive within {BODY_SECONDS} s.") from None
        if not body and "upgrade" in headers:
            raise InputError(
                "The body is empty. A Bento loses the body of a request that offers HTTP/2 if the package "
                "httptools is installed beside it. Uninstall that, or make the client use HTTP/1.1."
            )

    def _answer(self, kind: type[WireFormat], loaded: LoadedBundle, request: WireRequest) -> Response:
        """Never raises, since an error's traceback would keep the request in memory."""
        deployment = self._deployment
        try:
            if kind.decides and (fault := deployment.outputs.fault):
                raise _unavailable(fault)
            answer = loaded.derived(kind).answer(request, lambda batch: deployment.score(loaded, batch))
            return Response(answer, media_type=kind.media_type)
        except Exception as error:
            return error_response(error)


class _Threads:
    """Runs each call in a daemon thread. A pool's threads would hold up the exit while a model hangs."""

    def __init__(self, count: int) -> None:
        self._count, self._free = count, asyncio.Semaphore(count)
        self._started: dict[asyncio.Future[Response], float] = {}

    @property
    def are_stuck(self) -> bool:
        return sum(time.monotonic() - start > WORK_SECONDS for start in self._started.values()) == self._count

    async def run(self, call: Callable[[], Response]) -> Response:
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._free.acquire()
        except TimeoutError:
            raise _unavailable() from None
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Response] = loop.create_future()
        self._started[outcome] = time.monotonic()

        def work() -> None:
            response = None
            try:
                response = call()
            finally:
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(self._finish, outcome, response)

        try:
            threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        except RuntimeError:  # The system has no thread to give.
            self._finish(outcome, None)
        try:
            async with asyncio.timeout(WORK_SECONDS):
                return await outcome
        except TimeoutError:
            raise HTTPException(504, f"The model did not answer within {WORK_SECONDS} s.") from None

    def _finish(self, outcome: asyncio.Future[Response], response: Response | None) -> None:
        del self._started[outcome]
        self._free.release()
        if not outcome.done():
            outcome.set_result(response or error_response(_unavailable()))
