"""What the validation of a corrected model found, as plain data with no rows in it."""

from typing import Literal

from msgspec import Struct

from evenscore.core.errors import listing
from evenscore.core.metrics.intervals import Estimate
from evenscore.core.metrics.performance import Reliability
from evenscore.offline.measure.results import UnknownOutcomes

ALL_ROWS = "All rows"
LINEAR = " (linear estimate)"
TARGET = "Target"
Scenario = Literal["as served", "equal approval", "equal bad rate"]


class Check(Struct, frozen=True, kw_only=True):
    """One property, as a figure for each model. ``passed`` is None when there was nothing to test.

    ``measure`` says what the figures are, and ``form`` how to write them. A check of several features or
    limits has one of its ``parts`` for each. It is ``waived`` if the user lifted its guard.
    """

    name: str
    passed: bool | None
    detail: str
    measure: str = ""
    form: Literal["share", "count", "number"] = "number"
    original: float | None = None
    corrected: float | None = None
    parts: tuple["Check", ...] = ()
    waived: bool = False

    @property
    def result(self) -> str:
        return "waived" if self.waived else {None: "not tested", True: "pass", False: "fail"}[self.passed]


class GroupCalibration(Struct, frozen=True, kw_only=True):
    """A group's calibration error before and after, and whether it is ``worse`` beyond sampling noise.

    An offset is the mean score less the mean outcome.
    """

    name: str
    before: float
    after: float
    worse: bool
    offset_before: float
    offset_after: float


class CalibrationChange(Struct, frozen=True, kw_only=True):
    """Scores against outcomes. ``noise`` is the largest rise in the error that counts as none.

    If some outcomes are ``estimated``, that has the error before and after, each with its range.
    """

    before: Reliability
    after: Reliability
    noise: float
    groups: tuple[GroupCalibration, ...]
    estimated: "tuple[Imputed, Imputed] | None" = None

    @property
    def worse(self) -> bool:
        return self.after.error - self.before.error > self.noise


class Imputed(Estimate, frozen=True):
    """A figure that rests on estimated outcomes. Its interval allows for that, if the model is right."""

    estimated: bool = True


class Change(Struct, frozen=True):
    """A figure under the original and the corrected model. The interval of their ``difference`` is paired."""

    before: Estimate
    after: Estimate
    difference: Estimate


class Swap(Struct, frozen=True):
    """The share of a group whose decision changes one way, and the bad rate among them."""

    share: Estimate
    bad_rate: Estimate | None


class GroupCost(Struct, frozen=True, kw_only=True):
    """What one way of deciding does to a group. ``amount_lost`` is what was approved and went bad."""

    name: str
    rows: int
    approved: Change
    bad_rate: Change | None
    amount_approved: Change | None
    amount_lost: Change | None
    swapped_in: Swap
    swapped_out: Swap


class TierMoves(Struct, frozen=True, kw_only=True):
    """``shares[i][j]`` of a group goes from tier i to tier j. The best tier is the first."""

    name: str
    shares: tuple[tuple[float, ...], ...]
    better: Estimate
    worse: Estimate


class BusinessCost(Struct, frozen=True, kw_only=True):
    """The corrected model's decisions against the original's. Each list has all rows first, then the groups.

    The corrected model decides at its own threshold ("as served"), at the cut-off that approves as many as
    the original does, or at the one that gives the original's bad rate. A group that is known by its
    probabilities is listed twice: weighted by them, and with ``LINEAR`` after its name.
    """

    level: float
    scenarios: dict[Scenario, tuple[GroupCost, ...]]
    amount: str | None
    rows_without_amount: int
    unknown_outcomes: UnknownOutcomes | None
    tiers: tuple[str, ...]
    corrected_tiers: tuple[float, ...]
    tier_moves: tuple[TierMoves, ...]


class PointsRow(Struct, frozen=True, kw_only=True):
    """A line of a scorecard. A value in it earns ``points + per_unit × value``.

    A range runs from ``low`` to ``high``, and None is no limit. ``closed`` says which ends belong to it.
    "other" is any category that has no line.
    """

    feature: str
    kind: Literal["base", "range", "category", "missing", "other"]
    bin: str
    low: float | None = None
    high: float | None = None
    closed: Literal["left", "right", "both", "neither"] | None = None
    original_points: float
    points: float
    original_per_unit: float = 0.0
    per_unit: float = 0.0


class PointsTable(Struct, frozen=True, kw_only=True):
    """An additive model, corrected. A row's points add up to its served score, in the model's ``link``.

    ``largest_error`` is the furthest that the table was from the scorer, on the rows that checked it.
    """

    link: Literal["logit", "log", "identity"]
    rows: tuple[PointsRow, ...]
    largest_error: float


class Validation(Struct, frozen=True, kw_only=True):
    """The checks of a corrected model against its original, and what it costs the business.

    ``changed`` says whether there is a correction, and ``adjusted`` names the features that it reads. An
    ``additive`` model has ``points``, unless its correction cannot be written as a table. If the bundle
    ``enforces`` IGD, it also changes some decisions by group, which these figures leave out.
    """

    checks: tuple[Check, ...]
    calibration: CalibrationChange | None
    business: BusinessCost
    changed: bool
    adjusted: tuple[str, ...]
    amplify_proxies: bool
    enforces: bool
    additive: bool
    points: PointsTable | None

    @property
    def failed(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.result == "fail")

    def tally(self) -> str:
        """Say how many checks passed."""
        tested = sum(check.result in ("pass", "fail") for check in self.checks)
        if self.failed:
            return f"{len(self.failed)} of {tested} check{'s' * (tested > 1)} failed."
        few = "No check applies.", "The one check that applies passed.", "Both checks that apply passed."
        return few[tested] if tested < len(few) else f"All {tested} checks passed."

    def cautions(self) -> list[str]:
        """Give a sentence or two for each failed check, and for whatever else a validator must not miss."""
        cautions = [f"Failed check: {check.name.lower()}. {check.detail}" for check in self.failed]
        groups = self.calibration.groups if self.calibration else ()
        if worse := [each.name for each in groups if each.worse]:
            estimated = self.calibration and self.calibration.estimated
            basis = "by estimated outcomes" if estimated else "beyond sampling noise"
            cautions.append(f"Calibration is worse within {listing(worse, most=4)}, {basis}.")
        if self.business.tier_moves and max(map(max, self.business.tier_moves[0].shares)) > 1 - 1e-9:
            cautions.append("Every score falls in one tier. Give --tiers in the units of the score.")
        return cautions
