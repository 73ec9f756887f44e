"""The demo. It drives the real servers from outside, as a user's own clients would."""

import html
import itertools
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import msgspec
import polars as pl
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from evenscore.cli.output import run_and_save
from evenscore.core.bundle.bundle import check_destination
from evenscore.core.bundle.manifest import read_manifest
from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import parse_events_url
from evenscore.offline.api.fit import fit
from evenscore.offline.inputs.synthetic import lending

_WINDOW_SECONDS, _PATIENCE_SECONDS, _REQUEST_ROWS = 5, 180, 500
_DOWNTURN = 0.3
_OPTIONS = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}


def run_demo(folder: Path | None, events: str | None, *, keep_running: bool) -> None:
    if events:
        parse_events_url(events)
    folder = folder or Path(tempfile.mkdtemp(prefix="evenscore-demo-"))
    data, bundle = folder / "demo-lending.csv", folder / "demo-bundle"
    check_destination(bundle)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    _step("1. Fit: bring the bias of a default-risk model, which never sees sex, under a W1 of 0.04")
    folder.mkdir(parents=True, exist_ok=True)
    lending(30_000).write_csv(data)
    run_and_save(
        lambda progress: fit(data, approval_rate=0.8, max_bias=0.04, progress=progress, **_OPTIONS), bundle
    )

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _step("2. Serve it with a decision log, and start the monitor")
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log, watched = scratch / "log", [str(bundle), "--events", events or f"file:{scratch}/scores.jsonl"]
        service = stack.enter_context(_server("serve", *watched, "--log", log, "--watch", "--quiet"))
        monitor = stack.enter_context(_server("monitor", *watched, "--window", f"{_WINDOW_SECONDS}s"))
        click.echo(f"Scores: {service}/v1/score    Status page: {monitor}/")
        traffic = _Traffic(service, monitor, bundle)

        _step(f"3. Send applications. The monitor measures W1 over the last {_WINDOW_SECONDS} seconds")
        usual = traffic.send(shift=0, readings=3, over=False)
        _step("4. Shift the population: a downturn raises women's debts")
        downturn = traffic.send(shift=_DOWNTURN, readings=_WINDOW_SECONDS + 1, over=True)
        click.echo("The bias has crossed its limit. In production, Prometheus would now raise an alert:")
        click.secho(f"  {traffic.cause()}", bold=True)

        _step("5. Renew it from the log, with the groups of those who applied in the downturn")
        click.echo("evenscore fit LOG --like BUNDLE --groups FILE --labels FILE --out BUNDLE")
        late = {"groups": downturn.select("id", "sex"), "labels": pl.concat([usual, downturn]).drop("sex")}
        run_and_save(lambda progress: fit(log, like=bundle, progress=progress, **late), bundle)
        _step("6. The service and the monitor reload it, while the downturn goes on")
        traffic.send(shift=_DOWNTURN, readings=4, over=False)
        click.echo("The bias is back under its limit.")
        if keep_running:
            _step(f"Still running, with traffic that comes and goes. Open {monitor}/ or press Ctrl-C.")
            for second in itertools.count():
                traffic.send_for_a_second(shift=second // 30 % 2 * _DOWNTURN)

    _suggest_next_steps(shlex.quote(str(data)), shlex.quote(str(bundle)))


def _suggest_next_steps(data: str, bundle: str) -> None:
    _step("The servers have stopped. To try next:")
    steps = {
        "Read the validator's report": f"{bundle}/report.html",
        "Watch the status page": "evenscore demo --keep-running",
        "Score a file, with reasons": f"evenscore score {bundle} {data} --reasons 3 --out scores.csv",
        "Audit your own model": "evenscore audit --help",
    }
    for purpose, command in steps.items():
        click.echo(f"  {purpose + ':':<30}{command}")


def _step(title: str) -> None:
    click.secho(f"\n{title}", bold=True)


@contextmanager
def _server(command: str, *arguments: str | Path) -> Iterator[str]:
    """Start a server, and give its URL once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, route = f"http://127.0.0.1:{port}", "/readyz" if command == "serve" else "/healthz"
    program = [sys.executable, "-P", "-m", "evenscore", command, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*program, *arguments]) as process:
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not _answers(url + route):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise InputError(f"The server for {url} did not start. Its own message, above, says why.")
                time.sleep(0.1)
            yield url
        finally:
            process.terminate()


def _answers(url: str) -> bool:
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False).status == 200
    return False


class _Traffic:
    def __init__(self, service: str, monitor: str, bundle: Path) -> None:
        self._service, self._monitor, self._bundle, self._seeds = service, monitor, bundle, itertools.count(1)

    def send(self, *, shift: float, readings: int, over: bool) -> pl.DataFrame:
        """Show the W1 each second: so many times at least, and until it is ``over`` its limit, or is not."""
        sent, deadline = [], time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            sent += self.send_for_a_second(shift)
            if "evenscore_bias_w1" in (gauges := self._gauges()):
                w1, low, high, limit = (
                    gauges[f"evenscore_bias_w1{part}"] for part in ("", "_lower", "_upper", "_limit")
                )
                bar = ("#" * min(round(15 * w1 / limit), 30)).ljust(30)
                verdict = click.style("OVER THE LIMIT", fg="red", bold=True) if low > limit else "ok"
                click.echo(
                    f"  W1 {w1:.3f} ({low:.3f} to {high:.3f})  [{bar[:15]}|{bar[15:]}]  "
                    f"limit {limit:.3f}  {verdict}"
                )
                if (readings := readings - 1) <= 0 and (low > limit if over else w1 <= limit):
                    return pl.concat(sent)
        raise InputError(
            "The monitor is not receiving the scores. Check --events, and that its broker is up."
        )

    def send_for_a_second(self, shift: float) -> list[pl.DataFrame]:
        sent = []
        for seed in itertools.islice(self._seeds, 4):
            ids = [f"{seed}-{row}" for row in range(_REQUEST_ROWS)]
            people = lending(_REQUEST_ROWS, seed, shift)
            rows, groups = people.drop("sex", "default").to_dicts(), people["sex"].to_list()
            body = msgspec.json.encode({"rows": rows, "ids": ids, "groups": groups})
            urllib3.request("POST", f"{self._service}/v1/score", body=body)
            sent.append(people.with_columns(id=pl.Series(ids)))
            time.sleep(0.24)
        return sent

    def cause(self) -> str:
        page = urllib3.request("GET", self._monitor).data.decode()
        return html.unescape(" ".join(re.findall("<p>(The gap for .*)</p>", page)))

    def _gauges(self) -> dict[str, float]:
        """Read the figures of the bundle that is now at the path."""
        page = urllib3.request("GET", f"{self._monitor}/metrics").data.decode()
        samples = [one for family in text_string_to_metric_families(page) for one in family.samples]
        current = read_manifest(self._bundle).id
        return {one.name: one.value for one in samples if one.labels.get("bundle") == current}
