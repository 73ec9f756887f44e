"""What a window's tallies say, under the names of the metrics. None means too little data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from evenscore.core.bundle.gap_change import GapChange, gap_change
from evenscore.core.bundle.reference import MISSING, UNSEEN, Baseline, Reference
from evenscore.core.data.groups import Comparison
from evenscore.core.metrics.decisions import approval_rates, favorable_label, impact_ratio
from evenscore.core.metrics.figures import measure_figures
from evenscore.core.metrics.intervals import drift, w1_interval
from evenscore.core.metrics.linear import Regression
from evenscore.core.metrics.performance import auc, calibration_error
from evenscore.core.metrics.tally import EVERYONE, Tallies, Tally, distributions
from evenscore.core.metrics.wasserstein import bias_on_support, rank_w1
from evenscore.monitoring.settings import MonitorSettings, Window
from evenscore.monitoring.sources.group_index import UNKNOWN, Group, comparisons
from evenscore.monitoring.state.windows import Bucket, attribute_blocks

CONFIDENCE = 0.99
YEARLY_MARGINS = 1.75
"""How far chance takes W1 in a year of windows, in margins of one window's interval."""

Metrics: TypeAlias = dict[str, float | None]


@dataclass(frozen=True)
class GroupFigures:
    """``shown`` is the tally whose decisions may be shown, if any may. See ``disclosure``."""

    group: Group
    tally: Tally
    shown: Tally | None
    metrics: Metrics


@dataclass(frozen=True)
class ComparisonFigures:
    """``drivers`` has each driver's metrics. With probabilities, the limit is on the weighted estimate."""

    comparison: Comparison
    limit: float | None
    metrics: Metrics
    drivers: dict[str, Metrics]
    gap: GapChange | None = None

    @property
    def w1(self) -> float | None:
        return self.metrics.get("bias_w1")

    @property
    def over_limit(self) -> bool:
        """Say whether the bias is over its limit by more than noise can explain, as ``rules.yaml`` does."""
        lower, baseline = self.metrics.get("bias_w1_lower") or 0, self.metrics["bias_w1_baseline"]
        if self.limit is None or self.w1 is None or lower <= self.limit:
            return False
        if baseline is None or baseline >= self.limit:
            return True
        return self.w1 - YEARLY_MARGINS * (self.w1 - lower) > (baseline + self.limit) / 2


class WindowFigures:
    """One bundle in one window. ``groups`` is by the column in ``GroupIndex``.

    ``attribute_rows`` counts, for each attribute, the rows that are in one of its known groups.
    """

    def __init__(
        self,
        name: str,
        window: Window,
        total: Bucket,
        groups: Mapping[int, Group],
        settings: MonitorSettings,
        shown: Tallies,
    ) -> None:
        self.bundle, self.window, self.settings = name, window, settings.bundle(name)
        self._least, self._known, self._shown = settings.min_group_size, groups, shown
        self._tallies = tallies = {
            column: tally for (bundle, column), tally in total.items() if bundle == name
        }
        everyone, reference = tallies[EVERYONE], self.settings.reference
        self.rows, self.unknown_rows = everyone.weight, tallies.get(UNKNOWN, Tally()).weight
        self.group_coverage = max(everyone.grouped - self.unknown_rows, 0) / self.rows
        self.label_coverage = everyone.labelled / self.rows
        self.attribute_rows = dict.fromkeys((group.attribute for group in groups.values()), 0.0)
        for column in groups.keys() & tallies.keys():
            self.attribute_rows[groups[column].attribute] += tallies[column].weight
        self.score_psi, self.drifts = None, {}
        if reference and self.rows >= self._least:
            self.score_psi = drift(everyone.score_bins, reference.score_shares).value
            self.drifts = self._drifts(everyone, reference)
        self.groups = {column: self._group(column) for column in groups if column in tallies}
        self.comparisons = [
            self._compare(pair, settings.limit_for(name, pair.attribute, pair.group))
            for pair in comparisons(groups)
            if pair.group_column in tallies
        ]

    def _drifts(self, everyone: Tally, reference: Reference) -> dict[str, Metrics]:
        return {
            driver.name: {
                "driver_drift_psi": drift(counts, driver.shares).value,
                "driver_missing_ratio": counts[MISSING] / rows,
                "driver_unseen_ratio": counts[UNSEEN] / rows,
            }
            for driver, counts in zip(reference.drivers, np.atleast_2d(everyone.driver_bins), strict=False)
            if (rows := counts.sum()) >= self._least
        }

    def _group(self, column: int) -> GroupFigures:
        group, tally, shown = self._known[column], self._tallies[column], self._shown.get(column, Tally())
        labelled, probabilities = tally.labelled >= self._least, self.settings.probabilities
        loss = tally.log_loss if probabilities else tally.squared_error
        metrics = {
            "group_rows": tally.weight,
            "group_decided_rows": shown.decided if column in self._shown else None,
            "group_approved_rows": shown.approved if column in self._shown else None,
            "approval_ratio": self._approval(column),
            # A row that was scored without its group may be flagged, and then prove to be in the reference.
            "flag_ratio": self._mean(0 if group.is_reference else shown.flagged, shown.screened),
            "override_ratio": self._mean(shown.overridden, shown.screened),
            "outcome_loss": self._mean(loss, tally.labelled),
            "outcome_calibration_error": calibration_error(tally.residuals, tally.labelled)
            if labelled
            else None,
            "outcome_auc": auc(tally.negatives, tally.positives) if labelled and probabilities else None,
        }
        return GroupFigures(group, tally, self._shown.get(column), metrics)

    def _approval(self, column: int) -> float | None:
        shown = self._shown.get(column, Tally())
        return self._mean(shown.approved, shown.decided)

    def _mean(self, amount: float, rows: float) -> float | None:
        return amount / rows if round(rows, 6) >= self._least else None

    def _compare(self, pair: Comparison, limit: float | None) -> ComparisonFigures:
        reference, group = self._tallies.get(pair.reference_column, Tally()), self._tallies[pair.group_column]
        baseline, favorable = self.settings.baseline(pair.attribute, pair.group), self.settings.favorable
        metrics: Metrics = {"bias_w1_baseline": baseline.w1 if baseline else None, "bias_w1_limit": limit}
        if not (served := self._bias(reference, group, "scores")):
            return ComparisonFigures(pair, limit, metrics, {})
        support, first, second = distributions(reference, group)
        interval = w1_interval(support, first, second, reference.size, group.size, level=CONFIDENCE)
        halves = [approval_rates(mass, first + second, 0.5, favorable) for mass in (second, first)]
        rate, reference_rate = self._approval(pair.group_column), self._approval(pair.reference_column)
        good = "positives" if favorable_label(favorable) else "negatives"
        metrics |= {
            "bias_w1_lower": interval.low,
            "bias_w1_upper": interval.high,
            "rank_bias_w1": rank_w1(first + second, first, second),
            "rank_impact_ratio": impact_ratio(*halves),
            "disparate_impact_ratio": None if rate is None else impact_ratio(rate, reference_rate or 0),
            "equal_opportunity_w1": self._bias(reference, group, good).get("w1")
            if self.settings.probabilities
            else None,
            **_named("bias", served),
            **_named("original_bias", self._bias(reference, group, "original_scores")),
            **measure_figures(reference, group, favorable),
            **self._linear(pair, decisions=None not in (rate, reference_rate)),
        }
        fitted = self.settings.reference
        gap = gap_change(fitted, pair, self._tallies, self._least) if fitted else None
        return ComparisonFigures(pair, limit, metrics, self._drivers(reference, group, baseline), gap)

    def _bias(self, reference: Tally, group: Tally, field: str) -> dict[str, float]:
        """Give W1 and its parts between two histograms, or nothing if either has too few rows."""
        # A histogram's weights are split between points, so 30 rows may sum to a shade under 30.
        if min(getattr(each, field).sum().round(6) for each in (reference, group)) < self._least:
            return {}
        return bias_on_support(*distributions(reference, group, field), self.settings.favorable).parts()

    def _linear(self, pair: Comparison, *, decisions: bool) -> Metrics:
        """Give nothing if the groups are certain, or their probabilities say too little."""
        blocks = attribute_blocks(self._known, pair.attribute, self.settings)
        if not any(self._tallies.get(column, Tally()).products.ndim for block in blocks for column in block):
            return {}
        regression = Regression(self._tallies, blocks, pair)
        if round(regression.sizes.min()) < self._least:
            return {}
        both = self._tallies[pair.reference_column].scores + self._tallies[pair.group_column].scores
        bias = regression.bias(both, self.settings.favorable, 0.5, CONFIDENCE)
        return {
            **_named("linear_bias", {"w1": bias.w1, "positive": bias.positive, "negative": bias.negative}),
            "linear_bias_w1_lower": bias.low,
            "linear_bias_w1_upper": bias.high,
            "linear_disparate_impact_ratio": regression.impact_ratio() if decisions else None,
        }

    def _drivers(self, reference: Tally, group: Tally, baseline: Baseline | None) -> dict[str, Metrics]:
        """Measure the bias between the groups in each driver's partial dependence."""
        if not (self.settings.reference and reference.driver_bins.any() and group.driver_bins.any()):
            return {}
        drivers: dict[str, Metrics] = {}
        for index, driver in enumerate(self.settings.reference.drivers):
            order = np.argsort(driver.dependence)
            effects = np.take(driver.dependence, order)
            first, second = (
                Tally(support=effects, scores=one.driver_bins[index, order]) for one in (reference, group)
            )
            if bias := self._bias(first, second, "scores"):
                drivers[driver.name] = {
                    "driver_bias_w1": bias["w1"],
                    "driver_bias_net": bias["net"],
                    "driver_bias_w1_baseline": baseline.explanations[index] if baseline else None,
                }
        return drivers


def bundles_in(total: Bucket) -> list[str]:
    return sorted({name for name, _ in total})


def _named(prefix: str, parts: Mapping[str, float]) -> Metrics:
    return {f"{prefix}_{part}": parts.get(part) for part in ("w1", "positive", "negative")}
