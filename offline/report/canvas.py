"""Drawing a chart with Matplotlib, for a notebook or a file of the user's own."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from evenscore.offline.report.chart import (
    DASHES,
    FAINT,
    FONT_SIZE,
    GREY,
    INK,
    WIDTH,
    Area,
    Chart,
    Fill,
    Label,
    Pen,
    Subplot,
    as_percent,
)

_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.wspace": 0.04,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": FONT_SIZE,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "hatch.linewidth": 0.7,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenscore",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


class Plot(Figure):
    """A Matplotlib figure that shows itself in a notebook, without pyplot."""

    def svg(self) -> str:
        """Draw the plot. The same plot always gives the same text."""
        text = io.StringIO()
        with styled(), warnings.catch_warnings():
            # Text stays text, so the reader's own fonts draw the scripts that Matplotlib's lack.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return text.getvalue()

    _repr_svg_ = svg


@contextmanager
def styled() -> Iterator[None]:
    """Draw in the report's style, whatever the user's own Matplotlib settings. Also a decorator."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


@styled()
def draw(chart: Chart) -> Plot:
    plot, (rows, columns) = Plot(figsize=(WIDTH, chart.height), layout="constrained"), chart.shape
    grid = plot.add_gridspec(rows, columns, width_ratios=[each.width for each in chart.subplots[:columns]])
    for place, subplot in enumerate(chart.subplots):
        _draw_subplot(plot.add_subplot(grid[divmod(place, columns)]), subplot)
    handles = [
        Patch(**_paint(style)) if isinstance(style, Fill) else Line2D([], [], **_stroke(style))
        for style in chart.legend.values()
    ]
    plot.legend(handles, list(chart.legend), loc="outside upper left", ncols=4)
    return plot


def _draw_subplot(axes: Axes, subplot: Subplot) -> None:
    for order, mark in enumerate(subplot.marks, start=1):
        x, y = subplot.points(mark)
        if isinstance(mark, Label):
            beside: dict[str, Any] = {"ha": "left" if mark.side > 0 else "right", "va": "center"}
            axes.annotate(
                mark.text, (mark.x, mark.y), (4 * mark.side, 0), textcoords="offset points", **beside
            )
        elif isinstance(mark, Area):
            axes.add_collection(PolyCollection(list(np.dstack([x, y])), zorder=order, **_paint(mark.fill)))
        else:
            axes.plot(x, y, zorder=order, **_stroke(mark.pen))
    axes.locator_params(nbins=5)
    for drawn, axis in (axes.xaxis, subplot.x), (axes.yaxis, subplot.y):
        drawn.set_label_text(axis.label)
        if axis.names:
            drawn.set_ticks(range(len(axis.names)), axis.names, parse_math=False)
            drawn.set_tick_params(length=0, gridOn=False)
        elif axis.percent:
            drawn.set_major_formatter(as_percent)
    across, up = subplot.limits()
    axes.set(title=subplot.title, xlim=across, ylim=up)


def _stroke(pen: Pen) -> dict[str, Any]:
    return {
        "color": pen.color,
        "linewidth": pen.width or 1,
        "linestyle": (0, DASHES[pen.dashes]) if pen.width else "none",
        "marker": pen.marker,
        "markersize": pen.size,
        "markerfacecolor": "white" if pen.hollow else pen.color,
    }


def _paint(fill: Fill) -> dict[str, Any]:
    stripes = {"hatch": "////", "edgecolor": fill.hatch} if fill.hatch else {}
    return {"facecolor": fill.color, "alpha": fill.opacity, "linewidth": 0, **stripes}
