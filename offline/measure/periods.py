"""Bias over time: dividing rows into periods, and measuring each."""

import calendar
import re
from collections.abc import Mapping
from typing import Any, get_args

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from evenscore.core.arrays import Mask
from evenscore.core.bundle.gap_change import GapChange
from evenscore.core.data.names import MISSING_WORDS, fold_value
from evenscore.core.data.schema import Favorable
from evenscore.core.data.tables.cells import iso_dates
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import impact_ratio, share_approved
from evenscore.core.metrics.intervals import Estimate, around, deviations, impact_error
from evenscore.core.metrics.tally import Tally
from evenscore.offline.measure.measures import measure_tally, pair
from evenscore.offline.measure.results import BiasReport, Compared, Curves, GroupBias, InsufficientData
from evenscore.offline.measure.tally import Breakdown
from evenscore.offline.options import PeriodLength

MAX_PERIODS = 120
TIME_OF_DAY = r"^(.{5,}?\d)[T :,]+\d{1,2}:\d\d.*"
"""Matches a date with a time, and captures the date."""

_USUAL_PERIODS = 13
_MONTHS = {
    name.lower(): at for names in (calendar.month_name, calendar.month_abbr) for at, name in enumerate(names)
}
_OTHER_DATE = r"^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}"
_FORMATS = {"day": "%F", "week": "%G-W%V", "month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}
_NO_CURVES = Curves(**dict.fromkeys(Curves.__struct_fields__, ()))


class GroupPeriod(Compared, frozen=True, kw_only=True):
    """A group against its reference group. The figures are None if either has too few rows.

    In a history, ``impact_ratio`` is of the logged decisions, the baselines are the bundle's at its fit, and
    ``limit`` is the W1 at which its monitor alerts, and ``gap_change`` says why the gap has moved since.
    With probabilities, ``w1`` is the weighted estimate, to which the limit applies.
    """

    rows: int
    w1: Estimate | None = None
    linear_w1: Estimate | None = None
    rank_w1: float | None = None
    impact_ratio: Estimate | None = None
    linear_impact_ratio: float | None = None
    baseline_w1: float | None = None
    limit: float | None = None
    baseline_impact_ratio: float | None = None
    gap_change: GapChange | None = None

    @property
    def above_limit(self) -> bool:
        """Say whether the whole interval is above the limit."""
        return self.w1 is not None and self.limit is not None and self.w1.low > self.limit


class Period(Struct, frozen=True, kw_only=True):
    """One period of an audit or a history. ``bias`` is the whole measurement, without its curves."""

    period: str
    bias: BiasReport
    groups: tuple[GroupPeriod, ...]


class PeriodBias(Period, frozen=True, kw_only=True):
    """A period of an audit. ``approved`` is the share that the threshold approves."""

    approved: float | None


def period_names(times: pl.Series, length: PeriodLength) -> pl.Series:
    """Name each date's or time's period, such as ``2025-03`` or ``2025-Q1``. The names sort in order."""
    return times.dt.strftime(_FORMATS[length])


def find_periods(cells: pl.Series, length: PeriodLength | None) -> dict[str, list[str]]:
    """Read a column of dates or of names, and list the periods in order, each with the texts that mean it."""
    distinct = cells.str.replace(TIME_OF_DAY, "$1").drop_nulls().unique().sort()
    texts = pl.Series([text for text in distinct if fold_value(text) not in MISSING_WORDS], dtype=pl.String)
    if texts.is_empty():
        raise InputError(f"--period {cells.name!r} is empty. Give a column of dates.")
    names = pl.Series(iso_dates(texts.to_list(), role=f"--period {cells.name!r}") or texts)
    days = names.str.replace(r"^(\d{4}-\d\d)$", "$1-01") if length in ("month", "quarter", "year") else names
    dates = days.str.extract(r"^(\d{4}-.*)").str.to_date("%F", strict=False)
    if not dates.has_nulls():
        lengths = (period_names(dates, each) for each in ([length] if length else get_args(PeriodLength)))
        names = next(
            (own for own in lengths if own.n_unique() <= _USUAL_PERIODS),
            period_names(dates, length or "year"),
        )
    elif length or dates.is_not_null().any() or texts.str.contains(_OTHER_DATE).any():
        raise InputError(
            f"--period {cells.name!r} has {texts.filter(dates.is_null())[0]!r}, which is not read as a date. "
            "Write every date as 2025-03-31, which leaves no doubt about the day and the month."
        )
    if names.n_unique() > MAX_PERIODS:
        raise InputError(
            f"--period {cells.name!r} makes {names.n_unique():,} periods, and the limit is {MAX_PERIODS}. "
            "Give dates such as 2025-03-31, with a longer --period-length."
        )
    return {
        name: texts.filter(names == name).to_list() for name in sorted(names.unique(), key=_natural_order)
    }


def period_masks(cells: pl.Series, periods: Mapping[str, list[str]]) -> dict[str, Mask]:
    """Say which rows are in each period. A row with an empty cell is in none."""
    days = cells.str.replace(TIME_OF_DAY, "$1")
    return {name: days.is_in(texts).fill_null(False).to_numpy() for name, texts in periods.items()}


def _natural_order(name: str) -> str:
    name = str(_MONTHS.get(name.lower(), name))
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def measure_period(name: str, counted: Breakdown, favorable: Favorable, **settings: Any) -> PeriodBias:
    """Measure one period, with the ``settings`` of ``measure_tally``."""
    return describe_period(name, counted, measure_tally(counted, favorable, **settings))


def describe_period(name: str, counted: Breakdown, bias: BiasReport) -> PeriodBias:
    everyone, approved = counted.everyone, None
    if bias.threshold is not None:
        approved = share_approved(everyone.support, everyone.scores, bias.threshold, bias.favorable)
    groups = tuple(
        _group_period(found, *pair(counted.overall, comparison), bias.level)
        for found, comparison in zip(bias.comparisons, counted.comparisons, strict=True)
    )
    bias = replace(bias, comparisons=tuple(map(_without_curves, bias.comparisons)))
    return PeriodBias(period=name, bias=bias, groups=groups, approved=approved)


def _group_period(
    found: GroupBias | InsufficientData, reference: Tally, group: Tally, level: float
) -> GroupPeriod:
    named = GroupPeriod(found.attribute, found.group, found.reference, rows=found.group_rows)
    if isinstance(found, InsufficientData):
        return named
    reference_rate, rate, impact = found.reference_approval, found.group_approval, None
    if reference.decided and group.decided:
        reference_rate, rate = reference.approved / reference.decided, group.approved / group.decided
    if (ratio := impact_ratio(rate, reference_rate)) is not None:
        error = float(impact_error(ratio, reference_rate, reference.size, group.size))
        impact = around(ratio, deviations(level) * error)
    linear = found.linear
    return replace(
        named,
        w1=Estimate(found.w1, found.low, found.high),
        linear_w1=Estimate(linear.w1, linear.low, linear.high) if linear else None,
        rank_w1=found.rank_w1,
        impact_ratio=impact,
        linear_impact_ratio=linear.impact_ratio if linear else None,
    )


def _without_curves(comparison: GroupBias | InsufficientData) -> GroupBias | InsufficientData:
    if isinstance(comparison, InsufficientData):
        return comparison
    segments = tuple(replace(each, curves=_NO_CURVES) for each in comparison.segments)
    return replace(comparison, curves=_NO_CURVES, segments=segments)
