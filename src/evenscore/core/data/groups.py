"""Who belongs to which protected group, and which groups are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.names import meaning
from evenscore.core.data.weights import effective_size

MIN_GROUP_SIZE = 30


class Attribute(Struct, frozen=True, dict=True, omit_defaults=True):
    """A protected attribute: its values, and the one that the others are compared with.

    An intersection names the attributes that it crosses in ``parts``. Its values are all the combinations
    of theirs, with the last part varying fastest.
    """

    name: str
    values: tuple[str, ...]
    reference: str
    parts: tuple[str, ...] = ()

    @cached_property
    def _positions(self) -> dict[str | float, int]:
        return {meaning(value): position for position, value in enumerate(self.values)}

    def find(self, text: str) -> int | None:
        """Return a value's position however it is spelt, or None for an unknown one."""
        return self._positions.get(meaning(text))


@dataclass(frozen=True)
class Comparison:
    """One group against its reference group, with their columns in ``Groups.membership``."""

    attribute: str
    group: str
    reference: str
    group_column: int
    reference_column: int


@dataclass(frozen=True)
class Groups:
    """Row-by-group membership weights: a group column, sample weights and probabilities in one form.

    ``membership`` has shape (rows, groups), with a column for each value of each attribute in order, and
    already includes ``sample_weights``.
    """

    attributes: tuple[Attribute, ...]
    comparisons: tuple[Comparison, ...]
    membership: Matrix
    sample_weights: Vector
    min_group_size: int = MIN_GROUP_SIZE

    @classmethod
    def of(
        cls,
        attributes: Sequence[Attribute],
        membership: Matrix,
        sample_weights: Vector,
        min_group_size: int = MIN_GROUP_SIZE,
    ) -> "Groups":
        """Compare every group with its attribute's reference group."""
        columns = [(attribute, value) for attribute in attributes for value in attribute.values]
        comparisons = tuple(
            Comparison(
                attribute.name,
                value,
                attribute.reference,
                column,
                columns.index((attribute, attribute.reference)),
            )
            for column, (attribute, value) in enumerate(columns)
            if value != attribute.reference
        )
        return cls(tuple(attributes), comparisons, membership, sample_weights, min_group_size)

    def weights(self, comparison: Comparison) -> tuple[Vector, Vector]:
        """Return each row's weight in the reference group, and in the compared group."""
        return self.membership[:, comparison.reference_column], self.membership[:, comparison.group_column]

    def take(self, which: Indices | Mask) -> "Groups":
        return replace(self, membership=self.membership[which], sample_weights=self.sample_weights[which])

    @cached_property
    def members(self) -> Vector:
        """Count each group's rows. With probabilities, this is the expected count."""
        weights = self.sample_weights
        counts: Vector = (
            np.divide(1, weights, out=np.zeros(len(weights)), where=weights > 0) @ self.membership
        )
        return counts

    @cached_property
    def squared_weights(self) -> Vector:
        squares: Vector = np.einsum("rg,rg->g", self.membership, self.membership)
        return squares

    @cached_property
    def effective_sizes(self) -> Vector:
        """For each group, give the number of unweighted rows that would be as informative."""
        return np.array(list(map(effective_size, self.membership.sum(axis=0), self.squared_weights)))

    @cached_property
    def sufficient(self) -> tuple[Comparison, ...]:
        """List the comparisons in which both groups have enough rows to be measured."""
        enough = large_enough(self.members, self.effective_sizes, self.min_group_size)
        return tuple(
            comparison
            for comparison in self.comparisons
            if enough[comparison.group_column] and enough[comparison.reference_column]
        )

    @cached_property
    def complete(self) -> Mask:
        """Say which rows count towards a group of every attribute."""
        ends = np.cumsum([len(attribute.values) for attribute in self.attributes])
        blocks = np.split(self.membership, ends[:-1], axis=1)
        complete: Mask = np.all([block.any(axis=1) for block in blocks], axis=0)
        return complete


def large_enough(members: Vector, effective_sizes: Vector, min_group_size: int) -> Mask:
    """Say which groups can be measured. Neither small probabilities nor a few heavy rows make up a group."""
    return np.minimum(members, effective_sizes).round() >= min_group_size
