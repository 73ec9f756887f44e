"""How differently each feature is distributed between groups (Miroshnikov et al., section 4).

This says nothing of the model: a biased feature may have no effect on scores, and a slightly biased one a
large effect. It shows which features could stand in for the protected attribute.
"""

from collections.abc import Sequence

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.groups import Groups
from evenscore.core.data.schema import Feature
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.wasserstein import bias_on_support
from evenscore.offline.measure.explanations.contrast import Contrast
from evenscore.offline.measure.results import Compared


class PredictorBias(Compared, frozen=True, kw_only=True):
    """One feature's values in a group against those in the reference group.

    ``w1`` is in the feature's own units and ``standardized_w1`` in its standard deviations. They leave out
    missing values, and are None for a category, or if a group has no values.

    ``separation`` is from 0 to 1: the largest difference between the groups in the share of rows that a
    split on this feature selects. That is total variation for a category, and the Kolmogorov-Smirnov distance
    for a number, with missing values on either side.
    """

    feature: str
    w1: float | None
    standardized_w1: float | None
    separation: float


def predictor_biases(
    features: Sequence[Feature], values: Matrix, groups: Groups, *, segments: Sequence[Segment] = ()
) -> tuple[PredictorBias, ...]:
    """Measure every feature, in each comparison that has enough rows."""
    contrast = Contrast.of(groups, segments, "high")
    biases = []
    for feature, column in zip(features, values.T, strict=True):
        support, cells = np.unique(column, return_inverse=True)
        distances = np.zeros((len(contrast.comparisons), 2))
        for place, weight, reference_mass, group_mass in contrast.masses(cells, len(support)):
            distances[place] += weight * np.array(_distances(feature, support, reference_mass, group_mass))
        deviation = _deviation(support, weighted_counts(cells, groups.sample_weights, len(support)))
        biases += [
            PredictorBias(
                attribute=comparison.attribute,
                group=comparison.group,
                reference=comparison.reference,
                feature=feature.name,
                w1=None if np.isnan(w1) else w1,
                standardized_w1=None if np.isnan(w1) else w1 / (deviation or 1.0),
                separation=separation,
            )
            for comparison, (w1, separation) in zip(contrast.comparisons, distances.tolist(), strict=True)
        ]
    return tuple(sorted(biases, key=lambda bias: -bias.separation))


def _distances(
    feature: Feature, support: Vector, reference_mass: Vector, group_mass: Vector
) -> Sequence[float]:
    """Return W1, or NaN where there is none, and the separation."""
    gap = group_mass / group_mass.sum() - reference_mass / reference_mass.sum()
    if feature.categories is not None:
        return np.nan, np.abs(gap).sum() / 2
    present = ~np.isnan(support)
    below = np.append(0, np.cumsum(gap[present]))
    separation = max(np.abs(below).max(), np.abs(below + gap[~present].sum()).max())
    masses = reference_mass[present], group_mass[present]
    if not all(mass.any() for mass in masses):
        return np.nan, separation
    return bias_on_support(support[present], *masses, "high").w1, separation


def _deviation(support: Vector, mass: Vector) -> float:
    present = ~np.isnan(support) & (mass > 0)
    return float(np.sqrt(np.cov(support[present], aweights=mass[present], ddof=0))) if present.any() else 0.0
