"""Reporting on a decision log, period by period."""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import GroupSpec
from evenscore.core.errors import InputError
from evenscore.core.options import takes
from evenscore.offline.checks.frames import data_frame, summary_html
from evenscore.offline.history.late import LateRows
from evenscore.offline.history.results import BundlePeriod, HistoryFacts
from evenscore.offline.history.run import HistoryRequest
from evenscore.offline.measure.measures import check_settings
from evenscore.offline.options import HistoryOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.report.history import HistoryReport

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


@takes(HistoryOptions)
def history(log: str | Path, *, progress: Progress = silent, **keywords: Any) -> History:
    """Measure a decision log by period and bundle, with the groups and outcomes that came later.

    Bias, impact, drift, performance and calibration are each set against the baseline of the bundle that made
    the decisions. Memory does not grow with the log: the join uses the folder for temporary files.

    Parameters
    ----------
    log : str or Path
        The folder that ``serve --log``, ``stream --log`` or `archive` wrote.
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
    options = HistoryOptions.of(keywords)
    check_settings(threshold=None, approval_rate=None, level=options.confidence)
    if options.maturity is not None and not 0 <= options.maturity <= _LONGEST_MATURITY:
        raise InputError(f"--maturity is {options.maturity}. Give a number of days, such as 365.")
    if options.min_group_size < 2:
        raise InputError(f"--min-group-size is {options.min_group_size}. It must be 2 or more.")
    spec = None
    if (
        options.group
        or options.group_probabilities
        or options.bands
        or options.reference not in ((), None)
        or options.intersections
    ):
        spec = GroupSpec.of(
            options.group,
            options.reference,
            options.group_probabilities,
            None,
            options.intersections,
            options.min_group_size,
            options.bands,
        )
    request = HistoryRequest(
        log=Path(log),
        period=options.period,
        since=_day(options.since, "--since"),
        until=_day(options.until, "--until"),
        groups=LateRows(options.groups, "--groups", options.id),
        labels=LateRows(options.labels, "--labels", options.id),
        spec=spec,
        label=options.label,
        positive=options.positive,
        maturity=options.maturity,
        bundles=[options.bundle] if isinstance(options.bundle, Bundle | str | Path) else options.bundle,
        favorable=options.favorable,
        min_group_size=options.min_group_size,
        level=options.confidence,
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
