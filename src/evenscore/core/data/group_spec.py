"""The columns that say who is in which group, and how to read them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import polars as pl

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.groups import LARGEST_VALUE, MIN_GROUP_SIZE, PROBABLE_ATTRIBUTE, Attribute, Groups
from evenscore.core.data.names import (
    column_name,
    find_name,
    fold_name,
    fold_value,
    meaning,
    several,
    unknown_groups,
)
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError, listing, warn

MAX_GROUPS = 100
ANY_GROUP = "(any)"
"""The reference of an attribute for which the user need not name one. Its first group stands in."""
_MOST_SPELLINGS = 10_000
_UNKNOWN_NOTE = "In {!r}, rows with {} are counted as unknown, and are in no group."
_ROUNDING = 0.03  # Probabilities that were rounded for a file may sum to a little over one.


@dataclass(frozen=True)
class GroupSpec:
    """Where the groups are in a table. ``references`` has one entry for each of ``attribute_names``.

    ``bands`` pairs some of ``group_columns`` with the edges that cut them into groups.
    """

    group_columns: tuple[str, ...]
    references: tuple[str, ...]
    probability_columns: tuple[str, ...] = ()
    weight: str | None = None
    intersections: bool = False
    min_group_size: int = MIN_GROUP_SIZE
    bands: tuple[tuple[str, tuple[float, ...]], ...] = ()

    @classmethod
    def of(
        cls,
        group: str | Sequence[str] | None = (),
        reference: object = (),
        group_probabilities: str | Sequence[str] | None = (),
        weight: str | None = None,
        intersections: bool = False,
        min_group_size: int = MIN_GROUP_SIZE,
        bands: Mapping[str, Sequence[float]] | None = None,
    ) -> "GroupSpec":
        """Take the options as users give them: each is one value or several."""
        columns = several(group)
        if len(columns) > MAX_GROUPS:
            raise InputError("group is the name of a column. Add the groups to the data, and give that name.")
        edges = {find_name(name, columns) or name: own for name, own in checked_bands(bands).items()}
        columns += tuple(name for name in edges if name not in columns)
        probabilities = several(group_probabilities)
        names = (*columns, PROBABLE_ATTRIBUTE) if probabilities else columns
        references = _references(reference, names, {name: band_names(own)[0] for name, own in edges.items()})
        weight, banded = column_name(weight, role="weight"), tuple(edges.items())
        return cls(columns, references, probabilities, weight, intersections, int(min_group_size), banded)

    def __post_init__(self) -> None:
        names = self.attribute_names
        if not names:
            raise InputError("Say who is in which group, with --group COL or --group-probabilities COL,COL.")
        if repeated := [name for name, count in Counter(map(fold_name, self.columns)).items() if count > 1]:
            raise InputError(f"The group and weight options name {listing(repeated)} twice. Name it once.")
        if len(set(names)) < len(names):
            raise InputError(
                f"--group-probabilities and --group both make an attribute named {PROBABLE_ATTRIBUTE!r}. "
                "Rename that column."
            )
        if len(self.references) != len(names):
            raise InputError(
                f"--reference needs one group to compare the others with for each of {listing(names)}, "
                f"in that order, and has {listing(self.references) or 'none'}."
            )
        if self.intersections and len(names) < 2:
            raise InputError("--intersections needs two protected attributes or more: --group COL,COL.")
        if self.min_group_size < 2:
            raise InputError(f"--min-group-size is {self.min_group_size}. It must be 2 or more.")

    @property
    def attribute_names(self) -> tuple[str, ...]:
        return (*self.group_columns, PROBABLE_ATTRIBUTE) if self.probability_columns else self.group_columns

    @property
    def protected(self) -> tuple[str, ...]:
        """List the columns that tell a person's group."""
        return self.group_columns + self.probability_columns

    @property
    def columns(self) -> tuple[str, ...]:
        return self.protected if self.weight is None else (*self.protected, self.weight)


def _references(given: object, names: Sequence[str], defaults: Mapping[str, str]) -> tuple[str, ...]:
    """Put the references in the attributes' order. Those that have defaults may be left out."""
    if not isinstance(given, Mapping):
        values, others = several(given), [name for name in names if name not in defaults]
        if len(values) != len(others):
            return values
        given = dict(zip(others, values, strict=True))
    named = {**defaults, **given}
    return tuple(str(named[name]) for name in names if name in named)


def read_groups(table: Table, spec: GroupSpec, attributes: Sequence[Attribute] | None = None) -> Groups:
    """Read each row's groups. A row with an empty cell is in no group of that attribute.

    To read a large table in parts, give every part the ``attributes`` of the whole.
    """
    attributes = attributes or find_attributes(table, spec)
    weights = _sample_weights(table, spec.weight)
    sizes = [len(attribute.values) for attribute in attributes]
    membership = np.empty((len(table), sum(sizes)), order="F")
    blocks = np.split(membership, np.cumsum(sizes)[:-1], axis=1)
    for attribute, block in zip(attributes, blocks, strict=True):
        if attribute.parts:
            for column, parts in enumerate(product(*(part.T for part in blocks[:-1]))):
                block[:, column] = math.prod(parts)
        elif attribute.edges:
            numbers = table.numbers(attribute.name, role="--bands")
            positions = np.where(np.isnan(numbers), -1, np.digitize(numbers, attribute.edges))
            block[:] = positions[:, None] == np.arange(len(attribute.values))
        elif attribute.name in spec.group_columns:
            positions = value_positions(table.classes(attribute.name, role="--group"), attribute.values)
            block[:] = positions[:, None] == np.arange(len(attribute.values))
        else:
            block[:] = _probabilities(table, spec.probability_columns)
    membership *= weights[:, None]
    unknown = tuple(attribute.name for attribute in attributes if attribute.name not in spec.group_columns)
    return Groups.of(
        attributes, membership, weights, spec.min_group_size, unknown if spec.probability_columns else ()
    )


def find_attributes(table: Table, spec: GroupSpec) -> tuple[Attribute, ...]:
    """List the groups that a table holds, and check the reference groups against them."""
    bands = dict(spec.bands)
    values = [
        band_names(bands[name])
        if name in bands
        else _group_values(table, name, least=1 if reference == ANY_GROUP else 2)
        for name, reference in zip(spec.group_columns, spec.references, strict=False)
    ]
    if columns := spec.probability_columns:
        values.append(columns if len(columns) > 1 else (columns[0], f"not {columns[0]}"))
    edges = (bands.get(name, ()) for name in spec.attribute_names)
    attributes = list(map(_attribute, spec.attribute_names, values, spec.references, edges))

    count = sum(map(len, values)) + spec.intersections * math.prod(map(len, values))
    if count > MAX_GROUPS:
        raise InputError(
            f"{listing(spec.attribute_names)} make {count:,} groups, and the limit is {MAX_GROUPS}. "
            "Merge rare values, or take fewer attributes at a time."
        )
    if spec.intersections:
        cross = " × ".join
        name, reference = cross(spec.attribute_names), cross(part.reference for part in attributes)
        attributes.append(
            Attribute(name, tuple(map(cross, product(*values))), reference, spec.attribute_names)
        )
    return tuple(attributes)


def distinct_values(classes: pl.Series) -> tuple[str, ...]:
    return tuple(sorted(classes.drop_nulls().unique(), key=fold_value))


def value_positions(texts: pl.Series, values: Sequence[str]) -> Indices:
    """Find each row's place among the values, however it is spelt, or −1."""
    places = {meaning(value): place for place, value in enumerate(values)}
    found = {text: places.get(meaning(text), -1) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(found, default=-1, return_dtype=pl.Int64).to_numpy()


def _group_values(table: Table, column: str, *, least: int) -> tuple[str, ...]:
    texts = table.texts(column, role="--group").drop_nulls().unique()
    numbers = texts.str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls().drop_nans().to_numpy()
    if (
        len(numbers) > max(2, len(texts) / 2)
        and numbers.min() >= 0
        and numbers.max() <= 1
        and (numbers % 1).any()
    ):
        raise InputError(
            f"--group {column!r} holds probabilities, not groups. Give it as --group-probabilities, with "
            "one column for each group."
        )
    count = len(texts)
    if count <= _MOST_SPELLINGS:
        every = distinct_values(table.classes(column, role="--group"))
        unknown = _unknown_values(table, column, every)
        values = tuple(value for value in every if value not in unknown)
        count = len(values)
    if count > MAX_GROUPS:
        raise InputError(
            f"--group {column!r} has {count:,} different values, and the limit is {MAX_GROUPS} groups. "
            "Cut a number into groups with --bands, and give probabilities as --group-probabilities."
        )
    if count < least:
        found = f"only one group, {values[0]!r}" if values else "no values"
        raise InputError(f"--group {column!r} has {found}. Bias is measured between two groups or more.")
    if unknown:
        warn(_UNKNOWN_NOTE.format(column, listing(unknown)))
    return values


def unknown_notes(table: Table, spec: GroupSpec) -> list[str]:
    """Say, for a report, which values of the protected columns were counted as unknown."""
    found = {
        name: _unknown_values(table, name, distinct_values(table.classes(name, role="--group")))
        for name in spec.group_columns
        if name not in dict(spec.bands)
    }
    return [_UNKNOWN_NOTE.format(name, listing(unknown)) for name, unknown in found.items() if unknown]


def _unknown_values(table: Table, column: str, values: Sequence[str]) -> list[str]:
    if table.notation and table.is_declared_categorical(column):
        return []
    if "NA" in values and not table.is_declared_categorical(column):
        remedies = ("pass --missing NA", f"pass --categorical {column!r}")
        unknown, known = remedies if table.notation else ("empty those cells", "spell it out")
        raise InputError(
            f"--group {column!r} has 'NA'. If that means unknown, {unknown}. If it is a group, {known}."
        )
    return unknown_groups(values)


def _attribute(name: str, values: tuple[str, ...], reference: str, edges: tuple[float, ...]) -> Attribute:
    position = (
        0 if reference == ANY_GROUP else Attribute(name, values, reference, edges=edges).find(reference)
    )
    if position is None:
        raise InputError(
            f"--reference {reference!r} is not a group of {name!r}. Its groups are "
            f"{listing(values, most=MAX_GROUPS)}."
        )
    return Attribute(name, values, values[position], edges=edges)


def _probabilities(table: Table, columns: Sequence[str]) -> Matrix:
    shares = np.column_stack(
        [table.numbers(column, role="--group-probabilities", percent="fraction") for column in columns]
    )
    remedy = "A probability is from 0 to 1: divide percentages by 100."
    for column, own in zip(columns, shares.T, strict=True):
        table.refuse_rows((own < 0) | (own > 1), own, f"--group-probabilities {column!r}", remedy)
    totals = shares.sum(axis=1)
    for row in np.flatnonzero(totals > 1 + _ROUNDING)[:1].tolist():
        raise InputError(
            f"--group-probabilities sum to {totals[row]:g} in {table.place(row)}. Give the groups of one "
            "attribute, whose probabilities sum to 1 at most."
        )
    if len(columns) == 1:
        shares = np.column_stack([shares, 1 - shares])
    shares[np.isnan(totals)] = 0
    return shares


def _sample_weights(table: Table, column: str | None) -> Vector:
    if column is None:
        return np.ones(len(table))
    weights = table.numbers(column, role="--weight")
    wrong = np.isnan(weights) | (weights < 0) | (weights > LARGEST_VALUE)
    table.refuse_rows(wrong, weights, f"--weight {column!r}", f"Each row needs 0 to {LARGEST_VALUE:g}.")
    return weights


def checked_bands(bands: Mapping[str, Sequence[float] | float] | None) -> dict[str, tuple[float, ...]]:
    try:
        found = {
            str(name): tuple(np.array(edges, float, ndmin=1).tolist())
            for name, edges in (bands or {}).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError("--bands takes a column and its edges, such as {'age': [40, 62]}.") from error
    for name, edges in found.items():
        if not (edges and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise InputError(f"--bands for {name!r} is {list(edges)}. Give rising numbers, such as 40,62.")
    return found


def band_names(edges: Sequence[float]) -> tuple[str, ...]:
    """Name the bands between some edges.

    >>> band_names([40, 62])
    ('under 40', '40 to under 62', '62 and over')
    """
    texts = [f"{edge:.15g}" for edge in edges]
    inner = (f"{low} to under {high}" for low, high in pairwise(texts))
    return (f"under {texts[0]}", *inner, f"{texts[-1]} and over")
