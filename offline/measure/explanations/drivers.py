"""Choosing the features that drive the bias (Miroshnikov et al., section 5.1.2)."""

from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from evenscore.core.errors import InputError
from evenscore.offline.measure.explanations.results import Explanation

Direction: TypeAlias = Literal["positive", "negative", "mixed"]

_DOMINANCE = 4.0
_NEGLIGIBLE = 0.01  # As a share of the largest explanation.


class Driver(Struct, frozen=True):
    """A feature that moves the bias, with its largest explanations in any comparison.

    ``direction`` is the list that it falls in: M+, M− or M0.
    """

    feature: str
    column: int
    positive: float
    negative: float
    direction: Direction


def select_drivers(
    explanations: Sequence[Explanation],
    *,
    thresholds: tuple[float, float] | None = None,
    top: int | None = None,
    most: int | None = None,
    among: Collection[int] | None = None,
) -> tuple[Driver, ...]:
    """List the features whose positive or negative explanation is above its threshold, largest first.

    The thresholds are by default a hundredth of the largest explanation. ``top`` keeps that many from each
    of the two lists, ``most`` caps their union, and ``among`` names the columns that may be chosen.
    """
    if any(count is not None and count < 1 for count in (top, most)):
        raise InputError("The number of drivers must be 1 or more.")
    if thresholds is not None and not all(threshold >= 0 for threshold in thresholds):
        raise InputError("--driver-thresholds are amounts of bias, so they must be 0 or more.")

    candidates = [driver for driver in _largest(explanations) if among is None or driver.column in among]
    if thresholds is None:
        largest = max((max(driver.positive, driver.negative) for driver in candidates), default=0.0)
        thresholds = (_NEGLIGIBLE * largest, _NEGLIGIBLE * largest)
    by_positive = sorted(candidates, key=lambda driver: -driver.positive)[:top]
    by_negative = sorted(candidates, key=lambda driver: -driver.negative)[:top]
    chosen = {driver for driver in by_positive if driver.positive > thresholds[0]}
    chosen |= {driver for driver in by_negative if driver.negative > thresholds[1]}
    return tuple(
        sorted(chosen, key=lambda driver: (-driver.positive - driver.negative, driver.column))[:most]
    )


def _largest(explanations: Sequence[Explanation]) -> list[Driver]:
    by_column = (sorted(each.features, key=lambda feature: feature.column) for each in explanations)
    drivers = []
    for biases in zip(*by_column, strict=True):
        positive, negative = max(bias.positive for bias in biases), max(bias.negative for bias in biases)
        direction = _direction(positive, negative)
        drivers.append(Driver(biases[0].feature, biases[0].column, positive, negative, direction))
    return drivers


def _direction(positive: float, negative: float) -> Direction:
    if positive >= _DOMINANCE * negative:
        return "positive"
    return "negative" if negative >= _DOMINANCE * positive else "mixed"
