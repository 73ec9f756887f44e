"""What a window's tallies say: bias, rates, outcomes and drift. None means too little data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.bundle.reference import MISSING, UNSEEN
from evenscore.core.data.groups import Comparison
from evenscore.core.data.schema import favorable_sign
from evenscore.core.metrics.uncertainty import Interval, w1_interval
from evenscore.core.metrics.wasserstein import Bias, bias_on_support, mid_ranks
from evenscore.monitoring.settings import MonitorSettings, Window
from evenscore.monitoring.sources.group_index import UNKNOWN, Group, comparisons
from evenscore.monitoring.state.tally import EVERYONE, BucketTally
from evenscore.monitoring.state.windows import Tallies

CONFIDENCE = 0.99
_LEAST_SHARE = 1e-3  # What an empty bin is taken to hold, which keeps drift finite.


@dataclass(frozen=True)
class DriverBias:
    """The bias between the groups in one driver's partial dependence, now and on held-out rows."""

    driver: str
    bias: Bias
    baseline: float | None


@dataclass(frozen=True)
class MeasuredBias:
    served: Bias
    interval: Interval
    original: Bias | None
    rank_w1: float
    rank_impact_ratio: float | None
    impact_ratio: float | None
    equal_opportunity_w1: float | None
    explanations: tuple[DriverBias, ...]


@dataclass(frozen=True)
class ComparisonFigures:
    comparison: Comparison
    baseline: float | None
    limit: float | None
    bias: MeasuredBias | None

    @property
    def over_limit(self) -> bool:
        """Say whether the bias is over its limit by more than sampling noise can explain."""
        return self.bias is not None and self.limit is not None and self.bias.interval.low > self.limit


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
class Drift:
    driver: str
    psi: float
    missing_rate: float
    unseen_rate: float


@dataclass(frozen=True)
class WindowFigures:
    """One bundle in one window. ``groups`` is by the column in ``GroupIndex``."""

    bundle: str
    window: Window
    rows: float
    group_coverage: float
    label_coverage: float
    unknown_rows: float
    score_psi: float | None
    drifts: tuple[Drift, ...]
    groups: Mapping[int, GroupFigures]
    comparisons: tuple[ComparisonFigures, ...]


def measure_window(
    window: Window, tallies: Tallies, group_index: Mapping[int, Group], settings: MonitorSettings
) -> list[WindowFigures]:
    """Measure each bundle that has rows in a window."""
    figures = []
    for bundle in sorted({bundle for bundle, _ in tallies}):
        own = {column: tally for (name, column), tally in tallies.items() if name == bundle}
        everyone, reference = own[EVERYONE], settings.reference_for(bundle)
        unknown_rows = own.get(UNKNOWN, BucketTally()).weight
        if everyone.weight < settings.min_group_size:
            reference = None
        figures.append(
            WindowFigures(
                bundle=bundle,
                window=window,
                rows=everyone.weight,
                group_coverage=max(everyone.grouped - unknown_rows, 0) / everyone.weight,
                label_coverage=everyone.labelled / everyone.weight,
                unknown_rows=unknown_rows,
                score_psi=_psi(everyone.score_bins, reference.score_shares) if reference else None,
                drifts=_drifts(bundle, everyone, settings),
                groups={
                    column: _measure_group(group, own[column], settings)
                    for column, group in group_index.items()
                    if column in own
                },
                comparisons=tuple(
                    _compare(bundle, comparison, own, settings)
                    for comparison in comparisons(group_index)
                    if comparison.group_column in own
                ),
            )
        )
    return figures


def _measure_group(group: Group, tally: BucketTally, settings: MonitorSettings) -> GroupFigures:
    def mean(amount: float, rows: float) -> float | None:
        return amount / rows if rows >= settings.min_group_size else None

    positives, negatives = tally.scores_of_positives, tally.scores_of_negatives
    rankable = positives.any() and negatives.any() and tally.labelled >= settings.min_group_size
    return GroupFigures(
        group=group,
        tally=tally,
        approval_rate=mean(tally.approved, tally.decided),
        # A row that was scored without its group may be flagged, and then prove to be in the reference.
        flag_rate=mean(0 if group.is_reference else tally.flagged, tally.screened),
        override_rate=mean(tally.overridden, tally.screened),
        loss=mean(tally.loss, tally.labelled),
        calibration_error=mean(np.abs(tally.residuals).sum(), tally.labelled),
        auc=positives @ mid_ranks(negatives) / positives.sum() if rankable else None,
    )


def _compare(
    bundle: str, comparison: Comparison, tallies: Mapping[int, BucketTally], settings: MonitorSettings
) -> ComparisonFigures:
    names = comparison.attribute, comparison.group
    baseline = settings.baseline(*names) if settings.reference_for(bundle) else None
    reference, group = (
        tallies.get(comparison.reference_column, BucketTally()),
        tallies[comparison.group_column],
    )
    served = _bias(settings.grid, reference.scores, group.scores, settings)
    bias = None
    if served:
        pooled = reference.scores + group.scores
        good = "scores_of_positives" if settings.favorable == "high" else "scores_of_negatives"
        deserving = _bias(settings.grid, getattr(reference, good), getattr(group, good), settings)
        bias = MeasuredBias(
            served=served,
            interval=w1_interval(
                settings.grid, reference.scores, group.scores, reference.size, group.size, level=CONFIDENCE
            ),
            original=_bias(settings.grid, reference.original_scores, group.original_scores, settings),
            rank_w1=bias_on_support(mid_ranks(pooled), reference.scores, group.scores, "high").w1,
            rank_impact_ratio=_ratio(
                *(_share_in_better_half(tally.scores, pooled, settings) for tally in (group, reference))
            ),
            impact_ratio=_ratio(group.approved * reference.decided, reference.approved * group.decided),
            equal_opportunity_w1=deserving.w1 if deserving else None,
            explanations=_explain(
                bundle, reference, group, baseline.explanations if baseline else (), settings
            ),
        )
    return ComparisonFigures(comparison, baseline.w1 if baseline else None, settings.limit_for(*names), bias)


def _explain(
    bundle: str,
    reference: BucketTally,
    group: BucketTally,
    baselines: Sequence[float],
    settings: MonitorSettings,
) -> tuple[DriverBias, ...]:
    fitted = settings.reference_for(bundle)
    if not (fitted and reference.driver_bins.any() and group.driver_bins.any()):
        return ()
    explanations = []
    for index, driver in enumerate(fitted.drivers):
        order = np.argsort(driver.dependence)
        masses = reference.driver_bins[index, order], group.driver_bins[index, order]
        if bias := _bias(np.take(driver.dependence, order), *masses, settings):
            explanations.append(DriverBias(driver.name, bias, baselines[index] if baselines else None))
    return tuple(explanations)


def _drifts(bundle: str, everyone: BucketTally, settings: MonitorSettings) -> tuple[Drift, ...]:
    reference = settings.reference_for(bundle)
    if not (reference and everyone.driver_bins.any()):
        return ()
    return tuple(
        Drift(driver.name, _psi(counts, driver.shares), counts[MISSING] / rows, counts[UNSEEN] / rows)
        for driver, counts in zip(reference.drivers, everyone.driver_bins, strict=True)
        if (rows := counts.sum()) >= settings.min_group_size
    )


def _bias(
    support: Vector, reference_mass: Vector, group_mass: Vector, settings: MonitorSettings
) -> Bias | None:
    # A histogram's weights are split between points, so 30 rows may sum to a shade under 30.
    if round(min(reference_mass.sum(), group_mass.sum()), 6) < settings.min_group_size:
        return None
    return bias_on_support(support, reference_mass, group_mass, settings.favorable)


def _psi(counts: Vector, reference_shares: Sequence[float]) -> float:
    """Return the population stability index, ``Σ (live − reference) · ln(live / reference)``."""
    live, reference = np.maximum([counts / counts.sum(), reference_shares], _LEAST_SHARE)
    return float((live - reference) @ np.log(live / reference))


def _share_in_better_half(mass: Vector, pooled: Vector, settings: MonitorSettings) -> float:
    below = (
        np.interp(pooled.sum() / 2, np.append(0, pooled).cumsum(), np.append(0, mass).cumsum()) / mass.sum()
    )
    return float(0.5 + favorable_sign(settings.favorable) * (0.5 - below))


def _ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator > 0 else None
