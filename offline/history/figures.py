"""From each period's tally to its figures, beside its bundle's baseline."""

import math
from collections.abc import Mapping, Set

import msgspec
import numpy as np

from evenscore.core.metrics.calibration import reliability
from evenscore.core.metrics.decisions import impact_ratio
from evenscore.core.metrics.intervals import (
    Estimate,
    around,
    auc_error,
    deviations,
    drift,
    impact_error,
    wilson,
)
from evenscore.offline.history.bundles import KnownBundle
from evenscore.offline.history.decisions import Cell
from evenscore.offline.history.results import (
    BundlePeriod,
    Coverage,
    Drift,
    GroupPeriod,
    OutcomeStatus,
    Performance,
)
from evenscore.offline.history.tallies import (
    ALL,
    APPROVED,
    FIRST_GROUP,
    GROUPED,
    LABELLED,
    REFUSED,
    CellTally,
)
from evenscore.offline.measure.periods import measure_periods
from evenscore.offline.measure.results import BiasReport, GroupBias

_YOUNG = 0.8  # Of the best coverage of an earlier period.
_ONLY_APPROVED = 0.5  # The coverage of the refused, over that of the approved.


def young_by_coverage(tallies: Mapping[Cell, CellTally], level: float) -> set[str]:
    """Find the last periods, in each of which clearly fewer outcomes are known than in an earlier one."""
    sums: dict[str, np.ndarray] = {}
    for cell, counted in tallies.items():
        own = np.delete(counted.by_decision, REFUSED, axis=0).sum(axis=0)[[LABELLED, ALL]]
        sums[cell.period] = sums.get(cell.period, 0) + own
    best, young = 0.0, set[str]()
    for period, (labelled, rows) in sums.items():
        covered = wilson(labelled / rows, rows, deviations(level)) if rows else Estimate(0, 0, 1)
        if covered.high < _YOUNG * best or (young and covered.value < _YOUNG * best):
            young.add(period)
        else:
            young.clear()
        best = max(best, covered.low)
    return young


def measure_cell(
    cell: Cell, counted: CellTally, bundle: KnownBundle, *, young: Set[str] | None, level: float, cells: int
) -> BundlePeriod:
    """``young`` is None if no outcomes were given. Verdicts allow for the number of ``cells``."""
    z, least = deviations(level), counted.scores.min_group_size
    (measured,) = measure_periods(
        {cell.period: counted.scores}, bundle.favorable, threshold=bundle.threshold, level=level
    )
    labels, bias = _coverage(counted, LABELLED), measured.bias
    status: OutcomeStatus = "known"
    if young is None or cell.period in young:
        status = "not given" if young is None else "too young"
    elif counted.scores.outcomes.weight < least:
        status = "insufficient data"
    elif labels.refused is not None and labels.refused < _ONLY_APPROVED * (labels.approved or 0):
        status = "approved only"

    drifts = []
    if reference := bundle.reference:
        baselines = [
            ("score", reference.score_shares),
            *((one.name, one.shares) for one in reference.drivers),
        ]
        drifts = [
            Drift(name, drift(counts, shares, z)) if counts.sum() >= least else None
            for (name, shares), counts in zip(baselines, counted.bins, strict=True)
        ]
    baseline = KnownBundle(bundle.id, bundle.favorable) if cell.shadow else bundle
    performance = None
    if status in ("known", "approved only"):
        performance = _performance(counted, bias, baseline, status, z, deviations(level, cells))
    refused, approved = counted.by_decision[[REFUSED, APPROVED], ALL]
    return BundlePeriod(
        **cell._asdict(),
        decisions=counted.scores.rows,
        approved=wilson(approved / (approved + refused), approved + refused, z)
        if approved + refused
        else None,
        groups=tuple(_group(counted, bias, place, baseline, z) for place in range(len(bias.comparisons))),
        score_drift=drifts[0] if drifts and not cell.shadow else None,
        driver_drift=tuple(filter(None, drifts[1:])),
        group_coverage=_coverage(counted, GROUPED),
        label_coverage=labels,
        outcomes=status,
        performance=performance,
        bias=bias if performance else without_outcomes(bias),
    )


def without_outcomes(bias: BiasReport) -> BiasReport:
    return msgspec.structs.replace(bias, auc=None, loss=None, loss_name=None)


def _coverage(counted: CellTally, column: int) -> Coverage:
    rows = [counted.by_decision.sum(axis=0), *counted.by_decision[[APPROVED, REFUSED]]]
    approved, refused = (float(own[column] / own[ALL]) if own[ALL] else None for own in rows[1:])
    return Coverage(float(rows[0][column] / rows[0][ALL]), approved, refused)


def _group(counted: CellTally, bias: BiasReport, place: int, bundle: KnownBundle, z: float) -> GroupPeriod:
    found, comparison = bias.comparisons[place], counted.scores.comparisons[place]
    baseline, baseline_ratio = bundle.baselines(found)
    group = GroupPeriod(
        attribute=found.attribute,
        group=found.group,
        reference=found.reference,
        rows=found.group_rows,
        baseline_w1=baseline.w1 if baseline else None,
        limit=baseline.limit if baseline else None,
        baseline_impact_ratio=baseline_ratio,
    )
    if not isinstance(found, GroupBias):
        return group
    columns = [FIRST_GROUP + comparison.reference_column, FIRST_GROUP + comparison.group_column]
    refused, approved = counted.by_decision[[REFUSED, APPROVED]][:, columns]
    rates = np.array([found.reference_approval, found.group_approval])
    if (refused + approved).all():
        rates = approved / (refused + approved)
    impact = None
    if (ratio := impact_ratio(rates[1], rates[0])) is not None:
        sizes = counted.scores.overall.effective_sizes(comparison)
        impact = around(ratio, z * float(impact_error(ratio, rates[0], *sizes)))
    linear = found.linear
    return msgspec.structs.replace(
        group,
        w1=Estimate(found.w1, found.low, found.high),
        linear_w1=Estimate(linear.w1, linear.low, linear.high) if linear else None,
        rank_w1=found.rank_w1,
        impact_ratio=impact,
        linear_impact_ratio=linear.impact_ratio if linear else None,
    )


def _performance(
    counted: CellTally, bias: BiasReport, bundle: KnownBundle, status: OutcomeStatus, z: float, strict: float
) -> Performance:
    outcomes, support, fit = counted.scores.outcomes, counted.scores.overall.support, bundle.fit
    rows = outcomes.weight
    mean_score, mean_outcome = (counted.sums / rows).tolist()
    error = math.sqrt(max(outcomes.squared_error / rows - (mean_outcome - mean_score) ** 2, 0) / rows)
    baseline_error = fit.calibration.after.error if fit.calibration else None
    outcome = Estimate(mean_outcome, mean_outcome - z * error, mean_outcome + z * error)
    calibration, worse = None, False
    if outcomes.binary:
        outcome = wilson(mean_outcome, rows, z)
    if bias.loss_name == "log loss":
        classes = np.repeat([0.0, 1.0], len(support))
        found = reliability(np.tile(support, 2), classes, outcomes.by_class.ravel())
        noise = math.sqrt(2 / math.pi * len(found.scores)) * error  # The most that it adds, on average.
        calibration = around(found.error, z * error, excess=noise)
        worse = baseline_error is not None and found.error - noise - strict * error > baseline_error
    elif not outcomes.binary:
        worse = (
            baseline_error is not None and abs(mean_outcome - mean_score) - strict * error > baseline_error
        )

    # Among the approved alone the scores span less, which lowers the AUC of a model that has not changed.
    baseline_auc = fit.after.auc if status == "known" else None
    area, fell = None, False
    if bias.auc is not None:
        spread = auc_error(*outcomes.by_class)
        area = around(bias.auc, z * spread, most=1)
        if baseline_auc is not None:
            fell = baseline_auc - bias.auc > strict * spread * math.sqrt(1 + rows / fit.after.rows)
    return Performance(
        rows=round(rows),
        auc=area,
        mean_score=mean_score,
        mean_outcome=outcome,
        calibration_error=calibration,
        baseline_auc=baseline_auc,
        baseline_calibration_error=baseline_error,
        auc_fell=bool(fell),
        calibration_worse=bool(worse),
    )
