"""``evenscore proxy``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.data_options import data_argument
from evenscore.cli.help import Command

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(cls=Command, usual=("--surname", "--zip", "--out"))
@click.option("--surname", metavar="COL", required=True, help="The column of surnames.")
@click.option("--zip", metavar="COL", required=True, help="The column of ZIP codes.")
@click.option("--out", type=_FILE, required=True, help="A .csv, .tsv, .parquet or .jsonl file.")
@click.option(
    "--surname-table",
    type=_FILE,
    help="Surnames, with each race's share of them.  [default: the 2010 US Census, from the bisg extra]",
)
@click.option(
    "--zip-table", type=_FILE, help="Areas, with each race's number of people.  [default: the same Census]"
)
@data_argument
def proxy(data: Any, out: Path, **options: Any) -> None:
    """Estimate race and ethnicity from surname and ZIP code (BISG).

    Writes DATA with a probability for each race, for the --group-probabilities of audit and fit.
    """
    from evenscore.core.data.tables.writing import write_frames
    from evenscore.offline.api.proxy import MATCH_COLUMN, proxy
    from evenscore.offline.inputs.bisg import MATCHES

    if out.resolve() in [
        path.resolve() for path in (data.path, options["surname_table"], options["zip_table"]) if path
    ]:
        raise click.BadParameter(f"{out} is being read. Choose another name.", param_hint="--out")
    rows = proxy(data, **options)
    write_frames(iter([rows]), out)
    click.echo(f"Wrote {len(rows):,} rows to {out}. Found in the tables:")
    for match in MATCHES:
        count = (rows[MATCH_COLUMN] == match).sum()
        click.echo(f"  {match:<16}{count:>11,}{count / len(rows):>8.1%}")
