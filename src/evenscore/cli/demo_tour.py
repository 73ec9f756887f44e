"""The demo's script. It drives the real servers from outside, as a user's own clients would."""

import itertools
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import msgspec
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from evenscore.cli.output import run_and_save
from evenscore.core.bundle.bundle import check_destination
from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import parse_events_url
from evenscore.offline.api.fit import fit
from evenscore.offline.inputs.synthetic import lending

_WINDOW_SECONDS = 5
_PATIENCE_SECONDS = 60


def run_demo(folder: Path | None, events: str | None, *, keep_running: bool) -> None:
    if events:
        parse_events_url(events)
    folder = folder or Path(tempfile.mkdtemp(prefix="evenscore-demo-"))
    data, bundle = folder / "demo-lending.csv", folder / "demo-bundle"
    check_destination(bundle)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    _step("1. Fit: halve the bias of a default-risk model that never sees sex")
    folder.mkdir(parents=True, exist_ok=True)
    lending(30_000).write_csv(data)
    options: dict[str, Any] = {
        "label": "default",
        "positive": 1,
        "group": "sex",
        "reference": "male",
        "bias_cut": 0.5,
    }
    run_and_save(lambda progress: fit(data, favorable="low", progress=progress, **options), bundle)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _step("2. Serve it, and start the monitor")
        events = events or f"file:{stack.enter_context(tempfile.TemporaryDirectory())}/scores.jsonl"
        service = stack.enter_context(_server("serve", bundle, "--events", events, "--quiet"))
        monitor = stack.enter_context(
            _server("monitor", bundle, "--events", events, "--window", f"{_WINDOW_SECONDS}s")
        )
        service.wait_for("/readyz")
        monitor.wait_for("/healthz")
        click.echo(f"Scores: {service.url}/v1/score    Status page: {monitor.url}/")
        traffic = _Traffic(service.url, monitor.url)

        _step(f"3. Send applications. The monitor measures W1 over the last {_WINDOW_SECONDS} seconds")
        for reading in itertools.islice(traffic.readings(shift=0), 4):
            click.echo(reading)
        _step("4. Shift the population: a downturn raises women's debts")
        for reading in traffic.readings(shift=1):
            click.echo(reading)
            if reading.is_over_limit:
                break
        click.echo(
            "The rolling bias has crossed its limit. In production, Prometheus would now raise an alert."
        )
        if keep_running:
            _step(
                f"Still running, with traffic that shifts and recovers. Open {monitor.url}/ or press Ctrl-C."
            )
            traffic.run_for_ever()

    _suggest_next_steps(shlex.quote(str(data)), shlex.quote(str(bundle)))


def _suggest_next_steps(data: str, bundle: str) -> None:
    _step("The servers have stopped. To try next:")
    steps = {
        "Read the validator's report": f"{bundle}/report.html",
        "Watch the status page": "evenscore demo --keep-running",
        "Score a file, with reasons": f"evenscore score {bundle} {data} --reasons 3 --out scores.csv",
        "Remove more of the bias": f"evenscore select {bundle} {data} --bias-cut 0.8 --out bundle",
        "Audit your own model": "evenscore audit --help",
    }
    for purpose, command in steps.items():
        click.echo(f"  {purpose + ':':<30}{command}")


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


@dataclass(frozen=True)
class _Server:
    url: str
    process: subprocess.Popen[bytes]

    def wait_for(self, route: str) -> None:
        deadline = time.monotonic() + 3 * _PATIENCE_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(urllib3.exceptions.HTTPError):
                if urllib3.request("GET", self.url + route, retries=False).status == 200:
                    return
            time.sleep(0.1)
        raise InputError(f"The server for {self.url} did not start. Its own message, above, says why.")


@contextmanager
def _server(command: str, *arguments: str | Path) -> Iterator[_Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "evenscore", command, *arguments, *address]
    ) as process:
        try:
            yield _Server(f"http://127.0.0.1:{port}", process)
        finally:
            process.terminate()


@dataclass(frozen=True)
class _Reading:
    w1: float
    low: float
    high: float
    limit: float

    @property
    def is_over_limit(self) -> bool:
        return self.low > self.limit

    def __str__(self) -> str:
        filled = min(round(15 * self.w1 / self.limit), 30)
        bar = ("#" * filled).ljust(30)
        verdict = click.style("OVER THE LIMIT", fg="red", bold=True) if self.is_over_limit else "ok"
        return (
            f"  W1 {self.w1:.3f} ({self.low:.3f} to {self.high:.3f})  [{bar[:15]}|{bar[15:]}]  "
            f"limit {self.limit:.3f}  {verdict}"
        )


@dataclass(frozen=True)
class _Traffic:
    service: str
    monitor: str
    seeds: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def readings(self, *, shift: float) -> Iterator[_Reading]:
        """Send a second's traffic and read the monitor, again and again."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self._send_for_a_second(shift)
            page = urllib3.request("GET", f"{self.monitor}/metrics").data.decode()
            families = text_string_to_metric_families(page)
            gauges = {family.name: family.samples[0].value for family in families if family.samples}
            if "evenscore_bias_w1" in gauges:
                yield _Reading(
                    *(gauges[f"evenscore_bias_w1{part}"] for part in ("", "_lower", "_upper", "_limit"))
                )
        raise InputError(
            "The monitor is not receiving the scores. Check --events, and that its broker is up."
        )

    def run_for_ever(self) -> None:
        for second in itertools.count():
            self._send_for_a_second(shift=second // 30 % 2)

    def _send_for_a_second(self, shift: float) -> None:
        for _ in range(4):
            people = lending(500, next(self.seeds), shift)
            request = {"rows": people.drop("sex", "default").to_dicts(), "groups": people["sex"].to_list()}
            urllib3.request("POST", f"{self.service}/v1/score", body=msgspec.json.encode(request))
            time.sleep(0.24)
