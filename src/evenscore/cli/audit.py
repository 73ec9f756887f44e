"""``evenscore audit``."""

from pathlib import Path
from typing import Any

import click

from evenscore.cli.business_options import business_options
from evenscore.cli.data_options import data_argument, spark_option
from evenscore.cli.group_options import (
    bands_option,
    driver_thresholds_option,
    explanation_options,
    group_options,
    segment_options,
)
from evenscore.cli.help import Command
from evenscore.cli.igd_options import probe_options
from evenscore.cli.model_options import model_options
from evenscore.cli.options import names_option


@click.command(
    cls=Command,
    usual=(
        "--score",
        "--model",
        "--bundle",
        "--favorable",
        "--group",
        "--reference",
        "--label",
        "--positive",
        "--report",
    ),
)
@click.option("--score", metavar="COL", help="A column of scores to audit.")
@model_options
@click.option(
    "--bundle",
    type=click.Path(path_type=Path),
    help="Audit a bundle's scores beside its model's own, and check its correction.",
)
@click.option(
    "--favorable",
    type=click.Choice(["high", "low"], case_sensitive=False),
    help="Whether a high or a low score is good for the person. Required, except with --bundle.",
)
@group_options
@bands_option
@click.option("--label", metavar="COL", help="The outcome, for AUC, loss and --criterion.")
@click.option(
    "--positive", metavar="VALUE", help="The label that a high score predicts. None for regression."
)
@segment_options
@click.option("--threshold", type=float, help="The score that decides.  [default: 0.5 for a probability]")
@click.option("--approval-rate", type=float, metavar="SHARE", help="Set the threshold to approve this share.")
@click.option(
    "--against-highest",
    is_flag=True,
    help="Give each category's selection rate over the highest, as NYC Local Law 144 asks. "
    "Needs no --reference.",
)
@click.option(
    "--decision", metavar="COL", help="A column of recorded decisions to audit, in place of scores."
)
@click.option(
    "--selected",
    metavar="VALUE",
    multiple=True,
    help="A --decision that means selected. Repeatable.  [default: yes, true or 1]",
)
@click.option("--min-share", default=0.02, help="With --against-highest: a smaller category gets no ratio.")
@click.option(
    "--csv",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the table of --against-highest to this file.",
)
@click.option("--period", metavar="COL", help="A column of dates or periods. Also measure each period.")
@click.option(
    "--period-length",
    type=click.Choice(["day", "week", "month", "quarter", "year"], case_sensitive=False),
    help="How dates are put together.  [default: the shortest that gives 13 periods or fewer]",
)
@business_options
@click.option("--confidence", default=0.95, help="The level of the intervals.")
@names_option("--drop", help="Columns that are not features, for a model that does not name its own.")
@names_option("--features", help="With --score: columns to compare between the groups.")
@explanation_options
@click.option("--top", type=click.IntRange(min=1), metavar="M", help="Keep M drivers in each direction.")
@driver_thresholds_option
@probe_options
@click.option("--seed", default=0, help="The same seed gives the same result.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON, in place of the summary.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an HTML report to this file, and the same facts as JSON beside it.",
)
@spark_option
@data_argument
def audit(data: Any, as_json: bool, report: Path | None, csv: Path | None, **options: Any) -> None:
    """Measure a model's bias, how sure that is, and which features cause it.

    Give one of --score, --model, --bundle and --decision. The exit status is 0 whatever is found.
    """
    from rich.console import Console

    from evenscore.cli.audit_output import check_csv_path, check_report_path, show_audit
    from evenscore.offline.api.audit import audit

    if report:
        check_report_path(report, inputs=(getattr(data, "path", None), options["model"]))
    if csv:
        check_csv_path(csv, getattr(data, "path", None), against_highest=options["against_highest"])
    with Console(stderr=True).status("Auditing") as status:
        result = audit(data, progress=lambda step, _: status.update(step), **options)
    if report:
        result.report.save(report)
    if csv:
        result.save_selection_rates(csv)
    if as_json:
        click.echo(result.to_json())
    else:
        show_audit(result)
    if report:
        click.echo(f"Wrote {report} and {report.with_suffix('.json')}.", err=True)
    if csv:
        click.echo(f"Wrote {csv}.", err=True)
