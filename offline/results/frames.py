"""Results as pandas data frames, and as a few lines in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.periods import PeriodBias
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
_NOTEBOOK_ROWS = 12


def comparisons_frame(bias: BiasReport) -> "pd.DataFrame":
    """Give a row for each group. One with insufficient data has NaN for its figures."""
    return data_frame(map(_comparison, bias.comparisons))


def explanations_frame(explanations: Sequence[Explanation]) -> "pd.DataFrame":
    """Give a row for each group and feature, with each group's largest explanation first."""
    rows = (_fields(each, _WHO) | _fields(one, _EXPLAINED) for each in explanations for one in each.features)
    return data_frame(rows, columns=(*_WHO, *_EXPLAINED))


def before_after_frame(before: BiasReport, after: BiasReport) -> "pd.DataFrame":
    """Give two rows for each group, whose ``stage`` is "before" and "after", with the AUC and the loss."""
    return data_frame(
        _fields(each, _WHO) | {"stage": stage} | _comparison(each) | _fields(bias, ("auc", "loss"))
        for pair in zip(before.comparisons, after.comparisons, strict=True)
        for stage, bias, each in zip(("before", "after"), (before, after), pair, strict=True)
    )


def periods_frame(periods: Sequence[PeriodBias]) -> "pd.DataFrame":
    """Give a row for each period and group."""
    return data_frame(
        {"period": one.period}
        | _comparison(each)
        | _fields(one, ("approved",))
        | _fields(one.bias, ("auc", "loss"))
        for one in periods
        for each in one.bias.comparisons
    )


def data_frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None) -> "pd.DataFrame":
    """Make a frame in which a figure that is None is NaN."""
    import pandas as pd

    cells = [{name: float("nan") if value is None else value for name, value in row.items()} for row in rows]
    return pd.DataFrame(cells, columns=None if columns is None else list(columns))


def summary_html(title: str, frame: "pd.DataFrame") -> str:
    """Show a sentence and a short table in a notebook."""
    table = frame.to_html(index=False, max_rows=_NOTEBOOK_ROWS, na_rep="–", float_format="{:.4g}".format)
    return f"<p><b>{escape(title)}</b></p>{table}"


def _comparison(each: GroupBias | InsufficientData) -> dict[str, Any]:
    row = _fields(each, (*_WHO, *_SIZES, *_ESTIMATED, *_OTHERS))
    if isinstance(each, InsufficientData):
        return row | {"status": "insufficient data", "significant": False}
    row |= {"status": "measured", "significant": each.significant} | each.figures
    if each.from_probabilities:
        row |= {f"linear_{name}": value for name, value in _fields(each.linear, _ESTIMATED).items()}
    return row


def _fields(result: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(result, name, None) for name in names}
