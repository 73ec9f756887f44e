"""The groups and outcomes that arrive after their decisions, read a chunk at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.group_spec import MAX_GROUPS, GroupSpec, find_attributes, read_groups
from evenscore.core.data.groups import PROBABLE_ATTRIBUTE, Attribute, Groups
from evenscore.core.data.names import class_list, fold_name, meaning, named_classes
from evenscore.core.data.tables import Table, TableFile, as_table
from evenscore.core.data.tables.table import stray_labels
from evenscore.core.errors import InputError, listing
from evenscore.core.models.model import Classes
from evenscore.offline.history.bundles import KnownBundle

ROWS_AT_ONCE = 250_000
_MOST_SPELLINGS = 10 * MAX_GROUPS


class LateRows:
    """Files, folders or frames with a column of ids, read in order, a chunk at a time."""

    def __init__(self, given: Any, flag: str, id_column: str) -> None:
        several = isinstance(given, list | tuple) and not any(isinstance(each, dict) for each in given[:1])
        sources = given if several else [] if given is None else [given]
        files = (TableFile(Path(each)) if isinstance(each, str | Path) else each for each in sources)
        self.sources = [each if isinstance(each, TableFile) else as_table(each) for each in files]
        self.flag, self._id = flag, id_column
        self.heads = [next(_chunks(source)).take(np.arange(1)) for source in self.sources]
        self.examples = [str(self.ids(head)[0]) for head in self.heads]

    @property
    def names(self) -> list[str]:
        return [str(each.path) if isinstance(each, TableFile) else "a data frame" for each in self.sources]

    def ids(self, table: Table) -> pl.Series:
        return table.texts(self._id, role=f"--id, in {self.flag}")

    def other_columns(self, table: Table) -> list[str]:
        return table.feature_headers(without=[self._id])

    def unmatched(self, logged: str | None) -> InputError:
        """Say that no id has a decision. ``logged`` is one of the log's ids."""
        theirs = f"look like {logged!r}" if logged else "are all missing"
        return InputError(
            f"No id in {self.flag} belongs to a decision of these days. Its ids look like "
            f"{self.examples[0]!r}, and the log's {theirs}. Give the ids that the requests had."
        )

    def chunks(self) -> Iterator[Table]:
        for source in self.sources:
            yield from _chunks(source)


def _chunks(source: TableFile | Table) -> Iterator[Table]:
    if isinstance(source, TableFile):
        return source.chunks()
    if not len(source):
        raise InputError("A frame of groups or labels has no rows. Leave it out.")
    starts = range(0, len(source), ROWS_AT_ONCE)
    return (source.take(np.arange(start, min(start + ROWS_AT_ONCE, len(source)))) for start in starts)


class LabelReader:
    """Reads outcomes as 1 and 0, or as quantities. What the caller does not say is as it was at the fit."""

    def __init__(self, rows: LateRows, bundle: KnownBundle, label: str | None, positive: object) -> None:
        fitted = bundle.fit
        self.column = label or label_column(rows, fitted.label)
        if positive is None and fold_name(self.column) == fold_name(fitted.label or ""):
            positive = fitted.positive
        if positive is None and bundle.manifest and bundle.manifest.model.link == "logit":
            positive = 1
        self.positive = class_list(positive)
        scored = bundle.manifest.model.scored_class if bundle.manifest else None
        self._classes = scored.names if isinstance(scored, Classes) else ()
        self._seen: dict[str | float, str] = {}

    def read(self, table: Table) -> Vector:
        if self.positive is None:
            return table.numbers(self.column, role="--label without --positive")
        texts = table.classes(self.column, role="--label").replace("NA", None)
        values = texts.drop_nulls().unique().sort().to_list()
        self._seen |= {meaning(text): text for text in values}
        seen = list(self._seen.values())
        wanted = set(map(meaning, named_classes(self.positive, seen)))
        if stray_labels(seen, self.positive, self._classes):
            raise self._mismatch()
        codes = {text: meaning(text) in wanted for text in values}
        return texts.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()

    def check(self) -> None:
        """Refuse outcomes that are all negative only because ``positive`` is not one of their values."""
        if self.positive is None or self._classes or self._seen.keys() <= {0}:
            return
        if not self._seen.keys() & map(meaning, named_classes(self.positive, self._seen.values())):
            raise self._mismatch()

    def _mismatch(self) -> InputError:
        return InputError(
            f"The label {self.column!r} has {listing(self._seen.values(), most=6)}, and needs "
            f"the model's classes, with {self.positive!r} among them. Give as --positive what a high score "
            "predicts, and leave a cell empty if its outcome is not known."
        )


def label_column(rows: LateRows, fitted: str | None) -> str:
    head = rows.heads[0]
    others: Sequence[str] = rows.other_columns(head)
    if named := [name for name in (fitted, "label") if name and head.has(name)]:
        return named[0]
    if len(others) != 1:
        raise InputError(f"Say with --label which column of --labels is the outcome: {listing(others)}.")
    return others[0]


def spec_of(attributes: Sequence[Attribute], has: Callable[[str], bool], least: int) -> GroupSpec | None:
    """Ask for those of a bundle's attributes whose columns are there."""
    plain = [each for each in attributes if not each.parts]
    named = [each for each in plain if has(each.name)]
    probable = [each for each in plain if each not in named and any(map(has, each.probability_columns[:1]))]
    if not (found := named + probable):
        return None
    return GroupSpec(
        group_columns=tuple(each.name for each in named),
        references=tuple(each.reference for each in found),
        probability_columns=tuple(name for each in probable for name in each.probability_columns),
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
            blocks.append(np.column_stack([math.prod(own) for own in product(*(one.T for one in blocks))]))
        probable = any(column.probable for column in self.columns)
        uncertain = tuple(each.name for each in attributes if each.parts or each.name == PROBABLE_ATTRIBUTE)
        membership = np.hstack([np.empty((rows, 0)), *blocks])
        return Groups.of(attributes, membership, np.ones(rows), self._least, uncertain if probable else ())
