"""``evenscore archive``."""

import threading
from pathlib import Path
from typing import Any

import click

from evenscore.cli.options import server_option


@click.command()
@server_option(
    "--from",
    "source",
    required=True,
    metavar="URL",
    help="Score events: kafka://host:port/topic or file:PATH.",
)
@server_option(
    "--out",
    required=True,
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="The decision log to add to.",
)
@server_option("--follow", is_flag=True, help="Keep reading until stopped, instead of ending once caught up.")
@server_option("--log-groups", is_flag=True, help="Keep the protected attributes that the events carry.")
def archive(**options: Any) -> None:
    """Copy score events into a decision log, each row once.

    Run it again to add what is new. The events hold no features, so the log serves `history` but not `score`.
    """
    from evenscore.cli.lifetime import run_until_signalled
    from evenscore.monitoring.archive.run import archive

    stop = threading.Event()

    def run() -> None:
        click.echo(f"Added {archive(**options, stop=stop):,} rows to {options['out']}.", err=True)

    run_until_signalled(run, stop.set)
