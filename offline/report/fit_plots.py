"""Plots of a fit: the search, the correction that it chose, and what that does to people."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.offline.report.bias_plots import MOST_GROUPS
from evenscore.offline.report.chart import (
    ACROSS,
    AFTER,
    BEFORE,
    GREEN,
    GREY,
    GUIDE,
    INK,
    ORANGE,
    PURPLE,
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
    shortened,
    spans,
)
from evenscore.offline.report.held_out import GroupChange
from evenscore.offline.report.wording import group_name
from evenscore.offline.search.changes import DriverChange
from evenscore.offline.search.frontier import Candidate, Frontier

MOST_DRIVERS = 12
MOST_CATEGORIES = 8


def frontier_chart(frontier: Frontier, chosen: Candidate) -> Chart:
    """Show every candidate by bias and loss, and again by two figures that flattening cannot move."""
    original, efficient = frontier.original, frontier.efficient()
    tried = [each for each in frontier.candidates if not each.is_baseline]
    layers = {
        "Candidates": (tried, Pen("#B4BCC5", 0, marker=".")),
        "Flatten all scores": ([original, *frontier.baseline("flatten")], Pen(ORANGE, dashes="dashed")),
        "Neutralise top drivers": (
            [original, *frontier.baseline("neutralize")],
            Pen(PURPLE, dashes="dotted", marker="s", size=3.5),
        ),
        "Efficient frontier": (efficient, Pen(GREEN, 2)),
        "Original": ([original], replace(BEFORE, color=INK, size=8)),
        "Selected": ([chosen], Pen(INK, 0, marker="*", size=14)),
    }

    def lines(x: str, y: str) -> list[Line]:
        return [Line(_figures(members, x), _figures(members, y), pen) for members, pen in layers.values()]

    loss = Axis(frontier.loss_name.capitalize())
    performance, label = ("loss", loss.label) if original.outcome.auc is None else ("auc", "AUC")
    # Full flattening can cost many times more than any candidate, and would squash the frontier.
    losses, worst = _figures([original, *efficient], "loss"), _figures(frontier.candidates, "loss").max()
    if spread := np.ptp(losses):
        top = min(worst + 0.08 * spread, losses.max() + 0.6 * spread)
        loss = replace(loss, low=losses.min() - 0.08 * spread, high=top)
    ratio = Axis("Lowest impact ratio (nearer 1 is fairer)")
    subplots = [
        Subplot("Loss against bias", lines("bias", "loss"), Axis("Largest W1 (left is fairer)", 0), loss),
        Subplot(
            "The same candidates, by their ranking", lines("impact_ratio", performance), ratio, Axis(label)
        ),
    ]
    return Chart(3.9, subplots, {name: pen for name, (_, pen) in layers.items()})


def _figures(candidates: Sequence[Candidate], name: str) -> Vector:
    return np.array([getattr(candidate.outcome, name) for candidate in candidates], float)


def changes_chart(changes: Sequence[DriverChange], unit: str) -> Chart:
    """Show each changed driver's average effect, before and after."""
    before, after, effect = Pen(GREY, dashes="dashed"), Pen(GREEN), Axis(f"Effect on {unit}")
    subplots = []
    for change in changes[:MOST_DRIVERS]:
        title = shortened(change.feature, 26) + (" (amplified)" if change.amplified else "")
        if any(isinstance(value, str) for value in change.values):
            subplots.append(_categories(change, title, effect))
        else:
            curves = [Line(change.values, change.before, before), Line(change.values, change.after, after)]
            subplots.append(Subplot(title, curves, y=effect))
    legend = {"Before": replace(BEFORE, width=1.6, dashes="dashed"), "After": replace(AFTER, width=1.6)}
    return Chart(0.4 + 1.9 * math.ceil(len(subplots) / 2), subplots, legend)


def most_moved(change: DriverChange) -> list[int]:
    """Give the places of the values, from the one whose effect changes most."""
    return sorted(range(len(change.values)), key=lambda at: -abs(change.after[at] - change.before[at]))


def _categories(change: DriverChange, title: str, effect: Axis) -> Subplot:
    before, after = np.array(change.before), np.array(change.after)
    shown = sorted(most_moved(change)[:MOST_CATEGORIES], key=lambda place: -before[place])
    places = range(len(shown))
    marks = [
        Line(0, ACROSS, GUIDE),
        spans(places, before[shown], after[shown], Pen("#A6D0C5", 2.5)),
        Line(before[shown], places, BEFORE),
        Line(after[shown], places, replace(AFTER, size=4)),
    ]
    if len(shown) < len(before):
        effect = Axis(f"{effect.label}: {len(shown)} of {len(before) + change.left_out:,} values")
    return Subplot(title, marks, effect, named_rows([str(change.values[place]) for place in shown], 22))


def approvals_chart(groups: Sequence[GroupChange]) -> Chart:
    """Show the share of each group that gains approval, and the share that loses it."""
    groups = _largest(groups)
    sides = {
        "Lose approval": (-1, [each.lost for each in groups], Fill("#EBCFE0", hatch=PURPLE)),
        "Gain approval": (1, [each.gained for each in groups], Fill("#7CC4AE")),
    }
    marks: list[Mark] = [Line(0, ACROSS, GUIDE)]
    for side, shares, fill in sides.values():
        marks.append(bars(range(len(groups)), side * np.array(shares), 0.66, fill))
        marks += [Label(side * each, at, f"{each:.1%}", side) for at, each in enumerate(shares) if each]
    reach = 1.18 * max(0.01, *(max(each.gained, each.lost) for each in groups))
    share = Axis("Share of the group", -reach, reach, percent=True)
    subplot = Subplot("", marks, share, named_rows([group_name(each) for each in groups]))
    return Chart(1.0 + 0.27 * len(groups), [subplot], {name: fill for name, (*_, fill) in sides.items()})


def _largest(groups: Sequence[GroupChange]) -> list[GroupChange]:
    kept = sorted(groups, key=lambda each: -each.rows)[:MOST_GROUPS]
    return [each for each in groups if each in kept]
