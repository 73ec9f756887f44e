"""What a decision log shows, for each period and bundle."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.measure.periods import Period, PeriodLength
from evenscore.offline.measure.results import BiasReport

OutcomeStatus: TypeAlias = Literal["known", "approved only", "too young", "insufficient data", "not given"]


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
        """The number of decisions that were measured."""
        return sum(each.decisions for each in self.periods)
