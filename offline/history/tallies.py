"""Joining decisions with their groups and outcomes, and summing them up for each period and bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.data.groups import Groups
from evenscore.offline.history.bundles import KnownBundle
from evenscore.offline.history.decisions import Cell, Decisions
from evenscore.offline.history.groups import GroupReader
from evenscore.offline.history.spill import Lookup, SpilledRows, parts
from evenscore.offline.measure.tally import Tally, tally

ALL, GROUPED, LABELLED, FIRST_GROUP = range(4)
"""The columns of ``CellTally.by_decision``. The groups follow in order."""

REFUSED, APPROVED = 1, 2
"""Its rows. The first is for scores without a decision."""

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class CellTally:
    """The audit's tally, and what it lacks: the logged decisions, the sums of the labelled rows' scores and
    outcomes, and the rows in each bin of the score and then of each driver.
    """

    scores: Tally
    by_decision: Matrix
    sums: Vector
    bins: Matrix

    def __add__(self, other: "CellTally") -> "CellTally":
        return CellTally(*(own + vars(other)[name] for name, own in vars(self).items()))


def tally_cells(
    decisions: Decisions,
    bundles: Mapping[str, KnownBundle],
    reader: GroupReader,
    late_groups: Mapping[str, Lookup],
    late_labels: Lookup,
    on_progress: Callable[[float], None],
) -> dict[Cell, CellTally]:
    """An id counts once in each cell, by its last decision. A late group takes the place of a logged one."""
    attributes, cells = reader.attributes(), list(decisions.cells)
    grids = {name: decisions.grid(name) for name in bundles}
    tallies: dict[Cell, CellTally] = {}
    divided = parts([decisions, late_labels, *late_groups.values()])
    for done, part in enumerate(divided):
        on_progress(done / len(divided))
        records = decisions.read(part)
        records = records[pl.Series(records["key"] + records["cell"] * _ODD).is_last_distinct().to_numpy()]
        order = records["score"].argsort()  # Sorted scores are much quicker to place on a grid.
        numbers = records["cell"].astype(np.min_scalar_type(len(cells)))
        records = records.take(order[numbers[order].argsort(kind="stable")])
        keys = np.ascontiguousarray(records["key"])
        labels = late_labels.find(part, keys)[:, 0]
        values = [late_groups[column.name].find(part, keys) for column in reader.columns]
        for column, own in zip(reader.columns, values, strict=True):
            if column in decisions.logged:
                np.copyto(own, records[column.field], where=np.isnan(own))
        starts = np.searchsorted(records["cell"], np.arange(len(cells) + 1))
        for number in np.flatnonzero(np.diff(starts)):
            cell, rows = cells[number], slice(starts[number], starts[number + 1])
            groups = reader.groups(attributes, [own[rows] for own in values], len(labels[rows]))
            counted = _tally(records[rows], groups, labels[rows], bundles[cell.bundle], grids[cell.bundle])
            tallies[cell] = tallies[cell] + counted if cell in tallies else counted
    return {cell: tallies[cell] for cell in sorted(cells, key=lambda cell: cell.period)}


def _tally(
    records: SpilledRows, groups: Groups, labels: Vector, bundle: KnownBundle, grid: Vector
) -> CellTally:
    scores, labelled = np.ascontiguousarray(records["score"]), ~np.isnan(labels)
    grouped = groups.complete & bool(groups.attributes) & np.ones(len(scores), bool)
    counted = np.column_stack([np.ones(len(scores)), grouped, labelled, groups.membership])
    columns = []
    if reference := bundle.reference:
        columns = [reference.score_bins(scores), *records["bins"].T[: len(reference.drivers)]]
    return CellTally(
        scores=tally(scores, groups, labels=labels, grid=grid),
        by_decision=(np.arange(-1, 2)[:, None] == records["decision"]) @ counted,
        sums=np.array([scores[labelled].sum(), labels[labelled].sum()]),
        bins=np.array([np.bincount(column, minlength=BINS)[:BINS] for column in columns], float),
    )
