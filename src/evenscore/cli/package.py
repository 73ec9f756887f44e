"""``evenscore package``."""

from pathlib import Path

import click

from evenscore.cli.options import bundle_argument


@click.command()
@bundle_argument
@click.option(
    "--name", default="evenscore_sidecar", help="Name of the Bento, and of the bundle in the model store."
)
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Also export the Bento to this file."
)
def package(bundle: Path, name: str, out: Path | None) -> None:
    """Build a Bento that serves a bundle, and print its tag."""
    from evenscore.offline.api.package import package

    tag = package(bundle, name=name, out=out)
    click.echo(tag)
    if out:
        click.echo(f"Wrote {out}. Elsewhere, load it with `bentoml import`, by its absolute path.", err=True)
    click.echo(f"Next: `bentoml serve {tag}`, or `bentoml containerize {tag}`.", err=True)
