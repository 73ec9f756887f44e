"""Probabilities of exactly 0 or 1, which forests give. Their stand-in margins would swamp any average."""

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.models.links import Link

_SATURATED = 20.0
_NEARLY_CERTAIN = 7.0  # About one in a thousand.
LEAST_DOUBT = 1e-3
"""How near to 0 and 1 a probability may count in a capped log loss."""


def unsaturated(weights: Vector, margins: Vector, link: Link) -> Vector:
    """Return weights that sum to one and leave out the saturated rows, unless those are all that count."""
    kept = weights * (np.abs(margins) < _SATURATED) if link == "logit" else weights
    shares: Vector = kept / kept.sum() if kept.any() else weights
    return shares


def certain_and_wrong(margins: Vector, labels: Vector | None, link: Link) -> bool:
    """Say whether a saturated row has the other label. Then any flattening would lower the log loss."""
    if labels is None or link != "logit":
        return False
    return bool((margins * (1 - 2 * labels) >= _SATURATED).any())


def tamed(margins: Matrix, link: Link) -> Matrix:
    """Replace each saturated margin with that of a probability very near to its own."""
    saturated = (link == "logit") & (np.abs(margins) >= _SATURATED)
    return np.where(saturated, np.copysign(_NEARLY_CERTAIN, margins), margins)
