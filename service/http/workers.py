"""The processes that score: making one ready, running it under Granian, and keeping several running."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.server.embed import Server
from starlette.routing import Route
from threadpoolctl import threadpool_limits

from evenscore.core.errors import InputError
from evenscore.core.telemetry import configure_logging, describe_failure, start_tracing, stop_tracing

from ..deployment.deployment import Deployment
from ..options import ServiceSettings
from .admission import json_response
from .routes import Api

HANGUP = getattr(signal, "SIGHUP", None)
HEADER_SECONDS = 10
MAX_HEADER_BYTES = 64 << 10
MAX_CONNECTIONS = 10_000

_REQUEST_DRAIN_SECONDS = 4  # With the time that the outputs get, this keeps a shutdown within 10 s.
_EXIT_SECONDS = 10
_KEPT_BLOCK_BYTES = 4 << 20

_log = logging.getLogger(__name__)


def check_token(settings: ServiceSettings) -> None:
    """Refuse a token that is set but empty, as a missing secret leaves it, which would let everyone in."""
    token = os.environ.get("EVENSCORE_TOKEN") if settings.token is None else settings.token
    if token is not None and not token.strip():
        raise InputError("EVENSCORE_TOKEN is set but empty. Give it a value, or unset it to need no token.")


def start_api(settings: ServiceSettings, copies: Path | None = None) -> Api:
    """Make this process ready to score, whichever server runs it."""
    configure_logging(json_logs=settings.json_logs, quiet=settings.quiet)
    # Workers share the cores. The model's library is yet to be loaded, and NumPy's BLAS is loaded already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)
    # Arrow's own allocator gives its pages back between the decision log's files, and must clear them anew.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if settings.trace:
        start_tracing("evenscore")
    deployment = Deployment(None, settings, copies=copies)
    try:
        api = Api(deployment)
    except BaseException:
        deployment.close()
        raise
    # glibc keeps freed blocks up to the largest that it has seen freed. Without this it would return a large
    # request's buffers to the system each time, and take them again.
    bytes(_KEPT_BLOCK_BYTES)
    gc.freeze()  # Otherwise each full collection walks every imported module, in the middle of a request.
    return api


def stop_api(api: Api) -> int:
    """Stop the background work, and count the decisions that never reached the log."""
    api.deployment.close()
    stop_tracing()
    return api.deployment.outputs.unwritten


def granian_server(api: Api, address: tuple[str, int]) -> Server:
    """Make a server that runs in the current event loop. It closes a connection whose headers stall."""
    return Server(
        api,
        *address,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,
        websockets=False,
        backlog=2048,
        backpressure=MAX_CONNECTIONS,
        http1_settings=HTTP1Settings(int(HEADER_SECONDS * 1000), max_buffer_size=MAX_HEADER_BYTES),
        log_level=LogLevels.error,
        log_dictconfig={"incremental": True, "handlers": {}, "loggers": {}},  # Leaves our handlers be.
    )


@dataclass(frozen=True)
class Workers:
    """Serves on a port until SIGTERM or Ctrl-C, and reloads on SIGHUP.

    ``bentoml_schema`` gives the description that BentoML's client asks for. ``copies`` is a folder that keeps
    the bundles in service, for a worker that has to be replaced.
    """

    settings: ServiceSettings
    address: tuple[str, int]
    bentoml_schema: Callable[[], Any]
    copies: Path | None = None

    def run_here(self, on_loaded: Callable[[], object] = lambda: None) -> None:
        """Serve from this process."""
        early: list[object] = []
        if HANGUP:
            signal.signal(HANGUP, lambda *_: early.append(HANGUP))
        api = start_api(self.settings, self.copies)
        try:
            api.routes.append(Route("/schema.json", lambda _: json_response(self.bentoml_schema())))
            if HANGUP:
                signal.signal(HANGUP, lambda *_: api.deployment.request_reload())
            if early:
                api.deployment.request_reload()
            on_loaded()
            # A Bento imports this module, and must not have uvloop.
            (asyncio if sys.platform == "win32" else import_module("uvloop")).run(self._serve(api))
        finally:
            unwritten = stop_api(api)
        if unwritten:
            raise OSError(f"{unwritten:,} decisions were answered but never reached the log.")

    def run_children(self) -> None:
        """Serve from several processes, and replace any that dies. The system spreads the connections."""
        children: list[BaseProcess] = []

        def pass_on(number: int, _: object) -> None:
            for child in children:
                if child.pid and child.is_alive():
                    os.kill(child.pid, number)

        try:
            children += [self._start_child() for _ in range(self.settings.workers)]
            signal.signal(signal.SIGHUP, pass_on)
            while wait([child.sentinel for child in children]):
                for place, child in enumerate(children):
                    if child.exitcode and child.exitcode > 0:  # Not a signal: another would fail too.
                        raise ChildProcessError("A worker failed. Its message, above, says why.")
                    if child.exitcode is not None:
                        _log.error("A worker ended with status %s, and is replaced.", child.exitcode)
                        children[place] = self._start_child()
        except KeyboardInterrupt:
            pass
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            pass_on(signal.SIGTERM, None)
            for child in children:
                child.join(_EXIT_SECONDS)
                child.kill()
        # One that SIGTERM itself ended was still loading.
        if any(child.exitcode not in (0, -signal.SIGTERM) for child in children):
            raise ChildProcessError("A worker did not stop cleanly, so the log may lack decisions.")

    def _start_child(self) -> BaseProcess:
        child = multiprocessing.get_context("spawn").Process(target=self._run_as_child)
        # A child inherits these as ignored, until it has handlers of its own.
        handlers = {
            number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGHUP, signal.SIGINT)
        }
        try:
            child.start()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return child

    def _run_as_child(self) -> None:
        def follow_parent() -> None:
            if parent := multiprocessing.parent_process():
                parent.join()
                os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=follow_parent, daemon=True).start()
        try:
            self.run_here()
        except Exception as error:
            _log.error("A worker stops. %s", error if isinstance(error, OSError) else describe_failure(error))
            sys.exit(1)

    async def _serve(self, api: Api) -> None:
        server = granian_server(api, self.address)
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
        serving = asyncio.create_task(server.serve())
        await asyncio.wait(
            [serving, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED
        )
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)  # A second signal must not cut the outputs' last writes.
        server.stop()
        await asyncio.wait([serving], timeout=_REQUEST_DRAIN_SECONDS)
        if not serving.done():
            api.admission.refuse_open_requests()
            await asyncio.wait([serving], timeout=0.5)
        elif error := serving.exception():
            raise error
