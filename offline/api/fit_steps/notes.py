"""Sentences on what the headline figures of a fit could hide."""

import math
from collections.abc import Iterator

from evenscore.core.errors import listing
from evenscore.offline.bias.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.search.frontier import Frontier, Outcome, comparison_name
from evenscore.offline.search.selection import Selection, Target

_CLEARLY_CHEAPER = 0.8
_MANY = 0.25  # Of those approved, or of those refused if they are fewer.


def fit_notes(
    frontier: Frontier, selection: Selection, before: BiasReport, after: BiasReport
) -> Iterator[str]:
    """Yield cautions about a selection, given the held-out rows' reports."""
    if left_out := [_name(bias) for bias in before.comparisons if _name(bias) not in frontier.comparisons]:
        yield f"Insufficient data to search for {listing(left_out)}: the model may be no fairer to them."
    searched = [bias for bias in before.measured if _name(bias) in frontier.comparisons]
    limit = selection.target.bias_limit(max((bias.w1 for bias in searched), default=math.inf))
    for bias in after.measured if selection.met else ():
        yield from _short_of_target(bias, selection.target, limit)
    if selection.index == 0:
        return
    for old, new in zip(before.measured, after.measured, strict=True):
        yield from _worse_off(old, new)
    if not any(bias.detected for bias in searched):
        yield "The held-out rows cannot show a cut: sampling noise could explain their original bias."
    chosen = frontier.candidates[selection.index].outcome
    yield from _approvals_moved(frontier.original.outcome.approval_rate, chosen.approval_rate)
    yield from _no_better_than_flattening(frontier, chosen)


def _name(bias: GroupBias | InsufficientData) -> str:
    return comparison_name(bias.attribute, bias.group)


def _short_of_target(bias: GroupBias, target: Target, bias_limit: float) -> Iterator[str]:
    start, ratio = f"On the held-out rows {_name(bias)!r} has", bias.threshold_impact_ratio
    if bias.low > bias_limit:
        yield f"{start} W1 {bias.w1:.3g}, clearly above the target."
    elif target.max_bias is not None and bias.w1 > target.max_bias:
        yield (
            f"{start} W1 {bias.w1:.3g}, above {target.max_bias:g}. Sampling noise could explain that: "
            f"its interval is {bias.low:.3g} to {bias.high:.3g}."
        )
    if ratio is not None and ratio < (target.min_impact_ratio or 0) and bias.threshold_impact_error:
        yield (
            f"{start} an impact ratio of {ratio:.3f} at the threshold, under {target.min_impact_ratio:g}. "
            f"Its standard error is {bias.threshold_impact_error:.3f}."
        )


def _approvals_moved(old: float | None, new: float | None) -> Iterator[str]:
    if old is not None and new is not None and abs(new - old) > max(_MANY * min(old, 1 - old), 0.01):
        yield (
            f"At the same threshold, the share approved goes from {old:.1%} to {new:.1%}. "
            f"To hold it, give --approval-rate {old:.2g}."
        )


def _no_better_than_flattening(frontier: Frontier, chosen: Outcome) -> Iterator[str]:
    start, flattened = frontier.original.outcome.loss, frontier.loss_at(chosen.bias, "flatten")
    if flattened is not None and chosen.loss - start >= _CLEARLY_CHEAPER * (flattened - start):
        yield (
            "Flattening the scores, which changes nobody's rank, reaches the same W1 at a loss of "
            f"{flattened:.4g} against this model's {chosen.loss:.4g}. Judge this model by its W1 of the "
            "ranks and its impact ratio."
        )


def _worse_off(old: GroupBias, new: GroupBias) -> Iterator[str]:
    name = repr(_name(old))
    if new.w1 - old.w1 > new.noise:
        direction = "is worse off" if new.net > old.net else "is further from its reference group"
        yield f"{name} {direction}: its W1 rose from {old.w1:.3g} to {new.w1:.3g}."
    rate = old.group_approval
    error = math.sqrt(rate * (1 - rate) / old.group_rows)
    if rate - new.group_approval > 2 * error and new.group_approval < new.reference_approval:
        yield (
            f"{name} is worse off: at the same overall approval rate, its own fell from {rate:.1%} "
            f"to {new.group_approval:.1%}."
        )
