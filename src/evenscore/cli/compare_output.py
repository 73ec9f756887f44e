"""What ``compare`` shows."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from evenscore.offline.report.chart import shortened
from evenscore.offline.report.comparison_report import ComparisonReport


def show_comparison(report: ComparisonReport) -> None:
    facts, bias = report.comparison, report.bias
    columns = {key: name for key, name in report.columns().items() if key != "loss" or bias.auc is None}
    table = Table(
        "Candidate",
        *(Column(name, justify="right") for name in columns.values()),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for each in facts.candidates:
        values, changes = (
            zip(*(report.cell(key, getattr(each, key)) for key in columns), strict=True)
            if columns
            else ((), ())
        )
        table.add_row(shortened(each.name), *values)
        if any(changes):
            table.add_row("", *(change.replace(" ", "") for change in changes), style="dim")
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(shortened(report.headline, 400), style="bold")
    console.print(table)
    lines = [
        f"Each approves {bias.approval_rate:.1%} of {bias.rows:,} rows. "
        f"Under a figure is its change from the first candidate's, with a {100 * bias.level:g}% interval.",
        *(finding.text for finding in report.findings if finding.text not in facts.warnings),
    ]
    console.print("\n".join(shortened(line, 1000) for line in lines), soft_wrap=not console.is_terminal)
