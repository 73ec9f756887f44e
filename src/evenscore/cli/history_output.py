"""What ``history`` shows."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from evenscore.offline.history.report import HistoryReport
from evenscore.offline.report.chart import shortened
from evenscore.offline.report.wording import group_name


def show_history(report: HistoryReport) -> None:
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
