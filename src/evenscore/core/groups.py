"""Who belongs to which protected group, and which groups are compared."""

from dataclasses import dataclass

from msgspec import Struct

from evenscore.core.arrays import Indices, Mask, Matrix, Vector


class Attribute(Struct, frozen=True):
    """A protected attribute: its values, and the one that the others are compared with."""

    name: str
    values: tuple[str, ...]
    reference: str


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

    ``membership`` has shape (rows, groups), and already includes ``sample_weights``.
    """

    attributes: tuple[Attribute, ...]
    comparisons: tuple[Comparison, ...]
    membership: Matrix
    sample_weights: Vector

    def weights(self, comparison: Comparison) -> tuple[Vector, Vector]:
        """Return each row's weight in the reference group, and in the compared group."""
        return self.membership[:, comparison.reference_column], self.membership[:, comparison.group_column]

    def take(self, which: Indices | Mask) -> "Groups":
        return Groups(self.attributes, self.comparisons, self.membership[which], self.sample_weights[which])
