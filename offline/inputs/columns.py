"""The columns that are not features: the label, the groups, the segments and the people's ids."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import polars as pl
from msgspec import Struct

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.groups import Groups
from evenscore.core.data.names import class_list, column_name, fold_name, several
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import Criterion, Segment, read_segments
from evenscore.core.data.tables import Table
from evenscore.core.data.tables.cells import plain_ids
from evenscore.core.errors import InputError, listing
from evenscore.core.models.model import Model
from evenscore.core.models.registry import adapt_model
from evenscore.offline.options import ColumnOptions, GroupOptions

NO_ID = "none"
"""Says, as ``--id``, that every row is another person."""

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|no|nr|num|number|ref|ssn|e-?mail)\W*$|^id[\W_]"
    r"|^(applicant|borrower|candidate|client|customer|employee|member|patient|person|user)(id|s)?$)"
    r"|[a-z](I[dD]|No|Number)$"
)
_LEAST_IDS = 5  # For each group. With fewer, the column may be a code for the group itself.
_NEARLY_NEVER = 0.1  # As a share of how often two strangers are in different groups.
_LEAST_EVIDENCE = 30


class Columns(Struct, frozen=True, kw_only=True):
    """How to read a table for an audit or a fit. Without ``positive``, the label is a quantity."""

    label: str | None
    positive: str | None
    favorable: Favorable
    groups: GroupSpec
    criterion: Criterion
    segment: str | None
    segment_weights: dict[str, float] | None
    exposure: str | None = None
    id: str | None = None
    not_missing: tuple[float, ...] = ()

    @classmethod
    def of(cls, options: ColumnOptions, favorable: Favorable) -> "Columns":
        weights = {str(name): float(share) for name, share in (options.segment_weights or {}).items()}
        numbers = several(options.not_missing)
        try:
            real = tuple(map(float, numbers))
        except ValueError:
            raise InputError(f"--not-missing is {listing(numbers)}. Give numbers.") from None
        return cls(
            label=column_name(options.label, role="label"),
            positive=class_list(options.positive),
            favorable=favorable,
            groups=GroupSpec.of(weight=options.weight, **options.given_for(GroupOptions)),
            criterion=options.criterion,
            segment=column_name(options.segment, role="segment"),
            segment_weights=weights or None,
            id=column_name(options.id, role="id"),
            exposure=column_name(options.exposure, role="exposure"),
            not_missing=real,
        )

    def not_features(self, table: Table, drop: Collection[str]) -> list[str]:
        """Return the headers that a model must not learn from."""
        roles = {
            "--label": [self.label] if self.label else [],
            "--group": self.groups.columns,
            "--exposure": [self.exposure] if self.exposure else [],
            "--id": several(self.id_column(table)),
            "--drop": drop,
        }
        headers = {role: [table.find(name, role=role) for name in names] for role, names in roles.items()}
        if both := set(headers["--label"]) & set(headers["--group"]):
            raise InputError(f"{listing(both)} cannot be both the label and a group or weight column.")
        return [header for own in headers.values() for header in own]

    def adapt(self, source: object, table: Table, others: Collection[str], *, allow_pickle: bool) -> Model:
        """Open a user's model for these columns. ``others`` are the headers that are not its features."""
        return adapt_model(
            source,
            table,
            positive=self.positive,
            exposure=self.exposure,
            not_features=others,
            allow_pickle=allow_pickle,
        )

    def read(self, table: Table, model: Model | None) -> tuple[Vector | None, Groups, tuple[Segment, ...]]:
        """Read the labels, groups and segments, for a model if there is one yet."""
        labels = self._labels(table, model)
        for name, _ in self.groups.bands:
            table.refuse_code(name, self.not_missing, role="--bands")
        segments = self.segments(table, labels)
        return labels, self._groups(table), segments

    def segments(self, table: Table, labels: Vector | None) -> tuple[Segment, ...]:
        return read_segments(
            table,
            favorable=self.favorable,
            criterion=self.criterion,
            labels=labels,
            segment=self.segment,
            segment_weights=self.segment_weights,
        )

    @property
    def named(self) -> list[str]:
        """List the columns that the user has given a role, other than the id."""
        return [*self.groups.columns, *filter(None, [self.label, self.segment, self.exposure])]

    def _groups(self, table: Table) -> Groups:
        return with_people(read_groups(table, self.groups), table, self.id, self.named)

    def id_column(self, table: Table) -> str | None:
        """Name the column that tells people apart, if one was given or can be found."""
        if self.id:
            return self.id if self.id != NO_ID or table.has(NO_ID) else None
        return self._groups(table).id_column if len(table) and id_columns(table.columns, self.named) else None

    def exposures(self, table: Table) -> Vector | None:
        """Read how long each row was at risk. A label is the total for that time, and a score is a rate."""
        if self.exposure is None:
            return None
        if self.positive is not None:
            raise InputError("--exposure is for counts and amounts, and --positive for classes. Give one.")
        exposures = table.numbers(self.exposure, role="--exposure")
        remedy = "Each row needs a number above 0: correct it, or remove the row."
        table.refuse_rows(~(exposures > 0), exposures, f"--exposure {self.exposure!r}", remedy)
        return exposures

    def _labels(self, table: Table, model: Model | None) -> Vector | None:
        if self.label is None:
            return None
        if self.positive is not None:
            return table.labels(self.label, self.positive, model.classes if model else ())
        values = table.classes(self.label, role="--label").drop_nulls().unique().sort()
        if len(values) < 2:
            holds = f"is always {values[0]!r}" if len(values) else "is empty"
            raise InputError(f"The label {self.label!r} {holds}. Give rows with different outcomes.")
        if model.link == "logit" if model else len(values) == 2 and not self.exposure:
            raise InputError(
                f"Say with --positive which value of {self.label!r} the score is the probability of. "
                f"Its values are {listing(values)}."
            )
        labels = table.numbers(self.label, role="--label without --positive")
        table.refuse_code(self.label, self.not_missing, role="--label", any_digits=False)
        if model and model.loss.is_for_prices:
            wrong, least = (
                (labels <= 0, "above 0") if model.loss.family == "gamma" else (labels < 0, "0 or more")
            )
            remedy = f"A {model.loss.family} model's is {least}: leave the cell empty, or remove the row."
            table.refuse_rows(wrong, labels, f"The label {self.label!r}", remedy)
        return labels


def with_people(groups: Groups, table: Table, named: str | None, taken: Collection[str]) -> Groups:
    """Tell people apart by the ``named`` column, or else by one of ids that repeat and never span two groups.

    ``taken`` are the columns that have another role. Of several that would do, the widest sets are safest.
    """
    if named == NO_ID and not table.has(NO_ID):
        return groups
    names = [table.find(named, role="--id")] if named else id_columns(table.columns, taken)
    found = [
        (people.max(), name, people)
        for name in names
        if (people := _people(table, name)) is not None and (named or _are_people(people, groups, name))
    ]
    if not found:
        return groups
    _, name, people = min(found, key=lambda each: each[0])
    return replace(groups, people=people, id_column=name)


def id_columns(headers: Iterable[str], taken: Collection[str]) -> list[str]:
    """List the columns that are named like ids."""
    others = set(map(fold_name, taken))
    return [name for name in headers if _ID_NAME.search(name) and fold_name(name) not in others]


def _people(table: Table, column: str) -> Indices | None:
    """Number the people from 0, or return None if nobody has two rows. A row with no id stands alone."""
    ids = plain_ids(table.texts(column, role="--id"))
    if ids.drop_nulls().is_unique().all():
        return None
    people: Indices = ids.rank("dense").cast(pl.Int64).fill_null(0).to_numpy() - 1
    alone = people < 0
    people[alone] = people.max() + 1 + np.arange(alone.sum())
    return people


def _are_people(people: Indices, groups: Groups, column: str) -> bool:
    if people.max() + 1 < _LEAST_IDS * max(len(each.values) for each in groups.attributes):
        return False
    order = np.argsort(people, kind="stable")
    same = people[order[1:]] == people[order[:-1]]
    spans = _differ(groups, order[1:][same], order[:-1][same])
    strangers = np.random.default_rng(0).integers(len(people), size=(2, same.sum()))
    if spans and max(spans / _NEARLY_NEVER, _LEAST_EVIDENCE) < _differ(groups, *strangers):
        raise InputError(
            f"The values of {column!r} repeat, and nearly always in one group. If they stand for people, "
            f"give --id {column}. If every row is another person, give --id {NO_ID}."
        )
    return not spans


def _differ(groups: Groups, first: Indices, second: Indices) -> int:
    """Count the pairs of rows that are known to be in different groups of some attribute."""
    differ = np.zeros(len(first), bool)
    for attribute in groups.attributes:
        own = groups.membership[:, groups.columns(attribute.name)]
        known = own.sum(axis=1) > 0
        shares = own / np.where(known, groups.sample_weights, 1)[:, None]
        differ |= known[first] & known[second] & ~np.isclose(shares[first], shares[second]).all(axis=1)
    return int(differ.sum())
