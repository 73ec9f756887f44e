"""The groups that the monitor knows: a bounded list, which bounds the metrics' labels too."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, count, product
from typing import TypeAlias

import numpy as np

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.groups import Attribute, Comparison
from evenscore.core.data.names import MISSING_WORDS, find_value, fold_name, fold_value, meaning
from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.rows import Records

MAX_GROUPS = 32
MAX_NAME_LENGTH = 100
UNKNOWN = 0
"""The column for values that are not the bundle's, or that came once the index was full."""

_ABSENT = -1

GroupValue: TypeAlias = str | int | float | bool | dict[str, float] | None
"""A group's name, or the probability of each."""


@dataclass(frozen=True)
class Shares:
    """One attribute of some rows, as positions in ``values``.

    With probabilities, each code has a row and a weight. Otherwise there is one code for each row.
    """

    values: Sequence[GroupValue]
    codes: Indices
    rows: Indices | None = None
    weights: Vector | None = None

    @classmethod
    def of(cls, given: Sequence[GroupValue]) -> "Shares":
        codes: dict[GroupValue, int] = defaultdict(count().__next__)
        with suppress(TypeError):  # Probabilities cannot be hashed.
            coded = np.fromiter(map(codes.__getitem__, given), np.intp, len(given))
            return cls(list(codes), coded)
        shares = [value if isinstance(value, dict) else {value: 1.0} for value in given]
        return replace(
            cls.of(list(chain.from_iterable(shares))),
            rows=np.repeat(np.arange(len(shares)), list(map(len, shares))),
            weights=np.array([weight for share in shares for weight in share.values()]),
        )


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
    """Gives each group a column of the rows' ``membership``."""

    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self.groups: dict[int, Group] = {}
        self._columns: dict[tuple[str, str | float], int] = {}
        self._column: Callable[..., int] = lru_cache(1024)(self._find_column)
        for attribute in settings.attributes:
            for value in attribute.values:
                self._enrol(Group(attribute.name, value, value == attribute.reference))
        self.width = 1 + (len(self.groups) or MAX_GROUPS)
        self.default_attribute = next(
            (attribute.name for attribute in settings.attributes), settings.fields.get("group", "group")
        )
        self._intersections = {
            column: parts
            for attribute in settings.attributes
            if attribute.parts
            for column, parts in self._crossings(attribute).items()
        }

    @property
    def lacks_reference(self) -> bool:
        return bool(self.groups) and not any(group.is_reference for group in self.groups.values())

    def fill(self, rows: Records, attributes: Mapping[str, Shares]) -> None:
        """Set the rows' groups, for each attribute."""
        membership = rows["membership"]
        for attribute, shares in attributes.items():
            known = np.array([self._column(attribute, value) for value in shares.values], np.intp)
            columns = known[shares.codes]
            given = np.flatnonzero(columns != _ABSENT)
            which = given if shares.rows is None else shares.rows[given]
            membership[which, columns[given]] = 1.0 if shares.weights is None else shares.weights[given]
            rows["grouped"][which] = True
        for column, parts in self._intersections.items():
            membership[:, column] = membership[:, parts].prod(axis=1)

    def _find_column(self, attribute: str, given: GroupValue) -> int:
        value = "" if given is None else str(given).strip()
        if (column := self._columns.get((fold_name(attribute), meaning(value)))) is not None:
            return column
        if fold_value(value) in MISSING_WORDS:
            return _ABSENT
        if watched := [fold_name(one.name) for one in self._settings.attributes]:
            return UNKNOWN if fold_name(attribute) in watched else _ABSENT
        if max(len(attribute), len(value)) > MAX_NAME_LENGTH:
            return UNKNOWN
        reference = find_value(value, self._settings.references)
        # The last columns are kept for reference groups, without which nothing could be compared.
        if len(self.groups) >= MAX_GROUPS - (0 if reference else len(self._settings.references)):
            return UNKNOWN
        return self._enrol(Group(attribute, reference or value, reference is not None))

    def _enrol(self, group: Group) -> int:
        column = len(self.groups) + 1
        self.groups[column] = group
        self._columns[fold_name(group.attribute), meaning(group.value)] = column
        return column

    def _crossings(self, attribute: Attribute) -> dict[int, list[int]]:
        """For each group of an intersection, return the columns of the groups that it crosses."""
        values = {one.name: one.values for one in self._settings.attributes}
        parts = product(*([self._column(name, value) for value in values[name]] for name in attribute.parts))
        columns = (self._column(attribute.name, value) for value in attribute.values)
        return dict(zip(columns, map(list, parts), strict=True))
