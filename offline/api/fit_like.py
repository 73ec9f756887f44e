"""Renewing a bundle: what a fit takes from ``--like``, and from a decision log as its data."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.names import several
from evenscore.core.data.tables import Table, TableFile
from evenscore.core.decision_log.layout import is_log
from evenscore.core.errors import InputError, UpstreamError, as_written, warn
from evenscore.offline.api.fit_rows import FitRows
from evenscore.offline.checks.renewal import InUse
from evenscore.offline.history.extract import extract
from evenscore.offline.history.late import LateRows, label_column
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.split import Split
from evenscore.offline.options import FitCall, FitOptions, LogOptions, TargetOptions
from evenscore.offline.provenance import data_hash
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saved import REPORT_FILE, SPLIT_FILE, StoredSearch

_LIMITS = tuple(name for name in TargetOptions.declared() if name != "omega")
_RULES_OUT = {
    **dict.fromkeys(_LIMITS, ("omega",)),
    "omega": _LIMITS,
    "threshold": ("approval_rate",),
    "approval_rate": ("threshold",),
    "search": ("transform", "focal_point", "thresholdout"),
}
"""Giving an option leaves out these of the bundle's, which may contradict it."""

_GROUPING = "group", "reference", "group_probabilities", "bands", "intersections"


class _Change(Struct):
    feature: str
    least: float
    most: float


class _Report(Struct):
    """The little that is needed of a ``report.json`` of any format."""

    changes: tuple[_Change, ...] = ()
    selection: dict[str, Any] = {}
    igd: dict[str, Any] | None = None


@dataclass(frozen=True)
class Like:
    """The bundle that a fit follows."""

    bundle: Bundle
    search: StoredSearch
    report: _Report

    @classmethod
    def open(cls, asked: FitCall) -> "Like | None":
        if (given := asked.like) is None:
            return None
        bundle = given if isinstance(given, Bundle) else Bundle.load(given, allow_pickle=asked.allow_pickle)
        if (search := StoredSearch.read(bundle)) is None:
            raise InputError("--like is a bundle that holds no options. Give one that `evenscore fit` made.")
        return cls(bundle, search, msgspec.json.decode(bundle.evidence.get(REPORT_FILE, b"{}"), type=_Report))

    def under(self, given: dict[str, Any]) -> dict[str, Any]:
        """Put the bundle's options under those that are given."""
        declared = self.search.declared()
        if self.search.options is None:  # Formats 1 and 2 have these in the report alone.
            igd = self.report.igd or {"mode": "off"}
            declared |= self.report.selection.get("target", {})
            declared |= {"igd": igd["mode"], "impact_target": igd.get("target", FitOptions.impact_target)}
        left_out = {other for name in given for other in _RULES_OUT.get(name, ())}
        if given.keys() & {"group", "group_probabilities"} and "reference" in given:
            left_out.update(_GROUPING)
        return {name: value for name, value in declared.items() if name not in left_out} | given

    def file(self, data: Any) -> Any:
        """Have a file's cells mean what they did at the fit."""
        file = TableFile(Path(data)) if isinstance(data, str | PathLike) else data
        if not isinstance(file, TableFile):
            return data
        return TableFile(file.path, **self.search.reading | file.given)

    def split(self, rows: FitRows, fresh: Split) -> Split:
        """Keep the rows that trained the bundle's model from judging it, if these are the rows of its fit."""
        if rows.sample.model is not self.bundle.model or rows.data_hash != self.search.data_hash:
            return fresh
        stored = Split.from_json(self.bundle.evidence[SPLIT_FILE])
        return stored if len(stored.training) else fresh

    def in_use(self, table: Table, sample: Sample) -> InUse | None:
        manifest = self.bundle.manifest
        try:
            rows = table.encode(manifest.schema.features)
            scores = self.bundle.scorer.mitigated(rows)
        except (InputError, UpstreamError) as error:  # A retrained model may have dropped a feature.
            message = "The report does not compare with the bundle in use, which cannot score these rows."
            warn(f"{message} {as_written(error)}")
            return None
        unseen = np.ones(len(rows), bool)
        if data_hash(rows.values, sample.labels, sample.groups, sample.segments) == self.search.data_hash:
            unseen[Split.from_json(self.bundle.evidence[SPLIT_FILE]).training] = False
        factors = {each.feature: (each.least, each.most) for each in self.report.changes}
        return InUse(manifest, scores, unseen, factors)


def find_log(data: Any, asked: FitCall) -> Path | None:
    path = data.path if isinstance(data, TableFile) else data
    if isinstance(path, str | PathLike) and is_log(Path(path)):
        return Path(path)
    for name in asked.given_for(LogOptions):
        raise InputError(
            f"--{name} is for a decision log, and the data is none. Give the folder that `serve --log` wrote."
        )
    return None


def read_log(log: Path, asked: FitCall, options: FitOptions, like: Like | None) -> tuple[Table, FitOptions]:
    """Join a log with its groups and outcomes, and leave out the options that were about the fit's file."""
    id_column = asked.id or "id"
    late = [LateRows(asked.groups, "--groups", id_column), LateRows(asked.labels, "--labels", id_column)]
    label = asked.label or (label_column(late[1], options.label) if late[1].sources else None)
    columns = Columns.of(options, options.favorable)
    texts = [*columns.groups.group_columns, *filter(None, [columns.segment])]
    numbers = [
        *columns.groups.probability_columns,
        *filter(None, [asked.weight, columns.exposure, options.amount]),
    ]
    (numbers if columns.positive is None else texts).extend(filter(None, [label]))
    features = like.bundle.manifest.schema.names if like and asked.model is None else ()
    table = extract(log, asked.days, features, late, texts=texts, numbers=numbers)
    for name in (name for name in columns.groups.protected if not table.has(name)):
        raise InputError(f"The log has no column {name!r}. Give a file with each id's {name!r} as --groups.")
    kept = {"label": label, "id": None, "weight": asked.weight}
    for name in ("amount", "exposure"):
        if name not in asked.given and not table.has(getattr(options, name) or ""):
            kept[name] = None
    return table, FitOptions.of(options.given | kept)


def without_absent_drops(options: FitOptions, table: Table) -> FitOptions:
    return FitOptions.of(options.given | {"drop": tuple(filter(table.has, several(options.drop)))})
