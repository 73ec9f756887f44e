"""The look of every plot. Only this module imports Matplotlib, and only drawing imports this module."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

_WIDTH = 8.6
_LEGEND_COLUMNS = 5
STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#77818C",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.titley": 1.0,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 8.5,
    "grid.color": "#E6E9ED",
    "hatch.linewidth": 0.7,
    "legend.frameon": False,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenscore",
    "text.parse_math": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}


class Plot(Figure):
    """A Matplotlib figure that shows itself in a notebook, without pyplot."""

    def svg(self) -> str:
        """Draw the plot. The same plot always gives the same text."""
        text = io.StringIO()
        with _styled():
            self.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        return text.getvalue()

    _repr_svg_ = svg


@contextmanager
def new_plot(height: float) -> Iterator[Plot]:
    """Give an empty figure to draw on. Then put the legend of all that has a label above, and lay it out."""
    with _styled():
        plot = Plot(figsize=(_WIDTH, height))
        yield plot
        legend: dict[str, Any] = {}
        for axes in plot.axes:
            handles, labels = axes.get_legend_handles_labels()
            legend |= dict(zip(labels, handles, strict=True))
        if legend:
            plot.legend(
                legend.values(), list(legend), loc="upper left", ncols=_LEGEND_COLUMNS, borderaxespad=0
            )
        inches = 0.2 * -(-len(legend) // _LEGEND_COLUMNS)
        # Constrained layout is slower, and its solver's last digits differ from run to run.
        TightLayoutEngine(pad=0.6, w_pad=1.5, h_pad=1.2, rect=(0, 0, 1, 1 - inches / height)).execute(plot)


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's own fonts draw the scripts that Matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
