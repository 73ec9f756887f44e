"""``monitor``, a process in which one thread reads events, and others answer HTTP."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, Self
from wsgiref.types import WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from evenscore.core.options import takes
from evenscore.core.telemetry import describe_failure
from evenscore.core.wsgi_server import PageServer, http_url, page, probe
from evenscore.monitoring.options import MonitorOptions
from evenscore.monitoring.outputs.collector import MonitorCollector
from evenscore.monitoring.outputs.status import StatusPage
from evenscore.monitoring.settings import Bundles, WatchedBundles
from evenscore.monitoring.sources.cloud_events import MAX_BODY_BYTES, Inbox
from evenscore.monitoring.sources.streams import Poll, ReadingState, Sources
from evenscore.monitoring.state.monitor import Monitor

STUCK_SECONDS = 120.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_log = logging.getLogger(__name__)


@takes(MonitorOptions)
def monitor(bundle: Bundles = None, **keywords: Any) -> "MonitorServer":
    """Make a monitor, which watches a stream of scores for bias and drift and serves Prometheus metrics.

    It runs in the background of a ``with`` block, or in the foreground by ``run()``.

    Parameters
    ----------
    bundle : Bundle, path or list of them, optional
        Gives the groups, limits and baselines. Each bundle's scores are judged by its own. A path is read
        again when it changes. Without a bundle, give ``reference`` and ``favorable``.

    Examples
    --------
    >>> import urllib.request
    >>> options = dict(events="file:scores.jsonl", reference="male", favorable="high", limit=0.05)
    >>> with evenscore.monitor(**options, port=0) as server:
    ...     b"evenscore_monitor_ready" in urllib.request.urlopen(f"{server.url}/metrics").read()
    True
    """
    return MonitorServer(bundle, MonitorOptions.of(keywords))


class MonitorServer:
    """A monitor. It takes its port at once, and answers while it runs. ``url`` is its status page."""

    def __init__(self, given: Bundles, options: MonitorOptions) -> None:
        self._bundles, self._sources = WatchedBundles(given, options), Sources.of(options)
        settings, sources = self._bundles.settings, self._sources
        self._monitor, self._last_read = Monitor(settings), time.monotonic()
        self._page, self._stopping = StatusPage(self._monitor), threading.Event()
        registry = CollectorRegistry()
        registry.register(
            MonitorCollector(self._monitor, sources.streams, fleet=bool(options.consumer_group))
        )
        ProcessCollector(registry=registry)
        pages = {
            "/": page(lambda _: (200, self._page.html(time.time())), "text/html; charset=utf-8"),
            "/metrics": make_wsgi_app(registry),
            "/healthz": probe(self._fault),
        }
        if options.receive:
            pages["/events"] = page(partial(_receive, Inbox(sources.files.get("scores"), settings.fields)))
        self._http = PageServer(options.host, options.port, pages)
        self.url = http_url(options.host, self._http.server_port)

    def run(self) -> None:
        """Read events and answer HTTP, until another thread calls ``stop``."""
        settings = self._monitor.settings
        if settings.limit is None and not settings.first.limits:
            _log.warning("No --limit is set, so bias is measured but raises no alert.")
        with self._http:
            self._supervise()

    def stop(self) -> None:
        """Make ``run`` return. Nothing is lost, since the monitor stores nothing."""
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
                self._last_read = time.monotonic()

    def _fault(self) -> str | None:
        is_stuck = time.monotonic() - self._last_read > STUCK_SECONDS
        return "The loop that reads events is stuck or failing." if is_stuck else None


def _receive(inbox: Inbox, environ: WSGIEnvironment) -> tuple[int, str]:
    length = environ.get("CONTENT_LENGTH") or ""
    if environ["REQUEST_METHOD"] != "POST" or not length.isdecimal():
        return 411, "Send a POST with a Content-Length.\n"
    if len(length) > 10 or int(length) > MAX_BODY_BYTES:
        return 413, f"An event may have {MAX_BODY_BYTES:,} bytes.\n"
    headers = {
        key[5:].replace("_", "-"): value for key, value in environ.items() if key.startswith("HTTP_CE_")
    }
    try:
        inbox.receive(headers, environ["wsgi.input"].read(int(length)))
    except ValueError as error:
        return 400, f"{error}\n"
    except OSError as error:
        _log.error("A CloudEvent is lost: %s", error)
        return 503, "The event could not be kept.\n"
    return 200, ""
