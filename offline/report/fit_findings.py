"""The conclusions that a fit's report opens with."""

from collections.abc import Iterator, Sequence

from evenscore.offline.checks.results import TARGET
from evenscore.offline.igd import IgdSummary
from evenscore.offline.measure.results import BiasReport, GroupBias
from evenscore.offline.report.bias import (
    approval_rates,
    causes,
    gaps_in_data,
    leading_comparison,
    outside_four_fifths,
    paired,
    size_of_bias,
)
from evenscore.offline.report.blocks import Finding
from evenscore.offline.report.held_out import GroupChange
from evenscore.offline.report.wording import (
    fixed,
    group_name,
    percent,
    quoted,
    score_format,
    series,
    significant,
)
from evenscore.offline.results.fit import FitFacts, mostly_bunches


def fit_headline(fit: FitFacts) -> str:
    target, original, changed = fit.selection.target, fit.frontier.original.outcome, fit.selection.index != 0
    if not fit.selection.met:
        if any(check.name == TARGET and check.passed for check in fit.validation.checks):
            return "The target was not met on the selection rows, though the held-out rows reach it."
        return "The target was not met" + ("." if changed else ": no fairer alternative found.")
    if fit.igd and fit.igd.failed:
        return "The target for the impact ratio was not met."
    if not changed:
        if target.limits_bias and target.shortfall(original, original) == 0:
            if fit.validation.misses_target:
                return "The unchanged model met the target on the selection rows, but not on held-out rows."
            return "The model meets the target as it is, and is unchanged."
        return "No fairer alternative found. The model is unchanged."
    if fit.before.worst is None or fit.after.worst is None:
        return "Insufficient data: too few held-out rows to confirm the selected model."
    if target.min_impact_ratio is not None:
        return _impact_headline(fit)
    if fit.after.worst.w1 >= fit.before.worst.w1:
        return "The selected model is no fairer on held-out rows."
    removed = percent(1 - fit.after.worst.w1 / fit.before.worst.w1, int(fit.validation.misses_target))
    which = "largest " if len(fit.before.measured) > 1 else ""
    if fit.validation.misses_target:
        return (
            f"The selected model misses the target on held-out rows, removing {removed} of the {which}bias."
        )
    if mostly_bunches(fit.before, fit.after):
        return f"The selected model removes {removed} of the {which}bias, mostly by bunching scores together."
    flattened = fit.frontier.loss_at(fit.chosen.outcome.bias, "flatten")
    if flattened is not None and flattened <= fit.chosen.outcome.loss:
        return (
            f"The selected model removes {removed} of the {which}bias, no more cheaply than flattening does."
        )
    return f"The selected model removes {removed} of the {which}bias on held-out rows."


def _impact_headline(fit: FitFacts) -> str:
    """Lead with decisions, when they are what the target is about."""
    before, after = (
        min(each.threshold_impact_ratio or 0 for each in bias.measured) for bias in (fit.before, fit.after)
    )
    ratio = "lowest impact ratio" if len(fit.before.measured) > 1 else "impact ratio"
    if fit.validation.misses_target:
        return f"The selected model misses the target on held-out rows, where its {ratio} is {after:.3f}."
    return f"At its threshold, the selected model takes the {ratio} from {before:.3f} to {after:.3f}."


def fit_findings(fit: FitFacts, groups: Sequence[GroupChange]) -> Iterator[Finding]:
    changed, lead = fit.selection.index != 0, leading_comparison(fit.before)
    if changed and lead:
        yield from _improvement(lead, fit)
        yield from _decisions(lead, groups, fit.after)
    yield Finding(fit.selection.statement, caution=not fit.selection.met)
    yield from (Finding(text, caution=True) for text in (*fit.search.warnings, *fit_cautions(fit)))
    if lead and not changed:
        yield size_of_bias(lead, fit.before)
        yield approval_rates(lead, fit.before)
    yield from outside_four_fifths([each for each in fit.after.measured if changed or each != lead])
    if lead and lead.significant:
        yield from causes(lead, fit.search.explanations)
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
    yield from gaps_in_data(fit.after)


def _improvement(lead: GroupBias, fit: FitFacts) -> Iterator[Finding]:
    before, after, amount = fit.before, fit.after, score_format(fit.before)
    now = next(second for first, second in paired(before, after) if first is lead)
    yield Finding(
        f"The bias (W1) between {quoted(group_name(lead))} and {quoted(lead.reference)} goes from "
        f"{amount(lead.w1)} to {amount(now.w1)}. With {percent(before.approval_rate, 0)} of all rows "
        f"approved, their impact ratio goes from {fixed(lead.impact_ratio)} to {fixed(now.impact_ratio)}."
    )
    if lead.linear and now.linear:
        yield Finding(
            f"That is the weighted estimate, to which the target applies. By the linear estimate, "
            f"W1 goes from {amount(lead.linear.w1)} to {amount(now.linear.w1)}, and the impact ratio from "
            f"{fixed(lead.linear.impact_ratio)} to {fixed(now.linear.impact_ratio)}."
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


def fit_cautions(fit: FitFacts) -> Iterator[str]:
    """Say what a reader must not miss, in the report or at a terminal."""
    if fit.validation.amplify_proxies:
        yield f"The guard on close proxies was lifted. {guard_cost(fit)}"
    yield from fit.notes


def guard_cost(fit: FitFacts) -> str:
    """Say what the guard on close proxies would have cost, at the selected model's bias."""
    frontier, chosen = fit.frontier, fit.chosen.outcome
    if not (frontier.constraints and frontier.constraints.proxies):
        return "No close proxy was found, so the guard would have cost nothing."
    start, guarded = frontier.original.outcome.loss, frontier.guarded_loss_at(chosen.bias)
    if guarded is None:
        return "With the guard, no candidate removes as much of the bias."
    with_guard, without = (significant(loss - start, 3) for loss in (guarded, chosen.loss))
    return (
        f"With the guard, removing as much of the bias would add {with_guard} to the {frontier.loss_name}, "
        f"against {without} without it, on the selection rows."
    )


def _enforcement(igd: IgdSummary) -> Iterator[Finding]:
    if igd.mode == "enforce":
        yield Finding(
            "This bundle changes some decisions according to the person's group (IGD in enforce mode). "
            "That is unlawful in some settings. Only the individual-fairness figures include the changes.",
            caution=True,
        )
        missed = [each for each in igd.outcomes if each.status in ("missed", "out of reach")]
        yield from (Finding(each.statement, caution=True) for each in missed[:3])
