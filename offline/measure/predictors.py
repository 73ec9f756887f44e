"""How differently a feature, or an explainer's output, is distributed between groups (Miroshnikov et al., 4).

A biased feature may have no effect on scores, but it could stand in for the protected attribute.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Comparison, Groups
from evenscore.core.data.schema import Favorable, Feature
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.wasserstein import bias_on_support, bias_parts, excess_mass
from evenscore.offline.measure.results import Compared


@dataclass(frozen=True)
class Contrast:
    """The comparisons that have enough rows in every segment, and the rows' weights in them."""

    comparisons: tuple[Comparison, ...]
    groups: Groups
    segments: tuple[Segment, ...]
    favorable: Favorable

    @classmethod
    def of(cls, groups: Groups, segments: Sequence[Segment], favorable: Favorable) -> "Contrast":
        segments = tuple(segments) or (Segment.everyone(len(groups.membership)),)
        sufficient = [(groups if part.mask.all() else groups.take(part.mask)).sufficient for part in segments]
        comparisons = tuple(each for each in groups.comparisons if all(each in found for found in sufficient))
        return cls(comparisons, groups, segments, favorable)

    @property
    def columns(self) -> list[int]:
        """List the compared groups' columns in ``Groups.membership``."""
        return sorted({at for each in self.comparisons for at in (each.reference_column, each.group_column)})

    def sample(self, rows: Indices, weights: Vector) -> "Contrast":
        """Keep some rows, each of which stands for ``weights`` rows."""
        groups = self.groups.take(rows)
        groups = replace(groups, membership=groups.membership * weights[:, None])
        return replace(self, groups=groups, segments=tuple(segment.take(rows) for segment in self.segments))

    def biases(self, outputs: Matrix, cells: Indices | None = None) -> Matrix:
        """Measure the positive and negative bias of each row of ``outputs``: shape (outputs, comparisons, 2).

        ``outputs`` has a column for each data row, or for each cell if ``cells`` gives the rows' cells.
        """
        order = np.argsort(outputs, axis=1)
        ordered = np.take_along_axis(outputs, order, axis=1)
        biases = np.zeros((len(outputs), len(self.comparisons), 2))
        for place, weight, reference_mass, group_mass in self.masses(cells, outputs.shape[1]):
            parts = bias_parts(ordered, excess_mass(reference_mass, group_mass)[order], self.favorable)
            biases[:, place] += weight * np.column_stack(parts)
        return biases

    def masses(self, cells: Indices | None, count: int) -> Iterator[tuple[int, float, Vector, Vector]]:
        """Go through each comparison in each segment.

        Yield the comparison's place, the segment's weight, and the reference group's and the compared
        group's mass in each of ``count`` cells, or in each row if there are no cells.
        """
        for segment in self.segments:
            masses = {}
            for column in self.columns:
                weights = self.groups.membership[:, column] * segment.mask
                masses[column] = weights if cells is None else weighted_counts(cells, weights, count)
            for place, each in enumerate(self.comparisons):
                yield place, segment.weight, masses[each.reference_column], masses[each.group_column]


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
    gap = excess_mass(reference_mass, group_mass)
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
