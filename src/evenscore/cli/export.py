"""``evenscore export``."""

from pathlib import Path

import click

from evenscore.cli.options import bundle_argument


@click.command()
@bundle_argument
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="File to write.")
def export(bundle: Path, out: Path) -> None:
    """Write BUNDLE as a plain LightGBM model.

    The file gives the bundle's scores wherever LightGBM runs, with no evenscore installed. If the
    scores could not be the same, nothing is written, and the reason is given.
    """
    from evenscore.offline.export import lightgbm as exporting

    exporting.export(bundle, out)
    click.echo(f"Wrote {out}. Load it with lightgbm.Booster(model_file={str(out)!r}).", err=True)
