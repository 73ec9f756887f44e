"""Running the service as a program: its port, its workers, its monitor, and a bounded shutdown."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from evenscore.core.bundle.manifest import read_manifest
from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import parse_events_url

from .deployment.settings import ServiceSettings

_Run: TypeAlias = Callable[[list[socket.socket]], None]

# With the time that events get to leave, these keep a shutdown within 10 s.
_REQUEST_DRAIN_SECONDS = 4
_MONITOR_STOP_SECONDS = 1.5


def serve(
    bundle: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 3000,
    monitor: bool = False,
    monitor_port: int = 9464,
    quiet: bool = False,
    **options: Any,
) -> None:
    """Serve a bundle until SIGTERM or Ctrl-C. Call it from the main thread.

    The other options are those of ``evenscore serve``, such as ``events``, ``upstream`` and ``shadow``.
    """
    settings = msgspec.structs.replace(ServiceSettings.from_environment(), bundle=str(bundle), **options)
    manifest = read_manifest(Path(bundle))
    if settings.events:
        parse_events_url(settings.events)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        listener = stack.enter_context(_listen(host, port, "--port"))
        if monitor:
            _listen(host, monitor_port, "--monitor-port").close()
            events = settings.events or f"file:{_scratch_folder(stack) / 'scores.jsonl'}"
            settings = msgspec.structs.replace(settings, events=events)
            stack.enter_context(_monitoring(Path(bundle), events, host, monitor_port))
        stack.enter_context(_exported(settings.to_environment()))
        run = _one_worker() if settings.workers == 1 else _several_workers(settings.workers, stack)
        mode = ", in shadow mode" if settings.shadow else ""
        lines = [f"Serving bundle {manifest.id} at {_url(host, listener.getsockname()[1])}{mode}."]
        if settings.events:
            lines.append(f"Score events go to {settings.events}.")
        if monitor:
            lines.append(f"Monitor: {_url(host, monitor_port)}")
        if not quiet:
            print(*lines, sep="\n", file=sys.stderr)
        run([listener])


def _one_worker() -> _Run:
    from .app import create_app  # BentoML is slow to import, so bad options are refused first.

    return uvicorn.Server(_configuration(create_app())).run


def _several_workers(count: int, stack: ExitStack) -> _Run:
    from .deployment.deployment import Deployment

    Deployment(
        None, ServiceSettings.from_environment()
    ).close()  # Any refusal comes once, and from this process.
    stack.enter_context(_exported({"PROMETHEUS_MULTIPROC_DIR": str(_scratch_folder(stack))}))
    configuration = _configuration(f"{__name__}:_worker_app", factory=True, workers=count)

    def run(listeners: list[socket.socket]) -> None:
        supervisor = Multiprocess(configuration, listeners)
        supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            raise ChildProcessError("A worker could not start. Its own message, above, says why.")

    return run


def _worker_app() -> Any:
    """Make the application in a worker, which ends with its supervisor even if that is killed."""
    from .app import create_app

    def follow_supervisor() -> None:
        if supervisor := multiprocessing.parent_process():
            supervisor.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=follow_supervisor, daemon=True).start()
    return create_app()


def _configuration(app: Any, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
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


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(
            f"Cannot listen on {host} port {port}: {cause}. Change {option} or --host."
        ) from error


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _scratch_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evenscore-")))


@contextmanager
def _exported(variables: dict[str, str]) -> Iterator[None]:
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def _monitoring(bundle: Path, events: str, host: str, port: int) -> Iterator[None]:
    options = ["--events", events, "--host", host, "--port", str(port), "--attached"]
    command = [sys.executable, "-P", "-m", "evenscore", "monitor", str(bundle.absolute()), *options]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        try:
            yield
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_MONITOR_STOP_SECONDS)
            process.kill()
