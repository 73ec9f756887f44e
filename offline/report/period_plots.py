"""One comparison's figures over time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evenscore.offline.measure.periods import PeriodBias
from evenscore.offline.measure.results import GroupBias
from evenscore.offline.report.chart import (
    ACROSS,
    FAINT,
    GREEN,
    GUIDE,
    ORANGE,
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
from evenscore.offline.report.period_findings import over_time
from evenscore.offline.report.wording import FOUR_FIFTHS, Compared

_MOST_LABELS = 5
_MEASURED, _LINEAR = Pen(GREEN, 1.2, marker="D", size=4), Pen(ORANGE, 1.2, "dashed", marker="o", size=4)


class PeriodSeries(NamedTuple):
    """What ``periods.html`` shows of one comparison."""

    comparison: GroupBias
    series: list[tuple[PeriodBias, GroupBias | None]]
    chart: Chart


def period_series(periods: Sequence[PeriodBias], comparison: GroupBias) -> PeriodSeries:
    return PeriodSeries(comparison, over_time(periods, comparison), periods_chart(periods, comparison))


def periods_chart(periods: Sequence[PeriodBias], compared: Compared) -> Chart:
    """Show W1 with its interval, and the impact ratio, in each period."""
    found = [each for _, each in over_time(periods, compared)]
    estimates: dict[str, tuple[Sequence[object], Pen]] = {"W1 and impact ratio": (found, _MEASURED)}
    if any(linear := [each and each.linear for each in found]):
        estimates = {"Weighted estimate": (found, _MEASURED), "Linear estimate": (linear, _LINEAR)}
    places = np.arange(len(periods))
    left: list[Mark] = []
    right: list[Mark] = [
        between(ACROSS, FOUR_FIFTHS, 1 / FOUR_FIFTHS, Fill(FAINT, opacity=0.6)),
        Line(ACROSS, 1, GUIDE),
    ]
    for results, pen in estimates.values():
        w1, low, high, ratio = (
            np.array([getattr(each, name, None) for each in results], float)
            for name in ("w1", "low", "high", "impact_ratio")
        )
        level = spans(places, low, high, Pen(pen.color, 0.9))
        left += [replace(level, x=level.y, y=level.x), Line(places, w1, pen)]
        right.append(Line(places, ratio, pen))
    step = -(-len(periods) // _MOST_LABELS)
    time = Axis(names=["" if at % step else shortened(one.period, 12) for at, one in enumerate(periods)])
    subplots = [
        Subplot("Bias (W1), with its interval", left, time, Axis("Units of the score", low=0)),
        Subplot("Impact ratio", right, time, Axis("Shaded: 0.80 to 1.25", low=0)),
    ]
    legend: dict[str, Pen | Fill] = {name: pen for name, (_, pen) in estimates.items() if len(estimates) > 1}
    return Chart(2.9, subplots, legend)
