"""The conclusions of an audit, some of which a fit's report repeats."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from evenscore.offline.bias.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.explanations import Explanation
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
from evenscore.offline.results.audit import AuditFacts

_ONE_SIDED = 0.8
"""The share of W1 that must favour one group for a headline to say that the scores do."""
MOST_STATEMENTS = 3
"""How many groups' own statements are findings. The rest are in their section."""


class Finding(Struct, frozen=True):
    """A conclusion in plain words. A ``caution`` is one that a validator should weigh before signing."""

    text: str
    caution: bool = False


def ranked(bias: BiasReport) -> list[GroupBias]:
    """Order the comparisons by W1, with those that noise cannot explain first."""
    return sorted(bias.measured, key=lambda each: (not each.detected, -each.w1))


def leading_comparison(bias: BiasReport) -> GroupBias | None:
    return next(iter(ranked(bias)), None)


def paired(before: BiasReport, after: BiasReport) -> list[tuple[GroupBias, GroupBias]]:
    """Match each comparison with itself on other scores of the same rows."""
    return list(zip(before.measured, after.measured, strict=True))


def audit_headline(audit: AuditFacts) -> str:
    lead = leading_comparison(audit.bias)
    if lead is None:
        return "Insufficient data: no group has enough rows for its bias to be measured."
    if not lead.detected:
        return "No bias was found beyond what sampling noise can explain."
    group, reference = quoted(lead.group), quoted(lead.reference)
    if max(lead.positive, lead.negative) < _ONE_SIDED * lead.w1:
        return f"The scores of {group} and {reference} differ, in both directions."
    ahead, behind = (reference, group) if lead.net > 0 else (group, reference)
    return f"The scores favour {ahead} over {behind}."


def audit_findings(audit: AuditFacts) -> Iterator[Finding]:
    bias = audit.bias
    if lead := leading_comparison(bias):
        yield size_of_bias(lead, bias)
        yield approval_rates(lead, bias)
        if others := [each for each in ranked(bias) if each.detected and each is not lead]:
            yield Finding(f"The scores also differ beyond noise for {_names(others)}.")
        yield from outside_four_fifths([each for each in bias.measured if each is not lead])
        if audit.original and audit.original.worst and bias.worst:
            amount = score_format(bias)
            yield Finding(
                f"These are a bundle's scores. The largest W1 is {amount(audit.original.worst.w1)} "
                f"before its correction, and {amount(bias.worst.w1)} after it."
            )
        if lead.detected:
            yield from causes(lead, audit.explanations)
    for search in sorted(audit.probe or (), key=lambda search: -search.found)[:MOST_STATEMENTS]:
        yield Finding(search.statement, caution=search.found > 0)
    yield from gaps_in_data(bias)


def size_of_bias(lead: GroupBias, bias: BiasReport) -> Finding:
    amount = score_format(bias)
    within = " within segments" if lead.segments else ""
    sentence = (
        f"The scores of {quoted(group_name(lead))} would have to move by {amount(lead.w1)} on average "
        f"to match those of {quoted(lead.reference)}{within}. That is the bias, W1 "
        f"({100 * bias.level:g}% interval {amount(lead.low)} to {amount(lead.high)}). "
        f"Equal groups of these sizes would show about {amount(lead.noise)}."
    )
    if not lead.detected:
        sentence += f" These rows neither show a bias nor rule out one of up to {amount(lead.high)}."
    return Finding(sentence)


def approval_rates(lead: GroupBias, bias: BiasReport) -> Finding:
    sentence = (
        f"Approving the best {percent(bias.approval_rate, 0)} of scores approves "
        f"{percent(lead.group_approval)} of {quoted(lead.group)} and "
        f"{percent(lead.reference_approval)} of {quoted(lead.reference)}"
    )
    if lead.impact_ratio is None:
        return Finding(sentence + ".")
    return Finding(f"{sentence}: an impact ratio of {fixed(lead.impact_ratio)}.", _is_disparate(lead))


def _is_disparate(comparison: GroupBias) -> bool:
    ratio = comparison.impact_ratio
    return ratio is not None and not FOUR_FIFTHS <= ratio <= 1 / FOUR_FIFTHS


def outside_four_fifths(comparisons: Sequence[GroupBias]) -> Iterator[Finding]:
    if outside := sorted(filter(_is_disparate, comparisons), key=lambda each: each.impact_ratio or 0):
        named = series([f"{quoted(group_name(each))} ({fixed(each.impact_ratio)})" for each in outside])
        yield Finding(
            f"The impact ratio is outside 0.80 to 1.25, the four-fifths rule of thumb, for {named}.",
            caution=True,
        )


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
