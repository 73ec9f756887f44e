"""The report of a comparison of alternatives."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.offline.checks.alternatives import Alternative, ComparisonFacts, Paired
from evenscore.offline.report.chart import (
    ACROSS,
    AFTER,
    BEFORE,
    GREEN,
    GREY,
    GUIDE,
    Axis,
    Chart,
    Line,
    Mark,
    Pen,
    Subplot,
    named_rows,
    spans,
)
from evenscore.offline.report.committee import signed
from evenscore.offline.report.findings import Finding, gaps_in_data
from evenscore.offline.report.reports import Report
from evenscore.offline.report.wording import counted, fixed, percent, quoted, series, significant

if TYPE_CHECKING:
    from evenscore.offline.report.canvas import Plot


@dataclass(frozen=True, kw_only=True, repr=False)
class ComparisonReport(Report):
    """The findings of `compare`, its page and its JSON. The plots of bias are of the first candidate."""

    kind = "compare"
    comparison: ComparisonFacts

    @classmethod
    def of(cls, facts: ComparisonFacts) -> "ComparisonReport":
        return cls(
            headline=_headline(facts),
            findings=tuple(_findings(facts)),
            bias=facts.candidates[0].bias,
            original=None,
            explanations=(),
            comparison=facts,
        )

    def plot_candidates(self) -> "Plot":
        """Plot each candidate's fairness and accuracy, with their intervals."""
        return self._plot(self._candidates_chart())

    def columns(self) -> dict[str, str]:
        """Give the headings of the figures that some candidate has, by their attributes' names."""
        candidates = self.comparison.candidates
        loss = next((each.bias.loss_name for each in candidates if each.bias.loss_name), "")
        names = {"impact_ratio": "Impact ratio", "rank_w1": "W1 of ranks", "auc": "AUC"}
        names |= {"loss": loss.capitalize(), "bad_rate": "Bad rate"}
        return {key: name for key, name in names.items() if any(getattr(each, key) for each in candidates)}

    @staticmethod
    def cell(key: str, figure: Paired | None) -> tuple[str, str]:
        """Write a figure, and its difference from the first candidate's with the interval of that."""
        if figure is None:
            return fixed(None), ""
        scale, decimals = (100, 2) if key == "bad_rate" else (1, 3 if key == "impact_ratio" else 4)
        value = percent(figure.value, 2) if key == "bad_rate" else fixed(figure.value, decimals)
        if not (change := figure.difference):
            return value, ""
        reach = fixed(scale * (change.high - change.value), decimals)
        return value, f"{signed(scale * change.value, decimals)} ± {reach}"

    def _candidates_chart(self) -> Chart:
        self._comparison(None)
        candidates, columns = self.comparison.candidates, self.columns()
        subplots: list[Subplot] = []
        for key in [key for key in columns if key != "bad_rate"][:3]:
            first = getattr(candidates[0], key)
            marks: list[Mark] = [Line(first.value, ACROSS, replace(GUIDE, dashes="dotted"))] if first else []
            for place, each in enumerate(candidates):
                if figure := getattr(each, key):
                    marks.append(
                        spans([place], [figure.low], [figure.high], Pen(GREY if each.dominated_by else GREEN))
                    )
                    marks.append(Line([figure.value], [place], BEFORE if each.dominated_by else AFTER))
            better = {
                "impact_ratio": "Nearer 1 is fairer",
                "rank_w1": "Lower is fairer",
                "auc": "Higher is better",
            }
            names = named_rows(["" if subplots else each.name for each in candidates], 24)
            subplots.append(Subplot(columns[key], marks, Axis(better.get(key, "Lower is better")), names))
        legend = {"Not dominated": AFTER, "Dominated": BEFORE} if self.comparison.dominated else {}
        return Chart(1.1 + 0.26 * len(candidates), subplots, legend, columns=3)

    def _facts(self) -> dict[str, Any]:
        return {"dominated": self.comparison.dominated, **msgspec.structs.asdict(self.comparison)}


def _headline(facts: ComparisonFacts) -> str:
    first, count = facts.candidates[0], len(facts.candidates)
    if not first.groups:
        return "Insufficient data: no group has enough rows for the candidates to be compared."
    if not (first.auc or first.loss):
        return "Without outcomes, the candidates can be compared on fairness alone."
    unjudged = [quoted(each.name) for each in facts.candidates if each.impact_ratio is None]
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
    figures = (
        {"impact_ratio": "the impact ratio", "auc": "AUC"}
        if first.auc
        else {"impact_ratio": "the impact ratio", "loss": "the loss"}
    )
    for key, name in figures.items():
        old, new = getattr(first, key), getattr(other, key)
        if old and new:
            noise = " (within noise)" * (new.difference.low <= 0 <= new.difference.high)
            yield f"{name} goes from {significant(old.value, 3)} to {significant(new.value, 3)}{noise}"
