"""Reporting on a decision log, period by period."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import GroupSpec
from evenscore.core.data.groups import MIN_GROUP_SIZE
from evenscore.core.data.schema import Favorable, favorable_sign
from evenscore.core.errors import InputError
from evenscore.offline.checks.frames import data_frame, summary_html
from evenscore.offline.history.late import LateRows
from evenscore.offline.history.report import HistoryReport
from evenscore.offline.history.results import BundlePeriod, HistoryFacts
from evenscore.offline.history.run import HistoryRequest
from evenscore.offline.measure.measures import check_settings
from evenscore.offline.measure.periods import PeriodLength
from evenscore.offline.progress import Progress, silent

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_MATURITY = 36_500


class History(HistoryFacts, frozen=True, kw_only=True):
    """What `history` found, and its report.

    Attributes
    ----------
    periods : tuple
        For each period and bundle, in order of time: its ``decisions``, the share ``approved``, its
        ``groups``, ``score_drift`` and ``driver_drift``, its ``performance``, whether its ``outcomes`` can be
        used, and the ``group_coverage`` and ``label_coverage`` of the joins. A figure with an interval has a
        ``value``, a ``low`` and a ``high``.
    report : HistoryReport
        The findings in words, the plots, and the page that ``report.save(path)`` writes.
    latest : BiasReport
        The audit's whole measurement of the last period.
    joins : tuple
        For each late column, how many of its ids are ``matched``, ``unmatched`` and ``revised``.
    repeated_decisions : int
        The decisions left out because the same bundle decided that id again in the same period.
    decisions_without_id : int
        The decisions that nothing can be joined to.
    period, maturity, provenance
        The options, and the files and bundles that were read.

    Examples
    --------
    >>> with open("scores.jsonl", "w") as file:
    ...     _ = file.write('{"time": "2026-03-02", "score": 0.3}\\n{"time": "2026-04-02", "score": 0.4}\\n')
    >>> _ = evenscore.archive("file:scores.jsonl", "log")
    >>> evenscore.history("log", favorable="low").periods_frame().period.tolist()
    ['2026-03', '2026-04']
    """

    @property
    def report(self) -> HistoryReport:
        """The findings in words, and the page that ``save`` writes."""
        return HistoryReport.of(self)

    def periods_frame(self) -> "pd.DataFrame":
        """Give the figures that describe a whole period.

        Returns
        -------
        pandas.DataFrame
            A row for each period and bundle, with approvals, coverage, performance and calibration. A figure
            such as ``auc`` has its interval in ``auc_low`` and ``auc_high``.
        """
        return data_frame(
            _place(one)
            | _flat(one, "decisions", "approved", "outcomes")
            | {"group_coverage": one.group_coverage.overall, "label_coverage": one.label_coverage.overall}
            | {
                f"labelled_{name}" if name == "rows" else name: cell
                for name, cell in _flat(one.performance).items()
            }
            for one in self.periods
        )

    def comparisons_frame(self) -> "pd.DataFrame":
        """Give each group's bias and impact.

        Returns
        -------
        pandas.DataFrame
            A row for each period, bundle and group, with the baselines, the ``limit`` and ``above_limit``.
        """
        return data_frame(
            _place(one) | _flat(group) | {"above_limit": group.above_limit}
            for one in self.periods
            for group in one.groups
        )

    def drift_frame(self) -> "pd.DataFrame":
        """Give the drift of the score and of each driver.

        Returns
        -------
        pandas.DataFrame
            A row for each period, bundle and ``name``, with ``psi`` and its interval.
        """
        return data_frame(_place(one) | _flat(drift) for one in self.periods for drift in one.drifts)

    def __repr__(self) -> str:
        return f"<History: {self.report.headline}>"

    def _repr_html_(self) -> str:
        import pandas as pd

        report = self.report
        return summary_html(report.headline, pd.DataFrame(report.summary()))


def history(
    log: str | Path,
    *,
    period: PeriodLength = "month",
    groups: Any = None,
    labels: Any = None,
    since: date | str | None = None,
    until: date | str | None = None,
    maturity: int | None = None,
    id: str = "id",
    label: str | None = None,
    positive: object = None,
    group: str | Sequence[str] = (),
    reference: object = (),
    group_probabilities: str | Sequence[str] = (),
    bands: Mapping[str, Sequence[float]] | None = None,
    intersections: bool = False,
    min_group_size: int = MIN_GROUP_SIZE,
    bundle: Bundle | str | Path | Sequence[Bundle | str | Path] = (),
    favorable: Favorable | None = None,
    confidence: float = 0.95,
    progress: Progress = silent,
) -> History:
    """Measure a decision log by period and bundle, with the groups and outcomes that came later.

    Bias, impact, drift, performance and calibration are each set against the baseline of the bundle that made
    the decisions. Memory does not grow with the log: the join uses the folder for temporary files.

    Parameters
    ----------
    log : str or Path
        The folder that ``serve --log``, ``stream --log`` or `archive` wrote.
    period : {"day", "week", "month", "quarter", "year"}, default "month"
        The length of a period, in UTC.
    groups : path, TableFile or data frame, or a list of them, optional
        Each id's protected attributes, under the names that they had at the fit. Without it, groups come from
        the log, if it has them. Where an id comes twice, its last value counts.
    labels : path, TableFile or data frame, or a list of them, optional
        Each id's outcome. An outcome that is not known yet is empty, or has no row.
    since, until : date or str, optional
        The first and the last day to report on, such as ``"2026-01-01"``.
    maturity : int, optional
        The days until an outcome is final. A period with a younger decision has no performance figures.
        Without it, the last periods are too young if far fewer of their outcomes are known.
    id : str, default "id"
        The column of ``groups`` and ``labels`` that has the decisions' ids.
    label : str, optional
        The column of outcomes, if it is not the fit's, or ``label``, or the only other column.
    positive : optional
        The outcome that a high score predicts. If not given: the fit's for the fit's column, and else 1.
    group, reference, group_probabilities, bands, intersections : optional
        Compare other groups than the bundle's, as in `audit`.
    min_group_size : int, default 30
        The fewest rows that a figure is given for.
    bundle : Bundle or path, or a list of them, optional
        Bundles of which the log has no copy. An archive has none.
    favorable : {"high", "low"}, optional
        Which scores are good for a person, to report on decisions whose bundle is not at hand.
    confidence : float, default 0.95
        The level of the intervals.
    progress : callable, optional
        Called with the name of each step and the share of it that is done.

    Returns
    -------
    History
        The figures, their data frames and the report.

    Examples
    --------
    >>> people = evenscore.lending(2000).with_row_index("id")
    >>> people.select("id", score="debt_to_income").write_ndjson("scores.jsonl")
    >>> _ = evenscore.archive("file:scores.jsonl", "log")
    >>> found = evenscore.history("log", groups=people, group="sex", reference="male", favorable="low")
    >>> found.comparisons_frame().group.tolist()
    ['female']
    """
    check_settings(threshold=None, approval_rate=None, level=confidence)
    if favorable is not None:
        favorable_sign(favorable)
    if maturity is not None and not 0 <= maturity <= _LONGEST_MATURITY:
        raise InputError(f"--maturity is {maturity}. Give a number of days, such as 365.")
    if min_group_size < 2:
        raise InputError(f"--min-group-size is {min_group_size}. It must be 2 or more.")
    spec = None
    if group or group_probabilities or bands or reference not in ((), None) or intersections:
        spec = GroupSpec.of(group, reference, group_probabilities, None, intersections, min_group_size, bands)
    request = HistoryRequest(
        log=Path(log),
        period=period,
        since=_day(since, "--since"),
        until=_day(until, "--until"),
        groups=LateRows(groups, "--groups", id),
        labels=LateRows(labels, "--labels", id),
        spec=spec,
        label=label,
        positive=positive,
        maturity=maturity,
        bundles=[bundle] if isinstance(bundle, Bundle | str | Path) else bundle,
        favorable=favorable,
        min_group_size=min_group_size,
        level=confidence,
    )
    return History(**msgspec.structs.asdict(request.measure(progress)))


def _day(given: date | str | None, flag: str) -> date | None:
    if not isinstance(given, str):
        return given.date() if isinstance(given, datetime) else given
    try:
        return date.fromisoformat(given)
    except ValueError:
        raise InputError(f"{flag} is {given!r}. Write a day as 2026-03-31.") from None


def _place(one: BundlePeriod) -> dict[str, Any]:
    return _flat(one, "period", "bundle", "shadow")


def _flat(result: msgspec.Struct | None, *names: str) -> dict[str, Any]:
    """Give a result's fields as columns, with three for an estimate."""
    columns: dict[str, Any] = {}
    for name in names or (result.__struct_fields__ if result else ()):
        cell = getattr(result, name)
        if isinstance(cell, msgspec.Struct):
            columns |= dict(
                zip((name, f"{name}_low", f"{name}_high"), msgspec.structs.astuple(cell), strict=True)
            )
        else:
            columns[name] = cell
    return columns
