"""``evenscore provision``."""

from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--runbook-url", metavar="URL", help="Where your copy of the runbook is, for the alerts' links."
)
@click.option("--force", is_flag=True, help="Replace rules and dashboards that differ from these.")
def provision(folder: Path, runbook_url: str | None, force: bool) -> None:
    """Write the Prometheus rules and the Grafana dashboards into a folder."""
    from evenscore.monitoring.outputs.provision import provision as write_files

    for path in write_files(folder, runbook_url=runbook_url, force=force):
        click.echo(path)
