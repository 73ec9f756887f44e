"""Plots of bias: its size, where among the scores it lies, and the features that carry it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evenscore.core.arrays import Vector
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, Curves, GroupBias
from evenscore.offline.report.chart import (
    ACROSS,
    AFTER,
    BEFORE,
    BLUE,
    FAINT,
    GREEN,
    GREY,
    GUIDE,
    INK,
    ORANGE,
    Axis,
    Chart,
    Fill,
    Line,
    Mark,
    Pen,
    Subplot,
    bars,
    between,
    named_rows,
    shortened,
    spans,
)
from evenscore.offline.report.wording import FOUR_FIFTHS, Compared, group_name

MOST_GROUPS = 30
MOST_FEATURES = 12
_STEPS_IN_A_BAR = 5
_TITLES = "scores", "the gap, whose area is W1"
_REFERENCE_LINE, _GROUP_LINE = Pen(BLUE), Pen(ORANGE, dashes="dashed")
_FAVORS_REFERENCE, _FAVORS_GROUP = Fill("#8FC1E3"), Fill("#F8D3B0", hatch=ORANGE)
_NOISE, _BAND = Fill("#CDD3DA"), Fill(FAINT, opacity=0.6)


def intervals_chart(bias: BiasReport, original: BiasReport | None = None) -> Chart:
    """Show the largest W1s with their intervals, and the impact ratios beside them."""
    first = (original or bias).measured
    shown = sorted(range(len(first)), key=lambda place: -first[place].w1)[:MOST_GROUPS]
    stages = [("Measured", bias, 0.0, AFTER)]
    if original:
        stages = [("Before", original, -0.17, BEFORE), ("After", bias, 0.17, AFTER)]
    left: list[Mark] = []
    right: list[Mark] = [between([FOUR_FIFTHS, 1 / FOUR_FIFTHS], *ACROSS, _BAND), Line(1, ACROSS, GUIDE)]
    legend: dict[str, Pen | Fill] = {}
    for name, report, offset, pen in stages:
        comparisons, places = [report.measured[place] for place in shown], np.arange(len(shown)) + offset
        lows, highs = [each.low for each in comparisons], [each.high for each in comparisons]
        left += [
            bars(places, [each.noise for each in comparisons], 0.34 if original else 0.6, _NOISE),
            spans(places, lows, highs, Pen(pen.color)),
            Line([each.w1 for each in comparisons], places, pen),
        ]
        right.append(Line([each.impact_ratio for each in comparisons], places, pen))
        legend[f"{name}, with {100 * bias.level:g}% interval"] = replace(pen, width=1.6)
        if linear := {
            at + 0.13: each.linear for at, each in zip(places, comparisons, strict=True) if each.linear
        }:
            own, below = linear.values(), list(linear)
            mark = legend[f"{name}, linear estimate"] = replace(pen, marker="s", size=4)
            lows, highs = [each.low for each in own], [each.high for each in own]
            left += [
                spans(below, lows, highs, Pen(pen.color, 0.8)),
                Line([each.w1 for each in own], below, mark),
            ]
            right.append(Line([each.impact_ratio for each in own], below, mark))
    names = named_rows([group_name(first[place]) for place in shown])
    subplots = [
        Subplot("Bias (W1)", left, Axis("Units of the score", low=0), names, width=1.5),
        Subplot("Impact ratio", right, Axis("Shaded: 0.80 to 1.25", low=0), named_rows([""] * len(shown))),
    ]
    height = 1.25 + len(shown) * (0.38 if original else 0.26) * (
        1.6 if any(each.linear for each in first) else 1
    )
    return Chart(height, subplots, legend | {"W1 from noise alone": _NOISE})


def distributions_chart(compared: Compared, stages: Mapping[str, Curves], favorable: str) -> Chart:
    """Show two groups' scores, one row for each stage, with the areas that add up to W1 shaded."""
    every = [score for curves in stages.values() for score in curves.thresholds]
    along = Axis(f"Score ({favorable} is favourable)", *Axis().limits(np.array(every)))
    tallest = max(
        _bars(cdf).max() for each in stages.values() for cdf in (each.reference_cdf, each.group_cdf)
    )
    subplots = []
    for stage, curves in stages.items():
        scores = np.array(curves.thresholds)
        edges = scores[::_STEPS_IN_A_BAR].repeat(2)[1:-1]
        left: list[Mark] = []
        right = _shaded(scores, curves.reference_cdf, curves.group_cdf, curves.classifier_bias)
        for cumulative, pen in (curves.reference_cdf, _REFERENCE_LINE), (curves.group_cdf, _GROUP_LINE):
            shares = _bars(cumulative).repeat(2)
            left += [between(edges, 0, shares, Fill(pen.color, opacity=0.12)), Line(edges, shares, pen)]
            right.append(Line(scores, cumulative, pen))
        titles = [f"{stage}: {title}" if stage else title[0].upper() + title[1:] for title in _TITLES]
        subplots += [
            Subplot(titles[0], left, along, Axis("Share of the group", 0, 1.05 * tallest, percent=True)),
            Subplot(titles[1], right, along, Axis("Share at or below", 0, 1.02, percent=True)),
        ]
    lines = {
        f"{shortened(compared.reference)} (reference)": _REFERENCE_LINE,
        shortened(compared.group): _GROUP_LINE,
    }
    return Chart(0.5 + 2.2 * len(stages), subplots, {**lines, **_directions(compared)})


def _bars(cumulative: Sequence[float]) -> Vector:
    return np.diff([0, *cumulative[_STEPS_IN_A_BAR::_STEPS_IN_A_BAR]])


def cut_offs_chart(comparison: GroupBias, original: GroupBias | None = None) -> Chart:
    """Show how the gap depends on the threshold, on the rank within a group, and on the approval rate."""
    curves, legend = comparison.curves, _directions(comparison)
    by_threshold = _shaded(curves.thresholds, 0, curves.classifier_bias, curves.classifier_bias)
    by_quantile = _shaded(curves.quantiles, 0, curves.quantile_bias, curves.quantile_bias)
    by_rate: list[Mark] = [between(ACROSS, FOUR_FIFTHS, 1 / FOUR_FIFTHS, _BAND), Line(ACROSS, 1, GUIDE)]
    stages = {"": (curves, Pen(INK, 1.3))}
    if original:
        stages = {"Before": (original.curves, Pen(GREY, 1.3, "dotted")), "After": (curves, Pen(GREEN, 1.3))}
        legend |= {name: pen for name, (_, pen) in stages.items()}
    for own, pen in stages.values():
        by_threshold.append(Line(own.thresholds, own.classifier_bias, pen))
        by_quantile.append(Line(own.quantiles, own.quantile_bias, pen))
        by_rate.append(Line(own.approval_rates, own.impact_ratios, pen))
    subplots = [
        Subplot("Gap in approval rates", by_threshold, Axis("Threshold"), Axis(percent=True)),
        Subplot("Gap in scores", by_quantile, Axis("Percentile within each group", 0, 1, percent=True)),
        Subplot("Impact ratio", by_rate, Axis("Share of all rows approved", 0, 1, percent=True), Axis(low=0)),
    ]
    return Chart(2.6, subplots, legend, columns=3)


def drivers_chart(explanation: Explanation) -> Chart:
    """Show how far the leading features move scores in favour of each of two groups."""
    features, net = explanation.features[:MOST_FEATURES], Pen(INK, 0, marker="D", size=3.5)
    places, nets = range(len(features)), np.array([each.net for each in features])
    reach = np.array([2 * (each.error or 0) for each in features])
    marks: list[Mark] = [
        bars(places, [each.positive for each in features], 0.68, _FAVORS_REFERENCE),
        bars(places, [-each.negative for each in features], 0.68, _FAVORS_GROUP),
        Line(0, ACROSS, GUIDE),
        spans(places, nets - reach, nets + reach, Pen(INK)),
        Line(nets, places, net),
    ]
    names = named_rows([each.feature for each in features])
    subplot = Subplot("", marks, Axis("Bias explanation, in units of the score"), names)
    return Chart(1.0 + 0.22 * len(features), [subplot], _directions(explanation) | {"Net": net})


def _shaded(along: ArrayLike, first: ArrayLike, second: ArrayLike, signed: Sequence[float]) -> list[Mark]:
    sides = (np.greater(signed, 0), _FAVORS_REFERENCE), (np.less(signed, 0), _FAVORS_GROUP)
    return [between(along, first, np.where(side, second, first), fill) for side, fill in sides]


def _directions(compared: Compared) -> dict[str, Pen | Fill]:
    return {
        f"Favours {shortened(compared.reference)}": _FAVORS_REFERENCE,
        f"Favours {shortened(compared.group)}": _FAVORS_GROUP,
    }
