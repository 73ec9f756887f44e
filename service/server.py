"""Running the service as a program: its port, its workers and its monitor."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from evenscore.core.bundle.manifest import read_manifest
from evenscore.core.kafka.settings import parse_events_url
from evenscore.core.options import takes
from evenscore.core.wsgi_server import http_url, listen

from .deployment.metrics import SHARED_FOLDER
from .deployment.slot import BundleLocation, parse_locations
from .http.workers import HANGUP, Workers, check_token, start_api, stop_api
from .options import ServeOptions, ServiceSettings

_ANNOUNCE_TRIES = 6000

_EVENTS_MB = 64  # Of the temporary file behind --monitor.

# As long as a shutdown can take, since Ctrl-C ends the monitor before the service.
MONITOR_RESTART_SECONDS = 10.0
_POLL_SECONDS = 1.0

_log = logging.getLogger(__name__)


@takes(ServeOptions)
def serve(bundle: str | Path, *more_bundles: str | Path, **keywords: Any) -> None:
    """Answer HTTP requests with a bundle's scores, until SIGTERM or Ctrl-C. Open requests are finished.

    Call it from the main thread. On SIGHUP it switches to the bundle that is then at the same path.
    An option that is not given comes from its ``EVENSCORE_*`` variable, except the address and the monitor's.

    Parameters
    ----------
    bundle : str or Path
        The folder that ``fit`` saved, or ``"NAME=PATH"`` to give it a name.
    *more_bundles : str or Path
        Other bundles, each served under ``/models/NAME``. The name is the folder's unless it is given.

    Raises
    ------
    InputError
        If a bundle, an option or the port cannot be used.
    UpstreamError
        If the upstream model is not the one that the bundle was fitted to.
    OSError
        If it had to stop before every decision was in the log.

    Examples
    --------
    >>> evenscore.serve("bundle", log="decisions", watch=True)  # doctest: +SKIP

    What cannot be served is refused at once:

    >>> evenscore.serve("nowhere")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    evenscore.core.errors.InputError: nowhere is not a bundle: ...
    """
    options = ServeOptions.of(keywords)
    settings = ServiceSettings.from_environment().changed(bundle=bundle, **options.given_for(ServiceSettings))
    if more_bundles:
        settings = settings.changed(more_bundles=more_bundles)
    check_token(settings)
    served = parse_locations(settings.bundles)
    challengers = [BundleLocation.parse(settings.challenger)] if settings.challenger else []
    ids = {location: read_manifest(location.path).id for location in served + challengers}
    if settings.events:
        parse_events_url(settings.events)
    if settings.workers > 1 and sys.platform != "linux":
        _log.warning("Only Linux spreads connections over several workers, so one is started.")
        settings = settings.changed(workers=1)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        for number in filter(None, (signal.SIGINT, signal.SIGTERM, HANGUP)):
            handler = signal.SIG_IGN if number == HANGUP else signal.default_int_handler
            stack.callback(signal.signal, number, signal.signal(number, handler))
        # Granian would share a port with another server, so the port is held until the bundles are loaded.
        reserved = stack.enter_context(listen(options.host, options.port))
        address = reserved.getsockname()[:2]
        if options.monitor:
            listen(options.host, options.monitor_port, "--monitor-port").close()
            events = settings.events or f"file:{_scratch_folder(stack) / 'scores.jsonl'}"
            settings = settings.changed(events=events, events_mb=None if settings.events else _EVENTS_MB)
            paths = [location.path for location in ids]
            stack.enter_context(attached_monitor(paths, events, options.host, options.monitor_port))

        url, mode = http_url(options.host, address[1]), ", in shadow mode" if settings.shadow else ""
        lines = [
            f"Serving bundle {ids[one]} at {url}{f'/models/{one.name}' if len(served) > 1 else ''}{mode}."
            for one in served
        ]
        lines += [f"Bundle {ids[one]} scores the same rows, as a challenger." for one in challengers]
        if settings.events:
            lines.append(f"Score events go to {settings.events}.")
        if settings.log:
            lines.append(f"Decisions are kept in {settings.log}.")
        if options.monitor:
            lines.append(f"Monitor: {http_url(options.host, options.monitor_port)}")

        def hand_over_port() -> None:
            reserved.close()
            threading.Thread(target=_announce, args=(lines, address, settings), daemon=True).start()

        if settings.workers == 1:
            Workers(settings, address, _bentoml_schema).run_here(hand_over_port)
        else:
            copies = _scratch_folder(stack)
            stop_api(start_api(settings, copies))  # Any refusal comes once, and from this process.
            stack.callback(os.environ.update, os.environ.copy())
            os.environ[SHARED_FOLDER] = str(_scratch_folder(stack))
            stack.callback(os.environ.pop, SHARED_FOLDER)
            hand_over_port()
            Workers(settings, address, _bentoml_schema, copies).run_children()


def _announce(lines: list[str], address: tuple[str, int], settings: ServiceSettings) -> None:
    """Say what is served, once a caller who reads that can connect."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address[0], address[0])
    for _ in range(_ANNOUNCE_TRIES):
        with suppress(OSError), socket.create_connection((host, address[1])):
            break
        time.sleep(0.02)
    if settings.json_logs:
        _log.info(" ".join(lines))
    elif not settings.quiet:
        print("\n".join(lines), file=sys.stderr)


@cache
def _bentoml_schema() -> Any:
    """Describe the service to BentoML's client. BentoML is large and slow to import, so it waits for that."""
    from .app import Evenscore

    schema = Evenscore.schema()  # type: ignore[attr-defined]
    return schema | {"routes": [route | {"route": f"/v1{route['route']}"} for route in schema["routes"]]}


def _scratch_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evenscore-")))


@contextmanager
def attached_monitor(bundles: Sequence[Path], events: str, host: str, port: int) -> Iterator[None]:
    """Keep a monitor running. It ends with its input, so it does not outlive a service that is killed."""
    options = ["--events", events, "--host", host, "--port", str(port), "--attached"]
    paths = [str(path.absolute()) for path in bundles]
    command = [sys.executable, "-P", "-m", "evenscore", "monitor", *paths, *options]
    environment, stopped = os.environ.copy(), threading.Event()  # Without what is exported for the workers.

    def keep_running() -> None:
        while True:
            try:
                with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
                    while process.poll() is None:
                        if stopped.wait(_POLL_SECONDS):
                            process.kill()  # It stores nothing.
                            return
                cause = f"ended with status {process.returncode}"
            except OSError as error:
                cause = f"could not start ({error.strerror})"
            if stopped.wait(MONITOR_RESTART_SECONDS):
                return
            _log.error("The monitor %s, and starts again.", cause)

    thread = threading.Thread(target=keep_running, name="evenscore-monitor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
