"""Plots of a fit: the search, the correction that it chose, and what that does to people."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from evenscore.offline.report.bias_plots import MOST_GROUPS
from evenscore.offline.report.canvas import (
    AFTER,
    BEFORE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    Plot,
    add_legend,
    as_percent,
    label_rows,
    literal,
    new_plot,
    styled,
)
from evenscore.offline.report.held_out import Calibration, GroupChange
from evenscore.offline.report.wording import group_name
from evenscore.offline.search.changes import DriverChange
from evenscore.offline.search.frontier import Candidate, Frontier

MOST_DRIVERS = 12
MOST_CATEGORIES = 8


@styled()
def plot_frontier(frontier: Frontier, chosen: Candidate) -> Plot:
    """Show every candidate by bias and loss, and again by two figures that flattening cannot move."""
    original, efficient = frontier.original, frontier.efficient()
    tried = [each for each in frontier.candidates if not each.is_baseline]
    layers: dict[str, tuple[list[Candidate], dict[str, Any]]] = {
        "Candidates": (tried, {"color": "#B4BCC5", "marker": ".", "linestyle": "none"}),
        "Flatten all scores": (
            [original, *frontier.baseline("flatten")],
            {"color": ORANGE, "linestyle": "--"},
        ),
        "Neutralise top drivers": (
            [original, *frontier.baseline("neutralize")],
            {"color": PURPLE, "linestyle": ":", "marker": "s", "markersize": 3.5},
        ),
        "Efficient frontier": (efficient, {"color": GREEN, "linewidth": 2}),
        "Original": ([original], {**BEFORE, "color": INK, "markersize": 8, "linestyle": "none"}),
        "Selected": (
            [chosen],
            {"color": INK, "marker": "*", "markersize": 14, "markeredgecolor": "white", "linestyle": "none"},
        ),
    }
    plot, (left, right) = new_plot(3.9, columns=2)
    performance = "loss" if original.outcome.auc is None else "auc"
    entries = {}
    for name, (members, style) in layers.items():
        [entries[name]] = left.plot(_figures(members, "bias"), _figures(members, "loss"), **style)
        right.plot(_figures(members, "impact_ratio"), _figures(members, performance), **style)

    # Full flattening can cost many times more than any candidate, and would squash the frontier.
    losses = _figures([original, *efficient], "loss")
    if spread := np.ptp(losses):
        left.set_ylim(losses.min() - 0.08 * spread, min(left.get_ylim()[1], losses.max() + 0.6 * spread))
    loss_name = frontier.loss_name.capitalize()
    left.set(
        title="Loss against bias", xlabel="Largest W1 (left is fairer)", ylabel=loss_name, xlim=(0, None)
    )
    right.set(
        title="The same candidates, by their ranking",
        xlabel="Lowest impact ratio (nearer 1 is fairer)",
        ylabel="AUC" if performance == "auc" else loss_name,
    )
    for panel in left, right:
        panel.locator_params(nbins=6)
    add_legend(plot, entries, columns=3)
    return plot


def _figures(candidates: Sequence[Candidate], name: str) -> Any:
    return np.array([getattr(candidate.outcome, name) for candidate in candidates], float)


@styled()
def plot_changes(changes: Sequence[DriverChange], unit: str) -> Plot:
    """Show each changed driver's average effect, before and after."""
    changes = changes[:MOST_DRIVERS]
    rows = math.ceil(len(changes) / 2)
    plot, panels = new_plot(0.4 + 1.9 * rows, rows, 2)
    for change, panel in zip(changes, panels, strict=False):
        panel.set_title(literal(change.feature, 26) + (" (amplified)" if change.amplified else ""))
        if any(isinstance(value, str) for value in change.values):
            _draw_categories(panel, change)
            panel.set_xlabel(f"Effect on {unit}")
        else:
            panel.plot(change.values, change.before, color=GREY, linestyle="--")
            panel.plot(change.values, change.after, color=GREEN)
            panel.set_ylabel(f"Effect on {unit}")
            panel.locator_params(nbins=4)
    for panel in panels[len(changes) :]:
        panel.remove()
    add_legend(plot, {"Before": Line2D([], [], linestyle="--", **BEFORE), "After": Line2D([], [], **AFTER)})
    return plot


def _draw_categories(panel: Axes, change: DriverChange) -> None:
    before, after = np.array(change.before), np.array(change.after)
    most_moved = np.argsort(-np.abs(after - before), kind="stable")[:MOST_CATEGORIES]
    shown = sorted(most_moved, key=lambda place: -before[place])
    places = range(len(shown))
    panel.axvline(0, color=GREY, linewidth=0.8)
    panel.hlines(places, before[shown], after[shown], color=GREEN, alpha=0.35, linewidth=2.5)
    panel.plot(before[shown], places, linestyle="none", **BEFORE)
    panel.plot(after[shown], places, linestyle="none", markersize=4, **AFTER)
    label_rows(panel, [str(change.values[place]) for place in shown], longest=22)
    panel.locator_params(axis="x", nbins=4)


@styled()
def plot_calibration(calibration: Calibration, groups: Sequence[GroupChange]) -> Plot:
    """Show mean outcomes against mean scores, and how far each group's mean score is from its outcome."""
    errors = {
        group_name(each): (each.mean_before - each.mean_outcome, each.mean_after - each.mean_outcome)
        for each in _largest(groups)
        if each.mean_before is not None and each.mean_after is not None and each.mean_outcome is not None
    }
    plot, (left, right) = new_plot(max(3.3, 1.1 + 0.2 * len(errors)), columns=2)
    entries = {}
    stages = [("Before", calibration.before, BEFORE), ("After", calibration.after, AFTER)]
    for stage, (name, reliability, style) in enumerate(stages):
        [entries[name]] = left.plot(reliability.scores, reliability.outcomes, linewidth=1.2, **style)
        right.plot([pair[stage] for pair in errors.values()], range(len(errors)), linestyle="none", **style)
    start = calibration.before.scores[0]
    entries["Perfect"] = left.axline(
        (start, start), slope=1, color=INK, linewidth=0.8, linestyle=":", zorder=1
    )
    left.set(title="All rows, in tenths", xlabel="Mean score", ylabel="Mean outcome")
    right.axvline(0, color=INK, linewidth=0.8, linestyle=":")
    right.hlines(range(len(errors)), *np.reshape(list(errors.values()), (-1, 2)).T, color=GREY, zorder=1)
    right.set(title="Each group", xlabel="Mean score − mean outcome")
    right.locator_params(axis="x", nbins=5)
    label_rows(right, list(errors), longest=34)
    add_legend(plot, entries)
    return plot


@styled()
def plot_approvals(groups: Sequence[GroupChange]) -> Plot:
    """Show the share of each group that gains approval, and the share that loses it."""
    groups = _largest(groups)
    plot, [panel] = new_plot(1.0 + 0.27 * len(groups))
    places = range(len(groups))
    lost = panel.barh(
        places,
        [-each.lost for each in groups],
        0.66,
        color="#EBCFE0",
        edgecolor=PURPLE,
        linewidth=0,
        hatch="\\\\\\\\",
    )
    gained = panel.barh(places, [each.gained for each in groups], 0.66, color="#7CC4AE")
    for bars in lost, gained:
        panel.bar_label(bars, fmt=lambda share: f"{abs(share):.1%}" if share else "", padding=4)
    reach = 1.18 * max(0.01, *(max(each.gained, each.lost) for each in groups))
    panel.axvline(0, color=GREY, linewidth=0.8)
    panel.set(xlabel="Share of the group", xlim=(-reach, reach))
    panel.xaxis.set_major_formatter(lambda share, _: as_percent(abs(share)))
    panel.spines["left"].set_visible(False)
    label_rows(panel, [group_name(each) for each in groups])
    add_legend(plot, {"Lose approval": lost, "Gain approval": gained})
    return plot


def _largest(groups: Sequence[GroupChange]) -> list[GroupChange]:
    kept = sorted(groups, key=lambda each: -each.rows)[:MOST_GROUPS]
    return [each for each in groups if each in kept]
