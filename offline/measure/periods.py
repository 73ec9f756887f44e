"""Bias over time: dividing rows into periods, and measuring each."""

import re
from collections.abc import Mapping
from typing import Literal, TypeAlias, get_args

import msgspec
import polars as pl
from msgspec import Struct

from evenscore.core.arrays import Mask
from evenscore.core.data.names import MISSING_WORDS, fold_value
from evenscore.core.data.schema import Favorable
from evenscore.core.errors import InputError, listing
from evenscore.core.metrics.decisions import share_approved
from evenscore.offline.measure.measures import measure_tally
from evenscore.offline.measure.results import BiasReport, Curves, GroupBias, InsufficientData
from evenscore.offline.measure.tally import Tally

PeriodLength: TypeAlias = Literal["day", "week", "month", "quarter", "year"]

MAX_PERIODS = 120
TIME_OF_DAY = r"^(\d{4}-\d{2}-\d{2})[T ].*"
"""Matches a time in ISO form, and captures its date."""

_USUAL_PERIODS = 13
_OTHER_DATE = r"^\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}"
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


def find_periods(cells: pl.Series, length: PeriodLength | None) -> dict[str, list[str]]:
    """Read a column of dates or of names, and list the periods in order, each with the texts that mean it."""
    texts = pl.Series(
        [text for text in _days(cells).drop_nulls().unique().sort() if fold_value(text) not in MISSING_WORDS],
        dtype=pl.String,
    )
    if texts.is_empty():
        raise InputError(f"--period {cells.name!r} is empty. Give a column of dates.")
    dates = texts.str.to_date("%F", strict=False).zip_with(
        texts.str.contains(r"^\d{4}-"), pl.Series([None], dtype=pl.Date)
    )
    names = texts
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
    days = _days(cells)
    return {name: days.is_in(texts).fill_null(False).to_numpy() for name, texts in periods.items()}


def _days(cells: pl.Series) -> pl.Series:
    return cells.str.replace(TIME_OF_DAY, "$1")


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def measure_periods(
    tallies: Mapping[str, Tally],
    favorable: Favorable,
    *,
    threshold: float | None = None,
    approval_rate: float | None = None,
    level: float = 0.95,
    as_decided: bool = False,
) -> tuple[PeriodBias, ...]:
    """Measure each period that has a scored row, in the order given.

    Give all periods the ``approval_rate`` of the whole, so that their impact ratios can be compared.
    Recorded decisions are measured ``as_decided``, each period at its own rate.
    """

    def measured(period: str, counted: Tally) -> PeriodBias:
        bias = measure_tally(
            counted,
            favorable,
            threshold=threshold,
            approval_rate=approval_rate,
            level=level,
            as_decided=as_decided,
        )
        support, everyone = counted.overall.support, counted.overall.everyone
        approved = None
        if bias.threshold is not None:
            approved = share_approved(support, everyone, bias.threshold, favorable)
        comparisons = tuple(map(_without_curves, bias.comparisons))
        return PeriodBias(period, approved, msgspec.structs.replace(bias, comparisons=comparisons))

    return tuple(measured(*item) for item in tallies.items() if item[1].overall.everyone.any())


def _without_curves(comparison: GroupBias | InsufficientData) -> GroupBias | InsufficientData:
    if isinstance(comparison, InsufficientData):
        return comparison
    segments = tuple(msgspec.structs.replace(each, curves=_NO_CURVES) for each in comparison.segments)
    return msgspec.structs.replace(comparison, curves=_NO_CURVES, segments=segments)
