"""The look that all plots share. Colours are Okabe and Ito's, and never the only cue."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#D55E00", "#007A5A", "#B0558C"
INK, GREY, FAINT = "#1D2733", "#77818C", "#E6E9ED"

FAVORS_REFERENCE: dict[str, Any] = {"facecolor": "#8FC1E3", "edgecolor": BLUE, "linewidth": 0}
FAVORS_GROUP: dict[str, Any] = {"facecolor": "#F8D3B0", "edgecolor": ORANGE, "linewidth": 0, "hatch": "////"}
BEFORE: dict[str, Any] = {"color": GREY, "marker": "o", "markerfacecolor": "white"}
AFTER: dict[str, Any] = {"color": GREEN, "marker": "D"}

_WIDTH = 8.6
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
    "font.size": 8.5,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "hatch.linewidth": 0.7,
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenscore",
    "text.color": INK,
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


def new_plot(height: float, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Plot, list[Axes]]:
    """Make a page-wide plot, and list its panels row by row."""
    plot = Plot(figsize=(_WIDTH, height), layout="constrained")
    return plot, list(plot.subplots(rows, columns, squeeze=False, **options).flat)


def add_legend(plot: Plot, entries: Mapping[str, Any], *, columns: int = 4) -> None:
    """Put a legend above the panels. Explicit entries keep labels that start with an underscore."""
    plot.legend(list(entries.values()), list(entries), loc="outside upper left", ncols=columns)


def label_rows(panel: Axes, names: Sequence[str], *, longest: int = 44) -> None:
    """Name the positions 0, 1, ... down the side of a panel."""
    panel.set_yticks(range(len(names)), [literal(name, longest) for name in names])
    panel.set_ylim(len(names) - 0.4, -0.6)
    panel.tick_params(axis="y", length=0)
    panel.grid(visible=False, axis="y")


def as_percent(share: float, _place: float = 0) -> str:
    """Label a tick."""
    return f"{round(100 * share, 6):zg}%".replace("-", "−")


def literal(text: str, longest: int = 24) -> str:
    """Make users' text short enough for a plot, and keep Matplotlib from reading it as a formula."""
    if len(text) > longest:
        text = text[: longest // 2] + "…" + text[-(longest // 2 - 1) :]
    return "".join(letter if letter.isprintable() else " " for letter in text).replace("$", r"\$")
