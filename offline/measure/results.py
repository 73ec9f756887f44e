"""What a measurement of bias holds. A positive signed figure always favours the reference group."""

from typing import Literal

from msgspec import Struct

from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.intervals import Estimate
from evenscore.core.metrics.linear import LinearBias

_BRIEF = 4
NOTICEABLE = 0.05


class Curves(Struct, frozen=True, kw_only=True):
    """Bias at evenly spaced thresholds, quantiles and overall approval rates.

    ``classifier_bias`` is the difference in approval rates at a threshold, and ``quantile_bias`` the
    difference in scores at a quantile. The area of each is W1.
    """

    thresholds: tuple[float, ...]
    reference_cdf: tuple[float, ...]
    group_cdf: tuple[float, ...]
    classifier_bias: tuple[float, ...]
    quantiles: tuple[float, ...]
    quantile_bias: tuple[float, ...]
    approval_rates: tuple[float, ...]
    impact_ratios: tuple[float | None, ...]


class SegmentBias(Struct, frozen=True, kw_only=True):
    name: str
    weight: float
    w1: float
    positive: float
    negative: float
    low: float
    high: float
    noise: float
    rank_w1: float
    curves: Curves


class Compared(Struct, frozen=True):
    """Any result that is about one group and its reference group."""

    attribute: str
    group: str
    reference: str


class _Counted(Compared, frozen=True, kw_only=True, tag_field="status"):
    group_rows: int
    reference_rows: int


class GroupBias(_Counted, frozen=True, kw_only=True, tag="measured"):
    """A group's scores against the reference group's.

    ``low`` and ``high`` bound the true W1, and ``noise`` is the W1 that equal groups of these sizes would
    show. With ``segments``, the figures from ``w1`` to ``rank_w1`` are weighted sums over them, and the
    rest still describe all rows. ``impact_ratio`` is ``group_approval / reference_approval``, at the
    report's approval rate. A ratio is None where it would divide by zero. ``figures`` has those of the table
    in ``core.metrics.figures``.

    If the groups are ``from_probabilities``, these figures are the weighted estimate. ``linear`` is the
    other, or None if the probabilities say too little. ``by_chance`` marks a bias that is detected, but that
    chance can explain among so many comparisons. ``approvals_differ`` says whether the gap in approval rates
    is more than such chance can explain.
    """

    w1: float
    positive: float
    negative: float
    net: float
    low: float
    high: float
    noise: float
    rank_w1: float
    impact_ratio: float | None
    group_approval: float
    reference_approval: float
    threshold_impact_ratio: float | None
    threshold_impact_error: float | None
    standardized_mean_difference: float | None
    group_mean: float
    reference_mean: float
    figures: dict[str, float | None] = {}
    from_probabilities: bool = False
    linear: LinearBias | None = None
    by_chance: bool = False
    approvals_differ: bool = True
    segments: tuple[SegmentBias, ...]
    curves: Curves

    def __repr__(self) -> str:
        return (
            f"<{self.group} against {self.reference}: W1 {self.w1:.4g} ({self.low:.4g} to {self.high:.4g})>"
        )

    def __hash__(self) -> int:
        return hash((self.attribute, self.group, self.w1))  # ``figures`` cannot be hashed.

    @property
    def detected(self) -> bool:
        """Say whether the bias is more than sampling noise can explain."""
        return self.low > 0

    @property
    def significant(self) -> bool:
        """Say whether either estimate shows a bias, allowing for the number of comparisons."""
        return (self.detected or bool(self.linear and self.linear.low > 0)) and not self.by_chance


class InsufficientData(_Counted, frozen=True, kw_only=True, tag="insufficient data"):
    """A comparison with too few rows to be given a figure."""

    reason: str
    w1: None = None
    positive: None = None
    negative: None = None


class UnknownOutcomes(Struct, frozen=True):
    """How many ``rows`` have no outcome, and what became of the figures that need one.

    If estimates put rows ``in_segments``, as for equal opportunity, W1 rests on them too.
    """

    rows: int
    treatment: Literal["left out", "estimated", "withheld"]
    in_segments: bool = False


class ShortlistRule(Struct, frozen=True):
    """The best ``size`` are selected for each of some ``vacancies``, which the column ``per`` names."""

    size: int
    per: str | None
    vacancies: int


class PriceChange(Struct, frozen=True, kw_only=True):
    """A group's premiums against the original ones. A change of 0.1 is a rise by a tenth.

    ``total`` is the change in all that it pays. ``pay_more`` and ``pay_less`` are the shares of it whose
    change is ``NOTICEABLE``, and nine in ten of its changes lie between ``lowest`` and ``highest``.
    """

    original_premium: float
    original_ratio: float | None
    total: Estimate
    pay_more: float
    pay_less: float
    lowest: float
    highest: float


class GroupPrice(Struct, frozen=True, kw_only=True):
    """A group's mean ``premium`` for a unit of exposure, and its ``ratio`` to the reference group's.

    ``claims_ratio`` is its outcomes over its premiums, which is 1 where the price matches the cost.
    """

    name: str
    reference: str | None
    premium: float
    ratio: Estimate | None
    claims_ratio: Estimate | None
    change: PriceChange | None


class BiasReport(Struct, frozen=True, kw_only=True):
    """Every comparison on one set of scores, with the scores' performance when outcomes are known.

    ``excluded_rows``, of ``rows``, are in no comparison: they lack a score, or a group of every attribute.
    ``people`` counts those whose rows they are, by ``id_column``. Both are None if nobody has two rows.
    AUC and the loss have a range if they rest on estimated outcomes. With a ``shortlist``, approval is a
    place on one. If the scores are premiums, ``prices`` describes all rows and then each group.
    """

    favorable: Favorable
    rows: int
    excluded_rows: int
    people: int | None = None
    id_column: str | None = None
    level: float
    min_group_size: int
    threshold: float | None
    approval_rate: float
    auc: float | None
    loss: float | None
    loss_name: str | None
    comparisons: tuple[GroupBias | InsufficientData, ...]
    unknown_outcomes: UnknownOutcomes | None = None
    auc_range: Estimate | None = None
    loss_range: Estimate | None = None
    shortlist: ShortlistRule | None = None
    prices: tuple[GroupPrice, ...] = ()

    @property
    def measured(self) -> tuple[GroupBias, ...]:
        return tuple(comparison for comparison in self.comparisons if isinstance(comparison, GroupBias))

    @property
    def worst(self) -> GroupBias | None:
        """Return the comparison with the largest W1."""
        return max(self.measured, key=lambda comparison: comparison.w1, default=None)

    def brief(self) -> str:
        """Give the largest few W1s on one line."""
        order = sorted(self.comparisons, key=lambda each: 1 if each.w1 is None else -each.w1)
        rest = [f"and {len(order) - _BRIEF:,} more"] if len(order) > _BRIEF else []
        return "; ".join(
            [f"{each.group} against {each.reference}: {_size(each)}" for each in order[:_BRIEF]] + rest
        )

    def __repr__(self) -> str:
        return f"<BiasReport: {self.brief()}>"


def _size(comparison: GroupBias | InsufficientData) -> str:
    if isinstance(comparison, InsufficientData):
        return "insufficient data"
    linear = f" weighted, {comparison.linear.w1:.4g} linear" if comparison.linear else ""
    return f"W1 {comparison.w1:.4g}{linear}"
