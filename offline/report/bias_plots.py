"""Plots of bias: its size, where among the scores it lies, and the features that carry it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from evenscore.offline.bias.results import BiasReport, Curves, GroupBias
from evenscore.offline.explanations import Explanation
from evenscore.offline.report.canvas import (
    AFTER,
    BEFORE,
    BLUE,
    FAINT,
    FAVORS_GROUP,
    FAVORS_REFERENCE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    Plot,
    add_legend,
    as_percent,
    label_rows,
    literal,
    new_plot,
    styled,
)
from evenscore.offline.report.wording import FOUR_FIFTHS, Compared, group_name

MOST_GROUPS = 30
MOST_FEATURES = 12
_STEPS_IN_A_BAR = 5
_REFERENCE_LINE: dict[str, Any] = {"color": BLUE}
_GROUP_LINE: dict[str, Any] = {"color": ORANGE, "linestyle": (0, (4, 1.5))}


@styled()
def plot_intervals(bias: BiasReport, original: BiasReport | None = None) -> Plot:
    """Show the largest W1s with their intervals, and the impact ratios beside them."""
    first = (original or bias).measured
    shown = sorted(range(len(first)), key=lambda place: -first[place].w1)[:MOST_GROUPS]
    stages = [("Measured", bias, 0.0, AFTER)]
    if original:
        stages = [("Before", original, -0.17, BEFORE), ("After", bias, 0.17, AFTER)]
    height = 1.25 + len(shown) * (0.38 if original else 0.26)
    plot, (left, right) = new_plot(height, columns=2, sharey=True, width_ratios=[3, 2])
    entries: dict[str, Any] = {}
    for name, report, offset, style in stages:
        comparisons, places = [report.measured[place] for place in shown], np.arange(len(shown)) + offset
        lows, highs = [each.low for each in comparisons], [each.high for each in comparisons]
        noise = left.barh(
            places, [each.noise for each in comparisons], 0.34 if original else 0.6, color="#CDD3DA"
        )
        left.hlines(places, lows, highs, color=style["color"])
        left.plot([each.w1 for each in comparisons], places, linestyle="none", clip_on=False, **style)
        right.plot(
            np.array([each.impact_ratio for each in comparisons], float), places, linestyle="none", **style
        )
        entries[f"{name}, with {100 * bias.level:g}% interval"] = Line2D([], [], **style)
    label_rows(left, [group_name(first[place]) for place in shown])
    left.set(title="Bias (W1)", xlabel="Units of the score", xlim=(0, None))
    right.axvspan(FOUR_FIFTHS, 1 / FOUR_FIFTHS, color=FAINT, alpha=0.6, linewidth=0, zorder=0)
    right.axvline(1, color=GREY, linewidth=0.8)
    right.set(title="Impact ratio", xlabel="Shaded: 0.80 to 1.25", xlim=(0, max(1.35, right.get_xlim()[1])))
    right.tick_params(axis="y", length=0)
    right.grid(visible=False, axis="x")
    add_legend(plot, {**entries, "W1 from noise alone": noise})
    return plot


@styled()
def plot_distributions(compared: Compared, stages: Mapping[str, Curves], favorable: str) -> Plot:
    """Show two groups' scores, one row for each stage, with the areas that add up to W1 shaded."""
    plot, panels = new_plot(0.7 + 2.0 * len(stages), len(stages), 2, sharex=True, sharey="col")
    for (stage, curves), left, right in zip(stages.items(), panels[::2], panels[1::2], strict=True):
        scores = np.array(curves.thresholds)
        for cumulative, style in (curves.reference_cdf, _REFERENCE_LINE), (curves.group_cdf, _GROUP_LINE):
            shares = np.diff([0, *cumulative[_STEPS_IN_A_BAR::_STEPS_IN_A_BAR]])
            left.stairs(shares, scores[::_STEPS_IN_A_BAR], fill=True, color=style["color"], alpha=0.12)
            left.stairs(shares, scores[::_STEPS_IN_A_BAR], baseline=None, linewidth=1.4, **style)
            right.plot(scores, cumulative, **style)
        _shade(right, scores, curves.reference_cdf, curves.group_cdf, curves.classifier_bias)
        prefix = f"{literal(stage)}: " if stage else ""
        left.set(title=_sentence(prefix + "scores"), ylabel="Share of the group")
        right.set(
            title=_sentence(prefix + "the gap, whose area is W1"), ylabel="Share at or below", ylim=(0, 1.02)
        )
        for panel in left, right:
            panel.yaxis.set_major_formatter(as_percent)
            panel.locator_params(nbins=5)
    for panel in panels[-2:]:
        panel.set_xlabel(f"Score ({favorable} is favourable)")
    group, reference = literal(compared.group), literal(compared.reference)
    lines = {
        f"{reference} (reference)": Line2D([], [], **_REFERENCE_LINE),
        group: Line2D([], [], **_GROUP_LINE),
    }
    add_legend(plot, lines | _directions(compared))
    return plot


@styled()
def plot_cut_offs(comparison: GroupBias, original: GroupBias | None = None) -> Plot:
    """Show how the gap depends on the threshold, on the rank within a group, and on the approval rate."""
    plot, (by_threshold, by_quantile, by_rate) = new_plot(2.6, columns=3)
    entries = _directions(comparison)
    stages: list[tuple[GroupBias | None, dict[str, Any]]] = [
        (original, {"color": GREY, "linestyle": ":"}),
        (comparison, {"color": GREEN if original else INK}),
    ]
    for stage, style in stages:
        if stage:
            curves = stage.curves
            by_threshold.plot(curves.thresholds, curves.classifier_bias, linewidth=1.2, **style)
            by_quantile.plot(curves.quantiles, curves.quantile_bias, linewidth=1.2, **style)
            [line] = by_rate.plot(curves.approval_rates, np.array(curves.impact_ratios, float), **style)
            if original:
                entries["Before" if stage is original else "After"] = line
    _shade(by_threshold, curves.thresholds, 0, curves.classifier_bias, curves.classifier_bias)
    _shade(by_quantile, curves.quantiles, 0, curves.quantile_bias, curves.quantile_bias)
    by_threshold.set(title="Gap in approval rates", xlabel="Threshold")
    by_quantile.set(title="Gap in scores", xlabel="Percentile within each group", xlim=(0, 1))
    by_rate.axhspan(FOUR_FIFTHS, 1 / FOUR_FIFTHS, color=FAINT, alpha=0.6, linewidth=0, zorder=0)
    by_rate.axhline(1, color=GREY, linewidth=0.8)
    by_rate.set(title="Impact ratio", xlabel="Share of all rows approved", xlim=(0, 1), ylim=(0, None))
    for axis in by_threshold.yaxis, by_quantile.xaxis, by_rate.xaxis:
        axis.set_major_formatter(as_percent)
    for panel in by_threshold, by_quantile, by_rate:
        panel.locator_params(nbins=4)
    add_legend(plot, entries)
    return plot


@styled()
def plot_drivers(explanation: Explanation) -> Plot:
    """Show how far the leading features move scores in favour of each of two groups."""
    features = explanation.features[:MOST_FEATURES]
    plot, [panel] = new_plot(1.0 + 0.22 * len(features))
    places, nets = range(len(features)), [each.net for each in features]
    panel.barh(places, [each.positive for each in features], 0.68, **FAVORS_REFERENCE)
    panel.barh(places, [-each.negative for each in features], 0.68, **FAVORS_GROUP)
    panel.axvline(0, color=GREY, linewidth=0.8)
    [net] = panel.plot(nets, places, "D", color=INK, markersize=3.5)
    if any(each.error for each in features):
        panel.errorbar(nets, places, xerr=[2 * (each.error or 0) for each in features], fmt="none", color=INK)
    label_rows(panel, [each.feature for each in features])
    panel.use_sticky_edges = False
    panel.spines["left"].set_visible(False)
    panel.set_xlabel("Bias explanation, in units of the score")
    add_legend(plot, {**_directions(explanation), "Net": net})
    return plot


def _shade(panel: Axes, along: Any, first: Any, second: Any, signed: Sequence[float]) -> None:
    for where, style in (np.greater(signed, 0), FAVORS_REFERENCE), (np.less(signed, 0), FAVORS_GROUP):
        panel.fill_between(along, first, second, where=where.tolist(), interpolate=True, **style)


def _directions(compared: Compared) -> dict[str, Any]:
    return {
        f"Favours {literal(compared.reference)}": Patch(**FAVORS_REFERENCE),
        f"Favours {literal(compared.group)}": Patch(**FAVORS_GROUP),
    }


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
