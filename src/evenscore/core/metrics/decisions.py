"""Which decision is favourable, and who gets it at a threshold or at an approval rate."""

import numpy as np

from evenscore.core.arrays import Mask, Vector
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.errors import InputError
from evenscore.core.metrics.histogram import weighted_counts


def decide(scores: Vector, threshold: float, favorable: Favorable) -> Mask:
    """Say which scores get the favourable decision. The positive class is ``score > threshold``."""
    return scores > threshold if favorable == "high" else scores <= threshold


def share_approved(scores: Vector, weights: Vector, threshold: float, favorable: Favorable) -> float:
    """Return the share of the weight whose scores get the favourable decision."""
    return float(weights[decide(scores, threshold, favorable)].sum() / weights.sum())


def favorable_label(favorable: Favorable) -> float:
    """Return the yes-or-no outcome, 1 or 0, that is good for the person."""
    return float(favorable_sign(favorable) > 0)


def threshold_for(approval_rate: float, scores: Vector, weights: Vector, favorable: Favorable) -> float:
    """Return the threshold that approves a share of the rows, as nearly as tied scores allow."""
    scored = ~np.isnan(scores)
    check_weight(weights[scored])
    below = 1 - approval_rate if favorable == "high" else approval_rate
    return float(np.quantile(scores[scored], below, weights=weights[scored], method="inverted_cdf"))


def check_weight(weights: Vector) -> None:
    if not weights.any():
        raise InputError("No row has both a score and a weight above 0, so there is nothing to measure.")


def approval_rates(mass: Vector, everyone: Vector, overall: Vector | float, favorable: Favorable) -> Vector:
    """Return a group's approval rate when the best scores are approved, up to each ``overall`` rate.

    ``mass`` is the group's weight and ``everyone`` that of all rows, on the same ascending scores. Ties at
    the cut-off are broken by lot, so the overall rate is held exactly.

    >>> float(approval_rates(np.array([3.0, 1.0]), np.array([4.0, 4.0]), 0.5, "high"))
    0.25
    """
    best_first = slice(None, None, -int(favorable_sign(favorable)))
    ahead, own = cumulative_shares(everyone[best_first]), cumulative_shares(mass[best_first])
    return np.asarray(np.interp(overall, ahead, own))


def impact_ratio(group_rate: float | Vector, reference_rate: float | Vector) -> float | None:
    """Return a group's approval rate over its reference's, or None if no one in that is approved."""
    return float(group_rate / reference_rate) if reference_rate > 0 else None


def approval_chances(scores: Vector, weights: Vector, overall: float, favorable: Favorable) -> Vector:
    """Return each row's chance of approval under the rule of ``approval_rates``: 0 or 1, except in a tie."""
    places = np.unique(-favorable_sign(favorable) * scores, return_inverse=True)[1]
    ahead = cumulative_shares(weighted_counts(places, weights, 0))
    chances: Vector = ((overall - ahead[:-1]) / np.maximum(np.diff(ahead), 1e-300)).clip(0, 1)[places]
    return chances


def cumulative_shares(mass: Vector) -> Vector:
    """Return the share of the mass before each point, and then 1."""
    sums = np.append(0, np.cumsum(mass))
    shares: Vector = sums / sums[-1]
    return shares
