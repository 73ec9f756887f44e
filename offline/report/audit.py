"""What an audit says."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.checks.business import Tiers
from evenscore.offline.measure.results import BiasReport, GroupBias
from evenscore.offline.report import bias as words
from evenscore.offline.report import correction, prices
from evenscore.offline.report.base import Report
from evenscore.offline.report.bias import leading_comparison, ranked
from evenscore.offline.report.blocks import Block, Cell, Finding, Record, Row, Section, Table
from evenscore.offline.report.periods import period_blocks, period_findings, period_table
from evenscore.offline.report.selection_rates import (
    selection_findings,
    selection_headline,
    selection_section,
    selection_tables,
)
from evenscore.offline.report.wording import (
    FOUR_FIFTHS,
    bounded,
    fixed,
    group_name,
    interval_name,
    percent,
    quoted,
    score_format,
    significant,
)

if TYPE_CHECKING:
    from evenscore.offline.igd import Probe

_ONE_SIDED = 0.8
"""The share of W1 that must favour one group for a headline to say that the scores do."""
_MOST_PROBES = 3
_MOST_PAIRS = 3
_MOST_FEATURES = 10


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditReport(Report):
    kind = "audit"
    audit: AuditFacts

    @classmethod
    def of(cls, audit: AuditFacts) -> "AuditReport":
        return cls(
            title="Bias audit" if audit.has_references else "Impact ratios",
            headline=audit_headline(audit),
            findings=(*(Finding(text, caution=True) for text in audit.warnings), *_findings(audit)),
            bias=audit.bias,
            original=audit.original,
            explanations=audit.explanations,
            audit=audit,
        )

    def terminal(self) -> Iterator[Block]:
        audit, lead = self.audit, leading_comparison(self.bias)
        yield from (each for each in self.findings if each.text not in audit.warnings)
        if audit.has_references:
            yield from self._bias_tables()
            if lead and audit.predictors:
                yield _features_table(audit, lead)
            yield from map(_pairs_table, _probes(audit)[:1])
        else:
            yield from _tier_tables(audit.tiers, self.bias)
        if audit.selection_rates:
            yield from selection_tables(audit.selection_rates)
        if audit.periods and lead:
            yield period_table(audit.periods, lead)

    def opening(self) -> Iterator[Block]:
        if self.audit.has_references:
            yield words.scope(self.bias)
        if self.bias.prices:
            yield prices.changes_table(self.bias) if self.original else prices.prices_table(self.bias)
        elif self.audit.validation and self.original:
            yield correction.groups_table(self.audit.validation, self.original, self.bias)
        yield from self.findings
        if self.audit.has_references and self.bias.measured:
            yield words.overview_figure(self.bias, self.original)

    def sections(self) -> Iterator[Section]:
        audit, featured = self.audit, words.featured(self.original or self.bias)
        if audit.has_references:
            yield Section("bias", "How large the bias is", list(self._bias_tables()))
            yield Section("distributions", "How the scores differ", self._score_figures(featured))
        else:
            yield Section("tiers", "Tiers", list(_tier_tables(audit.tiers, self.bias)))
        if audit.validation:
            yield Section("checks", "The checks", list(correction.check_tables(audit.validation)))
            yield from correction.sections(audit.validation, self.bias)
        if audit.selection_rates:
            yield selection_section(audit.selection_rates)
        if audit.periods:
            blocks = [block for each in featured for block in period_blocks(audit.periods, each)]
            yield Section("periods", "Over time", blocks)
        if audit.has_references:
            yield Section("drivers", "Which features carry the bias", list(self._drivers(featured)))
            yield Section("individual", "Individual fairness", list(_probe_blocks(_probes(audit))))
        declared = Record.of(audit.declared, "As declared")
        yield Section("provenance", "What was run", [Record.of(audit.provenance), declared])
        if audit.has_references:
            yield words.glossary(self.bias)

    def _bias_tables(self) -> Iterator[Table]:
        yield words.bias_table(self.bias)
        yield words.approvals_table(self.bias)
        yield from _tier_tables(self.audit.tiers, self.bias)
        yield prices.changes_table(self.bias)
        if self.original:
            yield words.bias_table(self.original, "Bias before the bundle's correction")
            yield words.approvals_table(self.original)
            yield from _tier_tables(self.audit.original_tiers, self.bias)

    def _drivers(self, featured: Sequence[GroupBias]) -> Iterator[Block]:
        yield from words.driver_figures(
            words.featured_explanations(self.original or self.bias, self.explanations)
        )
        if featured and self.audit.predictors:
            yield _features_table(self.audit, featured[0])

    def _facts(self) -> dict[str, Any]:
        return self.audit.to_dict()


def audit_headline(audit: AuditFacts) -> str:
    if audit.selection_rates and not audit.has_references:
        return selection_headline(audit.selection_rates)
    lead = leading_comparison(audit.bias)
    if lead is None:
        return "Insufficient data: no group has enough rows for its bias to be measured."
    if audit.bias.shortlist:  # A ranking's scores may mean nothing from one vacancy to the next.
        if not lead.approvals_differ:
            return "The shortlists show no gap between the groups beyond what chance can explain."
        is_behind = lead.group_approval < lead.reference_approval
        ahead, behind = (lead.reference, lead.group) if is_behind else (lead.group, lead.reference)
        return f"The shortlists favour {quoted(ahead)} over {quoted(behind)}."
    if not lead.significant:
        return "No bias was found beyond what sampling noise can explain."
    group, reference = quoted(lead.group), quoted(lead.reference)
    size, price = lead.linear or lead, prices.price_of(audit.bias, lead)
    if max(size.positive, size.negative) < _ONE_SIDED * size.w1:
        return f"The scores of {group} and {reference} differ, in both directions."
    if price and price.ratio:
        how = "By the weighted estimate" if lead.from_probabilities else "On average"
        return f"{how}, {group} pays {prices.more_or_less(price.ratio.value)} than {reference}."
    ahead, behind = (reference, group) if size.net > 0 else (group, reference)
    return f"The {_audited(audit)} favour {ahead} over {behind}."


def _audited(audit: AuditFacts) -> str:
    return "decisions" if "decision" in audit.provenance else "scores"


def _findings(audit: AuditFacts) -> Iterator[Finding]:
    if audit.has_references:
        yield from _against_references(audit)
    else:
        yield from _tier_findings(audit.tiers)
    if audit.validation:
        yield Finding(audit.validation.tally())
        yield from correction.waivers(audit.validation)
        yield from (Finding(text, caution=True) for text in audit.validation.cautions())
    if audit.selection_rates:
        yield from selection_findings(audit.selection_rates)
    if audit.periods and (lead := leading_comparison(audit.bias)):
        yield from period_findings(audit.periods, lead)


def _against_references(audit: AuditFacts) -> Iterator[Finding]:
    bias, decisions = audit.bias, _audited(audit) == "decisions"
    if lead := leading_comparison(bias):
        yield words.size_of_bias(lead, bias, decisions=decisions)
        yield words.approval_rates(lead, bias, decisions=decisions)
        yield from words.two_estimates(bias)
        if others := [each for each in ranked(bias) if each.significant and each is not lead]:
            yield Finding(f"The {_audited(audit)} also differ beyond noise for {words.names(others)}.")
        if bias.prices:
            yield from prices.price_changes(bias, lead)
        else:
            yield from words.outside_four_fifths([each for each in bias.measured if each is not lead])
            yield from _tier_findings(audit.tiers)
        if audit.original and audit.original.worst and bias.worst:
            amount = score_format(bias)
            yield Finding(
                f"These are a bundle's scores. The largest W1 is {amount(audit.original.worst.w1)} "
                f"before its correction, and {amount(bias.worst.w1)} after it."
            )
        if lead.significant:
            yield from words.causes(lead, audit.explanations)
    for search in _probes(audit)[:_MOST_PROBES]:
        yield Finding(search.statement, caution=search.found > 0)
    yield from words.gaps_in_data(bias)
    if audit.sampled_rows:
        sampled = "checks and the costs" if audit.validation else "prices and the loss"
        yield Finding(
            f"Bias is measured on all rows, and the {sampled} on a sample of {audit.sampled_rows:,}."
        )


def _tier_findings(tiers: Tiers | None) -> Iterator[Finding]:
    if tiers is None:
        return
    if max(tiers.groups[0].shares) > 1 - 1e-9:
        yield Finding("Every score falls in one tier. Give --tiers in the units of the score.", caution=True)
    ratios = [
        (ratio, group.name, cut_off)
        for group in tiers.groups
        for ratio, cut_off in zip(group.impact_ratios, tiers.cut_offs, strict=False)
        if ratio
    ]
    for ratio, name, cut_off in sorted(ratios, key=lambda each: (each[0].high >= 1, each[0].value))[:1]:
        yield Finding(
            f"Among the tiers, {quoted(name)} fares worst at the cut-off of {cut_off:g}, with an impact "
            f"ratio of {fixed(ratio.value)} ({fixed(ratio.low)} to {fixed(ratio.high)}).",
            caution=ratio.value < FOUR_FIFTHS and ratio.high < 1,
        )


def _tier_tables(tiers: Tiers | None, bias: BiasReport) -> Iterator[Table]:
    def cell(ratio: Estimate | None) -> Cell:
        return bounded(ratio, fixed, ratio is not None and ratio.value < FOUR_FIFTHS)

    if tiers:
        shares = [[each.name, *map(percent, each.shares)] for each in tiers.groups]
        yield Table("Each group's share of each tier, from the best", ["Group", *tiers.names], shares)
    if tiers and not bias.prices:
        yield Table(
            "The impact ratio at each cut-off",
            ["Group", *(f"{each:g}" for each in tiers.cut_offs)],
            [[each.name, *map(cell, each.impact_ratios)] for each in tiers.groups if each.impact_ratios],
            f"It compares the shares that pass the cut-off, with a {interval_name(bias.level)}.",
        )


def _features_table(audit: AuditFacts, lead: GroupBias) -> Table:
    """List the drivers of a group's bias or, without a model, the features in which it differs most."""
    name, amount = group_name(lead), score_format(audit.bias)
    predictors = {each.feature: each for each in audit.predictors if group_name(each) == name}
    note = "Separation, from 0 to 1, is how well the feature alone tells the groups apart."
    if len(predictors) > _MOST_FEATURES or len(audit.bias.measured) > 1:
        note += " The JSON has every feature and group."
    rows: list[Row] = []
    if not audit.explanations:
        for one in list(predictors.values())[:_MOST_FEATURES]:
            rows.append([one.feature, significant(one.w1), fixed(one.standardized_w1), fixed(one.separation)])
        return Table(
            f"Features of {name}", ["Feature", "W1", "In standard deviations", "Separation"], rows, note
        )
    explanation = next(each for each in audit.explanations if group_name(each) == name)
    drivers = {driver.column for driver in audit.drivers}
    for each in [each for each in explanation.features if each.column in drivers][:_MOST_FEATURES]:
        net = amount(each.net) + (f" ± {amount(each.error)}" if each.error else "")
        separation = fixed(predictors[each.feature].separation)
        rows.append([each.feature, amount(each.positive), amount(each.negative), net, separation])
    title = f"Drivers for {name}, by {words.EXPLAINERS[explanation.method]}"
    return Table(title, ["Feature", "Positive", "Negative", "Net", "Separation"], rows, note)


def _probes(audit: AuditFacts) -> list["Probe"]:
    return sorted(audit.probe or (), key=lambda search: -search.found)


def _probe_blocks(probes: Sequence["Probe"]) -> Iterator[Block]:
    if probes:
        yield correction.individual_bias([each.counterfactual for each in probes])
    for each in probes:
        yield each.statement
        yield _pairs_table(each)


def _pairs_table(search: "Probe") -> Table:
    def shown(value: float | str | None) -> str:
        return f"{value:,.6g}" if isinstance(value, float) else value or "missing"

    rows: list[Row] = []
    for pair in search.pairs[:_MOST_PAIRS]:
        changes = [f"{name}: {shown(pair.row[name])} → {shown(new)}" for name, new in pair.changes.items()]
        rows.append([", ".join(changes), significant(pair.score), significant(pair.counterfactual_score)])
    title = f"Changes that reverse a decision, for {group_name(search)}"
    return Table(title, ["Change", "Score", "New score"], rows, "The JSON has more, with the whole input.")
