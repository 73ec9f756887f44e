"""Showing a report and a fit's progress on the terminal. The words come from ``offline.report``."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import rich.progress
import rich.table
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from evenscore.cli.flags import TARGET_NOT_MET
from evenscore.core.bundle.bundle import check_destination
from evenscore.core.bundle.manifest import CHECKSUMS_FILE
from evenscore.core.models.model_files import PICKLE_FILE
from evenscore.offline.checks.frames import POINTS_FILE
from evenscore.offline.progress import Progress
from evenscore.offline.report.base import Report
from evenscore.offline.report.blocks import Cell, Finding, Table
from evenscore.offline.report.wording import printable

if TYPE_CHECKING:
    from evenscore.offline.api.fit import Fit


def deliver(report: Report, page: Path | None, facts: bytes | None) -> None:
    """Write the ``page`` if one is wanted, and print the JSON ``facts`` or else the summary."""
    if page:
        report.save(page)
    if facts:
        click.echo(facts)
    else:
        show(report)
    if page:
        click.echo(f"Wrote {page} and {page.with_suffix('.json')}.", err=True)


def show(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def say(text: str, style: str | None = None) -> None:
        if text:
            console.print(printable(text), style=style, soft_wrap=not console.is_terminal)

    say(report.headline, "bold")
    after_table = False
    for block in report.terminal():
        if isinstance(block, Table):
            if block.rows:
                console.print()
                say(block.title, "bold")
                console.print(_table(block))
                say(block.note, "dim")
                after_table = True
        elif isinstance(block, Finding | str):
            if after_table:
                console.print()
                after_table = False
            finding = Finding(block) if isinstance(block, str) else block
            say(finding.text, "yellow" if finding.caution else None)


def _table(block: Table) -> rich.table.Table:
    gap = 1 if len(block.headers) <= 5 else 0
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, gap))
    for place, header in enumerate(block.headers):
        table.add_column(
            printable(header), justify="left" if place < block.text_columns else "right", overflow="fold"
        )
    for row in block.rows:
        table.add_row(*map(_cell, row[: len(block.headers)]))
    return table


def _cell(entry: str | Cell) -> Text | Padding:
    cell = Cell(entry) if isinstance(entry, str) else entry
    text = Text(printable(cell.text.lstrip()), style="yellow" if cell.warning else "")
    if cell.small:
        text.append(f"\n{printable(cell.small)}", style="dim")
    indent = len(cell.text) - len(cell.text.lstrip())
    return Padding.indent(text, indent) if indent else text


def run_and_save(work: Callable[[Progress], "Fit"], out: Path) -> None:
    check_destination(out)
    with _progress() as progress:
        result = work(progress)
        usable = result.target_met and result.checks_passed
        kept = not usable and (out / CHECKSUMS_FILE).exists()
        written = out.resolve().with_name(f"{out.resolve().name}-closest") if kept else out
        progress("Writing the bundle and its report", 0)
        result.bundle.save(written)
    show(result.report)
    if kept:
        click.echo(f"The bundle in {out} is left as it was.", err=True)
    purpose = "" if usable else ", for review only"
    click.echo(f"Wrote {written}{purpose}. Its report is {written / 'report.html'}.", err=True)
    if not usable:
        raise click.exceptions.Exit(TARGET_NOT_MET)
    if result.facts.validation.points:
        click.echo(f"Its points table is {written / POINTS_FILE}.", err=True)
    permission = " --allow-pickle" * (out / PICKLE_FILE).exists()
    click.echo(f"Next: evenscore serve {shlex.quote(str(out))}{permission}", err=True)


@contextmanager
def _progress() -> Iterator[Progress]:
    """Show a bar on a terminal, and one line for each step anywhere else."""
    console = Console(stderr=True)
    columns = rich.progress.SpinnerColumn(), "{task.description}", rich.progress.BarColumn()
    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, shown = bar.add_task("", total=1), set()

        def update(step: str, done: float) -> None:
            if not console.is_terminal and step not in shown:
                shown.add(step)
                click.echo(f"{step}…", err=True)
            bar.update(task, description=step, completed=min(done, 0.99))

        yield update
