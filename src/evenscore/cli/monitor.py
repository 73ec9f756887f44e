"""``evenscore monitor``."""

import logging
import math
import signal
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evenscore.cli.help import Command
from evenscore.cli.lifetime import end_with_input, run_until_signalled
from evenscore.cli.options import server_option

if TYPE_CHECKING:
    from evenscore.monitoring.replay import Replay


def _commas(_context: click.Context, _option: click.Parameter, values: Sequence[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _renames(context: click.Context, option: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in _commas(context, option, values))
    return {name.strip(): key.strip() for name, _, key in pairs}


def _range(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter("give the lowest and the highest score, as in 300,850.") from None
    return low, high


class _Text(click.types.StringParamType):
    """A value that may hold spaces, at which Click would split an environment variable."""

    envvar_list_splitter = ","


@click.command(cls=Command, usual=("--events", "--group-events", "--label-events", "--window", "--replay"))
@click.argument("bundle", nargs=-1, type=click.Path(path_type=Path), envvar="EVENSCORE_BUNDLE")
@server_option("--events", metavar="URL", required=True, help="Scores: kafka://host:port/topic or file:PATH.")
@server_option("--group-events", metavar="URL", help="Groups, to join to the scores by id.")
@server_option("--label-events", metavar="URL", help="Outcomes, to join to the scores by id.")
@server_option(
    "--reference",
    type=_Text(),
    metavar="[ATTRIBUTE=]VALUE",
    multiple=True,
    help="Without a bundle: the group to compare the others with. Repeat it for each attribute.",
)
@server_option(
    "--favorable",
    type=click.Choice(["high", "low"], case_sensitive=False),
    help="Without a bundle: which scores are good for the person.",
)
@server_option(
    "--window",
    metavar="LENGTH",
    multiple=True,
    default=["10m", "1h"],
    callback=_commas,
    help="Rolling windows, such as 30s,1h,7d.",
)
@server_option("--limit", type=float, help="W1 that should raise an alert.  [default: the bundle's]")
@server_option("--threshold", type=float, help="Decides plain events.  [default: the bundle's, or 0.5]")
@server_option(
    "--score-range",
    callback=_range,
    metavar="LOW,HIGH",
    help="Lowest and highest score.  [default: the bundle's, or 0,1]",
)
@server_option(
    "--min-group-size", type=click.IntRange(2), default=30, help="Rows that a group needs to be measured."
)
@server_option(
    "--field",
    type=_Text(),
    metavar="NAME=KEY",
    multiple=True,
    callback=_renames,
    help="A plain event's key for a field, as in score=probability.",
)
@server_option(
    "--remember",
    type=click.IntRange(1, 20_000_000),
    default=500_000,
    help="Ids to keep for joins and repeats, for each bundle and joined stream.",
)
@server_option(
    "--consumer-group", metavar="NAME", help="Split the partitions with replicas that give this name."
)
@server_option("--schema-registry", metavar="URL", help="The registry that has the schemas of Avro events.")
@server_option(
    "--receive", is_flag=True, help="Take KServe's CloudEvents at /events, and add their scores to the file."
)
@server_option("--json-logs", is_flag=True, help="Write the process's own log as JSON lines.")
@server_option("--host", default="127.0.0.1", help="Address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9464,
    envvar="EVENSCORE_MONITOR_PORT",
    show_envvar=True,
    help="Port for the metrics and the status page.",
)
@click.option(
    "--replay", is_flag=True, help="Run the limits over all the saved events, print the result and exit."
)
@click.option(
    "--attached", is_flag=True, hidden=True, help="For serve, which announces it and holds its input."
)
def monitor(
    bundle: tuple[Path, ...],
    consumer_group: str | None,
    host: str,
    port: int,
    receive: bool,
    json_logs: bool,
    replay: bool,
    attached: bool,
    **options: Any,
) -> None:
    """Watch a stream of scores for bias and drift, and export the figures to Prometheus.

    Each BUNDLE's scores are judged by its own limits. Its path is read again when it changes.
    """
    from evenscore.core.telemetry.logs import configure_logging
    from evenscore.monitoring import commands

    if replay:
        _show(commands.replay(bundle, **options))
    else:
        server = commands.monitor(
            bundle, consumer_group=consumer_group, host=host, port=port, receive=receive, **options
        )
        configure_logging(json_logs=json_logs)
        if attached:
            end_with_input()
        elif json_logs:
            logging.getLogger(__name__).info("Monitor: %s", server.url)
        else:
            click.echo(f"Monitor: {server.url}", err=True)
        if hasattr(signal, "SIGHUP"):  # A roll-out may send it to every process. Paths are watched anyway.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        run_until_signalled(server.run, server.stop)


def _show(verdicts: "Replay") -> None:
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
