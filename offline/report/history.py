"""What the periods of a decision log say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from evenscore.core.bundle.gap_change import NO_BASELINE
from evenscore.core.errors import InputError
from evenscore.offline.history.figures import BundlePeriod, Coverage, Drift, HistoryFacts
from evenscore.offline.measure.periods import GroupPeriod
from evenscore.offline.report import plots
from evenscore.offline.report.base import Report, find_group
from evenscore.offline.report.bias import GLOSSARY
from evenscore.offline.report.blocks import Block, Cell, Figure, Finding, Record, Row, Section, Table
from evenscore.offline.report.periods import period_blocks, period_findings, period_plot, same_group
from evenscore.offline.report.plots import TimePanel
from evenscore.offline.report.wording import (
    FOUR_FIFTHS,
    NO_FIGURE,
    Format,
    against,
    bounded,
    counted,
    fixed,
    group_name,
    percent,
    quoted,
    score_format,
    series,
    significant,
)

DRIFT_LIMIT = 0.25
"""The population stability index at which the monitor alerts, too."""

_LEAST_COVERAGE = 0.8
_UNEVEN_COVERAGE = 0.1
_MOST_GROUPS = 8

_Measured = tuple[BundlePeriod, GroupPeriod]
_three = partial(fixed, decimals=3)


@dataclass(frozen=True, kw_only=True, repr=False)
class HistoryReport(Report):
    """The findings of `history`, its page and its JSON. The plots of distributions are of the last period."""

    kind = "history"
    history: HistoryFacts
    groups: tuple[GroupPeriod, ...]

    @classmethod
    def of(cls, facts: HistoryFacts) -> "HistoryReport":
        findings = [each for part in (_bias, _drift, _performance, _outcomes, _joins) for each in part(facts)]
        return cls(
            title=f"Decisions by {facts.period}",
            headline=_headline(facts),
            findings=tuple(sorted(findings, key=lambda each: not each.caution)),
            bias=facts.latest,
            history=facts,
            groups=tuple(_ranked_groups(facts)),
        )

    def plot_periods(self, group: str | None = None) -> "plots.Plot":
        """Plot a group's W1 and impact ratio in each period, with the baselines and limits."""
        if not self.groups:
            raise InputError("There is nothing to plot: no group has enough decisions to be measured.")
        lead = self.groups[0] if group is None else find_group(group, self.groups)
        return period_plot(self.history.periods, lead, self._bundles())

    def plot_drift(self) -> "plots.Plot":
        """Plot the drift of the score and of the drivers in each period."""
        periods = self.history.periods
        limit = {"A large shift": [DRIFT_LIMIT] * len(periods)}
        drivers = [_largest(one.driver_drift) for one in periods]
        scores = [one.score_drift and one.score_drift.psi for one in periods]
        return self._over_time(
            TimePanel("PSI of the score", scores, limit),
            TimePanel("PSI of the driver that moved most", [each and each.psi for each in drivers], limit),
        )

    def plot_performance(self) -> "plots.Plot":
        """Plot AUC, and the mean outcome against the mean score, in each period."""

        def each(name: str) -> list[Any]:
            return [getattr(one.performance, name, None) for one in self.history.periods]

        auc = [TimePanel("AUC", each("auc"), {"Baseline": each("baseline_auc")})] if any(each("auc")) else []
        levels = {"Baseline": [], "Mean score": each("mean_score")}
        return self._over_time(*auc, TimePanel("Mean outcome", each("mean_outcome"), levels))

    def summary(self) -> dict[str, list[str]]:
        """Give the table of the main figures by column, for the leading group. ``!`` marks a warning."""
        amount = score_format(*(one.bias for one in self.history.periods))
        rows = [self._summary(one, amount) for one in self.history.periods]
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return {name: cells for name, cells in columns.items() if set(cells) != {NO_FIGURE}}

    def terminal(self) -> Iterator[Block]:
        summary = self.summary()
        rows = [
            [Cell(text, warning=text.startswith("!")) for text in row]
            for row in zip(*summary.values(), strict=True)
        ]
        notes = [f"W1, Ranks and Impact are for {against(lead)}." for lead in self.groups[:1]]
        if any(cell.warning for row in rows for cell in row):
            notes.append("! marks a clear breach.")
        if any(one.shadow for one in self.history.periods):
            notes.append("* is shadow mode.")
        yield Table("", list(summary), rows, " ".join(notes), text_columns=2)
        yield from self.findings

    def opening(self) -> Iterator[Block]:
        yield f"{self.history.decisions:,} decisions from {self.history.provenance['days']}."
        yield from self.terminal()

    def sections(self) -> Iterator[Section]:
        yield Section("bias", "Bias and impact", list(self._bias_blocks()))
        if any(one.drifts for one in self.history.periods):
            yield Section("drift", "Drift", list(self._drift_blocks()))
        if self.history.periods[0].outcomes != "not given":
            yield Section("performance", "Performance and calibration", list(self._performance_blocks()))
        yield Section("coverage", "What was joined", list(self._join_tables()))
        yield Section("provenance", "What was run", [Record.of(self.history.provenance)])
        yield GLOSSARY

    def _summary(self, one: BundlePeriod, amount: Format) -> dict[str, str]:
        group = same_group(one, self.groups[0]) if self.groups else None
        drift, own = _largest(one.drifts), one.performance
        area = "young" if one.outcomes == "too young" else NO_FIGURE
        if own and own.auc:
            area = _marked(fixed(own.auc.value, 3), own.auc_fell)
        return {
            "Period": one.period,
            "Bundle": one.bundle[:6] + ("*" if one.shadow else ""),
            "Decisions": f"{one.decisions:,}",
            "Approved": percent(one.approved.value if one.approved else None),
            "W1": _marked(amount(group.w1.value), group.above_limit) if group and group.w1 else NO_FIGURE,
            "Limit": amount(group.limit if group else None),
            "Ranks": fixed(group.rank_w1 if group else None, 3),
            "Impact": fixed(group.impact_ratio.value if group and group.impact_ratio else None),
            "PSI": _marked(fixed(drift.psi.value), drift.psi.low > DRIFT_LIMIT) if drift else NO_FIGURE,
            "AUC": area,
        }

    def _bias_blocks(self) -> Iterator[Block]:
        if len(self.groups) > _MOST_GROUPS:
            yield f"These are the {_MOST_GROUPS} groups of most concern. The JSON has all {len(self.groups)}."
        for lead in self.groups[:_MOST_GROUPS]:
            yield from period_blocks(self.history.periods, lead, self._bundles())

    def _drift_blocks(self) -> Iterator[Block]:
        note = (
            "The population stability index is the distance from the fit's rows. Under 0.1 is read as stable."
        )
        yield Figure("Drift", self.plot_drift, note)
        rows: list[Row] = []
        for one in self.history.periods:
            driver = _largest(one.driver_drift)
            sizes = [drift.psi if drift else None for drift in (driver, one.score_drift)]
            cells = [bounded(psi, _three, psi is not None and psi.low > DRIFT_LIMIT) for psi in sizes]
            rows.append([driver.name if driver else NO_FIGURE, *cells])
        yield self._by_period(["The driver that moved most", "Its PSI", "PSI of the score"], rows)

    def _performance_blocks(self) -> Iterator[Block]:
        if any(one.performance for one in self.history.periods):
            note = "Outcomes that are too young or too few leave a gap."
            yield Figure("Scores against outcomes", self.plot_performance, note)
        rows: list[list[str | Cell]] = [[one.outcomes] for one in self.history.periods]
        for row, one in zip(rows, self.history.periods, strict=True):
            if own := one.performance:
                row += [f"{own.rows:,}", bounded(own.auc, _three, own.auc_fell), _three(own.baseline_auc)]
                row += [_three(own.mean_score), bounded(own.mean_outcome, _three)]
                row += [bounded(own.calibration_error, _three, own.calibration_worse)]
                row += [_three(own.baseline_calibration_error)]
        headers = ["Outcomes", "Rows", "AUC", "Baseline", "Mean score", "Mean outcome"]
        yield self._by_period([*headers, "Calibration error", "Baseline"], rows)

    def _join_tables(self) -> Iterator[Table]:
        def shares(own: Coverage) -> list[str]:
            return [percent(own.overall), percent(own.approved), percent(own.refused)]

        rows = [shares(one.group_coverage) + shares(one.label_coverage) for one in self.history.periods]
        parts = "of the approved", "of the refused"
        yield self._by_period(["Groups known", *parts, "Outcomes known", *parts], rows)
        counts = [
            [join.column, f"{join.matched:,}", f"{join.unmatched:,}", f"{join.revised:,}"]
            for join in self.history.joins
        ]
        yield Table(
            "", ["Late column", "Ids with a decision", "Ids without", "Ids with several values"], counts
        )

    def _by_period(self, headers: Sequence[str], rows: Sequence[Row]) -> Table:
        named = [
            [one.period, one.served_by, *row] for one, row in zip(self.history.periods, rows, strict=True)
        ]
        return Table("", ["Period", "Bundle", *headers], named, text_columns=2)

    def _over_time(self, *panels: TimePanel) -> "plots.Plot":
        periods = self.history.periods
        return plots.over_time([one.period for one in periods], self._bundles(), panels)

    def _bundles(self) -> list[str]:
        return [one.served_by for one in self.history.periods]

    def _facts(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self.history)


def _largest(drifts: Sequence[Drift]) -> Drift | None:
    return max(drifts, key=lambda each: each.psi.value, default=None)


def _marked(text: str, warning: bool) -> str:
    return f"!{text}" if warning else text


def _measured(facts: HistoryFacts) -> list[_Measured]:
    return [(one, group) for one in facts.periods for group in one.groups if group.w1]


def _ranked_groups(facts: HistoryFacts) -> list[GroupPeriod]:
    """List each group once: those that passed their limit first, and then by their mean W1."""
    own: dict[str, list[GroupPeriod]] = {}
    for _, group in _measured(facts):
        own.setdefault(group_name(group), []).append(group)

    def concern(found: list[GroupPeriod]) -> tuple[bool, float]:
        return any(each.above_limit for each in found), sum(map(_w1, found)) / len(found)

    return [found[0] for found in sorted(own.values(), key=concern, reverse=True)]


def _headline(facts: HistoryFacts) -> str:
    if not (found := _measured(facts)):
        cause = (
            "no group has enough decisions" if facts.latest.comparisons else "the decisions have no groups"
        )
        return f"Bias is not measured, because {cause}."
    if not (judged := [one for one, group in found if group.limit is not None]):
        one, group = max(found, key=lambda pair: _w1(pair[1]))
        return (
            f"The largest bias is a W1 of {significant(_w1(group), 3)}, for {_name(group)} in {one.period}."
        )
    of = counted(len(_names(judged)), facts.period)
    if above := [one for one, group in found if group.above_limit]:
        return f"Bias was above its limit in {len(_names(above))} of {of}."
    return f"No bias is clearly above its limit in the {of} measured."


def _bias(facts: HistoryFacts) -> Iterator[Finding]:
    found = _measured(facts)
    for place, lead in enumerate(_ranked_groups(facts)):
        own = [(one, group) for one, group in found if group_name(group) == group_name(lead)]
        if above := [(one, group) for one, group in own if group.above_limit]:
            one, worst = max(above, key=lambda pair: _w1(pair[1]))
            yield Finding(
                f"The W1 of {_name(lead)} is above its limit in {_when([each for each, _ in above])}. It "
                f"reaches {significant(_w1(worst), 3)}, where {one.bundle} has a baseline of "
                f"{significant(worst.baseline_w1, 3)} and a limit of {significant(worst.limit, 3)}.",
                caution=True,
            )
            yield from _cause(one, worst)
        elif not place:
            yield from period_findings(facts.periods, lead)
            yield from _cause(*own[-1])
        if low := [one for one, group in own if group.impact_ratio and group.impact_ratio.high < FOUR_FIFTHS]:
            yield Finding(f"The impact ratio of {_name(lead)} is under 0.80 in {_when(low)}.", caution=True)
    if near := [one for one, group in found if not group.above_limit and _w1(group) > (group.limit or 1e300)]:
        yield Finding(f"W1 is over a limit in {_when(near)}, but by no more than noise can explain.")
    if any(group.linear_w1 for _, group in found):
        yield Finding(
            "The groups are probabilities. The limits apply to the weighted estimate, which tends to "
            "understate a gap. The linear estimate, which may overstate it, is beside it."
        )
    if not facts.latest.comparisons:
        yield Finding("To measure bias, give a file with each id's group.")
    elif short := [one for one in facts.periods if not all(group.w1 for group in one.groups)]:
        yield Finding(f"Some group has too few decisions to be measured in {_when(short)}.")
    if unjudged := sorted({one.served_by for one, group in found if group.limit is None}):
        yield Finding(f"Some groups have no baseline or limit in {series(unjudged)}.")


def _cause(one: BundlePeriod, group: GroupPeriod) -> Iterator[Finding]:
    if group.gap_change:
        yield Finding(f"{one.period}: {group.gap_change.sentence(group.group)}")
    elif group.above_limit:
        yield Finding(NO_BASELINE)


def _drift(facts: HistoryFacts) -> Iterator[Finding]:
    moved: dict[str, list[tuple[BundlePeriod, float]]] = {}
    for one in facts.periods:
        for drift in filter(lambda drift: drift.psi.low > DRIFT_LIMIT, one.drifts):
            name = "The score" if drift is one.score_drift else quoted(drift.name)
            moved.setdefault(name, []).append((one, drift.psi.value))
    for name, own in moved.items():
        yield Finding(
            f"{name} has drifted from the fit's rows in {_when([one for one, _ in own])}: its PSI reaches "
            f"{fixed(max(size for _, size in own))}, where {DRIFT_LIMIT} is a large shift.",
            caution=True,
        )
    if not moved and any(one.drifts for one in facts.periods):
        yield Finding(f"Neither the score nor a driver has clearly drifted beyond a PSI of {DRIFT_LIMIT}.")


def _performance(facts: HistoryFacts) -> Iterator[Finding]:
    known = [(one, one.performance) for one in facts.periods if one.performance]
    if fell := [(one, own.auc.value, own.baseline_auc) for one, own in known if own.auc and own.auc_fell]:
        _, lowest, baseline = min(fell, key=lambda each: each[1])
        yield Finding(
            f"AUC is below its baseline in {_when([each[0] for each in fell])}, down to {fixed(lowest, 3)} "
            f"from {fixed(baseline, 3)}.",
            caution=True,
        )
    if worse := [(one, own) for one, own in known if own.calibration_worse]:
        one, own = worse[-1]
        yield Finding(
            f"Calibration is worse than its baseline in {_when([one for one, _ in worse])}. In {one.period} "
            f"the mean score is {significant(own.mean_score, 3)}, and the mean outcome "
            f"{significant(own.mean_outcome.value, 3)}.",
            caution=True,
        )
    judged = {
        "AUC": any(own.auc and own.baseline_auc for _, own in known) and not fell,
        "calibration": any(own.baseline_calibration_error is not None for _, own in known) and not worse,
    }
    if held := [name for name, holds in judged.items() if holds]:
        yield Finding(
            f"Where outcomes are known, no period is clearly below its baseline in {' or '.join(held)}."
        )


def _outcomes(facts: HistoryFacts) -> Iterator[Finding]:
    def having(status: str) -> list[BundlePeriod]:
        return [one for one in facts.periods if one.outcomes == status]

    if young := having("too young"):
        cause = (
            "far fewer are known than for earlier decisions"
            if facts.maturity is None
            else f"some decisions are under {counted(facts.maturity, 'day')} old"
        )
        yield Finding(f"The outcomes of {_when(young)} are too young to measure: {cause}.", caution=True)
    if partial := having("approved only"):
        yield Finding(
            f"In {_when(partial)}, outcomes are known only or mostly for the approved. The figures say "
            "nothing of the refused. AUC is lower on such rows, so it is not compared with the baseline.",
            caution=True,
        )
    if few := having("insufficient data"):
        yield Finding(f"There are too few outcomes to measure in {_when(few)}.")
    if facts.maturity is None and facts.periods[-1].performance:
        yield Finding(
            "Every outcome is taken as final. If recent ones may still change, give their maturity."
        )


def _joins(facts: HistoryFacts) -> Iterator[Finding]:

    known = [(one, one.group_coverage) for one in facts.periods if one.groups]
    if thin := [one for one, own in known if own.overall < _LEAST_COVERAGE]:
        yield Finding(
            f"Groups are known for under {percent(_LEAST_COVERAGE, 0)} of the decisions in {_when(thin)}. "
            "The figures describe those decisions alone.",
            caution=True,
        )
    gaps = [
        (one, own.approved - own.refused)
        for one, own in known
        if own.approved is not None and own.refused is not None
    ]
    if uneven := [one for one, gap in gaps if abs(gap) > _UNEVEN_COVERAGE]:
        yield Finding(
            f"In {_when(uneven)}, whether a group is known depends on the decision, which distorts W1 and "
            "the impact ratio.",
            caution=True,
        )
    for join in filter(lambda join: join.revised, facts.joins):
        yield Finding(
            f"{quoted(join.column)} differs within {counted(join.revised, 'id')}. The last value counts."
        )
    if facts.repeated_decisions:
        yield Finding(
            f"Left out: {counted(facts.repeated_decisions, 'decision')} whose id the same bundle decided "
            f"again in the same {facts.period}."
        )
    if facts.decisions_without_id and facts.joins:
        yield Finding(f"{counted(facts.decisions_without_id, 'decision')} had no id, and cannot be joined.")


def _w1(group: GroupPeriod) -> float:
    return group.w1.value if group.w1 else 0.0


def _name(group: GroupPeriod) -> str:
    return quoted(group_name(group))


def _names(periods: Sequence[BundlePeriod]) -> list[str]:
    return list(dict.fromkeys(one.period for one in periods))


def _when(periods: Sequence[BundlePeriod]) -> str:
    return series(_names(periods), most=4)
