"""Who belongs to which protected group, and which groups are compared."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Indices, Mask, Matrix, Vector
from evenscore.core.data.names import fold_name, meaning
from evenscore.core.options import MIN_GROUP_SIZE as MIN_GROUP_SIZE

LARGEST_VALUE = 1e100
"""The largest score or weight, so that sums of squares cannot overflow."""
PROBABLE_ATTRIBUTE = "group"
"""The name of the attribute whose groups are known only by their probabilities."""


class Attribute(Struct, frozen=True, dict=True, omit_defaults=True):
    """A protected attribute: its values, and the one that the others are compared with.

    An intersection names the attributes that it crosses in ``parts``. Its values are all the combinations
    of theirs, with the last part varying fastest. Bands of a number have their ``edges``.
    """

    name: str
    values: tuple[str, ...]
    reference: str
    parts: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()

    @cached_property
    def _positions(self) -> dict[str | float, int]:
        return {meaning(value): position for position, value in enumerate(self.values)}

    @property
    def probability_columns(self) -> tuple[str, ...]:
        """If the groups were given as probabilities, they are named for those columns."""
        if self.name != PROBABLE_ATTRIBUTE:
            return ()
        return tuple(value for value in self.values if value != f"not {self.values[0]}")

    def find(self, text: str) -> int | None:
        """Return a value's position however it is spelt, or a number's band, or else None."""
        position = self._positions.get(meaning(text))
        if position is not None or not self.edges:
            return position
        try:
            number = float(text)
        except ValueError:
            return None
        return bisect_right(self.edges, number) if np.isfinite(number) else None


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
    already includes ``sample_weights``. ``from_probabilities`` names the attributes with uncertain groups.
    ``people`` has a code, 0 or more, for each row's person, from ``id_column``. It is None when nobody
    has two rows.
    """

    attributes: tuple[Attribute, ...]
    comparisons: tuple[Comparison, ...]
    membership: Matrix
    sample_weights: Vector
    min_group_size: int = MIN_GROUP_SIZE
    from_probabilities: tuple[str, ...] = ()
    people: Indices | None = None
    id_column: str | None = None

    @classmethod
    def of(
        cls,
        attributes: Sequence[Attribute],
        membership: Matrix,
        sample_weights: Vector,
        min_group_size: int = MIN_GROUP_SIZE,
        from_probabilities: tuple[str, ...] = (),
        people: Indices | None = None,
    ) -> "Groups":
        """Compare every group with its attribute's reference group."""
        compared = tuple(attributes), comparisons_of(attributes)
        return cls(*compared, membership, sample_weights, min_group_size, from_probabilities, people)

    def against(self, attributes: tuple[Attribute, ...]) -> "Groups":
        """Take the reference groups of ``attributes``, which have the same values."""
        return replace(self, attributes=attributes, comparisons=comparisons_of(attributes))

    def columns(self, name: str) -> slice:
        return group_columns(self.attributes, name)

    def weights(self, comparison: Comparison) -> tuple[Vector, Vector]:
        """Return each row's weight in the reference group, and in the compared group."""
        return self.membership[:, comparison.reference_column], self.membership[:, comparison.group_column]

    def take(self, which: Indices | Mask) -> "Groups":
        return replace(
            self,
            membership=self.membership[which],
            sample_weights=self.sample_weights[which],
            people=None if self.people is None else self.people[which],
        )

    @cached_property
    def members(self) -> Vector:
        """Count each group's rows. With probabilities, this is the expected count."""
        weights = self.sample_weights
        counts: Vector = (
            np.divide(1, weights, out=np.zeros(len(weights)), where=weights > 0) @ self.membership
        )
        return counts

    @cached_property
    def effective_sizes(self) -> Vector:
        """For each group, give the number of unweighted people who would be as informative."""
        totals = (by_person(weights, self.people) for weights in self.membership.T)
        return np.array([effective_size(each.sum(), float(each @ each)) for each in totals])

    @cached_property
    def sufficient(self) -> tuple[Comparison, ...]:
        """List the comparisons with enough rows. Small probabilities or a few heavy rows make no group."""
        enough = np.minimum(self.members, self.effective_sizes).round() >= self.min_group_size
        return tuple(
            one for one in self.comparisons if enough[one.group_column] & enough[one.reference_column]
        )


def effective_size(total_weight: float, total_squared_weight: float) -> float:
    """Return Kish's effective sample size, which is the number of rows when their weights are equal."""
    return float(total_weight**2 / total_squared_weight) if total_squared_weight > 0 else 0.0


def by_person(terms: Vector, people: Indices | None) -> Vector:
    """Add up each person's rows. People are independent of each other, and one person's rows are not."""
    return terms if people is None else np.bincount(people, terms).astype(np.float64, copy=False)


def standard_error(influence: Vector, people: Indices | None) -> float:
    """Return a figure's standard error from each row's influence on it, counting people and not rows."""
    return float(np.linalg.norm(by_person(influence, people)))


def comparison_name(attribute: str, group: str) -> str:
    """Name a group as reports and stored searches do."""
    return f"{attribute}: {group}"


def comparisons_of(attributes: Sequence[Attribute]) -> tuple[Comparison, ...]:
    columns = [(each.name, value) for each in attributes for value in each.values]
    references = {each.name: each.reference for each in attributes}
    return tuple(
        Comparison(name, value, references[name], column, columns.index((name, references[name])))
        for column, (name, value) in enumerate(columns)
        if value != references[name]
    )


def group_columns(attributes: Sequence[Attribute], name: str) -> slice:
    """Find an attribute's groups among those of all the attributes."""
    place = [attribute.name for attribute in attributes].index(name)
    start = sum(len(attribute.values) for attribute in attributes[:place])
    return slice(start, start + len(attributes[place].values))


def protected_features(names: Sequence[str], attributes: Sequence[Attribute]) -> list[str]:
    """Pick the features that are a protected attribute, or an indicator of one, such as ``sex_female``."""
    spellings = {
        fold_name(spelling)
        for each in attributes
        for spelling in (each.name, *(f"{each.name} {value}" for value in each.values))
    }
    spellings.update(fold_name(name) for each in attributes for name in each.probability_columns)
    return [name for name in names if fold_name(name) in spellings]
