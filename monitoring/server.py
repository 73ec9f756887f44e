"""The monitor as a process: one thread reads events, others answer HTTP, and the main one waits."""

import logging
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from evenscore.core.errors import InputError
from evenscore.monitoring.collector import MonitorCollector
from evenscore.monitoring.monitor import Monitor
from evenscore.monitoring.settings import Settings
from evenscore.monitoring.sources import Sources
from evenscore.monitoring.status import StatusPage

_LEAVING_SECONDS = 1.5
_log = logging.getLogger(__name__)


def serve(
    settings: Settings, sources: Sources, *, host: str, port: int, announce: Callable[[str], None]
) -> None:
    """Run until SIGTERM or SIGINT. ``announce`` is given the address once it is being listened on."""
    monitor, stop = Monitor(settings), threading.Event()
    page = StatusPage(monitor)
    registry = CollectorRegistry()
    registry.register(MonitorCollector(monitor, sources.streams, fleet=sources.consumer_group is not None))
    ProcessCollector(registry=registry)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    failure: Future[None] = Future()

    def read() -> None:
        try:
            # Twice the longest window, since a group may come that long before the oldest row's score.
            with closing(sources.follow(lookback=2 * settings.longest)) as polls:
                for poll in polls:
                    if stop.is_set():
                        return
                    monitor.take(poll)
        except Exception as error:
            failure.set_exception(error)
            stop.set()

    with _listen(host, port, _application(make_wsgi_app(registry), page)) as server:
        # A daemon, since a Kafka call may block for as long as the broker is away.
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        announce(f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}")
        while not stop.wait(page.sampling_seconds):
            page.sample(time.time())
        server.shutdown()
    reader.join(_LEAVING_SECONDS)
    if failure.done():
        failure.result()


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
