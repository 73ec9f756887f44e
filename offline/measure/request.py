"""What an audit is asked to measure, answered alike from rows in memory and from Spark's histograms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Favorable
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import threshold_for
from evenscore.offline.inputs.hints import warned
from evenscore.offline.measure.measures import check_settings, measure_tally
from evenscore.offline.measure.periods import PeriodBias, measure_period
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.measure.selection_rates import Selection, SelectionRates
from evenscore.offline.measure.tally import Breakdown
from evenscore.offline.options import PeriodLength


class Measured(NamedTuple):
    """The answer to a request. ``counted`` has the reference groups that were used."""

    bias: BiasReport
    selection_rates: SelectionRates | None
    periods: tuple[PeriodBias, ...]
    counted: Breakdown
    warnings: tuple[str, ...]
    selection: Selection | None


@dataclass(frozen=True, kw_only=True)
class BiasRequest:
    """With ``highest_as_reference``, groups are compared with the one that has the highest selection rate.

    ``original_threshold`` is the one at which a bundle's own model decided, where that is known.
    ``recorded`` says that the scores stand for recorded decisions.
    """

    favorable: Favorable
    threshold: float | None = None
    original_threshold: float | None = None
    approval_rate: float | None = None
    level: float = 0.95
    recorded: bool = False
    against_highest: bool = False
    highest_as_reference: bool = False
    min_share: float = 0.0
    period: str | None = None
    period_length: PeriodLength | None = None

    def __post_init__(self) -> None:
        check_settings(threshold=self.threshold, approval_rate=self.approval_rate, level=self.level)
        if self.threshold is not None and self.approval_rate is not None:
            raise InputError("--threshold and --approval-rate both set the cut-off. Give only one.")
        if not 0 <= self.min_share < 1:
            raise InputError(f"--min-share is {self.min_share:g}. Give a share from 0 to 1, such as 0.02.")
        if self.period_length and not self.period:
            raise InputError("--period-length needs --period, the column of dates.")

    def measure(
        self, count: Callable[[float | None], Breakdown], listed: Breakdown | None = None
    ) -> Measured:
        """``count`` tallies the scores so that none is split across the cut-off that it is given.

        ``listed`` tallies the chances of a place on a shortlist, which then say who is selected.
        """
        counted, rule, rates = count(self.threshold), None, None
        threshold = self._cut_off(counted, self.threshold)
        if self.against_highest:
            shortlisted = listed and Selection(listed, "high", "shortlist")
            rule = shortlisted or Selection.of(counted, self.favorable, threshold)
            if rule.cut_off not in (None, self.threshold):
                rule = replace(rule, counted=count(rule.cut_off))
            rates = rule.table(self.min_share, self.level)
            if self.highest_as_reference:
                counted = counted.against(_with_highest(counted.attributes, rates))
        bias = measure_tally(
            counted,
            self.favorable,
            threshold=threshold,
            approval_rate=self.approval_rate,
            level=self.level,
            as_decided=self.recorded,
        )
        # Periods share the approval rate of the whole, so that their impact ratios can be compared.
        as_decided = counted.of_decisions
        settings = {"threshold": bias.threshold, "approval_rate": None if as_decided else bias.approval_rate}
        periods = tuple(
            measure_period(name, own, self.favorable, **settings, level=self.level, as_decided=as_decided)
            for name, own in counted.periods.items()
            if own.everyone.weight
        )
        undated = counted.rows - sum(each.rows for each in counted.periods.values() or [counted])
        doubt = f"Rows with no --period, which count only in the overall figures: {undated:,}."
        return Measured(bias, rates, periods, counted, warned(doubt) if undated else (), rule)

    def measure_original(self, count: Callable[[float | None], Breakdown], served: Measured) -> BiasReport:
        """Measure a bundle's own model, at the served approval rate and at a threshold on its own scale."""
        threshold = served.bias.threshold if self.original_threshold is None else self.original_threshold
        counted = count(threshold)
        return measure_tally(
            counted.against(served.counted.attributes),
            self.favorable,
            threshold=self._cut_off(counted, threshold),
            approval_rate=served.bias.approval_rate,
            level=self.level,
        )

    def _cut_off(self, counted: Breakdown, threshold: float | None) -> float | None:
        if self.approval_rate is None:
            return threshold
        scores = counted.everyone
        return threshold_for(self.approval_rate, scores.support, scores.scores, self.favorable)


def _with_highest(attributes: tuple[Attribute, ...], rates: SelectionRates) -> tuple[Attribute, ...]:
    return tuple(
        msgspec.structs.replace(attribute, reference=own.highest_measurable or attribute.reference)
        for attribute, own in zip(attributes, rates.attributes, strict=True)
    )
