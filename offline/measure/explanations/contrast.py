"""Measuring many explainers' outputs between the same groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import Comparison, Groups
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Segment
from evenscore.core.metrics.histogram import weighted_counts
from evenscore.core.metrics.wasserstein import bias_parts, excess_mass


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
