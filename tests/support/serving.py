"""The service, in this process or as a program on loopback."""

import asyncio
import os
import subprocess
import tempfile
import threading
import warnings
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from evenscore.core.models.model import Model
from evenscore.service.deployment.deployment import Deployment
from evenscore.service.http.routes import Api
from evenscore.service.http.workers import granian_server
from evenscore.service.options import ServiceSettings
from support.events import unpacked
from support.processes import EVENSCORE, eventually, free_port, running

with warnings.catch_warnings(action="ignore"):  # It would prefer httpx2, and works with httpx.
    from starlette.testclient import TestClient


class Controlled(Model):
    """A model that passes the warm-up, and then does what a test tells it to."""

    def __init__(self, model):
        self.features, self.link, self.answer = model.features, model.link, model.margins

    def margins(self, values, unseen=()):
        return self.answer(values)


@contextmanager
def in_process(bundle, /, **settings):
    """Yield an HTTP client of the service's routes, with no socket between them."""
    deployment = Deployment(bundle, ServiceSettings(**settings))
    try:
        with TestClient(Api(deployment)) as client:
            yield client
    finally:
        deployment.close()


@dataclass(frozen=True)
class Server:
    url: str
    process: subprocess.Popen
    log_file: Path
    monitor_url: str | None = None

    @property
    def log(self):
        return self.log_file.read_text()


@contextmanager
def started(command, *, variables=None, monitor_url=None, **options):
    """Run a server that takes ``--port``, with a BentoML home of its own, and wait until it is ready."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as log:
        environment = (
            os.environ | {"BENTOML_HOME": folder, "BENTOML_DO_NOT_TRACK": "true"} | (variables or {})
        )
        environment.pop("PROMETHEUS_MULTIPROC_DIR", None)
        with running(
            [*command, "--port", port], env=environment, stdout=log, stderr=log, **options
        ) as process:
            server = Server(f"http://127.0.0.1:{port}", process, Path(log.name), monitor_url)
            eventually(
                lambda: process.poll() is not None or httpx.get(f"{server.url}/readyz").is_success, 180
            )
            assert process.poll() is None, server.log
            yield server


def served(bundle_path, *flags, **options):
    """Run ``evenscore serve``. With ``--monitor``, the monitor gets a free port too."""
    if "--monitor" in flags:
        port = free_port()
        flags = (*flags, "--monitor-port", port)
        options["monitor_url"] = f"http://127.0.0.1:{port}"
    return started([*EVENSCORE, "serve", bundle_path, *flags], **options)


def recorded(path):
    """Read the batches of a file of score events."""
    return [unpacked(line) for line in path.read_text().splitlines()] if path.exists() else []


def metric(page, name, /, **labels):
    """Sum the samples of a metrics page that have this name and these labels."""
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def variant(bundle, **fields):
    """Return a bundle with the same model, and some fields of its manifest changed."""
    return replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, **fields))


def shown(client, name, /, **labels):
    """Read one of the service's metrics, named without ``evenscore_``."""
    return metric(client.get("/metrics").text, f"evenscore_{name}", **labels)


@contextmanager
def listening(bundle, /, **settings):
    """Yield the routes and their address, served on loopback from a thread, as ``evenscore serve`` does."""
    api = Api(Deployment(bundle, ServiceSettings(**settings)))
    address, loop = ("127.0.0.1", free_port()), asyncio.new_event_loop()
    server = granian_server(api, address)
    thread = threading.Thread(target=loop.run_until_complete, args=[server.serve()])
    thread.start()
    try:
        eventually(lambda: httpx.get("http://{}:{}/livez".format(*address)))
        yield api, address
    finally:
        loop.call_soon_threadsafe(server.stop)
        thread.join(30)
        api.deployment.close()
