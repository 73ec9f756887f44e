"""Drawing a chart as SVG, in points. Text stays text, so the reader's own fonts draw every script."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from unicodedata import east_asian_width

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.offline.report.chart import (
    DASHES,
    FAINT,
    FONT_SIZE,
    GREY,
    INK,
    WIDTH,
    Area,
    Axis,
    Chart,
    Fill,
    Label,
    Line,
    Pen,
    Subplot,
    as_percent,
)

_WIDTH = 72 * WIDTH
_LINE = 14  # The height of a line of text.
_GRID, _EDGE = Pen(FAINT, 0.6), Pen(GREY, 0.6)
_STAR = np.exp(1j * np.pi * (np.arange(10) / 5 - 0.5)) * np.tile([1, 0.4], 5)
_CORNERS = {"D": 1.3 * 1j ** np.arange(4), "s": (1 + 1j) * 1j ** np.arange(4), "*": _STAR}


@dataclass(frozen=True)
class _Scale:
    """An axis with its limits, and the places on the page where it starts and ends."""

    axis: Axis
    limits: tuple[float, float]
    start: float = 0
    end: float = 1

    def __call__(self, values: Vector) -> Vector:
        low, high = self.limits
        return self.start + (values - low) / (high - low) * (self.end - self.start)

    def ticks(self, most: int) -> tuple[Vector, list[str]]:
        if names := self.axis.names:
            return np.arange(len(names), dtype=float), list(names)
        low, high = self.limits
        power = 10.0 ** math.floor(math.log10((high - low) / most))
        step = next(each * power for each in (1, 2, 2.5, 5, 10) if each * power * most >= high - low)
        values: Vector = step * np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1.0)
        if self.axis.percent:
            return values, list(map(as_percent, values))
        decimals = len(np.format_float_positional(step, 3, fractional=False).partition(".")[2].rstrip("0"))
        form = f"z,.{decimals}f" if 1e-7 < step < 1e8 else "z.4g"
        return values, [format(value, form).replace("-", "−") for value in values]


def to_svg(chart: Chart) -> str:
    """Draw a chart. The same chart always gives the same text."""
    (rows, columns), height = chart.shape, 72 * chart.height
    parts, top = _legend(chart.legend)
    shares = np.cumsum([0, *(subplot.width for subplot in chart.subplots[:columns])])
    margins = [max(map(_left_margin, chart.subplots[column::columns])) for column in range(columns)]
    edges = np.cumsum([0, *margins]) + (_WIDTH - sum(margins)) * shares / shares[-1]
    row_height = (height - top) / rows
    for place, subplot in enumerate(chart.subplots):
        row, column = divmod(place, columns)
        across = edges[column] + margins[column], edges[column + 1] - 16
        parts += _subplot(
            subplot, f"s{place}", across, (top + row * row_height, top + (row + 1) * row_height)
        )
    fills = [mark.fill for each in chart.subplots for mark in each.marks if isinstance(mark, Area)]
    fills += [each for each in chart.legend.values() if isinstance(each, Fill)]
    patterns = dict.fromkeys(_pattern(fill) for fill in fills if fill.hatch)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH:.0f} {height:.0f}" fill="{INK}" '
        f'font-family="system-ui, Helvetica, Arial, sans-serif" font-size="{FONT_SIZE}" '
        f'stroke-linejoin="round">{"".join([*patterns, *parts])}</svg>'
    )


def _legend(entries: Mapping[str, Pen | Fill]) -> tuple[list[str], float]:
    """Return the legend's elements, and its height."""
    parts, x, y = [], 2.0, 8.0
    for name, style in entries.items():
        width = 38 + _text_width(name)
        x, y = (2.0, y + _LINE) if x + width > _WIDTH + 14 else (x, y)
        if isinstance(style, Fill):
            parts.append(_polygon(x + np.array([0, 18, 18, 0]), y + np.array([-4, -4, 4, 4]), style))
        else:
            parts += [_path(x + np.array([0, 18]), np.full(2, y), style), _marker(x + 9, y, style)]
        parts.append(_text(x + 23, y, name, "start"))
        x += width
    return parts, y + 10 if entries else 2


def _left_margin(subplot: Subplot) -> float:
    texts = _Scale(subplot.y, subplot.limits()[1]).ticks(5)[1]
    return 8 + max(map(_text_width, texts), default=0) + _LINE * bool(subplot.y.label)


def _subplot(
    subplot: Subplot, name: str, across: tuple[float, float], down: tuple[float, float]
) -> Iterator[str]:
    (left, right), limits = across, subplot.limits()
    top = down[0] + (_LINE + 4 if subplot.title else 4)
    bottom = down[1] - _LINE * (1 + bool(subplot.x.label)) - 6
    x, y = _Scale(subplot.x, limits[0], left, right), _Scale(subplot.y, limits[1], bottom, top)
    yield _text(left, top - 10, subplot.title, "start", 'font-weight="bold" font-size="9.5"')
    yield _text((left + right) / 2, bottom + 24, subplot.x.label)
    side, middle = left - _left_margin(subplot) + 6, (top + bottom) / 2
    yield _text(side, middle, subplot.y.label, more=f'transform="rotate(-90 {side:.1f} {middle:.1f})"')

    values, texts = x.ticks(int(np.clip((right - left) / 42, 3, 8)))
    for at, text in zip(x(values), texts, strict=True):
        yield _path(np.full(2, at), np.array([top, bottom]), _GRID) + _text(at, bottom + 10, text)
    values, texts = y.ticks(5)
    for at, text in zip(y(values), texts, strict=True):
        yield "" if subplot.y.names else _path(np.array([left, right]), np.full(2, at), _GRID)
        yield _text(left - 6, at, text, "end")
    yield _path(np.array([left, left, right]), np.array([top, bottom, bottom]), _EDGE)

    # A little beyond the axes, so that a point on one is whole.
    box = (
        f'x="{left - 4:.1f}" y="{top - 1:.1f}" width="{right - left + 8:.1f}" height="{bottom - top + 4:.1f}"'
    )
    yield f'<clipPath id="{name}"><rect {box}/></clipPath><g clip-path="url(#{name})">'
    for mark in subplot.marks:
        along, up = subplot.points(mark)
        yield from _mark(mark, x(along), y(up))
    yield "</g>"


def _mark(mark: Line | Area | Label, x: Vector, y: Vector) -> Iterator[str]:
    if isinstance(mark, Label):
        yield _text(float(x) + 4 * mark.side, float(y), mark.text, "start" if mark.side > 0 else "end")
    elif isinstance(mark, Area):
        yield from (_polygon(*corners, mark.fill) for corners in zip(x, y, strict=True))
    else:
        yield _path(x, y, mark.pen)
        known = ~np.isnan(x + y) & bool(mark.pen.marker)
        yield from (_marker(*point, mark.pen) for point in zip(x[known], y[known], strict=True))


def _path(x: Vector, y: Vector, pen: Pen) -> str:
    if not pen.width:
        return ""
    known = ~np.isnan(x + y)
    moves = np.where(np.append(False, known)[:-1], "L", "M")[known]
    steps = "".join(map("{}{:.1f} {:.1f}".format, moves, x[known].tolist(), y[known].tolist()))
    dashes = " ".join(f"{length * pen.width:g}" for length in DASHES[pen.dashes]) or "none"
    stroke = f'stroke="{pen.color}" stroke-width="{pen.width}" stroke-dasharray="{dashes}"'
    return f'<path d="{steps}" fill="none" {stroke}/>'


def _marker(x: float, y: float, pen: Pen) -> str:
    paint = f'fill="white" stroke="{pen.color}"' if pen.hollow else f'fill="{pen.color}"'
    if pen.marker in _CORNERS:
        corners = _CORNERS[pen.marker] * pen.size / 2
        return f'<polygon points="{_points(x + corners.real, y + corners.imag)}" {paint}/>'
    radius = pen.size / (3.3 if pen.marker == "." else 2)
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" {paint}/>' if pen.marker else ""


def _polygon(x: Vector, y: Vector, fill: Fill) -> str:
    paint = f"url(#p{fill.color[1:]})" if fill.hatch else fill.color
    return f'<polygon points="{_points(x, y)}" fill="{paint}" fill-opacity="{fill.opacity}"/>'


def _pattern(fill: Fill) -> str:
    return (
        f'<pattern id="p{fill.color[1:]}" width="3.5" height="3.5" patternUnits="userSpaceOnUse" '
        f'patternTransform="rotate(45)"><rect width="3.5" height="3.5" fill="{fill.color}"/>'
        f'<rect width="0.7" height="3.5" fill="{fill.hatch}"/></pattern>'
    )


def _points(x: Vector, y: Vector) -> str:
    return " ".join(map("{:.1f},{:.1f}".format, x.tolist(), y.tolist()))


def _text(x: float, y: float, text: str, anchor: str = "middle", more: str = "") -> str:
    """Centre a line of text on the height ``y``."""
    place = f'x="{x:.1f}" y="{y + 0.35 * FONT_SIZE:.1f}" text-anchor="{anchor}"'
    return f"<text {place} {more}>{escape(text)}</text>" if text else ""


def _text_width(text: str) -> float:
    """Estimate a text's width, generously, since the reader's font is unknown."""
    wide = (east_asian_width(letter) in "WF" or letter in "MWmw%@…" for letter in text)
    return FONT_SIZE * sum(
        1.0 if big else 0.72 if letter.isupper() else 0.6 for letter, big in zip(text, wide, strict=True)
    )
