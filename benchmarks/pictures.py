"""The pictures of frontier.py and paper_wasserstein.py, in the report's style."""

import matplotlib.style
import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evenscore.offline.report.plots import BLUE, GREEN, GREY, INK, ORANGE, PURPLE
from evenscore.offline.report.style import STYLE

_METHODS = {
    "Flatten the scores": ({"color": GREY, "linestyle": "--"}, "Flatten the scores"),
    "Drop proxies and retrain": ({"color": PURPLE, "linestyle": "--"}, "Drop proxies and retrain"),
    "OxonFair on probabilities": ({"color": ORANGE, "linestyle": "-."}, "OxonFair on probabilities *"),
    "evenscore": ({"color": GREEN, "linewidth": 3}, "evenscore"),
    "Retrain with a fairness penalty": (
        {"color": BLUE, "linestyle": "--"},
        "Retrain with a fairness penalty *",
    ),
    "fairlearn GridSearch": ({"color": BLUE}, "fairlearn GridSearch (retrains) *"),
    "evenscore --amplify-proxies": ({"color": GREEN, "linestyle": "--"}, "evenscore --amplify-proxies *"),
    "OxonFair on logits": ({"color": ORANGE}, "OxonFair on logits (infers sex) *"),
    "Blind optimum": (
        {"color": INK, "linestyle": ":"},
        "The best possible without\nknowing each person's sex *",
    ),
}
"""Each method's line and label."""

_HIGHEST_COST = 0.12


@matplotlib.style.context(STYLE)
def draw_frontiers(cuts, costs, subtitle, path):
    """Draw each method's mean increase in loss against the share of bias removed. NaN is out of its reach."""
    plot = Figure((8.6, 4.7), layout="constrained")
    panel = plot.subplots()
    plot.get_layout_engine().set(w_pad=0.15, h_pad=0.15)
    for name, (look, label) in _METHODS.items():
        drawn = np.flatnonzero(costs[name] <= _HIGHEST_COST)
        panel.plot(cuts[drawn], costs[name][drawn], label=label, **look)
    note = {"title": "* Has no guard on close proxies", "title_fontsize": 8, "alignment": "left"}
    panel.legend(loc="upper left", bbox_to_anchor=(1.01, 1), handlelength=3, labelspacing=1, **note)
    panel.set(xlim=(0, cuts[-1]), ylim=(0, _HIGHEST_COST * 1.04))
    panel.set(xlabel="Share of the bias (W1) removed", ylabel="Increase in log loss (lower is better)")
    panel.xaxis.set_major_formatter(PercentFormatter(1, 0))
    panel.grid(visible=False, axis="x")
    panel.set_title("What a fairer model costs", fontsize=15, pad=24)
    panel.annotate(
        subtitle, (0, 1), xycoords="axes fraction", xytext=(0, 8), textcoords="offset points", color=GREY
    )
    _save(plot, path, dpi=170)


@matplotlib.style.context(STYLE)
def draw_paper_findings(compressions, curves, calibration, contests, path):
    plot = Figure((8.6, 8), layout="constrained")
    panels = plot.subplots(3, 3).ravel()
    for curve in curves:
        panels[0].plot(compressions, curve.sum(axis=1), color=INK, linewidth=0.8)
    positive, negative = np.mean(curves, axis=0).T
    panels[0].plot(compressions, positive, color=BLUE, linestyle="--", label="Positive part")
    panels[0].plot(compressions, negative, color=ORANGE, linestyle=":", label="Negative part")
    panels[0].set(title="M1: the U-shaped curve", xlabel="Compression of X1 and X3", ylabel="W1")
    panels[0].legend()

    shades = Normalize(calibration[..., 2].min(), calibration[..., 2].max())
    panels[2].sharex(panels[1])
    panels[2].sharey(panels[1])
    for panel, points, title in zip(panels[1:3], calibration, ("calibrated", "not calibrated"), strict=True):
        dots = panel.scatter(points[:, 0], points[:, 1], c=points[:, 2], s=9, norm=shades, cmap="cividis")
        panel.set(title=f"M1: {title}", xlabel="W1", ylabel="Log loss")
    plot.colorbar(dots, cax=panels[2].inset_axes((1.03, 0, 0.05, 1)), label="AUC")

    for panel, key in zip([*panels[3:5], *panels[6:]], contests[0], strict=True):
        for side, look in enumerate([{"color": GREEN}, {"color": ORANGE, "linestyle": "--", "marker": "."}]):
            for each in contests:
                [line] = panel.plot(*each[key][side][1].T, linewidth=1, **look)
            line.set_label(key[1 + side])
        panel.set(title=f"{key[0]}: {key[1].lower()}", xlabel="W1", ylabel="Log loss")
        low, high = panel.get_ylim()
        panel.set_ylim(low, high + 0.22 * (high - low))
        panel.legend(fontsize=7.5, loc="upper right")
    panels[5].axis("off")
    panels[5].text(
        0, 0.5, "One line for each seed,\non rows that neither\nsearched nor selected.", color=GREY
    )
    _save(plot, path, dpi=110)


def _save(plot, path, *, dpi):
    path.parent.mkdir(exist_ok=True)
    plot.savefig(path, dpi=dpi)
