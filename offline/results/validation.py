"""A corrected model's checks and its cost to the business, as data frames."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.results import GroupCost, Validation
from evenscore.offline.results.frames import data_frame

if TYPE_CHECKING:
    import pandas as pd

_STAGES = "before", "after", "change"
_ENDS = {"": "value", "_low": "low", "_high": "high"}


def checks_frame(validation: Validation) -> "pd.DataFrame":
    names = "measure", "original", "corrected", "result", "detail"
    return data_frame(
        {"check": each.name} | {name: getattr(each, name) for name in names} for each in validation.checks
    )


def business_frame(validation: Validation) -> "pd.DataFrame":
    """Give a row for each scenario, group and figure. Those of swaps have only an ``after``."""
    return data_frame(
        {"scenario": scenario, "group": book.name, "figure": figure}
        | {
            stage + suffix: getattr(estimate, end, None)
            for stage, estimate in zip(_STAGES, estimates, strict=True)
            for suffix, end in _ENDS.items()
        }
        for scenario, books in validation.business.scenarios.items()
        for book in books
        for figure, *estimates in _figures(book)
    )


def _figures(book: GroupCost) -> Iterator[tuple[str, Estimate | None, Estimate | None, Estimate | None]]:
    for name in "approved", "bad_rate", "amount_approved", "amount_lost":
        if change := getattr(book, name):
            yield name, change.before, change.after, change.difference
    for name, swap in ("swapped_in", book.swapped_in), ("swapped_out", book.swapped_out):
        yield name, None, swap.share, None
        if swap.bad_rate:
            yield f"{name}_bad_rate", None, swap.bad_rate, None
