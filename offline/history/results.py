"""What a decision log shows, for each period and bundle."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.measure.periods import PeriodLength
from evenscore.offline.measure.results import BiasReport

OutcomeStatus: TypeAlias = Literal["known", "approved only", "too young", "insufficient data", "not given"]


class GroupPeriod(Struct, frozen=True, kw_only=True):
    """A group against its reference group. The figures are None if either has too few rows.

    ``impact_ratio`` is of the logged decisions. The baselines are the bundle's on its held-out rows, and
    ``limit`` is the W1 at which its monitor alerts. With probabilities, ``w1`` is the weighted estimate, to
    which the limit applies.
    """

    attribute: str
    group: str
    reference: str
    rows: int
    w1: Estimate | None = None
    linear_w1: Estimate | None = None
    rank_w1: float | None = None
    impact_ratio: Estimate | None = None
    linear_impact_ratio: float | None = None
    baseline_w1: float | None = None
    limit: float | None = None
    baseline_impact_ratio: float | None = None

    @property
    def above_limit(self) -> bool:
        """Say whether the whole interval is above the limit."""
        return self.w1 is not None and self.limit is not None and self.w1.low > self.limit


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


class BundlePeriod(Struct, frozen=True, kw_only=True):
    """One bundle's decisions in one period. ``bias`` is the audit's measurement of them, without curves.

    In ``shadow`` mode the figures are of the original scores, which callers got, and have no baseline.
    ``performance`` is None unless the ``outcomes`` are known, for everyone or for the approved.
    """

    period: str
    bundle: str
    shadow: bool
    decisions: int
    approved: Estimate | None
    groups: tuple[GroupPeriod, ...]
    score_drift: Drift | None
    driver_drift: tuple[Drift, ...]
    group_coverage: Coverage
    label_coverage: Coverage
    outcomes: OutcomeStatus
    performance: Performance | None
    bias: BiasReport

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
        """The number of decisions that were measured."""
        return sum(each.decisions for each in self.periods)
