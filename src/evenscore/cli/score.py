"""``evenscore score``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.data_options import data_argument, spark_option
from evenscore.cli.help import Command
from evenscore.cli.options import allow_pickle_option, bundle_argument, names_option


@click.command(cls=Command, usual=("--out", "--keep", "--reasons", "--reason-codes", "--id"))
@bundle_argument
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    help="A .csv, .tsv, .parquet or .jsonl file. With --spark, a new folder of Parquet files.",
)
@names_option("--keep", help="Columns to copy to the output, such as an id.")
@click.option(
    "--reasons",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Name the N features that count most against each row.",
)
@click.option(
    "--reason-codes",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Give reasons as your own codes, from a table with the columns feature, code and wording.",
)
@click.option(
    "--id",
    "ids",
    metavar="ID",
    multiple=True,
    help="In a decision log, score only this decision. Repeatable.",
)
@click.option("--upstream", metavar="URL", help="Call this model server in place of the bundle's model.")
@allow_pickle_option
@spark_option
@data_argument
def score(
    bundle: Path,
    data: Any,
    out: str,
    keep: tuple[str, ...],
    reasons: int,
    reason_codes: Path | None,
    ids: tuple[str, ...],
    upstream: str | None,
    allow_pickle: bool,
) -> None:
    """Score a file with a bundle.

    Writes one row for each row of DATA, in order, with score, original_score and, if the bundle has a
    threshold, decision (1 is favourable). DATA may be a decision log.
    """
    from rich.console import Console

    from evenscore.core.bundle.bundle import Bundle
    from evenscore.core.explain.reasons import ReasonCodes
    from evenscore.offline.api.score import score_file
    from evenscore.offline.scoring import Scoring
    from evenscore.offline.spark import is_spark_frame

    codes = ReasonCodes.read(reason_codes) if reason_codes else None
    scoring = Scoring(Bundle.load(bundle, allow_pickle=allow_pickle, upstream=upstream), keep, reasons, codes)
    if is_spark_frame(data):
        from evenscore.offline.spark.scoring import write_scores

        if ids:
            raise click.UsageError("--id does not work with --spark. Leave one of them out.")
        count = write_scores(scoring, data, out)
    else:
        with Console(stderr=True).status("Scoring") as status:
            count = score_file(
                scoring,
                data,
                Path(out),
                ids=ids,
                on_progress=lambda done: status.update(f"Scored {done:,} rows"),
            )
    click.echo(f"Wrote {count:,} score{'s' * (count != 1)} to {out}.", err=True)
