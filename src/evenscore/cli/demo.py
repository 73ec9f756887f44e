"""``evenscore demo``."""

from pathlib import Path

import click

from evenscore.cli.flags import command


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
    """Fit, serve and monitor a lending model on made-up data, and watch its bias cross the limit."""
    from evenscore.cli.demo_tour import run_demo

    run_demo(out, events, keep_running=keep_running)
