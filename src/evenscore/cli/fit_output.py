"""What ``fit`` and ``select`` show: progress, and then the model before and after."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import rich.progress
from rich import box
from rich.console import Console
from rich.table import Column, Table

from evenscore.cli.flags import TARGET_NOT_MET
from evenscore.core.bundle.bundle import check_destination
from evenscore.core.bundle.manifest import CHECKSUMS_FILE
from evenscore.core.models.model_files import PICKLE_FILE
from evenscore.offline.api.fit import Fit
from evenscore.offline.checks.frames import POINTS_FILE
from evenscore.offline.measure.results import GroupBias
from evenscore.offline.progress import Progress
from evenscore.offline.report.committee import tier_moves
from evenscore.offline.report.fit_findings import fit_cautions
from evenscore.offline.report.wording import series
from evenscore.offline.results.fit import FitFacts


def run_and_save(work: Callable[[Progress], Fit], out: Path) -> None:
    check_destination(out)
    with _progress() as progress:
        result = work(progress)
        kept = not result.target_met and (out / CHECKSUMS_FILE).exists()
        written = out.resolve().with_name(f"{out.resolve().name}-closest") if kept else out
        progress("Writing the bundle and its report", 0)
        result.bundle.save(written)
    show_fit(result.facts)
    if kept:
        click.echo(f"The target was missed, so the bundle in {out} is left as it was.", err=True)
    click.echo(f"Wrote {written}. Its report is {written / 'report.html'}.", err=True)
    if result.facts.validation.points:
        click.echo(f"Its points table is {written / POINTS_FILE}.", err=True)
    if not result.target_met:
        raise click.exceptions.Exit(TARGET_NOT_MET)
    permission = " --allow-pickle" * (out / PICKLE_FILE).exists()
    click.echo(f"Next: evenscore serve {shlex.quote(str(out))}{permission}", err=True)


def show_fit(facts: FitFacts) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(_table(facts))
    lines = [facts.selection.statement]
    if changed := [change.feature for change in facts.changes]:
        amplified = sorted((each for each in facts.changes if each.amplified), key=lambda each: -each.most)
        factors = [f"{change.feature} ×{change.most:.2f}" for change in amplified]
        lines.append(f"Adjusted: {series(changed, most=6)}.")
        lines.append(
            f"Amplified for some values: {series(factors, most=4)}." if factors else "Amplified: nothing."
        )
    if any(each.from_probabilities for each in facts.after.measured):
        lines.append("Figures are weighted by the group probabilities unless marked, and so is the target.")
    lines += [*tier_moves(facts.validation.business), facts.validation.tally(), *fit_cautions(facts)]
    if facts.igd:
        quiet = ["insufficient data", *["already met"] * (facts.igd.mode != "enforce")]
        lines += [f"IGD: {each.statement}" for each in facts.igd.outcomes if each.status not in quiet]
    console.print("\n".join(lines), soft_wrap=not console.is_terminal)


def _table(facts: FitFacts) -> Table:
    before, after = facts.before, facts.after
    figures = [Column(header, justify="right") for header in ("Before", "After", "Change")]
    table = Table(f"On {before.rows:,} held-out rows", *figures, box=box.SIMPLE_HEAD)

    def add(name: str, old: float | None, new: float | None, digits: int = 3) -> None:
        if old is not None and new is not None:
            change = f"{new / old - 1:+.1%}" if old else ""
            table.add_row(name, f"{old:,.{digits}f}", f"{new:,.{digits}f}", change)

    for old, new in zip(before.comparisons, after.comparisons, strict=True):
        name = f"{old.attribute}: {old.group} against {old.reference}"
        if isinstance(old, GroupBias) and isinstance(new, GroupBias):
            table.add_row(name, style="bold")
            add("  W1 bias", old.w1, new.w1, 4)
            if old.linear and new.linear:
                add("    by the linear estimate", old.linear.w1, new.linear.w1, 4)
            add("  W1 of the ranks", old.rank_w1, new.rank_w1, 4)
            add(f"  Impact ratio, approving {before.approval_rate:.0%}", old.impact_ratio, new.impact_ratio)
            if old.linear and new.linear:
                add("    by the linear estimate", old.linear.impact_ratio, new.linear.impact_ratio)
            if facts.selection.threshold is not None:
                add("  Impact ratio at the threshold", old.threshold_impact_ratio, new.threshold_impact_ratio)
        else:
            table.add_row(f"{name}: insufficient data")
    add("AUC", before.auc, after.auc, 4)
    add((before.loss_name or "").capitalize(), before.loss, after.loss, 4)
    if calibration := facts.validation.calibration:
        add("Calibration error", calibration.before.error, calibration.after.error, 4)
    book = facts.validation.business.scenarios["equal approval"][0]
    for name, amount in ("approved", book.amount_approved), ("lost", book.amount_lost):
        if amount:
            add(
                f"Amount {name}, approving {before.approval_rate:.0%}",
                amount.before.value,
                amount.after.value,
                0,
            )
    return table


@contextmanager
def _progress() -> Iterator[Progress]:
    """Show a bar on a terminal, and one line for each step anywhere else."""
    console = Console(stderr=True)
    columns = rich.progress.SpinnerColumn(), "{task.description}", rich.progress.BarColumn()
    with rich.progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, shown = bar.add_task("", total=1), set()

        def show(step: str, done: float) -> None:
            if not console.is_terminal and step not in shown:
                shown.add(step)
                click.echo(f"{step}…", err=True)
            bar.update(task, description=step, completed=min(done, 0.99))

        yield show
