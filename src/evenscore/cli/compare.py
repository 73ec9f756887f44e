"""``evenscore compare``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.data_options import data_argument
from evenscore.cli.group_options import bands_option, group_options, segment_options
from evenscore.cli.help import Command
from evenscore.cli.options import allow_pickle_option, favorable_option, names_option


def _named(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [[part.strip() for part in value.partition("=")[::2]] for value in values]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("Give each candidate a name of its own, as in current=model.txt.")
    return dict(pairs)


@click.command(
    cls=Command,
    usual=("--candidate", "--favorable", "--group", "--reference", "--label", "--positive", "--report"),
)
@click.option(
    "--candidate",
    "candidates",
    metavar="NAME=SOURCE",
    multiple=True,
    required=True,
    callback=_named,
    help="A bundle, a model file or a column of scores. Give two or more, with the model in use first. "
    "NAME=-COL is a column whose other end is the favourable one.",
)
@favorable_option
@click.option("--label", metavar="COL", help="The outcome. Without it, only fairness is compared.")
@click.option(
    "--positive", metavar="VALUE", help="The label that a high score predicts. None for regression."
)
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an HTML report to this file, and the same facts as JSON beside it.",
)
@group_options
@bands_option
@click.option(
    "--approval-rate",
    type=float,
    metavar="SHARE",
    help="The share that each candidate approves.  [default: as many as the first]",
)
@segment_options
@click.option("--confidence", default=0.95, help="The level of the intervals.")
@names_option("--drop", help="Columns that are not features, for a model that does not name its own.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON, in place of the summary.")
@allow_pickle_option
@data_argument
def compare(data: Any, as_json: bool, report: Path | None, **options: Any) -> None:
    """Compare bundles, models and score columns on the same rows.

    A candidate is dominated if another is at least as fair and as accurate. The exit status is 0 whatever
    is found.
    """
    from evenscore.cli.audit_output import check_report_path
    from evenscore.cli.compare_output import show_comparison
    from evenscore.offline.api.compare import compare

    if report:
        check_report_path(report, inputs=(getattr(data, "path", None), *options["candidates"].values()))
    found = compare(data, **options).report
    if report:
        found.save(report)
    if as_json:
        click.echo(found.to_json())
    else:
        show_comparison(found)
    if report:
        click.echo(f"Wrote {report} and {report.with_suffix('.json')}.", err=True)
