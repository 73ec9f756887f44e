"""Running the routes under uvicorn, in this process or in several."""

import asyncio
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from ..options import ServiceSettings
from .direct import DirectConnection
from .responses import json_response
from .routes import Api
from .worker import start_deployment, stop_deployment

Run: TypeAlias = Callable[[list[socket.socket]], None]
SchemaSource: TypeAlias = Callable[[], Any]
"""Gives the description that BentoML's client asks for."""

HANGUP = getattr(signal, "SIGHUP", None)

# With the time that events get to leave, this keeps a shutdown within 10 s.
_REQUEST_DRAIN_SECONDS = 4


class _Supervisor(Multiprocess):
    def handle_hup(self) -> None:
        """Have each worker reload in place. To replace the workers would cut their callers' connections."""
        for worker in self.processes:
            if worker.pid and worker.exitcode is None:
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGHUP)


def one_worker(settings: ServiceSettings, schema: SchemaSource) -> Run:
    return uvicorn.Server(configuration(_application(settings, schema))).run


def several_workers(settings: ServiceSettings, schema: SchemaSource, copies: Path) -> Run:
    """``copies`` keeps the bundles in service, for a worker that has to be replaced."""
    stop_deployment(start_deployment(settings, copies))  # Any refusal comes once, and from this process.
    config = configuration(partial(_worker, settings, schema, copies), factory=True, workers=settings.workers)

    def run(listeners: list[socket.socket]) -> None:
        supervisor = _Supervisor(config, listeners)
        supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            raise ChildProcessError("A worker could not start. Its own message, above, says why.")

    return run


def _worker(settings: ServiceSettings, schema: SchemaSource, copies: Path) -> Api:
    """Make the application in a worker, which ends with its supervisor even if that is killed."""

    def follow_supervisor() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_supervisor, daemon=True).start()
    return _application(settings, schema, copies)


def _application(settings: ServiceSettings, schema: SchemaSource, copies: Path | None = None) -> Api:
    early: list[object] = []
    if HANGUP:
        signal.signal(HANGUP, lambda *_: early.append(HANGUP))
    deployment = start_deployment(settings, copies)
    if HANGUP:
        signal.signal(HANGUP, lambda *_: deployment.request_reload())
    if early:
        deployment.request_reload()
    return Api(deployment, _bentoml_routes(schema), on_shutdown=partial(stop_deployment, deployment))


def _bentoml_routes(schema: SchemaSource) -> Starlette:
    """Answer what is BentoML's to answer, and import it only if its client calls: it is large and slow."""

    async def describe(_: Request) -> Response:
        return json_response(await asyncio.to_thread(schema))

    package = find_spec("bentoml")
    assert package is not None and package.origin is not None  # noqa: PT018
    files = StaticFiles(directory=Path(package.origin).with_name("_internal") / "server" / "static_content")
    return Starlette(routes=[Route("/schema.json", describe), Mount("/static_content", files)])


def configuration(app: Any, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=DirectConnection,
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        lifespan="on",
        timeout_graceful_shutdown=_REQUEST_DRAIN_SECONDS,
        timeout_worker_healthcheck=60,
        **options,
    )
