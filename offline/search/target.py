"""What the user asks of the corrected model, and how far a candidate is from each such limit."""

import math
from statistics import NormalDist
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from evenscore.core.errors import InputError
from evenscore.offline.options import USUAL_GINI_LOSS, TargetOptions

Unfairness: TypeAlias = Literal["gap", "ratio", "w1"]

MARGIN = 1.28
"""The standard errors by which a candidate is to clear a target, which then holds nine times in ten."""

CHANCE = 2.8
"""The standard errors by which a check must be missed to fail. That happens by chance once in 400 times."""

CALIBRATION, HARM, PROXIES, SIZES = "Calibration", "No group harmed", "Close proxies", "Size of effects"
"""The checks that the search applies to every candidate."""
SHARE = "Share approved"

_RANGES = {
    "bias_cut": (1, "0.5 to remove half of the bias"),
    "max_bias": (math.inf, "0.05"),
    "min_impact_ratio": (1, "0.8"),
    "max_gini_loss": (1, "0.025 for 2.5% of the original's Gini"),
    "max_loss_increase": (math.inf, "0.05 for 5% of the original's loss"),
    "omega": (math.inf, "0.5"),
}


def chance_among(tests: int) -> float:
    """Return what ``CHANCE`` is for one of several tests that fail a check if any fails."""
    return NormalDist().inv_cdf(1 - NormalDist().cdf(-CHANCE) / max(tests, 1))


class Limit(Struct, frozen=True):
    """A figure for each model, and the ``bound`` that the corrected one is to keep to.

    ``error`` is the standard error of their difference. A cost is a share of the original's figure: as the
    labels show it, or as expected if the original model is right.
    """

    name: str
    measure: str
    original: float
    corrected: float
    bound: float
    error: float
    kind: Literal["ceiling", "floor", "cost", "expected cost"] = "ceiling"

    def __post_init__(self) -> None:
        for name in "original", "corrected", "bound", "error":
            force_setattr(self, name, float(getattr(self, name)))  # NumPy's numbers cannot be stored as JSON.

    @property
    def excess(self) -> float:
        """How far the corrected figure is on the wrong side of the bound."""
        return self.bound - self.corrected if self.kind == "floor" else self.corrected - self.bound

    def holds(self, errors: float = CHANCE) -> bool:
        """Say whether it is kept, or missed by no more than chance explains."""
        return self.excess <= errors * self.error + 1e-12


class Target(Struct, frozen=True, kw_only=True):
    """What to select. Limits combine: a candidate must keep to all that are given.

    With a limit on bias or impact, the cheapest candidate wins, and with only limits on cost, the fairest.
    ``omega`` stands alone, and takes the least ``loss + ω · bias``.
    """

    bias_cut: float | None = None
    max_bias: float | None = None
    min_impact_ratio: float | None = None
    max_gini_loss: float | None = None
    max_loss_increase: float | None = None
    omega: float | None = None

    def __post_init__(self) -> None:
        for name, (most, example) in _RANGES.items():
            if (value := getattr(self, name)) is None:
                continue
            if not (0 <= value <= most and math.isfinite(value)):
                option, allowed = name.replace("_", "-"), "from 0 to 1" if most == 1 else "of 0 or more"
                raise InputError(f"--{option} is {value:g}. Give a number {allowed}, such as {example}.")
            force_setattr(self, name, float(value))
        if self.omega is not None and sum(getattr(self, name) is not None for name in _RANGES) > 1:
            raise InputError("--omega chooses by itself. Leave out either it or the other targets.")

    @classmethod
    def of(cls, options: TargetOptions) -> "Target":
        target = cls(**{name: getattr(options, name) for name in _RANGES})
        return cls(max_gini_loss=USUAL_GINI_LOSS) if target == cls() else target

    @property
    def limits_bias(self) -> bool:
        return (self.bias_cut, self.max_bias, self.min_impact_ratio) != (None, None, None)

    @property
    def limits_only_cost(self) -> bool:
        return not self.limits_bias and self.omega is None

    @property
    def unfairness(self) -> Unfairness:
        """Name what is to be lowered: W1, the lowest impact ratio's shortfall, or the gaps in approvals."""
        if (self.bias_cut, self.max_bias, self.omega) != (None, None, None):
            return "w1"
        return "gap" if self.min_impact_ratio is None else "ratio"

    def describe(self) -> str:
        if self.omega is not None:
            return f"the least loss + {self.omega:g} × W1"
        limits = [
            template.format(value * scale)
            for template, value, scale in [
                ("with at least {:g}% of W1 removed", self.bias_cut, 100),
                ("with W1 of at most {:g}", self.max_bias, 1),
                ("with an impact ratio of at least {:g}", self.min_impact_ratio, 1),
                ("within {:g}% of the original's Gini", self.max_gini_loss, 100),
                ("within {:g}% of the original's loss", self.max_loss_increase, 100),
            ]
            if value is not None
        ]
        return f"the {'most accurate' if self.limits_bias else 'fairest'} model {' and '.join(limits)}"
