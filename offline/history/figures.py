"""Joining decisions with their groups and outcomes, and measuring each period beside its baseline."""

import math
from collections.abc import Callable, Mapping, Set
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Vector
from evenscore.core.bundle.gap_change import gap_change
from evenscore.core.bundle.reference import BINS
from evenscore.core.data.groups import Groups
from evenscore.core.metrics.intervals import Estimate, around, auc_error, deviations, drift, wilson
from evenscore.core.metrics.linear import blocks_of, with_remainder
from evenscore.core.metrics.performance import reliability
from evenscore.core.metrics.tally import EVERYONE, Tally
from evenscore.offline.history.bundles import KnownBundle
from evenscore.offline.history.decisions import Cell, Decisions, Lookup, SpilledRows, parts
from evenscore.offline.history.late import GroupReader
from evenscore.offline.measure.measures import measure_tally
from evenscore.offline.measure.periods import GroupPeriod, Period, measure_period, period_names
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.measure.tally import Breakdown, tally
from evenscore.offline.options import PeriodLength

OutcomeStatus: TypeAlias = Literal["known", "approved only", "too young", "insufficient data", "not given"]
_ODD = np.uint64(0x9E3779B97F4A7C15)
_YOUNG = 0.8  # Of the best coverage of an earlier period.
_ONLY_APPROVED = 0.5  # The coverage of the refused, over that of the approved.


class Drift(Struct, frozen=True):
    """The population stability index of the score, or of a driver, against the held-out rows."""

    name: str
    psi: Estimate


class Coverage(Struct, frozen=True):
    """The share of the decisions that were joined: of all, of the approved, and of the refused."""

    overall: float
    approved: float | None
    refused: float | None


class Performance(Struct, frozen=True, kw_only=True):
    """Scores against outcomes, on the ``rows`` that have one. Only yes-or-no outcomes have an AUC.

    The verdicts compare with the bundle's baseline, and allow for noise and for the number of periods.
    """

    rows: int
    auc: Estimate | None
    mean_score: float
    mean_outcome: Estimate
    calibration_error: Estimate | None
    baseline_auc: float | None
    baseline_calibration_error: float | None
    auc_fell: bool
    calibration_worse: bool


class BundlePeriod(Period, frozen=True, kw_only=True):
    """One bundle's decisions in one period.

    In ``shadow`` mode the figures are of the original scores, which callers got, and have no baseline.
    ``performance`` is None unless the ``outcomes`` are known, for everyone or for the approved.
    """

    bundle: str
    shadow: bool
    decisions: int
    approved: Estimate | None
    score_drift: Drift | None
    driver_drift: tuple[Drift, ...]
    group_coverage: Coverage
    label_coverage: Coverage
    outcomes: OutcomeStatus
    performance: Performance | None

    @property
    def served_by(self) -> str:
        return f"{self.bundle} (shadow)" if self.shadow else self.bundle

    @property
    def drifts(self) -> tuple[Drift, ...]:
        return (self.score_drift, *self.driver_drift) if self.score_drift else self.driver_drift


class Join(Struct, frozen=True):
    """For one late column: the ids that found a decision, those that did not, and those given twice with
    different values, of which the last counts.
    """

    column: str
    matched: int
    unmatched: int
    revised: int


class HistoryFacts(Struct, frozen=True, kw_only=True):
    """Every period and bundle, in order of time. ``latest`` is the last of them in full, with its curves."""

    period: PeriodLength
    periods: tuple[BundlePeriod, ...]
    latest: BiasReport
    joins: tuple[Join, ...]
    repeated_decisions: int
    decisions_without_id: int
    maturity: int | None
    provenance: dict[str, Any]

    @property
    def decisions(self) -> int:
        return sum(each.decisions for each in self.periods)


def tally_cells(
    decisions: Decisions,
    bundles: Mapping[str, KnownBundle],
    reader: GroupReader,
    late_groups: Mapping[str, Lookup],
    late_labels: Lookup,
    on_progress: Callable[[float], None],
) -> dict[Cell, Breakdown]:
    """An id counts once in each cell, by its last decision. A late group takes the place of a logged one."""
    attributes, cells = reader.attributes(), list(decisions.cells)
    grids = {name: decisions.grid(name) for name in bundles}
    tallies: dict[Cell, Breakdown] = {}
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
) -> Breakdown:
    scores = np.ascontiguousarray(records["score"])
    counted = tally(
        scores, groups, labels=labels, decisions=np.ascontiguousarray(records["decision"]), grid=grid
    )
    if reference := bundle.reference:
        columns = np.vstack([reference.score_bins(scores), records["bins"].T[: len(reference.drivers)]])
        for group, weights in [(EVERYONE, groups.sample_weights), *enumerate(groups.membership.T)]:
            members = np.flatnonzero(weights)
            own, weights = columns[:, members], weights[members]
            bins = np.array([np.bincount(column, weights, BINS)[:BINS] for column in own], float)
            counted.overall[group] += Tally(score_bins=bins[0], driver_bins=bins[1:])
    return counted


def young_periods(
    tallies: Mapping[Cell, Breakdown], maturity: int | None, length: PeriodLength, level: float
) -> set[str]:
    """Find the periods with a decision that is under ``maturity`` days old.

    Without that, find the last ones in which clearly fewer outcomes are known than in an earlier one.
    """
    if maturity is not None:
        first = period_names(pl.Series([datetime.now(UTC).date() - timedelta(maturity - 1)]), length)[0]
        return {cell.period for cell in tallies if maturity and cell.period >= first}
    sums: dict[str, Vector] = {}
    for cell, counted in tallies.items():
        own = counted.everyone  # The refused are left out, since they seldom get an outcome.
        refused = own.labelled_decided - own.labelled_approved, own.decided - own.approved
        sums[cell.period] = sums.get(cell.period, 0) + np.subtract((own.labelled, own.weight), refused)
    best, young = 0.0, set[str]()
    for period, (labelled, rows) in sums.items():
        covered = wilson(labelled / rows, rows, deviations(level)) if rows else Estimate(0, 0, 1)
        if covered.high < _YOUNG * best or (young and covered.value < _YOUNG * best):
            young.add(period)
        else:
            young.clear()
        best = max(best, covered.low)
    return young


def measure_cells(
    tallies: Mapping[Cell, Breakdown],
    bundles: Mapping[str, KnownBundle],
    young: Set[str] | None,
    level: float,
) -> tuple[tuple[BundlePeriod, ...], BiasReport]:
    """Measure every period and bundle, and the last in full. ``young`` is None if no outcomes were given."""
    periods = tuple(
        _measure_cell(cell, own, bundles[cell.bundle], young, level, len(tallies))
        for cell, own in tallies.items()
    )
    last = periods[-1].bias
    full = measure_tally([*tallies.values()][-1], last.favorable, threshold=last.threshold, level=level)
    return periods, replace(last, comparisons=full.comparisons)


def _measure_cell(
    cell: Cell, counted: Breakdown, bundle: KnownBundle, young: Set[str] | None, level: float, cells: int
) -> BundlePeriod:
    """The verdicts allow for the number of ``cells``."""
    z, least, rows = deviations(level), counted.min_group_size, counted.everyone
    threshold = bundle.threshold(shadow=cell.shadow)
    measured = measure_period(cell.period, counted, bundle.favorable, threshold=threshold, level=level)
    labels = _coverage(rows, rows.labelled, rows.labelled_decided, rows.labelled_approved)
    status: OutcomeStatus = "known"
    if young is None or cell.period in young:
        status = "not given" if young is None else "too young"
    elif rows.labelled < least:
        status = "insufficient data"
    elif labels.refused is not None and labels.refused < _ONLY_APPROVED * (labels.approved or 0):
        status = "approved only"

    drifts = []
    if reference := bundle.reference:
        baselines = [("score", reference.score_shares)]
        baselines += [(one.name, one.shares) for one in reference.drivers]
        drifts = [
            Drift(name, drift(counts, shares, z)) if counts.sum() >= least else None
            for (name, shares), counts in zip(baselines, [rows.score_bins, *rows.driver_bins], strict=True)
        ]
    baseline = KnownBundle(bundle.id, bundle.favorable) if cell.shadow else bundle
    performance = None
    if status in ("known", "approved only"):
        performance = _performance(rows, measured.bias, baseline, status, z, deviations(level, cells))
    return BundlePeriod(
        **cell._asdict(),
        bias=measured.bias if performance else replace(measured.bias, auc=None, loss=None, loss_name=None),
        groups=tuple(_with_baselines(group, baseline, counted) for group in measured.groups),
        decisions=counted.rows,
        approved=wilson(rows.approved / rows.decided, rows.decided, z) if rows.decided else None,
        score_drift=drifts[0] if drifts and not cell.shadow else None,
        driver_drift=tuple(filter(None, drifts[1:])),
        group_coverage=_group_coverage(counted),
        label_coverage=labels,
        outcomes=status,
        performance=performance,
    )


def _coverage(everyone: Tally, rows: float, decided: float, approved: float) -> Coverage:
    pairs = (approved, everyone.approved), (decided - approved, everyone.decided - everyone.approved)
    shares = [float(part / whole) if whole else None for part, whole in pairs]
    return Coverage(float(rows / everyone.weight), *shares)


def _group_coverage(counted: Breakdown) -> Coverage:
    """Give the coverage of the attribute that is known for the fewest decisions."""
    totals = [
        sum((counted.overall.get(column, Tally()) for column in with_remainder(block)), Tally())
        for attribute in counted.attributes
        if not attribute.parts
        for block in blocks_of(counted.attributes, attribute.name)
    ]
    known = min(totals, key=lambda each: each.weight, default=Tally())
    return _coverage(counted.everyone, known.weight, known.decided, known.approved)


def _with_baselines(group: GroupPeriod, bundle: KnownBundle, counted: Breakdown) -> GroupPeriod:
    baseline, ratio = bundle.baselines(group)
    if group.w1 and bundle.reference:
        named = group.attribute, group.group
        pair = next(one for one in counted.comparisons if (one.attribute, one.group) == named)
        change = gap_change(bundle.reference, pair, counted.overall, counted.min_group_size)
        group = replace(group, gap_change=change)
    group = replace(group, baseline_impact_ratio=ratio)
    return replace(group, baseline_w1=baseline.w1, limit=baseline.limit) if baseline else group


def _performance(
    own: Tally, bias: BiasReport, bundle: KnownBundle, status: OutcomeStatus, z: float, strict: float
) -> Performance:
    rows, fit = own.labelled, bundle.fit
    mean_outcome, offset = float(own.outcomes / rows), float(own.residuals.sum() / rows)
    error = math.sqrt(max(own.squared_error / rows - offset**2, 0) / rows)
    baseline_error = fit.calibration_error
    outcome = Estimate(mean_outcome, mean_outcome - z * error, mean_outcome + z * error)
    calibration, least_error = None, abs(offset) if own.quantities else 0.0
    if bias.loss_name == "log loss":
        classes = np.repeat([0.0, 1.0], len(own.support))
        found = reliability(np.tile(own.support, 2), classes, np.append(own.negatives, own.positives))
        noise = math.sqrt(2 / math.pi * len(found.scores)) * error  # The most that it adds, on average.
        calibration, least_error = around(found.error, z * error, excess=noise), found.error - noise

    # Among the approved alone the scores span less, which lowers the AUC of a model that has not changed.
    baseline_auc = fit.auc if status == "known" else None
    area, fell = None, False
    if bias.auc is not None:
        spread = auc_error(own.negatives, own.positives)
        area = around(bias.auc, z * spread, most=1)
        if baseline_auc is not None:
            fell = baseline_auc - bias.auc > strict * spread * math.sqrt(1 + rows / fit.rows)
    return Performance(
        rows=round(rows),
        auc=area,
        mean_score=mean_outcome + offset,
        mean_outcome=outcome if own.quantities else wilson(mean_outcome, rows, z),
        calibration_error=calibration,
        baseline_auc=baseline_auc,
        baseline_calibration_error=baseline_error,
        auc_fell=bool(fell),
        calibration_worse=baseline_error is not None and bool(least_error - strict * error > baseline_error),
    )
