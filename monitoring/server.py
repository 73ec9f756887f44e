"""The monitor as a process: one thread reads events, and others answer HTTP."""

import logging
import socket
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from socketserver import ThreadingMixIn
from typing import Self
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from evenscore.core.errors import InputError
from evenscore.monitoring.outputs.collector import MonitorCollector
from evenscore.monitoring.outputs.status import StatusPage
from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.streams import Sources
from evenscore.monitoring.state.monitor import Monitor

_log = logging.getLogger(__name__)


class MonitorServer:
    """Takes its port when it is made, and answers on it while ``run`` lasts."""

    def __init__(self, settings: MonitorSettings, sources: Sources, *, host: str, port: int) -> None:
        self._monitor, self._sources, self._stopping = Monitor(settings), sources, threading.Event()
        self._page = StatusPage(self._monitor)
        registry = CollectorRegistry()
        registry.register(
            MonitorCollector(self._monitor, sources.streams, fleet=bool(sources.consumer_group))
        )
        ProcessCollector(registry=registry)
        self._http = _listen(host, port, _application(make_wsgi_app(registry), self._page))
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._http.server_port}"

    def run(self) -> None:
        """Read events until ``stop`` is called."""
        if self._monitor.settings.limit is None and self._monitor.settings.reference is None:
            _log.warning("No --limit is set, so bias is measured but raises no alert.")
        threading.Thread(target=self._http.serve_forever, args=[0.1], daemon=True).start()
        threading.Thread(target=self._keep_history, daemon=True).start()
        # Twice the longest window, since a group may come that long before the oldest row's score.
        polls = self._sources.follow(lookback=2 * self._monitor.settings.longest)
        with self._http, closing(polls):
            while not self._stopping.is_set():
                self._monitor.take(next(polls))
            self._http.shutdown()

    def stop(self) -> None:
        self._stopping.set()

    def __enter__(self) -> Self:
        self._running = ThreadPoolExecutor(1).submit(self.run)
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._running.result()

    def _keep_history(self) -> None:
        while not self._stopping.wait(self._page.sampling_seconds):
            self._page.sample(time.time())


def _application(metrics: WSGIApplication, page: StatusPage) -> WSGIApplication:
    def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        match environ["PATH_INFO"]:
            case "/metrics":
                return metrics(environ, start_response)
            case "/":
                status, kind, text = "200 OK", "html", page.html(time.time())
            case "/healthz":
                status, kind, text = "200 OK", "plain", "ok\n"
            case _:
                status, kind, text = (
                    "404 Not Found",
                    "plain",
                    "The monitor serves /, /metrics and /healthz.\n",
                )
        start_response(status, [("Content-Type", f"text/{kind}; charset=utf-8")])
        return [text.encode()]

    return application


class _QuietHandler(WSGIRequestHandler):
    timeout = 30

    def log_message(self, format: str, *args: object) -> None:
        _log.debug(format, *args)


def _listen(host: str, port: int, application: WSGIApplication) -> WSGIServer:
    class Server(ThreadingMixIn, WSGIServer):
        daemon_threads = True
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            _log.debug("A client went away.", exc_info=True)

    try:
        server = Server((host, port), _QuietHandler)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from error
    server.set_app(application)
    return server
