"""How figures and groups are written, alike in sentences, tables and plots."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from evenscore.core.data.groups import comparison_name
from evenscore.offline.measure.results import BiasReport

NO_FIGURE = "–"
FOUR_FIFTHS = 0.8


class Finding(Struct, frozen=True):
    """A conclusion in plain words. A ``caution`` is one that a validator should weigh before signing."""

    text: str
    caution: bool = False


class Compared(Protocol):
    """Any result that is about one group and its reference group."""

    @property
    def attribute(self) -> str: ...
    @property
    def group(self) -> str: ...
    @property
    def reference(self) -> str: ...


def group_name(compared: Compared) -> str:
    return comparison_name(compared.attribute, compared.group)


def quoted(text: str) -> str:
    return f"“{text}”"


def series(items: Sequence[str], *, most: int = 5) -> str:
    """Join items as a sentence would, cutting a long list short."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def fixed(value: float | None, decimals: int = 2) -> str:
    return NO_FIGURE if value is None else f"{value:z,.{decimals}f}".replace("-", "−")


def percent(share: float | None, decimals: int = 1) -> str:
    return NO_FIGURE if share is None else fixed(100 * share, decimals) + "%"


def significant(value: float | None, digits: int = 4) -> str:
    return fixed(value, _decimals(value or 0, digits))


def score_format(bias: BiasReport) -> Callable[[float | None], str]:
    """Write amounts of score with the decimals that give the largest W1 three digits."""
    decimals = _decimals(bias.worst.w1 if bias.worst else 0, 3)
    return lambda value: fixed(value, decimals)


def _decimals(scale: float, digits: int) -> int:
    return max(0, min(12, digits - 1 - math.floor(math.log10(abs(scale) or 0.1))))
