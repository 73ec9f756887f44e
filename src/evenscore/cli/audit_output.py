"""What ``audit`` shows: the finding in words, and then the figures."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from evenscore.core.bundle.manifest import CHECKSUMS_FILE
from evenscore.core.errors import InputError
from evenscore.core.metrics.linear import LinearBias
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.measure.periods import PeriodBias
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData, SegmentBias
from evenscore.offline.measure.selection_rates import SelectionRates
from evenscore.offline.report.findings import audit_findings, audit_headline, leading_comparison
from evenscore.offline.report.period_findings import over_time
from evenscore.offline.report.selection_findings import count_name, rate_name
from evenscore.offline.report.wording import fixed, group_name, percent, score_format, significant

if TYPE_CHECKING:
    from evenscore.offline.igd import Probe

_MOST_FEATURES = 10
_MOST_PAIRS = 3
_METHODS = {
    "pdp": "partial dependence",
    "individual": "individual bias explanations",
    "shapley": "Shapley values",
    "bias-game": "the bias game",
}


def check_report_path(report: Path, *, inputs: Iterable[object]) -> None:
    """Refuse, before the work is done, a report that would replace something other than a report."""
    if report.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--report is {report}. Give a name that ends in .html; the JSON is written beside it."
        )
    read = {Path(source).resolve() for source in inputs if isinstance(source, str | Path)}
    for written in (report, report.with_suffix(".json")):
        if written.resolve() in read:
            raise InputError(f"--report would replace {written}, which the audit reads. Choose another name.")
        if written.exists() and written.with_name(CHECKSUMS_FILE).exists():
            raise InputError(f"--report would replace {written}, and damage its bundle. Write it elsewhere.")


def check_csv_path(csv: Path, data: Path | None, *, against_highest: bool) -> None:
    if not against_highest:
        raise InputError("--csv writes the table of --against-highest. Give both, or use --json.")
    if csv.suffix.lower() != ".csv":
        raise InputError(f"--csv is {csv}. Give a name that ends in .csv.")
    if data and csv.resolve() == data.resolve():
        raise InputError(f"--csv would replace {csv}, which the audit reads. Choose another name.")


def show_audit(audit: AuditFacts) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(_printable(audit_headline(audit)), style="bold")
    for finding in audit_findings(audit):
        console.print(_printable(finding.text), style="yellow" if finding.caution else None)
    for section in _sections(audit):
        console.print()
        console.print(section)


def _sections(audit: AuditFacts) -> Iterator[RenderableType]:
    if audit.has_references:
        yield from _against_references(audit)
    if rates := audit.selection_rates:
        yield _selection_rates(rates)
    if audit.periods and (lead := leading_comparison(audit.bias)):
        yield periods_table(audit.periods, lead)


def _against_references(audit: AuditFacts) -> Iterator[RenderableType]:
    reports = {"": audit.bias} | (
        {" before the bundle's correction": audit.original} if audit.original else {}
    )
    for when, bias in reports.items():
        yield _bias(bias, when)
        if bias.measured:
            yield _companions(bias)
    if (lead := leading_comparison(audit.bias)) and audit.predictors:
        yield _drivers(audit, lead) if audit.explanations else _predictors(audit, lead)
    if (search := max(audit.probe or (), key=lambda search: search.found, default=None)) and search.pairs:
        yield _pairs(search)


def _bias(bias: BiasReport, when: str) -> RenderableType:
    amount = score_format(bias)

    def figures(part: GroupBias | SegmentBias | LinearBias) -> list[str]:
        interval = f"{amount(part.low)} to {amount(part.high)}"
        return [amount(part.w1), interval, *map(amount, (part.noise, part.positive, part.negative))]

    rows = []
    notes = ["Positive bias favours the reference group. Noise is the W1 that equal groups would show."]
    for (attribute, reference), comparisons in groupby(
        bias.comparisons, lambda c: (c.attribute, c.reference)
    ):
        for place, comparison in enumerate(comparisons):
            if place == 0:
                rows.append([f"{attribute}: {reference}", f"{comparison.reference_rows:,}", "", "reference"])
            named = [f"  {comparison.group}", f"{comparison.group_rows:,}"]
            if isinstance(comparison, InsufficientData):
                rows.append([*named, "", "insufficient data"])
                notes += [] if comparison.reason in notes else [comparison.reason]
            else:
                rows.append(named + figures(comparison))
                rows += [["    linear", "", *figures(comparison.linear)]] if comparison.linear else []
                rows += [[f"    {part.name}", "", *figures(part)] for part in comparison.segments]
    headers = ["Group", "Rows", "W1", f"{100 * bias.level:g}% interval", "Noise", "Positive", "Negative"]
    return _table(f"Bias{when}", headers, rows, notes)


def _companions(bias: BiasReport) -> RenderableType:
    rows = [
        [
            name,
            fixed(each.rank_w1, 3),
            f"{percent(each.group_approval)} / {percent(each.reference_approval)}",
            fixed(each.impact_ratio),
            fixed(own.standardized_mean_difference) if each is own else "",
        ]
        for own in bias.measured
        for name, each in ((group_name(own), own), ("  linear", own.linear))
        if each
    ]
    notes = [
        f"Approved is the group's rate / the reference's, at {percent(bias.approval_rate)} overall. "
        "SMD is the standardised mean difference."
    ]
    if bias.auc is not None:
        notes.append(f"AUC: {fixed(bias.auc, 4)}")
    if bias.loss_name:
        notes.append(f"{bias.loss_name.capitalize()}: {significant(bias.loss)}")
    headers = ["Group", "W1 of ranks", "Approved", "Impact ratio", "SMD"]
    return _table("Measures that do not fall when scores merely bunch together", headers, rows, notes)


def _selection_rates(rates: SelectionRates) -> RenderableType:
    rows = []
    for each in rates.attributes:
        rows.append([each.attribute])
        rows += [
            [
                f"  {one.category}",
                f"{one.people:,}",
                fixed(one.selected, 0),
                percent(one.rate),
                fixed(one.impact_ratio, 3),
            ]
            for one in each.categories
        ]
        rows.append(["  Unknown", f"{each.unknown:,}"])
    small = any(one.small for each in rates.attributes for one in each.categories)
    notes = [f"A category with under {100 * rates.min_share:g}% of the people has no ratio."] if small else []
    headers = ["Category", "People", count_name(rates).capitalize(), "Rate", "Impact ratio"]
    return _table(f"Each category's {rate_name(rates)} against the highest", headers, rows, notes)


def periods_table(periods: Sequence[PeriodBias], lead: GroupBias) -> RenderableType:
    """Show one comparison in each period."""
    series = over_time(periods, lead)
    amount = score_format(max(periods, key=lambda one: one.bias.worst.w1 if one.bias.worst else 0).bias)

    def figures(each: GroupBias | LinearBias) -> list[str]:
        return [
            amount(each.w1),
            f"{amount(each.low)} to {amount(each.high)}",
            fixed(each.rank_w1, 3),
            fixed(each.impact_ratio),
        ]

    rows, has_auc = [], any(one.bias.auc is not None for one in periods)
    for one, each in series:
        measured = figures(each) + [fixed(one.bias.auc, 3)] * has_auc if each else ["", "insufficient data"]
        rows.append([one.period, f"{one.bias.rows:,}", *measured])
        rows += [["  linear", "", *figures(each.linear)]] if each and each.linear else []
    interval = f"{100 * periods[0].bias.level:g}% interval"
    headers = ["Period", "Rows", "W1", interval, "W1 of ranks", "Impact ratio"] + ["AUC"] * has_auc
    return _table(f"{group_name(lead)}, against {lead.reference}, over time", headers, rows)


def _drivers(audit: AuditFacts, lead: GroupBias) -> RenderableType:
    amount = score_format(audit.bias)
    explanation = next(each for each in audit.explanations if group_name(each) == group_name(lead))
    separations = {
        each.feature: each.separation for each in audit.predictors if group_name(each) == group_name(lead)
    }
    drivers = {driver.column for driver in audit.drivers}
    features = [each for each in explanation.features if each.column in drivers]
    rows = [
        [
            each.feature,
            amount(each.positive),
            amount(each.negative),
            amount(each.net) + (f" ± {amount(each.error)}" if each.error else ""),
            fixed(separations[each.feature]),
        ]
        for each in features[:_MOST_FEATURES]
    ]
    title = f"Drivers for {group_name(lead)}, by {_METHODS[explanation.method]}"
    return _table(
        title, ["Feature", "Positive", "Negative", "Net", "Separation"], rows, _notes(audit, features)
    )


def _predictors(audit: AuditFacts, lead: GroupBias) -> RenderableType:
    features = [each for each in audit.predictors if group_name(each) == group_name(lead)]
    rows = [
        [each.feature, significant(each.w1), fixed(each.standardized_w1), fixed(each.separation)]
        for each in features[:_MOST_FEATURES]
    ]
    headers = ["Feature", "W1", "In standard deviations", "Separation"]
    return _table(f"Features of {group_name(lead)}", headers, rows, _notes(audit, features))


def _pairs(search: "Probe") -> RenderableType:
    def shown(value: float | str | None) -> str:
        return f"{value:,.6g}" if isinstance(value, float) else value or "missing"

    rows = [
        [
            ", ".join(
                f"{name}: {shown(pair.row[name])} → {shown(new)}" for name, new in pair.changes.items()
            ),
            significant(pair.score),
            significant(pair.counterfactual_score),
        ]
        for pair in search.pairs[:_MOST_PAIRS]
    ]
    title = f"Changes that reverse a decision, for {group_name(search)}"
    return _table(title, ["Change", "Score", "New score"], rows, ["--json and --report have more, in full."])


def _notes(audit: AuditFacts, features: Sequence[object]) -> Iterator[str]:
    yield "Separation, from 0 to 1, is how well the feature alone tells the groups apart."
    if len(features) > _MOST_FEATURES or len(audit.bias.measured) > 1:
        yield "--json and --report have every feature and group."


def _table(
    title: str, headers: Sequence[str], rows: Iterable[Sequence[str]], notes: Iterable[str] = ()
) -> RenderableType:
    figures = [Column(header, justify="right", no_wrap=True) for header in headers[1:]]
    first = Column(headers[0], overflow="fold")
    table = Table(
        first, *figures, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for name, *cells in rows:
        table.add_row(Padding.indent(_printable(name.lstrip()), len(name) - len(name.lstrip())), *cells)
    return Group(Text(_printable(title), style="bold"), table, *(Text(note, style="dim") for note in notes))


def _printable(text: str) -> str:
    """Keep line breaks and escape codes in users' text from acting on the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
