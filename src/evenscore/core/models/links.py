"""Link functions: between a model's margin, where effects add, and its score."""

from typing import Literal, TypeAlias

import numpy as np
from scipy.special import expit, logit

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
