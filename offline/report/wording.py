"""How figures and names are written, alike in sentences, tables and plots."""

import math
from collections.abc import Callable, Mapping, Sequence

import msgspec

from evenscore.core.data.groups import comparison_name
from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.results import Imputed
from evenscore.offline.measure.results import BiasReport, Compared
from evenscore.offline.report.blocks import Cell

NO_FIGURE = "–"
ESTIMATED = "≈"
"""The mark of a figure that rests on estimated outcomes."""
FOUR_FIFTHS = 0.8

Format = Callable[[float | None], str]


def group_name(compared: Compared) -> str:
    return comparison_name(compared.attribute, compared.group)


def against(compared: Compared) -> str:
    return f"{group_name(compared)}, against {compared.reference}"


def quoted(text: str) -> str:
    return f"“{text}”"


def printable(text: str) -> str:
    """Keep line breaks and escape codes in users' text from acting on a terminal or breaking a plot."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def shortened(text: str, longest: int = 24) -> str:
    if len(text) > longest:
        text = text[: longest // 2] + "…" + text[-(longest // 2 - 1) :]
    return printable(text)


def series(items: Sequence[str], *, most: int = 5) -> str:
    """Join items as a sentence would, cutting a long list short."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return NO_FIGURE if value is None else f"{value:z,.{decimals}f}".replace("-", "−")


def signed(value: float, decimals: int) -> str:
    return ("+" if round(value, decimals) > 0 else "") + fixed(value, decimals)


def percent(share: float | None, decimals: int = 1) -> str:
    return NO_FIGURE if share is None else fixed(100 * share, decimals) + "%"


def significant(value: float | None, digits: int = 4) -> str:
    return fixed(value, _decimals(value or 0, digits))


def money(amount: float) -> str:
    """Write a sum to three digits, in whatever currency it is."""
    for scale, unit in (1e9, "bn"), (1e6, "m"), (1e3, "k"):
        if abs(amount) >= scale:
            return significant(amount / scale, 3) + unit
    return significant(amount, 3) if amount else "0"


def interval_name(level: float) -> str:
    return f"{100 * level:g}% interval"


def marked(figure: Estimate, write: Callable[[float], str]) -> str:
    """Write a figure, with its mark if it rests on estimated outcomes."""
    return (ESTIMATED if isinstance(figure, Imputed) else "") + write(figure.value)


def bounded(figure: Estimate | None, write: Callable[[float], str], warning: bool = False) -> Cell:
    """Write a figure with its interval beside it."""
    if figure is None:
        return Cell(NO_FIGURE)
    return Cell(marked(figure, write), f"{write(figure.low)} to {write(figure.high)}", warning)


def score_format(*reports: BiasReport) -> Format:
    """Write amounts of score with the decimals that give the largest W1 three digits."""
    decimals = _decimals(max((each.worst.w1 for each in reports if each.worst), default=0), 3)
    return lambda value: fixed(value, decimals)


def as_text(value: object) -> str:
    """Write a setting or a record of settings on one line, without its empty parts."""
    value = msgspec.to_builtins(value)
    if isinstance(value, Mapping):
        texts = {str(name).replace("_", " "): as_text(item) for name, item in value.items()}
        return "; ".join(f"{name}: {text}" for name, text in texts.items() if text)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(as_text, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


def _decimals(scale: float, digits: int) -> int:
    return max(0, min(12, digits - 1 - math.floor(math.log10(abs(scale) or 0.1))))
