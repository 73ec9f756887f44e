"""The conclusions that a report opens with."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from evenscore.offline.auditing.result import Audit
from evenscore.offline.bias.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.explanations import Explanation
from evenscore.offline.fitting.facts import FitFacts
from evenscore.offline.igd import IgdSummary
from evenscore.offline.report.held_out import GroupChange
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
    significant,
)

_ONE_SIDED = 0.8
"""The share of W1 that must favour one group for a headline to say that the scores do."""
_STATEMENTS = 3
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


def audit_headline(audit: Audit) -> str:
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


def audit_findings(audit: Audit) -> Iterator[Finding]:
    bias = audit.bias
    if lead := leading_comparison(bias):
        yield _size(lead, bias)
        yield _approvals(lead, bias)
        if others := [each for each in ranked(bias) if each.detected and each is not lead]:
            yield Finding(f"The scores also differ beyond noise for {_names(others)}.")
        yield from _outside_four_fifths([each for each in bias.measured if each is not lead])
        if audit.original and audit.original.worst and bias.worst:
            amount = score_format(bias)
            yield Finding(
                f"These are a bundle's scores. The largest W1 is {amount(audit.original.worst.w1)} "
                f"before its correction, and {amount(bias.worst.w1)} after it."
            )
        if lead.detected:
            yield from _causes(lead, audit.explanations)
    for search in sorted(audit.probe or (), key=lambda search: -search.found)[:_STATEMENTS]:
        yield Finding(search.statement, caution=search.found > 0)
    yield from _gaps_in_data(bias)


def fit_headline(fit: FitFacts) -> str:
    target, original, changed = fit.selection.target, fit.frontier.original.outcome, fit.selection.index != 0
    if not fit.selection.met:
        return "The target was not met" + ("." if changed else ": no fairer alternative found.")
    if fit.igd and fit.igd.failed:
        return "The target for the impact ratio was not met."
    if not changed:
        if target.limits_bias and target.shortfall(original, original) == 0:
            return "The model meets the target as it is, and is unchanged."
        return "No fairer alternative found. The model is unchanged."
    if fit.before.worst is None or fit.after.worst is None:
        return "Insufficient data: too few held-out rows to confirm the selected model."
    if fit.after.worst.w1 >= fit.before.worst.w1:
        return "The selected model is no fairer on held-out rows."
    removed = percent(1 - fit.after.worst.w1 / fit.before.worst.w1, 0)
    which = "largest " if len(fit.before.measured) > 1 else ""
    flattened = fit.frontier.loss_at(fit.chosen.outcome.bias, "flatten")
    if flattened is not None and flattened <= fit.chosen.outcome.loss:
        return (
            f"The selected model removes {removed} of the {which}bias, no more cheaply than flattening does."
        )
    return f"The selected model removes {removed} of the {which}bias on held-out rows."


def fit_findings(fit: FitFacts, groups: Sequence[GroupChange]) -> Iterator[Finding]:
    changed, lead = fit.selection.index != 0, leading_comparison(fit.before)
    if changed and lead:
        yield from _improvement(lead, fit)
        yield from _decisions(lead, groups, fit.after)
    yield Finding(fit.selection.statement, caution=not fit.selection.met)
    yield from _near_miss(fit)
    yield from (Finding(note, caution=True) for note in fit.notes)
    if lead and not changed:
        yield _size(lead, fit.before)
        yield _approvals(lead, fit.before)
    yield from _outside_four_fifths([each for each in fit.after.measured if changed or each != lead])
    if lead and lead.detected:
        yield from _causes(lead, fit.search.explanations)
    if amplified := list(map(quoted, fit.amplified)):
        yield Finding(
            f"The correction amplifies part of the effect of {series(amplified, most=8)}, "
            "to offset bias from elsewhere.",
            caution=True,
        )
    elif changed:
        yield Finding("The correction amplifies no feature's effect relative to the others.")
    if fit.igd:
        yield from _enforcement(fit.igd)
    yield from _gaps_in_data(fit.after)


def _size(lead: GroupBias, bias: BiasReport) -> Finding:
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


def _approvals(lead: GroupBias, bias: BiasReport) -> Finding:
    sentence = (
        f"Approving the best {percent(bias.approval_rate, 0)} of scores approves "
        f"{percent(lead.group_approval)} of {quoted(lead.group)} and "
        f"{percent(lead.reference_approval)} of {quoted(lead.reference)}"
    )
    if lead.impact_ratio is None:
        return Finding(sentence + ".")
    return Finding(f"{sentence}: an impact ratio of {fixed(lead.impact_ratio)}.", _is_disparate(lead))


def _improvement(lead: GroupBias, fit: FitFacts) -> Iterator[Finding]:
    before, after, amount = fit.before, fit.after, score_format(fit.before)
    now = next(second for first, second in paired(before, after) if first is lead)
    yield Finding(
        f"The bias (W1) between {quoted(group_name(lead))} and {quoted(lead.reference)} goes from "
        f"{amount(lead.w1)} to {amount(now.w1)}. With {percent(before.approval_rate, 0)} of all rows "
        f"approved, their impact ratio goes from {fixed(lead.impact_ratio)} to {fixed(now.impact_ratio)}."
    )
    if now.high >= lead.low:
        yield Finding(
            "The intervals before and after overlap, so the held-out rows say little about the size of the "
            "improvement. More rows would narrow them.",
            caution=True,
        )
    costs = []
    if before.auc is not None:
        costs.append(f"AUC goes from {fixed(before.auc, 3)} to {fixed(after.auc, 3)}")
    if before.loss is not None:
        costs.append(f"{before.loss_name} goes from {significant(before.loss)} to {significant(after.loss)}")
    if costs:
        yield Finding(f"In return, {series(costs)}.")


def _decisions(lead: GroupBias, groups: Sequence[GroupChange], after: BiasReport) -> Iterator[Finding]:
    if after.threshold is not None:
        moves = [
            f"from {percent(each.approved_before)} to {percent(each.approved_after)} for {quoted(each.group)}"
            for each in groups
            if each.attribute == lead.attribute and each.group in (lead.group, lead.reference)
        ]
        yield Finding(f"At the decision threshold, approvals go {series(moves)}.")


def _near_miss(fit: FitFacts) -> Iterator[Finding]:
    """Explain a held-out W1 that is just over the target. A clear miss is one of the search's notes."""
    before, after = fit.before.worst, fit.after.worst
    if fit.selection.met and before and after:
        limit, amount = fit.selection.target.bias_limit(before.w1), score_format(fit.before)
        if after.low <= limit < after.w1:
            yield Finding(
                f"On held-out rows W1 is {amount(after.w1)}, where the target would allow {amount(limit)}. "
                "The difference is within the sampling error."
            )


def _is_disparate(comparison: GroupBias) -> bool:
    ratio = comparison.impact_ratio
    return ratio is not None and not FOUR_FIFTHS <= ratio <= 1 / FOUR_FIFTHS


def _outside_four_fifths(comparisons: Sequence[GroupBias]) -> Iterator[Finding]:
    if outside := sorted(filter(_is_disparate, comparisons), key=lambda each: each.impact_ratio or 0):
        named = series([f"{quoted(group_name(each))} ({fixed(each.impact_ratio)})" for each in outside])
        yield Finding(
            f"The impact ratio is outside 0.80 to 1.25, the four-fifths rule of thumb, for {named}.",
            caution=True,
        )


def _causes(lead: GroupBias, explanations: Sequence[Explanation]) -> Iterator[Finding]:
    for explanation in explanations:
        if group_name(explanation) == group_name(lead):
            same_way = [each for each in explanation.features if each.net * lead.net > 0]
            if largest := sorted(same_way, key=lambda each: -abs(each.net))[:3]:
                names = series([quoted(each.feature) for each in largest])
                yield Finding(f"The model's bias comes most strongly through {names}.")


def _enforcement(igd: IgdSummary) -> Iterator[Finding]:
    if igd.mode == "enforce":
        yield Finding(
            "This bundle changes some decisions according to the person's group (IGD in enforce mode). "
            "That is unlawful in some settings. Only the individual-fairness figures include the changes.",
            caution=True,
        )
        missed = [each for each in igd.outcomes if each.status in ("missed", "out of reach")]
        yield from (Finding(each.statement, caution=True) for each in missed[:_STATEMENTS])


def _gaps_in_data(bias: BiasReport) -> Iterator[Finding]:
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
