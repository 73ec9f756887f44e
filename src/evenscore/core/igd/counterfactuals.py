"""What a row would have been in the reference group."""

from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.arrays import Matrix, Vector


class Flip(Struct, frozen=True, tag="flip"):
    """For a model that takes the attribute: the same row, with the reference group's value."""

    kind: ClassVar[str] = "flip"

    column: int
    group_value: float
    reference_value: float

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    def __call__(self, values: Matrix, scores: Vector) -> Matrix:
        flipped = values.copy()
        flipped[:, self.column] = self.reference_value
        return flipped


class Ordering(Struct, frozen=True, dict=True):
    """Lines up a driver's values, from those that go with low scores to those that go with high ones.

    A numeric driver has a ``direction``, and a categorical one has each category's rank.
    """

    direction: float = 1.0
    ranks: tuple[int, ...] | None = None

    @cached_property
    def _ranks(self) -> Vector:
        return np.array([*(self.ranks or ()), np.nan])

    def __call__(self, values: Vector) -> Vector:
        """Return sort keys, with NaN for a missing value or an unseen category."""
        if self.ranks is None:
            return self.direction * values
        keys: Vector = self._ranks[np.fmax(values, -1).astype(np.intp)]
        return keys


def standing(keys: Vector, scores: Vector) -> NDArray[np.complex128]:
    """Pair sort keys with the scores that break their ties. NumPy sorts by the real part first."""
    return keys + 1j * scores


class Move(Struct, frozen=True, dict=True):
    """Takes one driver to the same quantile of the reference group.

    ``cuts`` are the group's quantiles as (key, score), and a row between two of them gets the matching
    one of ``targets``. Breaking ties by score lets one category be shared out among several, with no
    random draw. A missing value or an unseen category stays as it is.
    """

    column: int
    ordering: Ordering
    cuts: tuple[tuple[float, float], ...]
    targets: tuple[float, ...]

    @cached_property
    def _lookup(self) -> tuple[NDArray[np.complex128], Vector]:
        return standing(*np.array(self.cuts).reshape(-1, 2).T), np.array(self.targets)

    def __call__(self, values: Vector, scores: Vector) -> Vector:
        cuts, targets = self._lookup
        keys = self.ordering(values)
        return np.where(np.isnan(keys), values, targets[cuts.searchsorted(standing(keys, scores))])


class Transport(Struct, frozen=True, tag="transport"):
    """For a model that never sees the attribute: the row with each of its bias drivers moved."""

    kind: ClassVar[str] = "transport"

    moves: tuple[Move, ...]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(move.column for move in self.moves)

    def __call__(self, values: Matrix, scores: Vector) -> Matrix:
        moved = values.copy()
        for move in self.moves:
            moved[:, move.column] = move(values[:, move.column], scores)
        return moved


Counterfactual: TypeAlias = Flip | Transport
