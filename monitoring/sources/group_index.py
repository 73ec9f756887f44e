"""The groups that the monitor knows: a bounded list, which bounds the metrics' labels too."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, count, product
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Attribute, Comparison
from evenscore.core.data.names import MISSING_WORDS, fold_name, fold_value, meaning
from evenscore.monitoring.settings import BundleSettings, MonitorSettings
from evenscore.monitoring.sources.rows import Records

MAX_GROUPS = 32
MAX_NAME_LENGTH = 100
UNKNOWN = 0
"""The column for values that are not the bundle's, or that came once the index was full."""

_ABSENT = -1
_MOST_PROBABILITY = 1.03  # Probabilities that were rounded may sum to a little over one.

GroupValue: TypeAlias = str | int | float | bool | dict[str, float] | None
"""A group's name, or the probability of each."""


@dataclass(frozen=True)
class Shares:
    """One attribute of some rows, as positions in ``values``.

    Without ``rows`` there is one code for each row. With probabilities, each code has a weight too.
    ``impossible`` counts the rows that are given no group, because their probabilities sum to over 1.
    """

    values: Sequence[GroupValue]
    codes: Indices
    rows: Indices | None = None
    weights: Vector | None = None
    impossible: int = 0

    @classmethod
    def of(cls, given: Sequence[GroupValue]) -> "Shares":
        codes: dict[GroupValue, int] = defaultdict(count().__next__)
        with suppress(TypeError):  # Probabilities cannot be hashed.
            coded = np.fromiter(map(codes.__getitem__, given), np.intp, len(given))
            return cls(list(codes), coded)
        shares = [value if isinstance(value, dict) else {value: 1.0} for value in given]
        impossible = [row for row, share in enumerate(shares) if sum(share.values()) > _MOST_PROBABILITY]
        for row in impossible:
            shares[row] = {}
        return replace(
            cls.of(list(chain.from_iterable(shares))),
            impossible=len(impossible),
            rows=np.repeat(np.arange(len(shares)), list(map(len, shares))),
            weights=np.array([weight for share in shares for weight in share.values()]),
        )

    def at(self, rows: Indices) -> "Shares":
        """Say which of a larger set of rows these are."""
        return replace(self, rows=rows if self.rows is None else rows[self.rows])


@dataclass(frozen=True)
class Group:
    attribute: str
    value: str
    is_reference: bool


def comparisons(groups: Mapping[int, Group]) -> list[Comparison]:
    """Pair each group with its attribute's reference group, if that has been seen."""
    references = {group.attribute: column for column, group in groups.items() if group.is_reference}
    return [
        Comparison(group.attribute, group.value, groups[reference].value, column, reference)
        for column, group in groups.items()
        if (reference := references.get(group.attribute, column)) != column
    ]


class GroupIndex:
    """Gives each group a column of the rows' ``membership``.

    The groups are those of all the bundles. Without a bundle, they are learnt from the stream.
    """

    def __init__(self, settings: MonitorSettings) -> None:
        self._references = settings.references
        self.groups: dict[int, Group] = {}
        self._columns: dict[tuple[str, str | float], int] = {}
        self._column: Callable[..., int] = lru_cache(1024, typed=True)(self._find_column)
        self._spellings: dict[str, str] = {}
        self.has_probabilities = False
        self._references_met: set[str] = set()
        attributes = [attribute for bundle in settings.bundles.values() for attribute in bundle.attributes]
        self._watched = {fold_name(attribute.name): attribute for attribute in reversed(attributes)}
        for attribute in attributes:
            for value in attribute.values:
                if _key(attribute.name, value) not in self._columns:
                    self._add_group(Group(attribute.name, value, value == attribute.reference))
        self.width = 1 + (len(self.groups) or MAX_GROUPS)
        self.default_attribute = _default_attribute(settings)
        self._intersections = {
            column: parts
            for bundle in settings.bundles.values()
            for attribute in bundle.attributes
            if attribute.parts
            for column, parts in self._crossings(attribute, bundle.attributes).items()
        }

    def covers(self, settings: MonitorSettings) -> bool:
        """Say whether rows that this index has filled will serve other bundles too."""
        return _default_attribute(settings) == self.default_attribute and all(
            _key(attribute.name, value) in self._columns
            for bundle in settings.bundles.values()
            for attribute in bundle.attributes
            for value in attribute.values
        )

    def groups_of(self, bundle: BundleSettings) -> dict[int, Group]:
        """Return a bundle's groups by column, sorted and spelt alike in whatever order they came."""
        if bundle.attributes:
            return {
                self._columns[_key(one.name, value)]: Group(one.name, value, value == one.reference)
                for one in bundle.attributes
                for value in one.values
            }
        ambiguous = self.ambiguous
        groups = {
            column: Group(name, group.value, group.is_reference and name not in ambiguous)
            for column, group in self.groups.items()
            for name in [self._spellings[fold_name(group.attribute)]]
        }
        return dict(sorted(groups.items(), key=lambda item: (item[1].attribute, item[1].value)))

    @property
    def ambiguous(self) -> list[str]:
        """List the attributes in which ``--reference`` fits more than one group."""
        return sorted(name for name, count in self.reference_counts().items() if count > 1)

    @property
    def unused_references(self) -> list[str]:
        texts = () if self._watched or not self.groups else self._references.given
        return [text for text in texts if text not in self._references_met]

    def reference_counts(self) -> Counter[str]:
        """Count, for each attribute that was learnt from the stream, the groups that ``--reference`` fits."""
        counts: Counter[str] = Counter()
        for group in () if self._watched else self.groups.values():
            counts[self._spellings[fold_name(group.attribute)]] += group.is_reference
        return counts

    def fill(self, rows: Records, attributes: Mapping[str, Shares]) -> None:
        """Set the rows' groups, for each attribute."""
        membership = rows["membership"]
        for attribute, shares in attributes.items():
            known = np.array([self._column(attribute, value) for value in shares.values], np.intp)
            columns = known.take(shares.codes)
            which: Indices | slice = slice(None) if shares.rows is None else shares.rows
            if shares.weights is None:
                for column in set(known.tolist()) - {_ABSENT}:
                    membership[column, which] = np.maximum(membership[column, which], columns == column)
                rows["grouped"][which] |= columns != _ABSENT
            else:  # Two spellings of a group, or two unknown groups, share a column.
                self.has_probabilities, given = True, columns != _ABSENT
                which = np.arange(rows.count)[which][given]
                np.add.at(membership, (columns[given], which), shares.weights[given])
                rows["grouped"][which] = True
        for column, parts in self._intersections.items():
            membership[column] = membership[parts].prod(axis=0)

    def _find_column(self, attribute: str, given: GroupValue) -> int:
        value = "" if given is None else str(given).strip()
        if (column := self._columns.get(_key(attribute, value))) is not None:
            if not self._watched:
                self._respell(column, attribute, value)
            return column
        if fold_value(value) in MISSING_WORDS:
            return _ABSENT
        if self._watched:
            if (watched := self._watched.get(fold_name(attribute))) is None:
                return _ABSENT
            band = watched.find(value)
            return UNKNOWN if band is None else self._columns[_key(attribute, watched.values[band])]
        if max(len(attribute), len(value)) > MAX_NAME_LENGTH:
            return UNKNOWN
        found = self._references.find(attribute, value)
        # The last columns are kept for reference groups, without which nothing could be compared.
        if len(self.groups) >= MAX_GROUPS - (0 if found else len(self._references.given)):
            return UNKNOWN
        if found:
            self._references_met.add(found[0])
        column = self._add_group(Group(attribute, found[1] if found else value, found is not None))
        self._respell(column, attribute, value)
        return column

    def _add_group(self, group: Group) -> int:
        column = len(self.groups) + 1
        self.groups[column] = group
        self._columns[_key(group.attribute, group.value)] = column
        return column

    def _respell(self, column: int, attribute: str, value: str) -> None:
        """Of a name's spellings, keep the last in order, so that it does not matter which came first."""
        group, folded = self.groups[column], fold_name(attribute)
        if max(len(attribute), len(value)) <= MAX_NAME_LENGTH:
            self._spellings[folded] = max(attribute, self._spellings.get(folded, ""))
            if not group.is_reference:
                self.groups[column] = replace(group, value=max(value, group.value))

    def _crossings(self, attribute: Attribute, others: Sequence[Attribute]) -> dict[int, list[int]]:
        """For each group of an intersection, return the columns of the groups that it crosses."""
        values = {one.name: one.values for one in others}
        parts = product(*([self._column(name, value) for value in values[name]] for name in attribute.parts))
        columns = (self._column(attribute.name, value) for value in attribute.values)
        return dict(zip(columns, map(list, parts), strict=True))


def _key(attribute: str, value: str) -> tuple[str, str | float]:
    return fold_name(attribute), meaning(value)


def _default_attribute(settings: MonitorSettings) -> str:
    """Name the attribute that a plain event's ``group`` is for."""
    references, key = settings.references, settings.fields.get("group", "group")
    if settings.first.attributes:
        return settings.first.attributes[0].name
    named = [name for name, _ in references.named.values()]
    if len(named) < len(references.given) or fold_name(key) in map(fold_name, named):
        return key
    return named[0]
