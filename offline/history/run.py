"""One pass over a log and its late files, from the user's options to the facts."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import GroupSpec
from evenscore.core.data.names import fold_name
from evenscore.core.data.schema import Favorable
from evenscore.core.decision_log.files import LogFile
from evenscore.core.decision_log.reading import open_log
from evenscore.core.errors import InputError, listing
from evenscore.offline.history.bundles import KnownBundle, find_bundles
from evenscore.offline.history.decisions import Cell, Decisions, files_by_period
from evenscore.offline.history.figures import measure_cell, tally_cells, without_outcomes, young_by_coverage
from evenscore.offline.history.groups import GroupReader, spec_of
from evenscore.offline.history.late import LabelReader, LateRows
from evenscore.offline.history.results import HistoryFacts, Join
from evenscore.offline.history.spill import Lookup
from evenscore.offline.measure.measures import measure_tally
from evenscore.offline.measure.periods import PeriodLength, period_names
from evenscore.offline.measure.tally import Breakdown
from evenscore.offline.progress import Progress
from evenscore.offline.provenance import versions


@dataclass(frozen=True, kw_only=True)
class HistoryRequest:
    """The options of `history`. Without a ``spec``, the groups are those of the latest bundle."""

    log: Path
    period: PeriodLength
    since: date | None
    until: date | None
    groups: LateRows
    labels: LateRows
    spec: GroupSpec | None
    label: str | None
    positive: object
    maturity: int | None
    bundles: Sequence[Bundle | str | Path]
    favorable: Favorable | None
    min_group_size: int
    level: float

    def measure(self, progress: Progress) -> HistoryFacts:
        with open_log(self.log, self.since, self.until) as listed:
            return self._measure(listed, progress)

    def _measure(self, listed: Sequence[LogFile], progress: Progress) -> HistoryFacts:
        files = files_by_period(listed, self.period)
        layouts = list(dict.fromkeys(file.layout for file in listed))
        bundles = find_bundles(self.log, (each.bundle for each in layouts), self.bundles, self.favorable)
        latest = max(reversed([bundles[each.bundle] for each in layouts]), key=lambda one: bool(one.manifest))
        logged = {fold_name(name) for layout in layouts for name in layout.inputs}
        reader = GroupReader(self._find_groups(latest, logged), self.min_group_size)
        with ExitStack() as stack:
            decisions = stack.enter_context(closing(Decisions(bundles, reader, logged)))
            labels = stack.enter_context(closing(Lookup(1)))
            groups = {each.name: stack.enter_context(closing(Lookup(each.width))) for each in reader.columns}
            progress("Reading groups and outcomes", 0)
            self._read_groups(reader, groups)
            label = self._read_labels(latest, labels)
            total = sum(file.rows for file in listed)
            for period, own in files.items():
                for rows in decisions.take(period, own):
                    progress("Reading the log", rows / total)
            tallies = tally_cells(
                decisions, bundles, reader, groups, labels, lambda done: progress("Joining", done)
            )
        _check_joined(self.groups, list(groups.values()), decisions)
        _check_joined(self.labels, [labels], decisions)

        progress("Measuring", 0)
        young = self._young(tallies) if label else None
        periods = tuple(
            measure_cell(cell, own, bundles[cell.bundle], young=young, level=self.level, cells=len(tallies))
            for cell, own in tallies.items()
        )
        last, counted = list(tallies.items())[-1]
        bundle = bundles[last.bundle]
        bias = measure_tally(counted, bundle.favorable, threshold=bundle.threshold, level=self.level)
        lookups = [*groups.items(), (label or "", labels)]
        return HistoryFacts(
            period=self.period,
            periods=periods,
            latest=bias if periods[-1].performance else without_outcomes(bias),
            joins=tuple(
                Join(name, own.matched, own.unmatched, own.revised) for name, own in lookups if own.rows
            ),
            repeated_decisions=decisions.rows - sum(each.decisions for each in periods),
            decisions_without_id=decisions.without_id,
            maturity=self.maturity,
            provenance={
                "log": str(self.log),
                "days": f"{listed[0].day} to {listed[-1].day}, in UTC",
                "files": len(listed),
                "groups": self.groups.names,
                "labels": self.labels.names,
                "bundles": {
                    name: f"model {own.manifest.model_hash[:12]}" if own.manifest else "not given"
                    for name, own in bundles.items()
                },
                "made": str(_today()),
                "versions": versions(),
            },
        )

    def _find_groups(self, bundle: KnownBundle, logged: set[str]) -> GroupSpec | None:
        heads = self.groups.heads

        def has(name: str) -> bool:
            return fold_name(name) in logged or any(head.has(name) for head in heads)

        attributes = bundle.manifest.attributes if bundle.manifest else ()
        spec = self.spec or spec_of(attributes, has, self.min_group_size)
        if spec and (absent := [name for name in spec.protected if not has(name)]):
            raise InputError(
                f"Neither the log nor --groups has the column {listing(absent)}. Check its name."
            )
        for name, head in zip(self.groups.names, heads, strict=True):
            if not (spec and any(map(head.has, spec.protected))):
                wanted = spec.protected if spec else [each.name for each in attributes if not each.parts]
                raise InputError(
                    f"--groups is {name}, which has {listing(self.groups.other_columns(head))}"
                    + (f" and not {listing(wanted)}" if wanted else "")
                    + ". Say which column to compare by, with --group and --reference."
                )
        return spec

    def _read_groups(self, reader: GroupReader, lookups: Mapping[str, Lookup]) -> None:
        for chunk in self.groups.chunks():
            ids = self.groups.ids(chunk)
            for column in [each for each in reader.columns if any(map(chunk.has, each.columns))]:
                lookups[column.name].put(ids, column.read(chunk))

    def _read_labels(self, bundle: KnownBundle, lookup: Lookup) -> str | None:
        if not self.labels.sources:
            return None
        reader = LabelReader(self.labels, bundle, self.label, self.positive)
        for chunk in self.labels.chunks():
            lookup.put(self.labels.ids(chunk), reader.read(chunk)[:, None])
        reader.check()
        return reader.column

    def _young(self, tallies: Mapping[Cell, Breakdown]) -> set[str]:
        if self.maturity is None:
            return young_by_coverage(tallies, self.level)
        first = period_names(pl.Series([_today() - timedelta(self.maturity - 1)]), self.period)[0]
        return {cell.period for cell in tallies if self.maturity and cell.period >= first}


def _today() -> date:
    return datetime.now(UTC).date()


def _check_joined(rows: LateRows, lookups: Sequence[Lookup], decisions: Decisions) -> None:
    if any(each.rows for each in lookups) and not any(each.matched for each in lookups):
        logged = f"look like {decisions.example!r}" if decisions.example else "are all missing"
        raise InputError(
            f"No id in {rows.flag} belongs to a decision of these days. Its ids look like "
            f"{rows.examples[0]!r}, and the log's {logged}. Give the ids that the requests had."
        )
