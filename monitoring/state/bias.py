"""One group against its reference, from their tallies in a window. None means too little data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.data.groups import Comparison
from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.decisions import approval_rates, favorable_label, impact_ratio
from evenscore.core.metrics.figures import measure_figures
from evenscore.core.metrics.intervals import Interval, w1_interval
from evenscore.core.metrics.wasserstein import Bias, bias_on_support, rank_w1
from evenscore.monitoring.settings import BundleSettings, MonitorSettings
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.state.linear import LinearFigures, measure_linear
from evenscore.monitoring.state.tally import BucketTally

CONFIDENCE = 0.99


@dataclass(frozen=True)
class DriverBias:
    """The bias between the groups in one driver's partial dependence, now and on held-out rows."""

    driver: str
    bias: Bias
    baseline: float | None


@dataclass(frozen=True)
class MeasuredBias:
    """``figures`` has those of the table in ``core.metrics.figures``.

    With group probabilities, all but ``linear`` are the weighted estimate, to which the limit applies.
    """

    served: Bias
    interval: Interval
    original: Bias | None
    rank_w1: float
    rank_impact_ratio: float | None
    impact_ratio: float | None
    equal_opportunity_w1: float | None
    figures: Mapping[str, float | None]
    linear: LinearFigures | None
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


def compare(
    name: str,
    comparison: Comparison,
    groups: Mapping[int, Group],
    tallies: Mapping[int, BucketTally],
    settings: MonitorSettings,
) -> ComparisonFigures:
    """Measure one comparison of the bundle with this name."""
    bundle, least = settings.bundle(name), settings.min_group_size
    baseline = bundle.baseline(comparison.attribute, comparison.group)
    reference = tallies.get(comparison.reference_column, BucketTally())
    group, favorable, bias = tallies[comparison.group_column], bundle.favorable, None
    if served := _bias(bundle.grid, reference.scores, group.scores, favorable, least):
        support, reference_mass, group_mass = _occupied(bundle.grid, reference.scores, group.scores)
        pooled = reference_mass + group_mass
        good = "scores_of_positives" if favorable_label(favorable) else "scores_of_negatives"
        deserving = _bias(bundle.grid, getattr(reference, good), getattr(group, good), favorable, least)
        decided = min(reference.decided, group.decided) > 0
        bias = MeasuredBias(
            served=served,
            interval=w1_interval(
                support, reference_mass, group_mass, reference.size, group.size, level=CONFIDENCE
            ),
            original=_bias(bundle.grid, reference.original_scores, group.original_scores, favorable, least),
            rank_w1=rank_w1(pooled, reference_mass, group_mass),
            rank_impact_ratio=impact_ratio(
                *(approval_rates(mass, pooled, 0.5, favorable) for mass in (group_mass, reference_mass))
            ),
            impact_ratio=impact_ratio(group.approved / group.decided, reference.approved / reference.decided)
            if decided
            else None,
            equal_opportunity_w1=deserving.w1 if deserving else None,
            figures=measure_figures(support, reference_mass, group_mass, favorable),
            linear=measure_linear(
                comparison, groups, tallies, bundle, min_group_size=least, level=CONFIDENCE
            ),
            explanations=_explain(bundle, reference, group, baseline.explanations if baseline else (), least),
        )
    limit = settings.limit_for(name, comparison.attribute, comparison.group)
    return ComparisonFigures(comparison, baseline.w1 if baseline else None, limit, bias)


def _explain(
    bundle: BundleSettings, reference: BucketTally, group: BucketTally, baselines: Sequence[float], least: int
) -> tuple[DriverBias, ...]:
    if not (bundle.reference and reference.driver_bins.any() and group.driver_bins.any()):
        return ()
    explanations = []
    for index, driver in enumerate(bundle.reference.drivers):
        order = np.argsort(driver.dependence)
        masses = reference.driver_bins[index, order], group.driver_bins[index, order]
        if bias := _bias(np.take(driver.dependence, order), *masses, bundle.favorable, least):
            explanations.append(DriverBias(driver.name, bias, baselines[index] if baselines else None))
    return tuple(explanations)


def _bias(
    support: Vector, reference_mass: Vector, group_mass: Vector, favorable: Favorable, least: int
) -> Bias | None:
    # A histogram's weights are split between points, so 30 rows may sum to a shade under 30.
    if round(float(min(reference_mass.sum(), group_mass.sum())), 6) < least:
        return None
    return bias_on_support(*_occupied(support, reference_mass, group_mass), favorable)


def _occupied(support: Vector, reference_mass: Vector, group_mass: Vector) -> tuple[Vector, Vector, Vector]:
    """Cut off a grid's empty ends, whose vast cells would turn rounding errors into bias."""
    filled = np.flatnonzero(reference_mass + group_mass)
    kept = slice(filled[0], filled[-1] + 1)
    return support[kept], reference_mass[kept], group_mass[kept]
