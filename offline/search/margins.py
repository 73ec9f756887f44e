"""Candidates' margins on fixed rows, without repeating the work that they share."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.errors import InputError, listing
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.transforms import Transform
from evenscore.offline.search.sample import Sample


class Margins:
    """Computes ``g(T(x)) + effects(x)`` on one sample, as a ``Scorer`` would but many times faster.

    Effects need no call to the model, and transforms re-evaluate only what depends on their columns.
    """

    def __init__(self, sample: Sample, parts: Sequence[Effect] = ()) -> None:
        self.sample, self.parts = sample, parts
        self._predictors: dict[tuple[int, ...], tuple[Matrix, Callable[[Matrix], Vector]]] = {}

    @cached_property
    def part_values(self) -> Matrix:
        """What each part adds to each row's margin. Shape (parts, rows)."""
        table = np.empty((len(self.parts), len(self.sample)))
        for row, part in zip(table, self.parts, strict=True):
            row[:] = part(self.sample.rows.values[:, part.column])
        return table

    def __call__(self, transforms: Sequence[Transform] = (), multipliers: Sequence[float] = ()) -> Vector:
        margins = self._transformed(transforms) if transforms else self.sample.margins
        return margins + (np.array(multipliers) - 1) @ self.part_values if multipliers else margins

    def _transformed(self, transforms: Sequence[Transform]) -> Vector:
        columns = tuple(transform.column for transform in transforms)
        if columns not in self._predictors:
            values = self.sample.rows.values
            self._predictors[columns] = (
                values.T[list(columns)].copy(),
                self.sample.model.varying(values, columns),
            )
        drivers, predict = self._predictors[columns]
        moved = [transform(values) for transform, values in zip(transforms, drivers, strict=True)]
        try:
            return predict(np.column_stack(moved))
        except InputError as error:
            names = listing(self.sample.model.features[column].name for column in columns)
            raise InputError(
                f"The model fails on transformed values of {names}, which may lie outside the data's range. "
                f"Give --shrink-only, or --freeze those that it is strict about. {error}"
            ) from error
