"""Threads for the work that would hold up the event loop: remote models, reasons and large requests."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.responses import Response

from .responses import error_response, overloaded

THREADS = 64
QUEUE_SECONDS = 30
WORK_SECONDS = 300


class WorkThreads:
    """Runs each call in a daemon thread. A pool's threads would hold up the exit while an upstream hangs."""

    def __init__(self) -> None:
        self._free = asyncio.Semaphore(THREADS)
        self._started: dict[asyncio.Future[Response], float] = {}

    @property
    def fault(self) -> str | None:
        """Say why the process should be restarted, if it should. A thread cannot be stopped from outside."""
        overdue = sum(time.monotonic() - start > WORK_SECONDS for start in self._started.values())
        return "Every scoring thread is stuck in the model." if overdue >= THREADS else None

    async def run(self, call: Callable[[], Response]) -> Response:
        """Await a call that does not raise: an error's traceback would keep the request in memory."""
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._free.acquire()
        except TimeoutError:
            raise overloaded() from None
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
            outcome.set_result(response or error_response(overloaded()))
