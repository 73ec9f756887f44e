"""Reading groups a chunk at a time, before it is known which groups there are."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix
from evenscore.core.data.group_spec import (
    MAX_GROUPS,
    GroupSpec,
    find_attributes,
    read_groups,
)
from evenscore.core.data.groups import PROBABLE_ATTRIBUTE, Attribute, Groups
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError

_MOST_SPELLINGS = 10 * MAX_GROUPS


def spec_of(attributes: Sequence[Attribute], has: Callable[[str], bool], least: int) -> GroupSpec | None:
    """Ask for those of a bundle's attributes whose columns are there."""
    plain = [each for each in attributes if not each.parts]
    named = [each for each in plain if has(each.name)]
    probable = [
        each
        for each in plain
        if each.name == PROBABLE_ATTRIBUTE and each not in named and has(each.values[0])
    ]
    if not (found := named + probable):
        return None
    return GroupSpec(
        group_columns=tuple(each.name for each in named),
        references=tuple(each.reference for each in found),
        probability_columns=tuple(
            value for each in probable for value in each.values if value != f"not {each.values[0]}"
        ),
        intersections=len(found) == len(plain) < len(attributes),
        min_group_size=least,
        bands=tuple((each.name, each.edges) for each in named if each.edges),
    )


class AttributeReader:
    """One attribute as numbers: each row's probabilities, or a code for its text. NaN is unknown."""

    def __init__(self, spec: GroupSpec, place: int) -> None:
        self.name, reference = spec.attribute_names[place], spec.references[place]
        self.probable = place >= len(spec.group_columns)
        self.columns = spec.probability_columns if self.probable else (self.name,)
        self.width = max(len(self.columns), 2) if self.probable else 1
        self.field = f"group {place}"
        self.codes: dict[str, int] = {}
        bands = tuple(each for each in spec.bands if each[0] == self.name)
        self._spec = (
            GroupSpec((), (reference,), self.columns)
            if self.probable
            else GroupSpec(self.columns, (reference,), bands=bands)
        )
        self._bands = find_attributes(Table(pl.DataFrame()), self._spec)[0] if bands else None

    def read(self, table: Table) -> Matrix:
        if self.probable:
            shares = read_groups(table, self._spec).membership
            return np.where(shares.any(axis=1, keepdims=True), shares, np.nan)
        texts = table.classes(self.name, role="--group")
        codes = {text: self._code(text) for text in texts.drop_nulls().unique().sort()}
        return texts.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()[:, None]

    def _code(self, text: str) -> int:
        if self._bands:
            if (band := self._bands.find(text)) is None:
                raise InputError(f"The column {self.name!r} has {text!r}, where its bands need a number.")
            text = self._bands.values[band]
        if len(self.codes) > _MOST_SPELLINGS:
            raise InputError(
                f"--group {self.name!r} has over {_MOST_SPELLINGS:,} different values, and the limit is "
                f"{MAX_GROUPS} groups. Cut a number into groups with --bands."
            )
        return self.codes.setdefault(text, len(self.codes))

    def membership(self, values: Matrix, attribute: Attribute) -> Matrix:
        if self.probable:
            return np.nan_to_num(values)
        positions = np.array([*map(attribute.find, self.codes), None], float)
        rows = (positions[:, None] == np.arange(len(attribute.values))).astype(float)
        membership: Matrix = rows[np.nan_to_num(values[:, 0], nan=-1).astype(np.intp)]
        return membership


class GroupReader:
    """All the attributes. Ask for ``attributes`` once every chunk has been read."""

    def __init__(self, spec: GroupSpec | None, min_group_size: int) -> None:
        self._spec, self._least = spec, min_group_size
        self.columns = [AttributeReader(spec, at) for at in range(len(spec.attribute_names))] if spec else []

    def attributes(self) -> tuple[Attribute, ...]:
        if self._spec is None:
            return ()
        seen = [pl.Series(each.name, list(each.codes), pl.String) for each in self.columns]
        longest = max(map(len, seen))
        table = Table(pl.DataFrame([each.extend_constant(None, longest - len(each)) for each in seen]))
        return find_attributes(table, self._spec)

    def groups(self, attributes: Sequence[Attribute], values: Sequence[Matrix], rows: int) -> Groups:
        blocks = [
            column.membership(own, attribute)
            for column, own, attribute in zip(self.columns, values, attributes, strict=False)
        ]
        if len(attributes) > len(blocks):
            crossed = np.ones((rows, 1))
            for block in blocks:
                crossed = (crossed[:, :, None] * block[:, None, :]).reshape(rows, -1)
            blocks.append(crossed)
        probable = any(column.probable for column in self.columns)
        uncertain = tuple(each.name for each in attributes if each.parts or each.name == PROBABLE_ATTRIBUTE)
        membership = np.hstack([np.empty((rows, 0)), *blocks])
        return Groups.of(attributes, membership, np.ones(rows), self._least, uncertain if probable else ())
