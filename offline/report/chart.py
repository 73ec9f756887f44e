"""A plot as plain data. ``svg`` draws it for the page, and ``canvas`` as a Matplotlib figure.

The page does without Matplotlib because importing it and drawing with it take longer than a whole audit.
Colours are Okabe and Ito's, and never the only cue.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from evenscore.core.arrays import Vector

BLUE, ORANGE, GREEN, PURPLE = "#0072B2", "#D55E00", "#007A5A", "#B0558C"
INK, GREY, FAINT = "#1D2733", "#77818C", "#E6E9ED"
WIDTH = 8.6
"""Of every chart, in inches."""
FONT_SIZE = 8.5
DASHES = {"solid": (), "dashed": (4, 1.5), "dotted": (1, 1.65)}
ACROSS = (-np.inf, np.inf)
"""Coordinates that reach from one edge of a subplot to the other."""


@dataclass(frozen=True)
class Pen:
    """How a line and its points are drawn. Sizes are in points, and a ``width`` of 0 draws no line."""

    color: str
    width: float = 1.6
    dashes: Literal["solid", "dashed", "dotted"] = "solid"
    marker: Literal["", ".", "o", "D", "s", "*"] = ""
    size: float = 5
    hollow: bool = False


@dataclass(frozen=True)
class Fill:
    """How an area is drawn. ``hatch`` is the colour of its stripes, if it has any."""

    color: str
    hatch: str | None = None
    opacity: float = 1.0


BEFORE, AFTER = Pen(GREY, 0, marker="o", hollow=True), Pen(GREEN, 0, marker="D")
GUIDE = Pen(GREY, 0.8)


@dataclass(frozen=True)
class Line:
    """Points, joined in order. NaN or None leaves a gap."""

    x: ArrayLike | Sequence[float | None]
    y: ArrayLike | Sequence[float | None]
    pen: Pen


@dataclass(frozen=True)
class Area:
    """Polygons: ``x`` and ``y`` have a row of corners for each."""

    x: ArrayLike
    y: ArrayLike
    fill: Fill


@dataclass(frozen=True)
class Label:
    """Text beside a point: to its right for a ``side`` of 1, and to its left for −1."""

    x: float
    y: float
    text: str
    side: int = 1


Mark = Line | Area | Label


@dataclass(frozen=True)
class Axis:
    """An end that is not given follows the marks. ``names`` label the positions 0, 1, …, downwards on y."""

    label: str = ""
    low: float | None = None
    high: float | None = None
    percent: bool = False
    names: Sequence[str] = ()

    def limits(self, values: Vector) -> tuple[float, float]:
        if self.names:
            return -0.6, len(self.names) - 0.4
        given = [end for end in (self.low, self.high) if end is not None]
        values = np.append(values[np.isfinite(values)], given)
        least, most = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        room = 0.05 * (most - least if most - least > 1e-9 * abs(most) else abs(most) or 1)
        low = least - room if self.low is None else self.low
        high = most + room if self.high is None else self.high
        return (low, high) if high - low >= room else (low - room, high + room)


@dataclass(frozen=True)
class Subplot:
    """Marks on a pair of axes, drawn in order. ``width`` is relative to the others in its row."""

    title: str
    marks: Sequence[Mark]
    x: Axis = Axis()
    y: Axis = Axis()
    width: float = 1.0

    def limits(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """Return the ends of x and of y. Those of y descend if it has names."""
        x, y = (
            np.concatenate([[], *(np.asarray(getattr(mark, name), float).ravel() for mark in self.marks)])
            for name in "xy"
        )
        low, high = self.y.limits(y)
        return self.x.limits(x), (high, low) if self.y.names else (low, high)

    def points(self, mark: Mark) -> tuple[Vector, Vector]:
        """Return a mark's coordinates, with the infinite ones at the edges."""
        x, y = np.broadcast_arrays(np.asarray(mark.x, float), np.asarray(mark.y, float))
        if not (np.isinf(x).any() or np.isinf(y).any()):
            return x, y
        x, y = (
            np.nan_to_num(values, nan=np.nan, neginf=min(ends), posinf=max(ends))
            for values, ends in zip((x, y), self.limits(), strict=True)
        )
        return x, y


@dataclass(frozen=True)
class Chart:
    """Subplots, row by row, under a legend. ``height`` is in inches."""

    height: float
    subplots: Sequence[Subplot]
    legend: Mapping[str, Pen | Fill] = field(default_factory=dict)
    columns: int = 2

    @property
    def shape(self) -> tuple[int, int]:
        columns = min(self.columns, len(self.subplots))
        return -(-len(self.subplots) // columns), columns


def bars(places: ArrayLike, lengths: ArrayLike, thickness: float, fill: Fill) -> Area:
    """Make level bars that start at zero."""
    corners = np.array([-1, -1, 1, 1]) * thickness / 2
    return Area(np.outer(np.asarray(lengths), [0, 1, 1, 0]), np.asarray(places)[:, None] + corners, fill)


def spans(places: ArrayLike, starts: ArrayLike, ends: ArrayLike, pen: Pen) -> Line:
    """Make a level line at each place."""
    gaps = np.full(np.shape(places), np.nan)
    return Line(np.column_stack([starts, ends, gaps]).ravel(), np.repeat(places, 3), pen)


def between(x: ArrayLike, first: ArrayLike, second: ArrayLike, fill: Fill) -> Area:
    """Make the area between two curves."""
    x, first, second = np.broadcast_arrays(x, first, second)
    return Area([np.append(x, x[::-1])], [np.append(first, second[::-1])], fill)


def as_percent(share: float, _place: float = 0) -> str:
    """Label a tick."""
    return f"{round(100 * share, 6):zg}%".replace("-", "−")


def shortened(text: str, longest: int = 24) -> str:
    """Make users' text short enough for a plot, and free of control characters."""
    if len(text) > longest:
        text = text[: longest // 2] + "…" + text[-(longest // 2 - 1) :]
    return "".join(letter if letter.isprintable() else " " for letter in text)


def named_rows(names: Sequence[str], longest: int = 44) -> Axis:
    """Make an axis with a row for each of users' names."""
    return Axis(names=[shortened(name, longest) for name in names])
