"""Figures over time, with a colour for each bundle and its baseline beside them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.history.findings import DRIFT_LIMIT
from evenscore.offline.history.results import BundlePeriod, GroupPeriod
from evenscore.offline.report.chart import (
    ACROSS,
    BLUE,
    FAINT,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    Axis,
    Chart,
    Fill,
    Line,
    Mark,
    Pen,
    Subplot,
    between,
    shortened,
    spans,
)
from evenscore.offline.report.wording import FOUR_FIFTHS, Compared, group_name

_MOST_LABELS = 5
_MOST_IN_LEGEND = 4
_ENDS = ("value", "low", "high")
_BASELINE, _LIMIT = Pen(GREY, 1.2, "dotted"), Pen(ORANGE, 1.2, "dashed")

_Figure = Callable[[BundlePeriod], Estimate | None]
_Level = Callable[[BundlePeriod], float | None]


def find_group(one: BundlePeriod, compared: Compared) -> GroupPeriod:
    return next(each for each in one.groups if group_name(each) == group_name(compared))


def bias_chart(periods: Sequence[BundlePeriod], compared: Compared) -> Chart:
    time = _Timeline(periods)

    def own(one: BundlePeriod) -> GroupPeriod:
        return find_group(one, compared)

    bias = [
        time.levels(lambda one: own(one).baseline_w1, _BASELINE),
        time.levels(lambda one: own(one).limit, _LIMIT),
        *time.figures(lambda one: own(one).w1),
    ]
    impact = [
        between(ACROSS, FOUR_FIFTHS, 1 / FOUR_FIFTHS, Fill(FAINT, opacity=0.6)),
        time.levels(lambda one: own(one).baseline_impact_ratio, _BASELINE),
        *time.figures(lambda one: own(one).impact_ratio),
    ]
    return time.chart(
        {"Baseline": _BASELINE, "Limit": _LIMIT},
        Subplot("Bias (W1)", bias, time.axis, Axis("Units of the score", low=0)),
        Subplot("Impact ratio of the decisions", impact, time.axis, Axis("Shaded: 0.80 to 1.25")),
    )


def drift_chart(periods: Sequence[BundlePeriod]) -> Chart:
    time, limit = _Timeline(periods), Line(ACROSS, DRIFT_LIMIT, _LIMIT)
    figures: dict[str, _Figure] = {
        "The score": lambda one: one.score_drift.psi if one.score_drift else None,
        "The driver that moved most": lambda one: max(
            (each.psi for each in one.driver_drift), key=lambda psi: psi.value, default=None
        ),
    }
    subplots = [
        Subplot(title, [limit, *time.figures(figure)], time.axis, Axis("PSI", low=0))
        for title, figure in figures.items()
    ]
    return time.chart({"A large shift": _LIMIT}, *subplots)


def performance_chart(periods: Sequence[BundlePeriod]) -> Chart:
    time = _Timeline(periods)
    area = [
        time.levels(lambda one: one.performance.baseline_auc if one.performance else None, _BASELINE),
        *time.figures(lambda one: one.performance.auc if one.performance else None),
    ]
    outcomes = [
        time.levels(lambda one: one.performance.mean_score if one.performance else None, _LIMIT),
        *time.figures(lambda one: one.performance.mean_outcome if one.performance else None),
    ]
    subplots = [Subplot("Mean outcome against mean score", outcomes, time.axis)]
    if any(one.performance and one.performance.auc for one in periods):
        subplots.insert(0, Subplot("AUC", area, time.axis))
    return time.chart({"Baseline": _BASELINE, "Mean score": _LIMIT}, *subplots)


class _Timeline:
    """Places each period along an axis. Bundles that share a period stand side by side in it."""

    def __init__(self, periods: Sequence[BundlePeriod]) -> None:
        self._periods = periods
        names, counts = np.unique([one.period for one in periods], return_counts=True)
        self._widths = np.repeat(1 / counts, counts)
        self._places = np.cumsum(self._widths) - self._widths / 2 - 0.5
        step = -(-len(names) // _MOST_LABELS)
        self.axis = Axis(names=["" if at % step else str(name) for at, name in enumerate(names)])
        styles = cycle([Pen(GREEN, marker="D"), Pen(BLUE, marker="o"), Pen(PURPLE, marker="s")])
        self._pens = {
            name: replace(next(styles), width=1.2, size=4)
            for name in dict.fromkeys(one.served_by for one in periods)
        }

    def figures(self, figure: _Figure) -> list[Mark]:
        marks: list[Mark] = []
        for name, pen in self._pens.items():
            own = [at for at, one in enumerate(self._periods) if one.served_by == name]
            found = [figure(self._periods[at]) for at in own]
            value, low, high = np.array(
                [[getattr(each, end, None) for each in found] for end in _ENDS], float
            )
            level = spans(self._places[own], low, high, Pen(pen.color, 0.9))
            marks += [replace(level, x=level.y, y=level.x), Line(self._places[own], value, pen)]
        return marks

    def levels(self, level: _Level, pen: Pen) -> Line:
        heights = np.array(list(map(level, self._periods)), float)
        return spans(heights, self._places - self._widths / 2, self._places + self._widths / 2, pen)

    def chart(self, guides: dict[str, Pen], *subplots: Subplot) -> Chart:
        named = {shortened(name): pen for name, pen in self._pens.items()}
        return Chart(2.9, subplots, (named if len(named) < _MOST_IN_LEGEND else {}) | guides)
