"""Arithmetic on margins, which are scores in link space.

A forest can give a probability of exactly 0 or 1. Such a row's margin is *saturated*: it is a stand-in for
infinity, and would swamp any average.
"""

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.models.links import Link, to_margin, to_score

NEARLY_CERTAIN = 7.0
"""The log-odds of about 999 in 1,000."""

_SATURATED = 20.0
_MOST_STEPS = 25


def unsaturated(weights: Vector, margins: Vector, link: Link) -> Vector:
    """Return weights that sum to one and leave out the saturated rows, unless those are all that count."""
    kept = weights * (np.abs(margins) < _SATURATED) if link == "logit" else weights
    shares: Vector = kept / kept.sum() if kept.any() else weights
    return shares


def tamed(margins: Matrix, link: Link) -> Matrix:
    """Replace each saturated margin with that of a probability very near to its own."""
    saturated = (link == "logit") & (np.abs(margins) >= _SATURATED)
    return np.where(saturated, np.copysign(NEARLY_CERTAIN, margins), margins)


def score_slopes(scores: Vector, link: Link) -> Vector:
    """Return the derivative of each score with respect to its margin."""
    if link == "identity":
        return np.ones_like(scores)
    return scores * (1 - scores) if link == "logit" else scores


def fit_line(inputs: Vector, targets: Vector, weights: Vector, link: Link) -> tuple[float, float]:
    """Return the slope and intercept of a generalised linear model, whose mean is that of the targets.

    The targets may be probabilities. This is iteratively reweighted least squares.
    """
    mean = np.average(targets, weights=weights, keepdims=True)
    scores = (3 * targets + mean) / 4
    margins, line = to_margin(scores, link), (0.0, 0.0)
    for _ in range(_MOST_STEPS):
        slopes = np.maximum(score_slopes(scores, link), 1e-9)
        last, line = line, _least_squares(inputs, margins + (targets - scores) / slopes, weights * slopes)
        if link == "identity" or np.allclose(line, last, rtol=1e-4, atol=1e-6):
            break
        margins = line[0] * inputs + line[1]
        scores = to_score(margins, link)
    return line


def _least_squares(inputs: Vector, targets: Vector, weights: Vector) -> tuple[float, float]:
    shares = weights / weights.sum()
    centre = shares @ inputs
    deviations = inputs - centre
    weighted = shares * deviations
    variance = weighted @ deviations
    slope = weighted @ targets / variance if variance > (1e-12 * centre) ** 2 else 0
    return float(slope), float(shares @ targets - slope * centre)
