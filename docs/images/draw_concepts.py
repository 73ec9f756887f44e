"""Draw the picture of concepts.md, from a fit on the demo's loans."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import evenscore

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#999999"


def draw_approvals(axes, bias, title):
    curves = bias.curves
    axes.fill_between(curves.thresholds, curves.reference_cdf, curves.group_cdf, color="#F0E442", alpha=0.6)
    axes.plot(curves.thresholds, curves.reference_cdf, color=BLUE, label="Men (the reference group)")
    axes.plot(curves.thresholds, curves.group_cdf, color=ORANGE, linestyle="--", label="Women")
    axes.set(title=f"{title}: the shaded area is W1, {bias.w1:.3f}", xlim=(0, 1), ylim=(0, 1))
    axes.set(xlabel="Cut-off: approve if the risk of default is below", ylabel="Share approved")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", frameon=False)


def draw_frontier(axes, facts):
    def point(candidate):
        return candidate.outcome.bias, candidate.outcome.loss

    axes.plot(*np.transpose([point(each) for each in facts.frontier.efficient()]), ".-", color=GREY)
    for label, candidate, colour in [
        ("Original", facts.frontier.original, ORANGE),
        ("Chosen", facts.chosen, BLUE),
    ]:
        axes.plot(*point(candidate), "o", color=colour, markersize=9)
        axes.annotate(label, point(candidate), (12, 12), textcoords="offset points", ha="center")
    axes.set(title="The frontier: what each cut in bias costs", xlabel="Bias (W1)", ylabel="Error (log loss)")
    axes.margins(0.1)


if __name__ == "__main__":
    columns = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
    facts = evenscore.fit(evenscore.lending(30_000), bias_cut=0.5, **columns).facts
    figure = Figure(figsize=(13, 3.9), layout="constrained")
    before, frontier, after = panels = figure.subplots(1, 3)
    draw_approvals(before, facts.before.worst, "Before")
    draw_frontier(frontier, facts)
    draw_approvals(after, facts.after.worst, "After")
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).with_name("concepts.png"), dpi=110)
