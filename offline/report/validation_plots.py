"""Plots of a corrected model against its original: calibration, and the cost in approvals and bad rates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenscore.offline.checks.results import CalibrationChange, Change, GroupCost
from evenscore.offline.report.bias_plots import MOST_GROUPS
from evenscore.offline.report.chart import (
    ACROSS,
    AFTER,
    BEFORE,
    GREY,
    INK,
    Axis,
    Chart,
    Fill,
    Label,
    Line,
    Mark,
    Pen,
    Subplot,
    bars,
    named_rows,
    spans,
)

_STAGES = {"Original": Fill("#C3CAD2"), "Corrected, approving as many": Fill("#4FAE92")}


def calibration_chart(calibration: CalibrationChange) -> Chart:
    """Show mean outcomes against mean scores, and how far each group's mean score is from its outcome."""
    worst = sorted(calibration.groups, key=lambda each: -each.after)[:MOST_GROUPS]
    groups = [each for each in calibration.groups if each in worst]
    was, now = [each.offset_before for each in groups], [each.offset_after for each in groups]
    before, after, places = calibration.before, calibration.after, range(len(groups))
    pens = {"Before": replace(BEFORE, width=1.2), "After": replace(AFTER, width=1.2)}
    perfect, ends = Pen(INK, 0.8, "dotted"), sorted(before.scores + after.scores)
    tenths = [
        Line([ends[0], ends[-1]], [ends[0], ends[-1]], perfect),
        Line(before.scores, before.outcomes, pens["Before"]),
        Line(after.scores, after.outcomes, pens["After"]),
    ]
    means = [Line(0, ACROSS, perfect), spans(places, was, now, Pen(GREY))]
    means += [Line(was, places, BEFORE), Line(now, places, AFTER)]
    names = named_rows([each.name for each in groups], 34)
    subplots = [
        Subplot("All rows, in tenths", tenths, Axis("Mean score"), Axis("Mean outcome")),
        Subplot("Each group", means, Axis("Mean score − mean outcome"), names),
    ]
    return Chart(max(3.3, 1.1 + 0.2 * len(groups)), subplots, pens | {"Perfect": perfect})


def cost_chart(books: Sequence[GroupCost]) -> Chart:
    """Show some groups' share approved and bad rate under each model, with their intervals."""
    names = [book.name for book in books]
    subplots = [_paired_bars("Share approved", [book.approved for book in books], names)]
    if books[0].bad_rate:
        rates = [book.bad_rate for book in books]
        subplots.append(_paired_bars("Bad rate among the approved", rates, [""] * len(names)))
    return Chart(0.75 + 0.38 * len(books), subplots, _STAGES)


def _paired_bars(title: str, changes: Sequence[Change | None], names: Sequence[str]) -> Subplot:
    known = {place: change for place, change in enumerate(changes) if change}
    marks: list[Mark] = []
    reach = 0.01
    for fill, stage, offset in zip(_STAGES.values(), ("before", "after"), (-0.2, 0.2), strict=True):
        estimates, places = [getattr(each, stage) for each in known.values()], np.array(list(known)) + offset
        values, lows, highs = np.transpose([(each.value, each.low, each.high) for each in estimates])
        marks += [bars(places, values, 0.37, fill), spans(places, lows, highs, Pen(INK, 0.8))]
        marks += [
            Label(high, at, f"{value:.1%}") for value, high, at in zip(values, highs, places, strict=True)
        ]
        reach = max(reach, 1.18 * highs.max())
    return Subplot(title, marks, Axis(low=0, high=reach, percent=True), named_rows(names, 28))
