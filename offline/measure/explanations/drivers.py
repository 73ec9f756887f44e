"""What an explanation holds, in units of the score, and the drivers chosen from it (Miroshnikov, 5.1)."""

from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from evenscore.core.errors import InputError
from evenscore.offline.measure.results import Compared
from evenscore.offline.options import Explainer

Method: TypeAlias = Explainer
Direction: TypeAlias = Literal["positive", "negative", "mixed"]

_DOMINANCE = 4.0
_NEGLIGIBLE = 0.01  # As a share of the largest explanation.


class Flows(Struct, frozen=True):
    """What a feature adds to and takes from each part of the model's bias (Miroshnikov et al., 5.1).

    Over all features, what is raised less what is lowered is the model's bias.
    """

    raises_positive: float
    lowers_positive: float
    raises_negative: float
    lowers_negative: float

    @classmethod
    def of(cls, positive_share: float, negative_share: float) -> "Flows":
        """Split a feature's Shapley values in the positive and the negative bias game by their signs."""
        return cls(
            *(max(0.0, sign * share) for share in (positive_share, negative_share) for sign in (1, -1))
        )

    @property
    def for_reference(self) -> float:
        return self.raises_positive + self.lowers_negative

    @property
    def against_reference(self) -> float:
        return self.raises_negative + self.lowers_positive


class FeatureBias(Struct, frozen=True):
    """How far one feature moves scores in favour of the reference group (``positive``) and against it.

    The two Shapley methods give in ``error`` the standard error from their sampling, and the bias game
    also gives ``flows``.
    """

    feature: str
    column: int
    positive: float
    negative: float
    net: float
    total: float
    error: float | None = None
    flows: Flows | None = None


class Explanation(Compared, frozen=True, kw_only=True):
    """Every feature's part in one comparison's bias, largest first."""

    method: Method
    features: tuple[FeatureBias, ...]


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
