"""What a window's tallies say: rates, outcomes and drift, and each comparison. None means too little data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from evenscore.core.bundle.reference import MISSING, UNSEEN, Reference
from evenscore.core.metrics.intervals import drift
from evenscore.core.metrics.performance import auc, calibration_error
from evenscore.monitoring.settings import BundleSettings, MonitorSettings, Window
from evenscore.monitoring.sources.group_index import UNKNOWN, Group, comparisons
from evenscore.monitoring.state.bias import ComparisonFigures, compare
from evenscore.monitoring.state.tally import EVERYONE, BucketTally
from evenscore.monitoring.state.windows import Tallies


@dataclass(frozen=True)
class GroupFigures:
    group: Group
    tally: BucketTally
    approval_rate: float | None
    flag_rate: float | None
    override_rate: float | None
    loss: float | None
    calibration_error: float | None
    auc: float | None


@dataclass(frozen=True)
class DriverDrift:
    driver: str
    psi: float
    missing_rate: float
    unseen_rate: float


@dataclass(frozen=True)
class WindowFigures:
    """One bundle in one window. ``groups`` is by the column in ``GroupIndex``.

    ``attribute_rows`` counts, for each attribute, the rows that are in one of its known groups.
    """

    bundle: str
    settings: BundleSettings
    window: Window
    rows: float
    group_coverage: float
    label_coverage: float
    unknown_rows: float
    attribute_rows: Mapping[str, float]
    score_psi: float | None
    drifts: tuple[DriverDrift, ...]
    groups: Mapping[int, GroupFigures]
    comparisons: tuple[ComparisonFigures, ...]


def measure_window(
    window: Window,
    tallies: Tallies,
    groups_of: Callable[[BundleSettings], Mapping[int, Group]],
    settings: MonitorSettings,
) -> list[WindowFigures]:
    """Measure each bundle that has rows in a window."""
    figures, least = [], settings.min_group_size
    for name in sorted({name for name, _ in tallies}):
        own = {column: tally for (bundle, column), tally in tallies.items() if bundle == name}
        everyone, bundle = own[EVERYONE], settings.bundle(name)
        groups, unknown_rows = groups_of(bundle), own.get(UNKNOWN, BucketTally()).weight
        attribute_rows = dict.fromkeys((group.attribute for group in groups.values()), 0.0)
        for column in groups.keys() & own.keys():
            attribute_rows[groups[column].attribute] += own[column].weight
        reference = bundle.reference if everyone.weight >= least else None
        figures.append(
            WindowFigures(
                bundle=name,
                settings=bundle,
                window=window,
                rows=everyone.weight,
                group_coverage=max(everyone.grouped - unknown_rows, 0) / everyone.weight,
                label_coverage=everyone.labelled / everyone.weight,
                unknown_rows=unknown_rows,
                attribute_rows=attribute_rows,
                score_psi=drift(everyone.score_bins, reference.score_shares).value if reference else None,
                drifts=_drifts(everyone, reference, least) if reference else (),
                groups={
                    column: _measure_group(group, own[column], least)
                    for column, group in groups.items()
                    if column in own
                },
                comparisons=tuple(
                    compare(name, comparison, groups, own, settings)
                    for comparison in comparisons(groups)
                    if comparison.group_column in own
                ),
            )
        )
    return figures


def _measure_group(group: Group, tally: BucketTally, least: int) -> GroupFigures:
    def mean(amount: float, rows: float) -> float | None:
        return amount / rows if rows >= least else None

    labelled = tally.labelled >= least
    return GroupFigures(
        group=group,
        tally=tally,
        approval_rate=mean(tally.approved, tally.decided),
        # A row that was scored without its group may be flagged, and then prove to be in the reference.
        flag_rate=mean(0 if group.is_reference else tally.flagged, tally.screened),
        override_rate=mean(tally.overridden, tally.screened),
        loss=mean(tally.loss, tally.labelled),
        calibration_error=calibration_error(tally.residuals, tally.labelled) if labelled else None,
        auc=auc(tally.scores_of_negatives, tally.scores_of_positives) if labelled else None,
    )


def _drifts(everyone: BucketTally, reference: Reference, least: int) -> tuple[DriverDrift, ...]:
    if not everyone.driver_bins.any():
        return ()
    return tuple(
        DriverDrift(
            driver.name, drift(counts, driver.shares).value, counts[MISSING] / rows, counts[UNSEEN] / rows
        )
        for driver, counts in zip(reference.drivers, everyone.driver_bins, strict=True)
        if (rows := counts.sum()) >= least
    )
