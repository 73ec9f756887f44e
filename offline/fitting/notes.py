"""Sentences on what the headline figures of a fit could hide."""

import math
from collections.abc import Iterator

from evenscore.core.errors import listing
from evenscore.offline.bias_report import BiasReport, GroupBias
from evenscore.offline.frontier import Candidate, Frontier, comparison_name

_CLEARLY_CHEAPER = 0.8


def fit_notes(frontier: Frontier, chosen: Candidate, before: BiasReport, after: BiasReport) -> Iterator[str]:
    names = [comparison_name(bias.attribute, bias.group) for bias in before.comparisons]
    if left_out := [name for name in names if name not in frontier.comparisons]:
        yield f"Insufficient data to search for {listing(left_out)}: the model may be no fairer to them."
    if chosen is frontier.original:
        return
    for old, new in zip(before.measured, after.measured, strict=True):
        yield from _worse_off(old, new)
    if before.worst is not None and not before.worst.detected:
        yield "The held-out rows are too few to tell the original bias from sampling noise, or to show a cut."

    start, flattened = frontier.original.outcome.loss, frontier.loss_at(chosen.outcome.bias, "flatten")
    if flattened is not None and chosen.outcome.loss - start >= _CLEARLY_CHEAPER * (flattened - start):
        yield (
            f"Flattening the scores, which changes nobody's rank, reaches the same W1 at a loss of "
            f"{flattened:.4g}, against {chosen.outcome.loss:.4g}. Judge this model by its rank W1 and impact ratio."
        )


def _worse_off(old: GroupBias, new: GroupBias) -> Iterator[str]:
    name = repr(comparison_name(old.attribute, old.group))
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
