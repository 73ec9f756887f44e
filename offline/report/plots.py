"""Every plot. Colours are Okabe and Ito's, and never the only cue."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.offline.checks.results import LINEAR, CalibrationChange, GroupCost
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, Compared, Curves, GroupBias
from evenscore.offline.report.prices import price_of
from evenscore.offline.report.wording import FOUR_FIFTHS, group_name, percent, quoted, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from evenscore.offline.checks.alternatives import Alternative
    from evenscore.offline.report.style import Plot as Plot
    from evenscore.offline.search.changes import DriverChange

MOST_GROUPS = 30
MOST_FEATURES = 12
MOST_CATEGORIES = 8

BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#D55E00", "#007A5A", "#B0558C"
INK, GREY, FAINT = "#1D2733", "#77818C", "#E6E9ED"

_Look = dict[str, Any]
_BEFORE: _Look = {"color": GREY, "marker": "o", "markerfacecolor": "white", "linestyle": "none"}
_AFTER: _Look = {"color": GREEN, "marker": "D", "linestyle": "none"}
_GUIDE: _Look = {"color": GREY, "linewidth": 0.8}
_BAND: _Look = {"color": FAINT, "alpha": 0.6, "linewidth": 0, "zorder": 0}
_FOR_REFERENCE: _Look = {"facecolor": "#8FC1E3", "linewidth": 0}
_FOR_GROUP: _Look = {"facecolor": "#F8D3B0", "edgecolor": ORANGE, "hatch": "////", "linewidth": 0}
_LEVELS: list[_Look] = [{"color": GREY, "linestyle": ":"}, {"color": ORANGE, "linestyle": "--"}]
_STEPS_IN_A_BAR = 5
_MOST_DATES = 5


def bias(now: BiasReport, original: BiasReport | None) -> "Plot":
    """Show each group's impact ratio, from the lowest, and its W1 with the interval."""
    first = (original or now).measured
    shown = sorted(range(len(first)), key=lambda at: first[at].impact_ratio or 0)[:MOST_GROUPS]
    stages = [("Before", original, -0.17, _BEFORE)] if original else []
    stages.append(("After", now, 0.17, _AFTER) if original else ("Measured", now, 0.0, _AFTER))
    has_linear = any(each.linear for each in first)
    with _new(1.25 + len(shown) * (0.27 if original else 0.22) * (1.6 if has_linear else 1)) as plot:
        ratios, sizes = _panels(plot, 2, sharey=True)
        for name, report, offset, look in stages:
            own, places = [report.measured[at] for at in shown], np.arange(len(shown)) + offset
            sizes.barh(places, _of(own, "noise"), 0.34, color="#CDD3DA", label="W1 from noise alone")
            estimates: list[tuple[str, Sequence[object], Any, _Look]] = [(name, own, places, look)]
            if has_linear:
                square = look | {"marker": "s", "markersize": 4}
                estimates.append((f"{name}, linear", [each.linear for each in own], places + 0.15, square))
            for label, found, at, marks in estimates:
                shares = _of(found, "impact_ratio")
                if report.prices:
                    priced = [price_of(report, each, LINEAR * (found is not own)) for each in own]
                    shares = _of([each and each.ratio for each in priced], "value")
                ratios.plot(shares, at, label=label, **marks)
                sizes.hlines(at, _of(found, "low"), _of(found, "high"), color=marks["color"])
                sizes.plot(_of(found, "w1"), at, **marks)
        ratios.axvline(1, **_GUIDE)
        if now.prices:
            ratios.set(title="Mean premium over the reference's", xlabel="1 is even")
        else:
            ratios.axvspan(FOUR_FIFTHS, 1 / FOUR_FIFTHS, **_BAND)
            ratios.set(title="Impact ratio", xlabel="1 is even. Shaded: 0.80 to 1.25")
        sizes.set(title="Bias (W1), with its interval", xlabel="Units of the score", xlim=(0, None))
        _name_rows(ratios, [group_name(first[at]) for at in shown])
    return plot


def distributions(compared: Compared, stages: Mapping[str, Curves], favorable: str) -> "Plot":
    """Show two groups' scores, a row for each stage, with the areas that add up to W1 shaded."""
    reference: _Look = {"color": BLUE, "label": f"{quoted(shortened(compared.reference))} (reference)"}
    group: _Look = {"color": ORANGE, "linestyle": "--", "label": quoted(shortened(compared.group))}
    with _new(0.6 + 1.6 * len(stages)) as plot:
        panels = _panels(plot, 2, rows=len(stages), sharex=True, sharey="col")
        for (stage, curves), left, right in zip(stages.items(), panels[::2], panels[1::2], strict=True):
            scores = np.array(curves.thresholds)
            _shade(right, compared, scores, curves.reference_cdf, curves.group_cdf, curves.classifier_bias)
            for cumulative, look in (curves.reference_cdf, reference), (curves.group_cdf, group):
                shares = np.diff([0, *cumulative[_STEPS_IN_A_BAR::_STEPS_IN_A_BAR]])
                left.plot(scores[::_STEPS_IN_A_BAR].repeat(2)[1:-1], shares.repeat(2), **look)
                right.plot(scores, cumulative, **look)
            left.set(title=stage or "Scores", ylabel="Share of the group")
            right.set(title="The gap, whose area is W1", ylabel="Share at or below")
            _in_percent(left.yaxis, right.yaxis)
        for axes in panels[-2:]:
            axes.set(xlabel=f"Score ({favorable} is favourable)", ylim=(0, None))
    return plot


def cut_offs(now: GroupBias, original: GroupBias | None) -> "Plot":
    """Show how the gap depends on the threshold, on the rank within a group, and on the approval rate."""
    curves = now.curves
    stages: list[tuple[Curves, _Look]] = [(curves, {"color": INK})]
    if original:
        before = {"color": GREY, "linestyle": ":", "label": "Before"}
        stages = [(original.curves, before), (curves, {"color": GREEN, "label": "After"})]
    with _new(2.4) as plot:
        rates, scores, ratios = _panels(plot, 3)
        _shade(rates, now, curves.thresholds, 0, curves.classifier_bias, curves.classifier_bias)
        _shade(scores, now, curves.quantiles, 0, curves.quantile_bias, curves.quantile_bias)
        for own, look in stages:
            rates.plot(own.thresholds, own.classifier_bias, **look)
            scores.plot(own.quantiles, own.quantile_bias, **look)
            ratios.plot(own.approval_rates, np.array(own.impact_ratios, float), **look)
        ratios.axhspan(FOUR_FIFTHS, 1 / FOUR_FIFTHS, **_BAND)
        ratios.axhline(1, **_GUIDE)
        rates.set(title="Gap in approval rates", xlabel="Threshold")
        scores.set(title="Gap in scores", xlabel="Percentile within each group", xlim=(0, 1))
        ratios.set(title="Impact ratio", xlabel="Share of all rows approved", xlim=(0, 1), ylim=(0, None))
        _in_percent(rates.yaxis, scores.xaxis, ratios.xaxis)
    return plot


def drivers(explanation: Explanation) -> "Plot":
    """Show how far the leading features move scores in favour of each of two groups."""
    features = explanation.features[:MOST_FEATURES]
    places, nets, reach = range(len(features)), _of(features, "net"), 2 * _of(features, "error")
    for_reference, for_group = _sides(explanation)
    with _new(0.9 + 0.18 * len(features)) as plot:
        [axes] = _panels(plot, 1)
        axes.barh(places, _of(features, "positive"), 0.68, **for_reference)
        axes.barh(places, -_of(features, "negative"), 0.68, **for_group)
        axes.hlines(places, nets - reach, nets + reach, color=INK)
        axes.plot(nets, places, "D", color=INK, markersize=3.5, label="Net")
        axes.axvline(0, **_GUIDE)
        axes.set_xlabel("Bias explanation, in units of the score")
        _name_rows(axes, [each.feature for each in features])
    return plot


def calibration(change: CalibrationChange) -> "Plot":
    """Show mean outcomes against mean scores, and how far each group's mean score is from its outcome."""
    groups = sorted(change.groups, key=lambda each: -each.after)[:MOST_GROUPS]
    with _new(max(2.5, 0.9 + 0.17 * len(groups))) as plot:
        tenths, means = _panels(plot, 2)
        ends = sorted(change.before.scores + change.after.scores)
        tenths.plot(ends, ends, ":", color=INK, linewidth=0.8, label="Perfect")
        for own, look in (change.before, _BEFORE), (change.after, _AFTER):
            tenths.plot(own.scores, own.outcomes, **look)
        _moves(means, _of(groups, "offset_before"), _of(groups, "offset_after"))
        tenths.set(title="All rows, in tenths", xlabel="Mean score", ylabel="Mean outcome")
        means.set(title="Each group", xlabel="Mean score − mean outcome")
        _name_rows(means, [each.name for each in groups], 34)
    return plot


def approvals(groups: Sequence[GroupCost]) -> "Plot":
    """Show the share of each group that gains approval, and the share that loses it."""
    groups = sorted(groups, key=lambda each: each.approved.before.value)[:MOST_GROUPS]
    lost = np.array([each.swapped_out.share.value for each in groups])
    gained = np.array([each.swapped_in.share.value for each in groups])
    with _new(0.9 + 0.22 * len(groups)) as plot:
        [axes] = _panels(plot, 1)
        for shares, label, look in (-lost, "Lose", _FOR_GROUP), (gained, "Gain", _FOR_REFERENCE):
            bars = axes.barh(range(len(groups)), shares, 0.66, label=f"{label} approval", **look)
            axes.bar_label(bars, [percent(abs(share)) for share in shares], padding=3)
        reach = 1.18 * max(0.01, *lost, *gained)
        axes.set(xlabel="Share of the group", xlim=(-reach, reach))
        _in_percent(axes.xaxis)
        _name_rows(axes, [each.name for each in groups])
    return plot


def effects(changes: Sequence["DriverChange"], unit: str) -> "Plot":
    """Show each changed driver's average effect, before and after."""
    changes = changes[:MOST_FEATURES]
    rows = -(-len(changes) // 4)
    with _new(0.3 + 1.4 * rows) as plot:
        for at, change in enumerate(changes, start=1):
            axes = plot.add_subplot(rows, min(4, len(changes)), at)
            axes.locator_params(nbins=3)
            axes.set_title(shortened(change.feature, 22), fontsize=8)
            before, after = np.array(change.before), np.array(change.after)
            if any(isinstance(value, str) for value in change.values):
                shown = np.argsort(-abs(after - before), kind="stable")[:MOST_CATEGORIES]
                _moves(axes, before[shown], after[shown])
                _name_rows(axes, [str(change.values[each]) for each in shown], 14)
            else:
                axes.plot(change.values, before, "--", color=GREY, label="Before")
                axes.plot(change.values, after, color=GREEN, label="After")
        plot.supylabel(f"Effect on {unit}", fontsize="medium")
    return plot


def candidates(alternatives: Sequence["Alternative"], titles: Mapping[str, str]) -> "Plot":
    """Show some figures of each alternative, with their intervals. ``titles`` has them by attribute."""
    better = {"impact_ratio": "Nearer 1 is fairer", "rank_w1": "Lower is fairer", "auc": "Higher is better"}
    better["premium_ratio"] = better["impact_ratio"]
    with _new(1.1 + 0.26 * len(alternatives)) as plot:
        panels = _panels(plot, len(titles), sharey=True)
        for axes, (key, title) in zip(panels, titles.items(), strict=True):
            for place, each in enumerate(alternatives):
                if figure := getattr(each, key):
                    look, label = (_BEFORE, "Dominated") if each.dominated_by else (_AFTER, "Not dominated")
                    axes.hlines(place, figure.low, figure.high, color=look["color"])
                    axes.plot(figure.value, place, label=label, **look)
                    if not place:
                        axes.axvline(figure.value, linestyle=":", **_GUIDE)
            axes.set(title=title, xlabel=better.get(key, "Lower is better"))
        _name_rows(panels[0], [each.name for each in alternatives], 24)
    return plot


@dataclass(frozen=True)
class TimePanel:
    """An ``Estimate`` or None for each point in time, and levels such as a limit to draw beside them."""

    title: str
    estimates: Sequence[object]
    levels: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    is_ratio: bool = False
    from_zero: bool = False


def over_time(periods: Sequence[str], lines: Sequence[str], panels: Sequence[TimePanel]) -> "Plot":
    """Show figures over time. Each point has a period and a line. Those of a period stand side by side."""
    names = list(dict.fromkeys(periods))
    widths = np.array([1 / periods.count(period) for period in periods])
    places = np.cumsum(widths) - widths / 2 - 0.5
    step = -(-len(names) // _MOST_DATES)
    with _new(2.6) as plot:
        for axes, panel in zip(_panels(plot, len(panels)), panels, strict=True):
            for (label, levels), look in zip(panel.levels.items(), _LEVELS, strict=False):
                if any(level is not None for level in levels):
                    ends = places - widths / 2, places + widths / 2
                    axes.hlines(np.array(levels, float), *ends, **look, label=label)
            looks = cycle([(GREEN, "D-"), (BLUE, "o-"), (PURPLE, "s-")])
            for line, (color, marks) in zip(dict.fromkeys(lines), looks, strict=False):
                own = np.array(lines) == line
                value, low, high = (_of(panel.estimates, end)[own] for end in ("value", "low", "high"))
                label = shortened(line) if len(set(lines)) <= 3 else ""
                axes.vlines(places[own], low, high, color=color, linewidth=0.9)
                axes.plot(places[own], value, marks, color=color, markersize=4, linewidth=1.2, label=label)
            if panel.is_ratio:
                axes.axhspan(FOUR_FIFTHS, 1 / FOUR_FIFTHS, **_BAND)
            if panel.from_zero:
                axes.set_ylim(bottom=0)
            dates = [shortened(name, 12) for name in names[::step]]
            axes.set_xticks(range(0, len(names), step), dates, parse_math=False)
            axes.set(title=panel.title, xlim=(-0.6, len(names) - 0.4))
    return plot


def frontier(layers: Mapping[str, Sequence[tuple[float, float]]], fairness: str) -> "Plot":
    """Show the candidates of a search. ``layers`` has the points of each kind."""
    looks: dict[str, _Look] = {
        "Candidates": {"color": "#B4BCC5", "marker": ".", "linestyle": "none"},
        "Fail a check": {"color": ORANGE, "marker": "x", "linestyle": "none"},
        "Efficient frontier": {"color": GREEN, "linewidth": 2},
        "Original": _BEFORE | {"color": INK, "markersize": 8},
        "Selected": {"color": INK, "marker": "*", "markersize": 14, "linestyle": "none"},
    }
    with _new(2.3) as plot:
        [axes] = _panels(plot, 1)
        for name, points in layers.items():
            axes.plot(*np.transpose(points), label=name, **looks[name])
        axes.set(xlabel="Expected share of the Gini lost", ylabel=fairness)
        _in_percent(axes.xaxis)
    return plot


def _new(height: float) -> AbstractContextManager["Plot"]:
    from evenscore.offline.report.style import new_plot  # A terminal's answer does without Matplotlib.

    return new_plot(height)


def _panels(plot: "Plot", columns: int, rows: int = 1, **sharing: Any) -> list["Axes"]:
    panels = list(plot.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in panels:
        axes.locator_params(nbins=5)
    return panels


def _of(results: Iterable[object], name: str) -> Vector:
    """Take one figure from each result. NaN, which leaves a gap, stands for a missing one."""
    return np.array([getattr(each, name, None) for each in results], float)


def _name_rows(axes: "Axes", names: Sequence[str], longest: int = 44) -> None:
    axes.set_yticks(range(len(names)), [shortened(name, longest) for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)


def _in_percent(*axes: "Axis") -> None:
    for axis in axes:
        axis.set_major_formatter(lambda share, _: f"{round(100 * share, 6):zg}%".replace("-", "−"))


def _moves(axes: "Axes", before: Vector, after: Vector) -> None:
    places = range(len(before))
    axes.axvline(0, **_GUIDE)
    axes.hlines(places, before, after, color="#A6D0C5", linewidth=2.5)
    axes.plot(before, places, label="Before", **_BEFORE)
    axes.plot(after, places, label="After", **_AFTER)


def _sides(compared: Compared) -> tuple[_Look, _Look]:
    return (
        _FOR_REFERENCE | {"label": f"Favours {shortened(compared.reference)}"},
        _FOR_GROUP | {"label": f"Favours {shortened(compared.group)}"},
    )


def _shade(axes: "Axes", compared: Compared, along: Any, first: Any, second: Any, bias: Any) -> None:
    """Fill between two curves, in one look where the bias is positive and in another where it is negative."""
    for side, look in zip((np.greater(bias, 0), np.less(bias, 0)), _sides(compared), strict=True):
        axes.fill_between(along, first, np.where(side, second, first), **look)
