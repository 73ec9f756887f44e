"""Comparing any mix of bundles, models and score columns on the same rows."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evenscore.core.arrays import Vector
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.names import several
from evenscore.core.data.tables import Table, as_table
from evenscore.core.errors import InputError, listing
from evenscore.core.models.model_files import is_mlflow_folder
from evenscore.core.options import takes
from evenscore.offline.checks.accuracy import Accuracy
from evenscore.offline.checks.alternatives import CommonRows, ComparisonFacts, measure_alternatives
from evenscore.offline.checks.approvals import Shortlist
from evenscore.offline.checks.frames import summary_html
from evenscore.offline.checks.prices import are_prices
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import check_scores, warned
from evenscore.offline.inputs.subject import Subject
from evenscore.offline.measure.measures import check_settings, measure
from evenscore.offline.options import CompareOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.provenance import data_hash, versions
from evenscore.offline.report.compare import ComparisonReport

_MOST_CANDIDATES = 50


class Alternatives(ComparisonFacts, frozen=True, kw_only=True):
    """What `compare` found, and its report.

    The Python reference describes its attributes, its frames and its JSON.

    Examples
    --------
    >>> scores = {"old": "debt_to_income", "new": "late_payments"}
    >>> groups = {"group": "sex", "reference": "male", "favorable": "low"}
    >>> found = evenscore.compare(evenscore.lending(500), scores, **groups)
    >>> [each.name for each in found.candidates]
    ['old', 'new']
    """

    @property
    def report(self) -> ComparisonReport:
        """The findings in words, and the page that ``save`` writes."""
        return ComparisonReport.of(self)

    def __repr__(self) -> str:
        return f"<Alternatives: {self.report.headline}>"

    def _repr_html_(self) -> str:
        report = self.report
        return summary_html(
            report.headline, self.candidates_frame()[["candidate", *report.columns(), "dominated_by"]]
        )


@takes(CompareOptions)
def compare(
    data: Any, candidates: Mapping[str, Any], *, progress: Progress = silent, **keywords: Any
) -> Alternatives:
    """Measure several candidates on the same rows, with paired intervals, and say which are dominated.

    Parameters
    ----------
    data : path, TableFile, data frame or dict of columns
        The rows, which no candidate should have been trained on.
    candidates : dict
        Two or more, by name. Each is a bundle or its folder, a model or its file, or the name of a column of
        scores. Write ``"-fico"`` for a column whose other end is the favourable one. Differences are taken
        from the first, which is usually the model in use.
    progress : callable, optional
        Called with the name of each step, and the share of it that is done.

    Examples
    --------
    >>> loans = evenscore.lending(4000)
    >>> candidates = {"income": "-income", "debt": "debt_to_income"}
    >>> columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male"}
    >>> evenscore.compare(loans, candidates, favorable="low", **columns).dominated
    ('income',)
    """
    options = CompareOptions.of(keywords)
    columns = Columns.of(options, options.favorable)
    check_settings(threshold=None, approval_rate=options.approval_rate, level=options.confidence)
    if not isinstance(candidates, Mapping) or not 2 <= len(candidates) <= _MOST_CANDIDATES:
        raise InputError(f"Give from 2 to {_MOST_CANDIDATES} candidates, each with a name.")
    if len(set(map(str, candidates))) < len(candidates):
        raise InputError(f"The candidates are named {listing(candidates)}. Give each a name of its own.")
    if options.approval_rate is not None and options.shortlist is not None:
        raise InputError("--approval-rate and --shortlist both set the cut-off. Give only one.")

    progress("Reading the data", 0)
    table = as_table(data)
    shortlist = Shortlist.read(table, options.shortlist, options.per)
    read: dict[str, _Candidate] = {}
    for name, source in candidates.items():
        progress("Scoring the candidates", len(read) / len(candidates))
        with _about(name):
            read[str(name)] = _Candidate.read(source, table, columns, options)
    models = {name: each.subject.scorer.model for name, each in read.items() if each.subject.scorer}
    classifier = max(
        models.values(), key=lambda model: (len(model.classes), model.link == "logit"), default=None
    )
    labels, groups, segments = columns.read(table, classifier)
    if labels is not None:
        for name, each in read.items():
            with _about(name, " A minus sign before a column turns it round."):
                check_scores(table, columns, each.scores, labels, models.get(name))
    fitted_here = [
        name
        for name, (subject, _, _, bundle) in read.items()
        if bundle
        and bundle.manifest.provenance.get("data_hash")
        == data_hash(subject.rows.values, labels, groups, segments)
    ]
    every = np.column_stack([each.scores for each in read.values()])
    provenance = {"data_hash": data_hash(every, labels, groups, segments), "versions": versions()}

    progress("Measuring the candidates", 0)
    kept = np.flatnonzero(~np.isnan(every).any(axis=1))
    scores, groups = {name: each.scores[kept] for name, each in read.items()}, groups.take(kept)
    labels, exposures = (None if each is None else each[kept] for each in (labels, columns.exposures(table)))
    loss = next((model.loss for model in models.values()), None)
    accuracy = Accuracy.of(columns, labels, groups, [*scores.values()], loss, exposures)
    prices = options.approval_rate is None and not shortlist and are_prices(accuracy, options.favorable)
    thresholds = {name: each.threshold(read.values()) for name, each in read.items()}
    (name, first), *_ = read.items()
    side, own = options.favorable, first.scores
    if first.bundle:  # Its threshold is on its own scores, whichever way they run.
        side, own = first.bundle.manifest.schema.favorable, first.subject.scores
    approval_rate = 0.5 if prices else options.approval_rate
    common = CommonRows(
        groups,
        accuracy,
        accuracy.segments([each.take(kept) for each in segments], groups),
        options.favorable,
        approval_rate or measure(own[kept], groups, side, threshold=thresholds[name]).approval_rate,
        options.confidence,
        shortlist.take(kept) if shortlist else None,
        prices,
    )
    forwards = {name: threshold for name, threshold in thresholds.items() if not read[name].turned}
    measured = measure_alternatives(scores, forwards, common)

    doubt = f"These rows were used to fit {listing(fitted_here)}, which they flatter. Compare on fresh rows."
    return Alternatives(
        candidates=measured,
        unscored_rows=len(every) - len(kept),
        warnings=warned(doubt) if fitted_here else (),
        declared=columns,
        provenance=provenance | {"candidates": {name: each.subject.origin for name, each in read.items()}},
    )


@contextmanager
def _about(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.add_note(f"This is about the candidate {str(name)!r}.{advice}")
        raise


class _Candidate(NamedTuple):
    """``scores`` are the subject's, ``turned`` round if its other end is the favourable one."""

    subject: Subject
    scores: Vector
    turned: bool
    bundle: Bundle | None

    @classmethod
    def read(cls, source: Any, table: Table, columns: Columns, options: CompareOptions) -> "_Candidate":
        others = columns.not_features(table, several(options.drop) + several(options.per))
        bundle, pickles = None, options.allow_pickle
        if _is_bundle(source, table):
            bundle = source if isinstance(source, Bundle) else Bundle.load(source, allow_pickle=pickles)
            subject = Subject.of_bundle(table, bundle)
            turned = bundle.manifest.schema.favorable != options.favorable
        elif column := _column(source, table, others):
            subject, turned = Subject.of_column(table, column, (), (), columns.not_missing), column != source
        else:
            subject, turned = Subject.of_model(table, source, columns, others, allow_pickle=pickles), False
        if turned and columns.label and columns.positive is None:
            raise InputError(
                f"This candidate runs the other way, so it does not predict {columns.label!r} and has no "
                "error to compare. Give --positive for a yes-or-no outcome, or leave out --label."
            )
        scores = subject.scores
        if turned:  # A probability stays one.
            scores = 1 - scores if np.nanmin(scores) >= 0 and np.nanmax(scores) <= 1 else -scores
        return cls(subject, scores, turned, bundle)

    def threshold(self, candidates: Iterable["_Candidate"]) -> float | None:
        """Give a bundle's cut-off. A bundle's original scores decide as they did at its fit."""
        if self.bundle:
            return self.bundle.manifest.threshold
        for subject, _, turned, bundle in candidates:
            original = subject.original_scores
            if bundle is None or original is None or turned:
                continue
            if np.allclose(original, self.scores, equal_nan=True):
                return bundle.manifest.original_threshold
        return None


def _is_bundle(source: object, table: Table) -> bool:
    """Say whether a candidate is a bundle, and refuse a name that is both a column's and a file's."""
    if not isinstance(source, str | PathLike):
        return isinstance(source, Bundle)
    if isinstance(source, str) and "/" not in source and Path(source).exists() and table.has(source):
        raise InputError(
            f"{source!r} is both a column and a file. Write './{source}' for the file, or rename it."
        )
    return Path(source).is_dir() and not is_mlflow_folder(Path(source))


def _column(source: object, table: Table, others: Collection[str]) -> str | None:
    """Give the column that a candidate names, without its minus sign, or None for a model."""
    if not isinstance(source, str) or "://" in source or Path(source).exists() or ".py:" in source:
        return None
    name = source.removeprefix("-")
    if not table.has(name):
        raise InputError(
            f"{source!r} is no bundle, model file or column. The columns are {listing(table.columns)}."
        )
    if table.find(name) in others:
        raise InputError(f"{name!r} is a column that another option also names. Give a column of scores.")
    return name
