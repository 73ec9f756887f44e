"""Running the service as a program: its port, its workers, its monitor, and a bounded shutdown."""

import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from evenscore.core.bundle.manifest import read_manifest
from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import parse_events_url
from evenscore.core.options import takes

from .deployment.locations import BundleLocation, parse_locations
from .deployment.metrics import SHARED_FOLDER
from .http.attached_monitor import attached_monitor
from .http.runner import HANGUP, one_worker, several_workers
from .options import ServeOptions, ServiceSettings

_log = logging.getLogger(__name__)


@takes(ServeOptions)
def serve(bundle: str | Path, *more_bundles: str | Path, **keywords: Any) -> None:
    """Answer HTTP requests with a bundle's scores, until SIGTERM or Ctrl-C.

    Call it from the main thread. On SIGHUP it switches to the bundle that is then at the same path.
    An option that is not given comes from its ``EVENSCORE_*`` variable, except the address and the monitor's.

    Parameters
    ----------
    bundle : str or Path
        The folder that ``fit`` saved, or ``"NAME=PATH"`` to give it a name.
    *more_bundles : str or Path
        Other bundles, each served under ``/models/NAME``. The name is the folder's unless it is given.

    Returns
    -------
    None
        Once open requests are answered and waiting events are sent.

    Raises
    ------
    InputError
        If a bundle, an option or the port cannot be used.
    UpstreamError
        If the upstream model is not the one that the bundle was fitted to.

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
    served = parse_locations(settings.bundles)
    challengers = [BundleLocation.parse(settings.challenger)] if settings.challenger else []
    ids = {location: read_manifest(location.path).id for location in served + challengers}
    if settings.events:
        parse_events_url(settings.events)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        if HANGUP:
            stack.callback(signal.signal, HANGUP, signal.signal(HANGUP, signal.SIG_IGN))
        listener = stack.enter_context(_listen(options.host, options.port, "--port"))
        if options.monitor:
            _listen(options.host, options.monitor_port, "--monitor-port").close()
            events = settings.events or f"file:{_scratch_folder(stack) / 'scores.jsonl'}"
            settings = settings.changed(events=events)
            paths = [location.path for location in ids]
            stack.enter_context(attached_monitor(paths, events, options.host, options.monitor_port))
        stack.enter_context(_exported(settings.to_environment()))
        if settings.workers == 1:
            run = one_worker(settings, _bentoml_schema)
        else:
            run = several_workers(settings, _bentoml_schema, _scratch_folder(stack))
            stack.enter_context(_exported({SHARED_FOLDER: str(_scratch_folder(stack))}))

        url, mode = (
            _url(options.host, listener.getsockname()[1]),
            ", in shadow mode" if settings.shadow else "",
        )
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
            lines.append(f"Monitor: {_url(options.host, options.monitor_port)}")
        if settings.json_logs:
            _log.info(" ".join(lines))
        elif not settings.quiet:
            print(*lines, sep="\n", file=sys.stderr)
        run([listener])


@cache
def _bentoml_schema() -> Any:
    from .app import Evenscore

    return Evenscore.schema()  # type: ignore[attr-defined]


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
