"""What a comparison of alternatives says."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from evenscore.offline.checks.alternatives import Alternative, ComparisonFacts, Paired
from evenscore.offline.report import plots, prices
from evenscore.offline.report.base import Report
from evenscore.offline.report.bias import gaps_in_data, glossary, scope, selecting
from evenscore.offline.report.blocks import Block, Cell, Figure, Finding, Record, Row, Section, Table
from evenscore.offline.report.wording import (
    ESTIMATED,
    against,
    counted,
    fixed,
    interval_name,
    percent,
    quoted,
    series,
    signed,
    significant,
)


@dataclass(frozen=True, kw_only=True, repr=False)
class ComparisonReport(Report):
    """The findings of `compare`, its page and its JSON. The plots of bias are of the first candidate."""

    kind = "compare"
    comparison: ComparisonFacts

    @classmethod
    def of(cls, facts: ComparisonFacts) -> "ComparisonReport":
        return cls(
            title="Comparison of alternatives",
            headline=_headline(facts),
            findings=tuple(_findings(facts)),
            bias=facts.candidates[0].bias,
            comparison=facts,
        )

    def plot_candidates(self) -> "plots.Plot":
        """Plot each candidate's fairness and accuracy, with their intervals."""
        self._comparison(None)
        titles = {key: title for key, title in self.columns().items() if key != "bad_rate"}
        return plots.candidates(self.comparison.candidates, titles)

    def columns(self) -> dict[str, str]:
        """Give the headings of the figures that some candidate has, by their attributes' names."""
        candidates = self.comparison.candidates
        loss = next((each.bias.loss_name for each in candidates if each.bias.loss_name), "")
        names = {"impact_ratio": "Impact ratio", "premium_ratio": "Premium ratio", "rank_w1": "W1 of ranks"}
        names |= {"loss": loss[:1].upper() + loss[1:]} if self.bias.auc is None else {"auc": "AUC"}
        names |= {"bad_rate": "Bad rate"}
        return {key: name for key, name in names.items() if any(getattr(each, key) for each in candidates)}

    def terminal(self) -> Iterator[Block]:
        yield self._candidates_table()
        yield from (each for each in self.findings if each.text not in self.comparison.warnings)

    def opening(self) -> Iterator[Block]:
        yield scope(self.bias)
        yield self._candidates_table()
        yield from self.findings
        if self.bias.measured:
            note = "The dotted line is the first. Intervals may overlap where a difference is clear."
            yield Figure("Fairness and accuracy of each candidate", self.plot_candidates, note)

    def sections(self) -> Iterator[Section]:
        facts = self.comparison
        dominance = (
            "A candidate is dominated if another is at least as good on the ratio, on W1 of the ranks and "
            "on accuracy, and better on one of them. That judges each by its worst group, so look "
            "here for a group that loses. W1 has a difference only where two candidates share a scale."
        )
        tables = map(self._group_table, range(len(self.bias.measured)))
        yield Section("groups", "Each group", [dominance, *tables])
        changes = [
            prices.changes_table(each.bias, f"Under {quoted(each.name)}") for each in facts.candidates[1:]
        ]
        yield Section("prices", "Who pays more, and who less", [each for each in changes if each.rows])
        provenance = dict(facts.provenance)
        sources = [Record.of(origin, name) for name, origin in provenance.pop("candidates").items()]
        declared = Record.of(facts.declared, "As declared")
        yield Section("provenance", "What was run", [Record.of(provenance), *sources, declared])
        yield glossary(self.bias)

    def _candidates_table(self) -> Table:
        columns, bias = self.columns(), self.bias
        rows: list[Row] = [
            [each.name, *(_cell(key, getattr(each, key)) for key in columns)]
            for each in self.comparison.candidates
        ]
        note = f"Each approves {percent(bias.approval_rate)} of {bias.rows:,} rows."
        if bias.prices:
            note = "The premium ratio is a group's mean premium over its reference's."
        elif bias.shortlist:
            note = f"Each selects {selecting(bias)}."
        note += (
            f" Under a figure is its change from the first candidate's, with a {interval_name(bias.level)}."
        )
        return Table("", ["Candidate", *columns.values()], rows, note)

    def _group_table(self, place: int) -> Table:
        rows: list[Row] = []
        title, candidates = against(self.bias.measured[place]), self.comparison.candidates
        if self.bias.prices:
            keys = "premium_ratio", "rank_w1", "w1"
            for each in candidates:
                rows.append([each.name, *(_cell(key, getattr(each.groups[place], key)) for key in keys)])
            return Table(title, ["Candidate", "Premium ratio", "W1 of ranks", "W1"], rows)
        for each in candidates:
            own, changes = each.bias.measured[place], each.groups[place]
            figures = [_cell(key, getattr(changes, key)) for key in ("impact_ratio", "rank_w1", "w1")]
            if changed := changes.changed:
                figures.append(Cell(f"{changed.gained:,} / {changed.lost:,}"))
            rows.append([each.name, percent(own.group_approval), percent(own.reference_approval), *figures])
            if linear := own.linear:
                approved = percent(linear.group_approval), percent(linear.reference_approval)
                sizes = fixed(linear.impact_ratio, 3), fixed(linear.rank_w1, 4), fixed(linear.w1, 4)
                rows.append(["  linear estimate", *approved, *sizes])
        headers = ["Candidate", "Approved", "Reference approved", "Impact ratio", "W1 of ranks", "W1"]
        return Table(title, [*headers, "Gain / lose"], rows)

    def _facts(self) -> dict[str, Any]:
        return {"dominated": self.comparison.dominated, **msgspec.structs.asdict(self.comparison)}


def _cell(key: str, figure: Paired | None) -> Cell:
    """Write a figure, and its difference from the first candidate's with the interval of that."""
    if figure is None:
        return Cell(fixed(None))
    scale, decimals = (100, 2) if key == "bad_rate" else (1, 3 if key.endswith("ratio") else 4)
    value = percent(figure.value, 2) if key == "bad_rate" else fixed(figure.value, decimals)
    value = ESTIMATED * figure.estimated + value
    if not (change := figure.difference):
        return Cell(value, f"±{fixed(scale * (figure.high - figure.value), decimals)}" * figure.estimated)
    reach = fixed(scale * (change.high - change.value), decimals)
    return Cell(value, f"{signed(scale * change.value, decimals)}±{reach}")


def _headline(facts: ComparisonFacts) -> str:
    first, count = facts.candidates[0], len(facts.candidates)
    if not first.groups:
        return "Insufficient data: no group has enough rows for the candidates to be compared."
    if (unknown := first.bias.unknown_outcomes) and unknown.treatment == "withheld":
        return "Accuracy is withheld for lack of outcomes, so the candidates are compared on fairness alone."
    if not (first.auc or first.loss):
        return "Without outcomes, the candidates can be compared on fairness alone."
    unjudged = [
        quoted(each.name) for each in facts.candidates if not (each.impact_ratio or each.premium_ratio)
    ]
    if unjudged and not facts.dominated:
        return (
            f"Dominance cannot be judged for {series(unjudged, most=3)}: nobody in a reference group is "
            "approved, so there is no impact ratio."
        )
    if not facts.dominated:
        return f"None of the {count} candidates is dominated: each gives up something for what it gains."
    names = series([quoted(name) for name in facts.dominated], most=3)
    return f"Of {count} candidates, {names} {'is' if len(facts.dominated) == 1 else 'are'} dominated."


def _findings(facts: ComparisonFacts) -> Iterator[Finding]:
    first, *others = facts.candidates
    for each in facts.candidates:
        if each.dominated_by:
            rivals = series([quoted(name) for name in each.clearly_dominated_by or each.dominated_by], most=3)
            lead = (
                "ahead on one by more than noise" if each.clearly_dominated_by else "ahead only within noise"
            )
            yield Finding(f"{quoted(each.name)} is dominated by {rivals}: as fair, as accurate, and {lead}.")
    for each in others:
        if not each.dominated_by and (moves := list(_moves(first, each))):
            yield Finding(f"From {quoted(first.name)} to {quoted(each.name)}, {series(moves)}.")
    for each in others:
        if changed := each.changed:
            yield Finding(
                f"{quoted(each.name)} changes {counted(changed.gained + changed.lost, 'decision')}, or "
                f"{percent(changed.share.value)}: {changed.gained:,} gain approval, and "
                f"{changed.lost:,} lose it."
            )
        elif each.bias.prices and (change := each.bias.prices[0].change):
            yield Finding(f"Under {quoted(each.name)}, {prices.who_pays(change)}")
    yield from (Finding(text, caution=True) for text in facts.warnings)
    if any(each.from_probabilities for each in first.bias.measured):
        yield Finding(
            "Candidates are judged by the weighted estimate, which tends to understate every gap. "
            "The report gives each group's linear estimate too, which may overstate it."
        )
    yield from gaps_in_data(first.bias)
    if facts.unscored_rows:
        yield Finding(f"Left out because a candidate has no score: {counted(facts.unscored_rows, 'row')}.")


def _moves(first: Alternative, other: Alternative) -> Iterator[str]:
    figures = {"impact_ratio": "the impact ratio", "premium_ratio": "the premium ratio"}
    figures |= {"auc": "AUC"} if first.auc else {"loss": "the loss"}
    for key, name in figures.items():
        old, new = getattr(first, key), getattr(other, key)
        if old and new:
            noise = " (within noise)" * (new.difference.low <= 0 <= new.difference.high)
            was, now = (
                ESTIMATED * each.estimated + significant(each.value, 4 if key == "loss" else 3)
                for each in (old, new)
            )
            yield f"{name} goes from {was} to {now}{noise}"
