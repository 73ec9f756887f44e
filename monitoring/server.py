"""The monitor as a process: one thread reads events, and others answer HTTP."""

import logging
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Self
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from evenscore.core.telemetry.http import listen
from evenscore.core.telemetry.logs import describe_failure
from evenscore.monitoring.outputs.collector import MonitorCollector
from evenscore.monitoring.outputs.status import StatusPage
from evenscore.monitoring.sources.bundles import WatchedBundles
from evenscore.monitoring.sources.cloud_events import MAX_BODY_BYTES, Inbox
from evenscore.monitoring.sources.polls import Poll, ReadingState
from evenscore.monitoring.sources.streams import Sources
from evenscore.monitoring.state.monitor import Monitor

STUCK_SECONDS = 120.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_log = logging.getLogger(__name__)


class MonitorServer:
    """A monitor, as ``evenscore.monitor`` makes it. It takes its port at once, and answers while it runs.

    Attributes
    ----------
    url : str
        Where the status page is. The metrics are under ``/metrics``, and the liveness check ``/healthz``.

    Examples
    --------
    >>> options = dict(events="file:scores.jsonl", reference="male", favorable="high", limit=0.05)
    >>> with evenscore.monitor(**options, port=0) as server:
    ...     server.url.startswith("http://127.0.0.1:")
    True
    """

    def __init__(
        self, bundles: WatchedBundles, sources: Sources, *, host: str, port: int, receive: bool = False
    ) -> None:
        self._bundles, self._sources, self._stopping = bundles, sources, threading.Event()
        self._monitor, self._turned = Monitor(bundles.settings), time.monotonic()
        self._page = StatusPage(self._monitor)
        self._inbox = Inbox(sources.files.get("scores"), bundles.settings.fields) if receive else None
        registry = CollectorRegistry()
        registry.register(
            MonitorCollector(self._monitor, sources.streams, fleet=bool(sources.consumer_group))
        )
        ProcessCollector(registry=registry)
        self._metrics = make_wsgi_app(registry)
        self._http = listen(host, port, self._application)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._http.server_port}"

    def run(self) -> None:
        """Read events and answer HTTP, until another thread calls ``stop``.

        Examples
        --------
        >>> import threading
        >>> server = evenscore.monitor(events="file:scores.jsonl", reference="m", favorable="high", port=0)
        >>> threading.Timer(0.1, server.stop).start()
        >>> server.run()
        """
        settings = self._monitor.settings
        if settings.limit is None and not settings.first.limits:
            _log.warning("No --limit is set, so bias is measured but raises no alert.")
        threading.Thread(target=self._http.serve_forever, args=[0.1], daemon=True).start()
        with self._http:
            try:
                self._supervise()
            finally:
                self._http.shutdown()

    def stop(self) -> None:
        """Make ``run`` return. Nothing is lost, since the monitor stores nothing.

        Examples
        --------
        >>> server = evenscore.monitor(events="file:scores.jsonl", reference="m", favorable="high", port=0)
        >>> server.stop()
        >>> server.run()
        """
        self._stopping.set()

    def __enter__(self) -> Self:
        self._running = ThreadPoolExecutor(1).submit(self.run)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._running.result()

    def _supervise(self) -> None:
        """Read, and after any failure read again from the start, less often if it keeps failing."""
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                self._read()
            except Exception as error:
                self._monitor.restarts += 1
                cause = error if isinstance(error, OSError) else describe_failure(error)
                _log.error("Reading failed, and starts again: %s", cause)
                self._monitor.take(Poll(ReadingState(), start_over=True))
                pause = _FIRST_PAUSE if time.monotonic() - began > _LONGEST_PAUSE else pause
                self._stopping.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)

    def _read(self) -> None:
        """Count events until told to stop, or until a new bundle needs them to be counted afresh."""
        monitor, bundles = self._monitor, self._bundles
        # Twice the longest window, since a group may come that long before the oldest row's score.
        with closing(self._sources.follow(lookback=2 * monitor.settings.longest)) as polls:
            while not self._stopping.is_set():
                poll = next(polls)
                # After the poll, so that a bundle is known before the first of its rows is counted.
                changed, monitor.reload_failed = bundles.refresh(), bundles.failed
                if changed and not monitor.adopt(bundles.settings):
                    monitor.take(Poll(ReadingState(connected=True), start_over=True))
                    return
                monitor.take(poll)
                self._page.sample(time.time())
                self._turned = time.monotonic()

    def _application(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        kind = "plain"
        match environ["PATH_INFO"]:
            case "/metrics":
                answer: Iterable[bytes] = self._metrics(environ, start_response)
                return answer
            case "/":
                status, kind, text = "200 OK", "html", self._page.html(time.time())
            case "/healthz" if time.monotonic() - self._turned > STUCK_SECONDS:
                status, text = "503 Service Unavailable", "The loop that reads events is stuck or failing.\n"
            case "/healthz":
                status, text = "200 OK", "ok\n"
            case "/events" if self._inbox and environ["REQUEST_METHOD"] == "POST":
                status, text = _receive(self._inbox, environ)
            case _:
                status, text = "404 Not Found", "The monitor serves /, /metrics and /healthz.\n"
        start_response(status, [("Content-Type", f"text/{kind}; charset=utf-8")])
        return [text.encode()]


def _receive(inbox: Inbox, environ: WSGIEnvironment) -> tuple[str, str]:
    length = environ.get("CONTENT_LENGTH") or ""
    if not length.isdecimal():
        return "411 Length Required", "Send a Content-Length.\n"
    if len(length) > 10 or int(length) > MAX_BODY_BYTES:
        return "413 Content Too Large", f"An event may have {MAX_BODY_BYTES:,} bytes.\n"
    headers = {
        key[5:].replace("_", "-"): value for key, value in environ.items() if key.startswith("HTTP_CE_")
    }
    try:
        inbox.receive(headers, environ["wsgi.input"].read(int(length)))
    except ValueError as error:
        return "400 Bad Request", f"{error}\n"
    except OSError as error:
        _log.error("A CloudEvent is lost: %s", error)
        return "503 Service Unavailable", "The event could not be kept.\n"
    return "200 OK", ""
