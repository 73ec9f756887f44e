"""Reporting on a decision log, period by period."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.gap_change import GapChange
from evenscore.core.data.group_spec import GroupSpec
from evenscore.core.data.names import fold_name, several
from evenscore.core.decision_log.reading import open_log
from evenscore.core.errors import InputError, listing
from evenscore.core.metrics.intervals import Estimate
from evenscore.core.options import takes
from evenscore.offline.checks.frames import data_frame, estimate_columns, summary_html
from evenscore.offline.history.bundles import KnownBundle, find_bundles
from evenscore.offline.history.decisions import Decisions, Lookup, files_by_period
from evenscore.offline.history.figures import (
    BundlePeriod,
    HistoryFacts,
    Join,
    measure_cells,
    tally_cells,
    young_periods,
)
from evenscore.offline.history.late import GroupReader, LabelReader, LateRows, spec_of
from evenscore.offline.measure.measures import check_settings
from evenscore.offline.options import HistoryOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.provenance import versions
from evenscore.offline.report.history import HistoryReport

if TYPE_CHECKING:
    import pandas as pd


class History(HistoryFacts, frozen=True, kw_only=True):
    """What `history` found, and its report.

    The Python reference describes its attributes, its frames and its JSON.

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
        """Give a row for each period and bundle. Beside ``auc`` are ``auc_low``, ``auc_high`` and so on."""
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
        """Give a row for each period, bundle and group, with baselines, ``limit`` and ``above_limit``."""
        return data_frame(
            _place(one) | _flat(group) | _gap_columns(group.gap_change) | {"above_limit": group.above_limit}
            for one in self.periods
            for group in one.groups
        )

    def drift_frame(self) -> "pd.DataFrame":
        """Give a row for each period, bundle and ``name`` of the score or a driver, with its ``psi``."""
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
    log, (since, until) = Path(log), options.days
    late_groups = LateRows(options.groups, "--groups", options.id)
    late_labels = LateRows(options.labels, "--labels", options.id)
    given = [options.bundle] if isinstance(options.bundle, Bundle | str | Path) else options.bundle
    with ExitStack() as stack:
        files = stack.enter_context(open_log(log, since, until))
        by_period = files_by_period(files, options.period)
        layouts = list(dict.fromkeys(file.layout for file in files))
        bundles = find_bundles(log, (each.bundle for each in layouts), given, options.favorable)
        latest = max(reversed([bundles[each.bundle] for each in layouts]), key=lambda one: bool(one.manifest))
        logged = {fold_name(name) for layout in layouts for name in layout.inputs}
        reader = GroupReader(_find_groups(options, late_groups, latest, logged), options.min_group_size)
        decisions = stack.enter_context(closing(Decisions(bundles, reader, logged)))
        labels = stack.enter_context(closing(Lookup(1)))
        groups = {each.name: stack.enter_context(closing(Lookup(each.width))) for each in reader.columns}

        progress("Reading groups and outcomes", 0)
        for chunk in late_groups.chunks():
            ids = late_groups.ids(chunk)
            for column in [each for each in reader.columns if any(map(chunk.has, each.columns))]:
                groups[column.name].put(ids, column.read(chunk))
        label = _read_labels(options, late_labels, latest, labels)
        total = sum(file.rows for file in files)
        for period, own in by_period.items():
            for rows in decisions.take(period, own):
                progress("Reading the log", rows / total)
        tallies = tally_cells(decisions, bundles, reader, groups, labels, partial(progress, "Joining"))
    for late, joined in (late_groups, list(groups.values())), (late_labels, [labels]):
        if any(each.rows for each in joined) and not any(each.matched for each in joined):
            raise late.unmatched(decisions.example)

    progress("Measuring", 0)
    young = young_periods(tallies, options.maturity, options.period, options.confidence) if label else None
    periods, last = measure_cells(tallies, bundles, young, options.confidence)
    lookups = [*groups.items(), (label or "", labels)]
    return History(
        period=options.period,
        periods=periods,
        latest=last,
        joins=tuple(Join(name, own.matched, own.unmatched, own.revised) for name, own in lookups if own.rows),
        repeated_decisions=decisions.rows - sum(each.decisions for each in periods),
        decisions_without_id=decisions.without_id,
        maturity=options.maturity,
        provenance={
            "log": str(log),
            "days": f"{files[0].day} to {files[-1].day}, in UTC",
            "files": len(files),
            "groups": late_groups.names,
            "labels": late_labels.names,
            "bundles": {
                name: f"model {own.manifest.model_hash[:12]}" if own.manifest else "not given"
                for name, own in bundles.items()
            },
            "made": str(datetime.now(UTC).date()),
            "versions": versions(),
        },
    )


def _find_groups(
    options: HistoryOptions, late: LateRows, bundle: KnownBundle, logged: set[str]
) -> GroupSpec | None:
    """Take the user's groups, or else those of the bundle's that the log or the late files have."""
    heads = late.heads

    def has(name: str) -> bool:
        return fold_name(name) in logged or any(head.has(name) for head in heads)

    attributes = bundle.manifest.attributes if bundle.manifest else ()
    named = options.group, options.reference, options.group_probabilities
    spec = spec_of(attributes, has, options.min_group_size)
    if any(map(several, named)) or options.bands or options.intersections:
        spec = GroupSpec.of(*named, None, options.intersections, options.min_group_size, options.bands)
    if spec and (absent := [name for name in spec.protected if not has(name)]):
        raise InputError(f"Neither the log nor --groups has the column {listing(absent)}. Check its name.")
    for name, head in zip(late.names, heads, strict=True):
        if not (spec and any(map(head.has, spec.protected))):
            wanted = spec.protected if spec else [each.name for each in attributes if not each.parts]
            raise InputError(
                f"--groups is {name}, which has {listing(late.other_columns(head))}"
                + (f" and not {listing(wanted)}" if wanted else "")
                + ". Say which column to compare by, with --group and --reference."
            )
    return spec


def _read_labels(options: HistoryOptions, late: LateRows, bundle: KnownBundle, lookup: Lookup) -> str | None:
    if not late.sources:
        return None
    reader = LabelReader(late, bundle, options.label, options.positive)
    for chunk in late.chunks():
        lookup.put(late.ids(chunk), reader.read(chunk)[:, None])
    reader.check()
    return reader.column


def _place(one: BundlePeriod) -> dict[str, Any]:
    return _flat(one, "period", "bundle", "shadow")


def _gap_columns(gap: GapChange | None) -> dict[str, Any]:
    return {"gap_change": gap and gap.change, "cause": gap and gap.cause and gap.cause.driver}


def _flat(result: msgspec.Struct | None, *names: str) -> dict[str, Any]:
    """Give a result's fields as columns, with three for an estimate."""
    columns: dict[str, Any] = {}
    for name in names or (result.__struct_fields__ if result else ()):
        cell = getattr(result, name)
        columns |= estimate_columns(name, cell) if isinstance(cell, Estimate) else {name: cell}
    return columns
