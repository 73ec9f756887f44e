"""``evenscore history``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evenscore.cli.group_options import bands_option, group_options
from evenscore.cli.help import Command

if TYPE_CHECKING:
    from evenscore.offline.history.report import HistoryReport

_PATH = click.Path(path_type=Path)


@click.command(cls=Command, usual=("--period", "--groups", "--labels", "--report", "--since", "--until"))
@click.argument("log", type=_PATH)
@click.option(
    "--period",
    type=click.Choice(["day", "week", "month", "quarter", "year"], case_sensitive=False),
    default="month",
    help="The length of a period, in UTC.",
)
@click.option(
    "--groups", type=_PATH, metavar="FILE", multiple=True, help="Each id's protected attributes. Repeatable."
)
@click.option("--labels", type=_PATH, metavar="FILE", multiple=True, help="Each id's outcome. Repeatable.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write an HTML report to this file, and the same facts as JSON beside it.",
)
@click.option("--since", metavar="DAY", help="The first day to report on, such as 2026-01-01.")
@click.option("--until", metavar="DAY", help="The last day to report on.")
@click.option(
    "--maturity",
    type=int,
    metavar="DAYS",
    help="When an outcome is final.  [default: judged by how many outcomes are known]",
)
@click.option("--id", metavar="COL", default="id", help="The column of ids in --groups and --labels.")
@click.option("--label", metavar="COL", help="The column of outcomes.  [default: the fit's, or the only one]")
@click.option(
    "--positive", metavar="VALUE", help="The outcome that a high score predicts.  [default: the fit's]"
)
@click.option(
    "--bundle",
    type=_PATH,
    multiple=True,
    help="A bundle of which the log has no copy, as in an archive. Repeatable.",
)
@click.option(
    "--favorable",
    type=click.Choice(["high", "low"], case_sensitive=False),
    help="Which scores are good for a person, if a bundle is not at hand.",
)
@group_options
@bands_option
@click.option("--confidence", default=0.95, help="The level of the intervals.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON, in place of the summary.")
def history(as_json: bool, report: Path | None, **options: Any) -> None:
    """Report on a decision log, period by period.

    Joins the groups and outcomes that came later, and holds each bundle to its own baseline. The exit status
    is 0 whatever is found.
    """
    from rich.console import Console

    from evenscore.cli.audit_output import check_report_path
    from evenscore.offline.api.history import history

    if report:
        check_report_path(report, inputs=(*options["groups"], *options["labels"]))
    with Console(stderr=True).status("Reading the log") as status:
        found = history(progress=lambda step, done: status.update(f"{step}: {done:.0%}"), **options).report
    if report:
        found.save(report)
    if as_json:
        click.echo(found.to_json())
    else:
        _show(found)
    if report:
        click.echo(f"Wrote {report} and {report.with_suffix('.json')}.", err=True)


history.params = [each for each in history.params if each.name != "weight"]  # A log has every decision.


def _show(report: "HistoryReport") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from evenscore.offline.report.chart import shortened
    from evenscore.offline.report.wording import group_name

    summary = report.summary()
    summary["Bundle"] = [shortened(one.bundle, 400)[:6] + "*" * one.shadow for one in report.history.periods]
    columns = [
        Column(name, justify="right" if at > 1 else "left", no_wrap=True) for at, name in enumerate(summary)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False, padding=0)
    for row in zip(*summary.values(), strict=True):
        table.add_row(*row)
    notes = [
        f"W1, Ranks and Impact are for {group_name(lead)}, against {lead.reference}."
        for lead in report.groups[:1]
    ]
    notes += ["! marks a clear breach."] * any("!" in cell for own in summary.values() for cell in own)
    notes += ["* is shadow mode."] * any(one.shadow for one in report.history.periods)
    lines = [
        " ".join(notes),
        *(each.text for each in sorted(report.findings, key=lambda each: not each.caution)),
    ]
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(shortened(report.headline, 400), style="bold")
    console.print(table)
    console.print(
        "\n".join(shortened(line, 1000) for line in lines if line), soft_wrap=not console.is_terminal
    )
