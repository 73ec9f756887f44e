"""The commands that serve and monitor. Their options are in ``options`` of service and monitoring."""

import gc
import logging
import math
import os
import signal
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import evenscore
from evenscore.cli.flags import bundle_argument, command
from evenscore.core.options import JsonLogsOption
from evenscore.monitoring.options import (
    ArchiveOptions,
    EraseOptions,
    MonitorOptions,
    ProvisionOptions,
    ReplayOptions,
)
from evenscore.service.options import ServeOptions, StreamOptions

if TYPE_CHECKING:
    from evenscore.monitoring.replay import Replay

_DRAIN_SECONDS = 7


@command()
@click.option("--keep-running", is_flag=True, help="Leave the servers and the traffic on, until Ctrl-C.")
@click.option(
    "--events", metavar="URL", help="Send events through kafka://host:port/topic.  [default: a file]"
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for the data, the bundle and the report.  [default: a new temporary one]",
)
def demo(keep_running: bool, events: str | None, out: Path | None) -> None:
    """Fit, serve and monitor a lending model on made-up data, and answer an alert by renewing it."""
    from evenscore.cli.demo import run_demo

    run_demo(out, events, keep_running=keep_running)


@command(ServeOptions, usual="--host --port --monitor --events --log --upstream --workers")
@bundle_argument
@click.argument("more_bundles", nargs=-1, metavar="[BUNDLE]...")
def serve(bundle: Path, more_bundles: tuple[str, ...], **options: Any) -> None:
    """Serve a bundle's scores over HTTP.

    The routes are /v1/score, /v1/explain, the Open Inference Protocol and MLflow's /invocations.
    Several bundles, each given as PATH or NAME=PATH, answer under /models/NAME.
    SIGHUP switches to the bundle that is then at each path. Set EVENSCORE_TOKEN to require a bearer token.
    """
    from evenscore.service.server import serve

    serve(bundle, *more_bundles, **options)


@command(StreamOptions, JsonLogsOption, usual="--from --to --events --port --log --schema-registry")
@bundle_argument
def stream(bundle: Path, json_logs: bool = False, **options: Any) -> None:
    """Score a Kafka topic of requests into a topic of results."""
    from evenscore.service.streaming.loop import Stream

    scoring = Stream(bundle, **options)
    _run_until_signalled(scoring.run, scoring.stop, reload=scoring.reload, json_logs=json_logs)


@command(MonitorOptions, JsonLogsOption, usual="--events --group-events --label-events --window --replay")
@click.argument("bundle", nargs=-1, type=click.Path(path_type=Path), envvar="EVENSCORE_BUNDLE")
@click.option(
    "--replay", is_flag=True, help="Run the limits over all the saved events, print the result and exit."
)
@click.option(
    "--attached", is_flag=True, hidden=True, help="For serve, which announces it and holds its input."
)
def monitor(
    bundle: tuple[Path, ...], replay: bool, attached: bool, json_logs: bool = False, **options: Any
) -> None:
    """Watch a stream of scores for bias and drift, and export the figures to Prometheus.

    Each BUNDLE's scores are judged by its own limits. Its path is read again when it changes.
    """
    from evenscore.core.telemetry import configure_logging

    if replay:
        _show_replay(evenscore.replay(bundle, **MonitorOptions.of(options).given_for(ReplayOptions)))
        return
    server = evenscore.monitor(bundle, **options)
    configure_logging(json_logs=json_logs)
    if attached:
        threading.Thread(target=_end_with_input, daemon=True).start()
    elif json_logs:
        logging.getLogger(__name__).info("Monitor: %s", server.url)
    else:
        click.echo(f"Monitor: {server.url}", err=True)
    if hasattr(signal, "SIGHUP"):  # A roll-out may send it to every process. Paths are watched anyway.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    _run_until_signalled(server.run, server.stop)


def _show_replay(verdicts: "Replay") -> None:
    for verdict in verdicts:
        bundle = "" if verdict.bundle == "none" else f", bundle {verdict.bundle}"
        click.echo(f"{verdict.attribute}: {verdict.group}, in windows of {verdict.window}{bundle}")
        lines = {
            "Windows measured": f"{verdict.measured} ({verdict.insufficient} more had insufficient data)"
        }
        if verdict.quiet_limit is not None:
            lines["Highest W1"] = f"{verdict.highest_w1:.4f}"
            lines["Lowest limit with no alert"] = f"{math.ceil(verdict.quiet_limit * 1e4) / 1e4:.4f}"
        if verdict.coverage < 0.995:
            lines["Scores with this attribute"] = f"{verdict.coverage:.0%}"
        if verdict.limit is not None and verdict.measured:
            lines[f"W1 over the limit, {verdict.limit:.4f}"] = str(verdict.crossings)
            lines["Alerts"] = str(len(verdict.alerts))
        if verdict.alerts:
            lines["First alert's window began"] = (
                f"{datetime.fromtimestamp(verdict.alerts[0], UTC):%F %T} UTC"
            )
        for name, value in lines.items():
            click.echo(f"  {name:<28}{value}")
    left_out = [f"{count:,} {stream} as {reason}" for (stream, reason), count in verdicts.left_out.items()]
    click.echo(f"Counted {verdicts.counted:,} scores, and left out {', '.join(left_out) or 'none'}.")


@command(ArchiveOptions)
def archive(**options: Any) -> None:
    """Copy score events into a decision log, each row once.

    Run it again to add what is new. The events hold no features, so the log serves `history` but not `score`.
    """
    from evenscore.monitoring.archive import archive

    stop = threading.Event()

    def run() -> None:
        click.echo(f"Added {archive(**options, stop=stop):,} rows to {options['out']}.", err=True)

    _run_until_signalled(run, stop.set)


@command(EraseOptions)
@click.argument("log", type=click.Path(path_type=Path))
def erase(log: Path, **options: Any) -> None:
    """Remove a person's decisions from a decision log or an archive, even while it is being written."""
    from evenscore.core.decision_log.erasing import erase

    rows = erase(log, **options)
    click.echo(
        f"Erased {rows:,} {'row' if rows == 1 else 'rows'} from {log}.{'' if rows else ' Check --id.'}"
    )
    click.echo(
        "Not reached: Kafka topics, files of events, spools, other logs and archives, your own files of "
        "groups and outcomes, exports and backups."
    )


@command(ProvisionOptions)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def provision(folder: Path, **options: Any) -> None:
    """Write the Prometheus rules and the Grafana dashboards into a folder."""
    from evenscore.monitoring.outputs.provision import provision

    for path in provision(folder, **options):
        click.echo(path)


def _run_until_signalled(
    run: Callable[[], None],
    stop: Callable[[], None],
    *,
    reload: Callable[[], None] | None = None,
    json_logs: bool = False,
) -> None:
    """Call ``run``. SIGTERM and Ctrl-C call ``stop``, and SIGHUP calls ``reload``, which must not block."""
    from evenscore.core.telemetry import configure_logging

    configure_logging(json_logs=json_logs)

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop).start()
        # A Kafka client that has lost its broker cannot be interrupted, and nothing unsaved was committed.
        deadline = threading.Timer(_DRAIN_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    signal.signal(signal.SIGTERM, on_signal)
    signal.signal(signal.SIGINT, on_signal)
    if reload and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: reload())
    gc.freeze()  # Or each full collection, several a second under load, walks every imported library.
    run()


def _end_with_input() -> None:
    """Signal this process when its standard input closes, as a pipe does when its owner is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
