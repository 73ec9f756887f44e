"""Liveness, readiness and metrics over HTTP, for a process that serves nothing else."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from evenscore.core.errors import as_written
from evenscore.core.telemetry.http import listen

HealthCheck = Callable[[], str | BaseException | None]
"""Says what is wrong, if anything is."""


@contextmanager
def serving_probes(
    host: str, port: int, *, live: HealthCheck, ready: HealthCheck, metrics: Callable[[], bytes]
) -> Iterator[None]:
    probes = {"/livez": live, "/readyz": ready}

    def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        if (path := environ["PATH_INFO"]) == "/metrics":
            status, body = "200 OK", metrics()
        elif path not in probes:
            status, body = "404 Not Found", b"The pages are /livez, /readyz and /metrics.\n"
        elif fault := probes[path]():
            status, body = "503 Service Unavailable", f"{as_written(fault)}\n".encode()
        else:
            status, body = "200 OK", b"ok\n"
        start_response(status, [("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)])
        return [body]

    with listen(host, port, application) as server:
        threading.Thread(
            target=server.serve_forever, args=[0.2], name="evenscore-probes", daemon=True
        ).start()
        try:
            yield
        finally:
            server.shutdown()
