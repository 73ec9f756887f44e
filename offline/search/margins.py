"""Candidates' margins on fixed rows, without repeating the work that they share."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from msgspec.structs import replace
from scipy import sparse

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

    def added(self, factors: Vector) -> Vector:
        """Return ``Σ factor · part`` for each row."""
        cells, tables = self._design
        added: Vector = cells @ (tables @ factors)
        return added

    def part_sums(self, weights: Vector) -> Vector:
        """Return ``Σ weight · part`` over the rows, for each part."""
        cells, tables = self._transposed
        sums: Vector = tables @ (cells @ weights)
        return sums

    def part_squares(self, weights: Vector) -> Vector:
        """Return about ``Σ weight · part²`` over the rows, for each part."""
        cells, tables = self._transposed
        squares: Vector = tables.power(2) @ (cells @ weights)
        return squares

    def __call__(self, transforms: Sequence[Transform] = (), multipliers: Sequence[float] = ()) -> Vector:
        margins = self._transformed(transforms) if transforms else self.sample.margins
        return margins + self.added(np.array(multipliers) - 1) if multipliers else margins

    @cached_property
    def _design(self) -> tuple[Any, Any]:
        """Two sparse matrices: each row's place in each driver's table, and each part's table."""
        cells, tables = [], []
        for column, neighbours in groupby(self.parts, key=lambda part: part.column):
            own = list(neighbours)
            tables.append(sparse.csr_array(np.array([[*part.offsets, part.missing] for part in own]).T))
            cells.append(_places(own[0], self.sample.rows.values[:, column]))
        return sparse.hstack(cells, format="csr"), sparse.block_diag(tables, format="csr")

    @cached_property
    def _transposed(self) -> tuple[Any, Any]:
        return self._design[0].T, self._design[1].T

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


def _places(part: Effect, values: Vector) -> Any:
    """Give each row's weight on each entry of a part's table. Between two knots a row has two."""
    count = len(part.offsets)
    places = replace(part, offsets=tuple(map(float, range(count))), missing=float(count))(values)
    below = places.astype(np.intp)
    weights = np.column_stack([1 - (places - below), places - below]).ravel()
    entries = np.column_stack([below, np.minimum(below + 1, count)]).ravel()
    matrix = sparse.csr_array((weights, entries, np.arange(0, len(weights) + 1, 2)), (len(values), count + 1))
    matrix.eliminate_zeros()
    return matrix
