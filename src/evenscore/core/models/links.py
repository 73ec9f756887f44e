"""A model's link, between its margin and its score, and the loss that it was trained to lower."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import expit, logit, xlogy

from evenscore.core.arrays import Vector

Link: TypeAlias = Literal["logit", "log", "identity"]

# Forests answer exactly 0 and 1, which have no finite margin.
_EDGE = 1e-12


def to_score(margins: Vector, link: Link) -> Vector:
    if link == "identity":
        return margins
    scores: Vector = expit(margins) if link == "logit" else np.exp(margins)
    return scores


def to_margin(scores: Vector, link: Link) -> Vector:
    if link == "identity":
        return scores
    if link == "log":
        return np.log(np.maximum(scores, _EDGE))
    margins: Vector = logit(np.clip(scores, _EDGE, 1 - _EDGE))
    return margins


@dataclass(frozen=True)
class Loss:
    """A family of losses. ``power`` is Tweedie's. A ranking model's scores only order rows, and have none."""

    family: Literal["log loss", "squared error", "Poisson", "gamma", "Tweedie", "ranking"]
    power: float | None = None

    @classmethod
    def usual(cls, link: Link) -> "Loss":
        """Give the loss of a model that says no more than its link."""
        return cls("log loss" if link == "logit" else "Poisson" if link == "log" else "squared error")

    @classmethod
    def named(cls, objective: str, power: float | str | None = None) -> "Loss | None":
        """Recognise a library's name, such as ``count:poisson``, for a loss that a link does not tell."""
        found = re.search("poisson|gamma|tweedie|rank", objective.lower())
        if found is None or found[0] == "rank":
            return found and cls("ranking")
        if in_name := re.search(r"variance_power=([\d.]+)", objective):  # As CatBoost writes it.
            power = in_name[1]
        power = {"poisson": 1.0, "gamma": 2.0}.get(found[0], float(1.5 if power is None else power))
        special = {0.0: cls("squared error"), 1.0: cls("Poisson"), 2.0: cls("gamma")}
        return special.get(power, cls("Tweedie", power))

    @property
    def is_for_prices(self) -> bool:
        """Whether the model predicts a frequency, a severity or a premium."""
        return self.family in ("Poisson", "gamma", "Tweedie")

    def deviance(self, outcomes: Vector, scores: Vector) -> Vector:
        """Give each row's unit deviance, as scikit-learn's ``mean_tweedie_deviance`` averages it.

        For log loss it is the log loss itself. With an exposure, give outcomes per unit of it, and weigh the
        rows by it.
        """
        if self.family == "ranking":
            raise ValueError("A ranking model's scores are not on the scale of its outcomes.")
        if self.family == "squared error":
            return (outcomes - scores) ** 2
        y, mean = outcomes, np.maximum(scores, _EDGE)
        deviance: Vector
        if self.family == "log loss":
            deviance = -xlogy(y, mean) - xlogy(1 - y, np.maximum(1 - scores, _EDGE))
        elif self.family == "Poisson":
            deviance = 2 * (xlogy(y, y / mean) - y + mean)
        elif self.family == "gamma":
            deviance = 2 * (np.log(mean / y) + y / mean - 1)
        else:
            assert self.power is not None
            a, b = 1 - self.power, 2 - self.power
            deviance = 2 * (np.maximum(y, 0) ** b / (a * b) - y * mean**a / a + mean**b / b)
        return deviance
