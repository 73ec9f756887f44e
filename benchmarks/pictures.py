"""The pictures of frontier.py and paper_wasserstein.py, in the report's style."""

import matplotlib.style
import numpy as np
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evenscore.offline.report.plots import BLUE, GREEN, GREY, INK, ORANGE
from evenscore.offline.report.style import STYLE

_METHODS = {
    "evenscore": {"color": GREEN, "linewidth": 3},
    "Retraining with a penalty": {"color": BLUE, "linestyle": "--"},
    "OxonFair": {"color": ORANGE, "linestyle": "-."},
}


@matplotlib.style.context(STYLE)
def draw_frontiers(costs, ratios, path):
    """Draw, for each data set, each method's impact ratio against the share of AUC that it gives up."""
    plot = Figure((9, 3.4), layout="constrained")
    panels = plot.subplots(1, len(ratios))
    for panel, (name, own) in zip(panels, ratios.items(), strict=True):
        for method, look in _METHODS.items():
            panel.plot(costs, own[method], label=method, **look)
        panel.set(title=name, xlabel="AUC given up", xlim=(0, costs[-1]), xticks=[0, 0.01, 0.02])
        panel.xaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].set_ylabel("Impact ratio on fresh rows")
    plot.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(_METHODS))
    _save(plot, path, dpi=150)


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
