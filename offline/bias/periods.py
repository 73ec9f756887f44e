"""Bias over time: dividing rows into periods, and measuring each."""

from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

import msgspec
import polars as pl
from msgspec import Struct

from evenscore.core.data.schema import Favorable
from evenscore.core.errors import InputError, listing
from evenscore.core.metrics.decisions import decide
from evenscore.offline.bias.measures import measure_tally
from evenscore.offline.bias.results import BiasReport, Curves, GroupBias, InsufficientData
from evenscore.offline.bias.tally import Tally

PeriodLength: TypeAlias = Literal["day", "week", "month", "quarter", "year"]

_FORMATS = {"day": "%F", "week": "%G-W%V", "month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}
_NO_CURVES = Curves(**dict.fromkeys(Curves.__struct_fields__, ()))


class PeriodBias(Struct, frozen=True):
    """One period's figures, without their curves. ``approved`` is the share that the threshold approves."""

    period: str
    approved: float | None
    bias: BiasReport


def period_names(times: pl.Series, length: PeriodLength) -> pl.Series:
    """Name each date's or time's period, such as ``2025-03`` or ``2025-Q1``. The names sort in order."""
    if length not in _FORMATS:
        raise InputError(f"There is no period {length!r}. Choose from {listing(get_args(PeriodLength))}.")
    return times.dt.strftime(_FORMATS[length])


def measure_periods(
    tallies: Mapping[str, Tally],
    favorable: Favorable,
    *,
    threshold: float | None = None,
    approval_rate: float | None = None,
    level: float = 0.95,
) -> tuple[PeriodBias, ...]:
    """Measure each period that has a scored row, in the order given.

    Give all periods the ``approval_rate`` of the whole, so that their impact ratios can be compared.
    """

    def measured(period: str, counted: Tally) -> PeriodBias:
        bias = measure_tally(
            counted, favorable, threshold=threshold, approval_rate=approval_rate, level=level
        )
        support, everyone = counted.overall.support, counted.overall.everyone
        approved = None
        if bias.threshold is not None:
            approved = float(everyone @ decide(support, bias.threshold, favorable) / everyone.sum())
        comparisons = tuple(map(_without_curves, bias.comparisons))
        return PeriodBias(period, approved, msgspec.structs.replace(bias, comparisons=comparisons))

    return tuple(measured(*item) for item in tallies.items() if item[1].overall.everyone.any())


def _without_curves(comparison: GroupBias | InsufficientData) -> GroupBias | InsufficientData:
    if isinstance(comparison, InsufficientData):
        return comparison
    segments = tuple(msgspec.structs.replace(each, curves=_NO_CURVES) for each in comparison.segments)
    return msgspec.structs.replace(comparison, curves=_NO_CURVES, segments=segments)
