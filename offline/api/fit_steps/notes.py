"""Sentences on what the headline figures of a fit could hide."""

import math
from collections.abc import Iterator

from evenscore.core.data.groups import comparison_name
from evenscore.core.errors import listing
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.results.fit import mostly_bunches
from evenscore.offline.search.frontier import Frontier, Outcome
from evenscore.offline.search.selection import Selection

_CLEARLY_CHEAPER = 0.8


def fit_notes(
    frontier: Frontier, selection: Selection, before: BiasReport, after: BiasReport
) -> Iterator[str]:
    """Yield cautions about a selection, given the held-out rows' reports."""
    if left_out := [_name(bias) for bias in before.comparisons if _name(bias) not in frontier.comparisons]:
        yield f"Insufficient data to search for {listing(left_out)}: the model may be no fairer to them."
    searched = [bias for bias in before.measured if _name(bias) in frontier.comparisons]
    if selection.index == 0:
        return
    for old, new in zip(before.measured, after.measured, strict=True):
        yield from _worse_off(old, new)
    if not any(bias.significant for bias in searched):
        yield "The held-out rows cannot show a cut: sampling noise could explain their original bias."
    if selection.target.min_impact_ratio is not None:
        return  # It was chosen for its decisions, which flattening cannot change.
    if mostly_bunches(before, after):
        yield (
            "W1 falls mostly because the scores bunch together, and the groups' ranks barely change. "
            "To change who is approved, set --min-impact-ratio."
        )
    else:
        yield from _no_better_than_flattening(frontier, frontier.candidates[selection.index].outcome)


def _name(bias: GroupBias | InsufficientData) -> str:
    return comparison_name(bias.attribute, bias.group)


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
