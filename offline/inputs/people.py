"""Whose row is whose, when one person may have several."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from evenscore.core.arrays import Indices
from evenscore.core.data.groups import Groups
from evenscore.core.data.names import fold_name
from evenscore.core.data.tables import Table
from evenscore.core.data.tables.cells import plain_ids
from evenscore.core.errors import InputError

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
