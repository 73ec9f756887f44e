"""Results as pandas data frames, and as a few lines in a notebook."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from evenscore.core.data.tables.writing import spreadsheet_safe
from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.results import GroupCost, Imputed, PointsTable, Validation
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData

if TYPE_CHECKING:
    import pandas as pd

_WHO = ("attribute", "group", "reference")
_SIZES = ("group_rows", "reference_rows")
_ESTIMATED = (
    *("w1", "low", "high", "noise", "positive", "negative", "net", "rank_w1"),
    *("impact_ratio", "group_approval", "reference_approval"),
)
_OTHERS = ("threshold_impact_ratio", "group_mean", "reference_mean")
_EXPLAINED = ("feature", "positive", "negative", "net", "total", "error")
_ENDS = {"": "value", "_low": "low", "_high": "high"}
_NOTEBOOK_ROWS = 12


def comparisons_frame(bias: BiasReport) -> "pd.DataFrame":
    """Give a row for each group. One with insufficient data has NaN for its figures."""
    return data_frame(map(comparison_columns, bias.comparisons))


def explanations_frame(explanations: Sequence[Explanation]) -> "pd.DataFrame":
    """Give a row for each group and feature, with each group's largest explanation first."""
    rows = (
        named_columns(each, _WHO) | named_columns(one, _EXPLAINED)
        for each in explanations
        for one in each.features
    )
    return data_frame(rows, columns=(*_WHO, *_EXPLAINED))


def before_after_frame(before: BiasReport, after: BiasReport) -> "pd.DataFrame":
    """Give two rows for each group, whose ``stage`` is "before" and "after", with the AUC and the loss."""
    return data_frame(
        named_columns(each, _WHO)
        | {"stage": stage}
        | comparison_columns(each)
        | named_columns(bias, ("auc", "loss"))
        for pair in zip(before.comparisons, after.comparisons, strict=True)
        for stage, bias, each in zip(("before", "after"), (before, after), pair, strict=True)
    )


def estimate_columns(name: str, estimate: object) -> dict[str, float | None]:
    """Give a figure and the ends of its interval, which are all None if there is no ``estimate``."""
    return {name + suffix: getattr(estimate, end, None) for suffix, end in _ENDS.items()}


def data_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """Make a frame in which a figure that is None is NaN."""
    import pandas as pd

    cells = [{name: float("nan") if value is None else value for name, value in row.items()} for row in rows]
    return pd.DataFrame(cells, columns=None if columns is None else list(columns))


def summary_html(title: str, frame: "pd.DataFrame") -> str:
    """Show a sentence and a short table in a notebook."""
    table = frame.to_html(index=False, max_rows=_NOTEBOOK_ROWS, na_rep="–", float_format="{:.4g}".format)
    return f"<p><b>{escape(title)}</b></p>{table}"


def comparison_columns(each: GroupBias | InsufficientData) -> dict[str, Any]:
    row = named_columns(each, (*_WHO, *_SIZES, *_ESTIMATED, *_OTHERS))
    if isinstance(each, InsufficientData):
        return row | {"status": "insufficient data", "significant": False}
    row |= {"status": "measured", "significant": each.significant} | each.figures
    if each.from_probabilities:
        row |= {f"linear_{name}": value for name, value in named_columns(each.linear, _ESTIMATED).items()}
    return row


def named_columns(result: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(result, name, None) for name in names}


def checks_frame(validation: Validation) -> "pd.DataFrame":
    names = "measure", "original", "corrected", "result", "detail"
    return data_frame({"check": each.name} | named_columns(each, names) for each in validation.checks)


def business_frame(validation: Validation) -> "pd.DataFrame":
    """Give a row for each scenario, group and figure. Those of swaps have only an ``after``."""
    return data_frame(
        {"scenario": scenario, "group": book.name, "figure": figure}
        | estimate_columns("before", before)
        | estimate_columns("after", after)
        | estimate_columns("change", change)
        | {"estimated": any(isinstance(each, Imputed) for each in (before, after))}
        for scenario, books in validation.business.scenarios.items()
        for book in books
        for figure, before, after, change in _figures(book)
    )


def _figures(book: GroupCost) -> Iterator[tuple[str, Estimate | None, Estimate | None, Estimate | None]]:
    for name in "approved", "bad_rate", "amount_approved", "amount_lost":
        if change := getattr(book, name):
            yield name, change.before, change.after, change.difference
    for name, swap in ("swapped_in", book.swapped_in), ("swapped_out", book.swapped_out):
        yield name, None, swap.share, None
        if swap.bad_rate:
            yield f"{name}_bad_rate", None, swap.bad_rate, None


POINTS_FILE = "points.csv"


def points_columns(table: PointsTable) -> pl.DataFrame:
    """Give a column for each field of the lines. Those for slopes are left out if there is none."""
    frame = pl.DataFrame(msgspec.to_builtins(table.rows), infer_schema_length=None)
    sloped = any(row.per_unit or row.original_per_unit for row in table.rows)
    return frame if sloped else frame.drop("original_per_unit", "per_unit")


def points_csv(table: PointsTable) -> bytes:
    return spreadsheet_safe(points_columns(table)).write_csv().encode()
