"""The conclusions of an audit, some of which a fit's report repeats."""

from collections.abc import Iterator, Sequence

from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.report.period_findings import period_findings
from evenscore.offline.report.selection_findings import selection_findings, selection_headline
from evenscore.offline.report.wording import (
    FOUR_FIFTHS,
    Compared,
    counted,
    fixed,
    group_name,
    percent,
    quoted,
    score_format,
    series,
)
from evenscore.offline.report.wording import Finding as Finding

_ONE_SIDED = 0.8
"""The share of W1 that must favour one group for a headline to say that the scores do."""
MOST_STATEMENTS = 3
"""How many groups' own statements are findings. The rest are in their section."""


def ranked(bias: BiasReport) -> list[GroupBias]:
    """Order the comparisons by W1, with those that noise cannot explain first."""
    return sorted(bias.measured, key=lambda each: (not each.significant, -(each.linear or each).w1))


def leading_comparison(bias: BiasReport) -> GroupBias | None:
    return next(iter(ranked(bias)), None)


def paired(before: BiasReport, after: BiasReport) -> list[tuple[GroupBias, GroupBias]]:
    """Match each comparison with itself on other scores of the same rows."""
    return list(zip(before.measured, after.measured, strict=True))


def audit_headline(audit: AuditFacts) -> str:
    if audit.selection_rates and not audit.has_references:
        return selection_headline(audit.selection_rates)
    lead = leading_comparison(audit.bias)
    if lead is None:
        return "Insufficient data: no group has enough rows for its bias to be measured."
    if not lead.significant:
        return "No bias was found beyond what sampling noise can explain."
    group, reference = quoted(lead.group), quoted(lead.reference)
    size = lead.linear or lead
    if max(size.positive, size.negative) < _ONE_SIDED * size.w1:
        return f"The scores of {group} and {reference} differ, in both directions."
    ahead, behind = (reference, group) if size.net > 0 else (group, reference)
    return f"The {_audited(audit)} favour {ahead} over {behind}."


def _of_decisions(audit: AuditFacts) -> bool:
    return "decision" in audit.provenance


def _audited(audit: AuditFacts) -> str:
    return "decisions" if _of_decisions(audit) else "scores"


def audit_findings(audit: AuditFacts) -> Iterator[Finding]:
    if audit.has_references:
        yield from _against_references(audit)
    if audit.validation:
        yield Finding(audit.validation.tally())
        yield from (Finding(text, caution=True) for text in audit.validation.cautions())
    if audit.selection_rates:
        yield from selection_findings(audit.selection_rates)
    if audit.periods and (lead := leading_comparison(audit.bias)):
        yield from period_findings(audit.periods, lead)


def _against_references(audit: AuditFacts) -> Iterator[Finding]:
    bias = audit.bias
    if lead := leading_comparison(bias):
        yield size_of_bias(lead, bias, decisions=_of_decisions(audit))
        yield approval_rates(lead, bias, decisions=_of_decisions(audit))
        yield from two_estimates(bias)
        if others := [each for each in ranked(bias) if each.significant and each is not lead]:
            yield Finding(f"The {_audited(audit)} also differ beyond noise for {_names(others)}.")
        yield from outside_four_fifths([each for each in bias.measured if each is not lead])
        if audit.original and audit.original.worst and bias.worst:
            amount = score_format(bias)
            yield Finding(
                f"These are a bundle's scores. The largest W1 is {amount(audit.original.worst.w1)} "
                f"before its correction, and {amount(bias.worst.w1)} after it."
            )
        if lead.significant:
            yield from causes(lead, audit.explanations)
    for search in sorted(audit.probe or (), key=lambda search: -search.found)[:MOST_STATEMENTS]:
        yield Finding(search.statement, caution=search.found > 0)
    yield from gaps_in_data(bias)


def size_of_bias(lead: GroupBias, bias: BiasReport, *, decisions: bool = False) -> Finding:
    amount, linear = score_format(bias), lead.linear
    within = " within segments" if lead.segments else ""
    size = f"between {' and '.join(map(amount, sorted([lead.w1, linear.w1])))}" if linear else amount(lead.w1)
    group, reference = quoted(group_name(lead)), quoted(lead.reference)
    sentence = (
        f"The selection rates of {group} and {reference} differ by {size}"
        if decisions
        else f"The scores of {group} would have to move by {size} on average to match those of {reference}"
    ) + f"{within}. That is the bias, W1"
    interval = f"({100 * bias.level:g}% interval {amount(lead.low)} to {amount(lead.high)})"
    if linear:
        sentence += (
            f": {amount(lead.w1)} by the weighted estimate {interval}, and {amount(linear.w1)} by the linear "
            f"one ({amount(linear.low)} to {amount(linear.high)})."
        )
    else:
        sentence += f" {interval}. Equal groups of these sizes would show about {amount(lead.noise)}."
    if lead.by_chance:
        sentence += f" Among {len(bias.measured):,} comparisons, chance can explain that."
    elif not lead.significant:
        sentence += (
            f" These rows neither show a bias nor rule out one of up to {amount((linear or lead).high)}."
        )
    return Finding(sentence)


def two_estimates(bias: BiasReport) -> Iterator[Finding]:
    """Say what each estimate assumes, if the groups are probabilities."""
    if any(each.linear for each in bias.measured):
        yield Finding(
            "The groups are probabilities, so there are two estimates. The weighted one mixes the groups, "
            "and tends to understate a gap. The linear one is right if the probabilities are calibrated and "
            "scores follow only the true group. It overstates if the model uses what they were made from, "
            "such as where people live."
        )
    if vague := [each for each in bias.measured if each.from_probabilities and not each.linear]:
        yield Finding(
            f"The probabilities say too little about {_names(vague)} for a linear estimate. The weighted "
            "figures may understate the bias many times over.",
            caution=True,
        )


def approval_rates(lead: GroupBias, bias: BiasReport, *, decisions: bool = False) -> Finding:
    decimals = 0 if 0.01 <= bias.approval_rate <= 0.99 else 1
    linear = lead.linear or lead
    opening = (
        "The decisions selected"
        if decisions
        else f"Approving the best {percent(bias.approval_rate, decimals)} of scores approves"
    )
    sentence = (
        f"{opening} {_shares(lead.group_approval, linear.group_approval)} of {quoted(lead.group)} and "
        f"{_shares(lead.reference_approval, linear.reference_approval)} of {quoted(lead.reference)}"
    )
    if lead.impact_ratio is None:
        return Finding(sentence + ".")
    doubt = ", which chance can explain" if _outside(lead) and not lead.approvals_differ else ""
    return Finding(
        f"{sentence}: an impact ratio of {_ratios(lead)}{doubt}.", _outside(lead) and lead.approvals_differ
    )


def _shares(*estimates: float) -> str:
    """Write the range of some estimates of a share, or the one figure that they agree on."""
    return " to ".join(dict.fromkeys(map(percent, sorted(estimates))))


def _outside(comparison: GroupBias) -> bool:
    ratios = (comparison.impact_ratio, (comparison.linear or comparison).impact_ratio)
    return any(ratio is not None and not FOUR_FIFTHS <= ratio <= 1 / FOUR_FIFTHS for ratio in ratios)


def _ratios(comparison: GroupBias) -> str:
    linear = f" weighted, {fixed(comparison.linear.impact_ratio)} linear" if comparison.linear else ""
    return fixed(comparison.impact_ratio) + linear


def outside_four_fifths(comparisons: Sequence[GroupBias]) -> Iterator[Finding]:
    """Name the groups outside the range. It is a caution only for those whom chance cannot explain."""
    outside = sorted(filter(_outside, comparisons), key=lambda each: each.impact_ratio or 0)
    sure, unsure = (
        [
            f"{quoted(group_name(each))} ({_ratios(each)})"
            for each in outside
            if each.approvals_differ == differ
        ]
        for differ in (True, False)
    )
    opening = "The impact ratio is outside 0.80 to 1.25, the four-fifths rule of thumb, for"
    if sure:
        others = f" Chance can explain {len(unsure):,} more." if unsure else ""
        yield Finding(f"{opening} {series(sure)}.{others}", caution=True)
    elif unsure:
        yield Finding(f"{opening} {series(unsure)}, which chance can explain.")


def causes(lead: GroupBias, explanations: Sequence[Explanation]) -> Iterator[Finding]:
    for explanation in explanations:
        if group_name(explanation) == group_name(lead):
            same_way = [each for each in explanation.features if each.net * lead.net > 0]
            if largest := sorted(same_way, key=lambda each: -abs(each.net))[:3]:
                names = series([quoted(each.feature) for each in largest])
                yield Finding(f"The model's bias comes most strongly through {names}.")


def gaps_in_data(bias: BiasReport) -> Iterator[Finding]:
    if small := [each for each in bias.comparisons if isinstance(each, InsufficientData)]:
        yield Finding(
            f"Insufficient data for {_names(small)}: a comparison needs {bias.min_group_size:,} rows on each "
            "side. This is no evidence of fairness.",
            caution=True,
        )
    if bias.excluded_rows:
        yield Finding(f"Left out for lack of a group or a score: {counted(bias.excluded_rows, 'row')}.")


def _names(comparisons: Sequence[Compared]) -> str:
    return series([quoted(group_name(each)) for each in comparisons])
