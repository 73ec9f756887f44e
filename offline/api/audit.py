"""The audit: is a model biased, how sure are we, and which features cause it?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import ANY_GROUP, distinct_values
from evenscore.core.data.groups import Groups
from evenscore.core.data.names import column_name, find_name, several
from evenscore.core.data.schema import Favorable
from evenscore.core.data.segments import MAX_SEGMENTS, Segment
from evenscore.core.data.tables import Table, as_table
from evenscore.core.errors import InputError
from evenscore.core.models.model import Model
from evenscore.core.options import takes
from evenscore.offline.checks import frames
from evenscore.offline.checks.accuracy import Accuracy
from evenscore.offline.checks.approvals import Shortlist
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.checks.business import LoanTerms, measure_tiers
from evenscore.offline.checks.prices import are_prices, with_prices
from evenscore.offline.inputs.columns import Columns, id_columns
from evenscore.offline.inputs.hints import warn_about, warn_if_undecided
from evenscore.offline.inputs.subject import RecordedDecisions, Subject
from evenscore.offline.measure.explanations import explain, select_drivers
from evenscore.offline.measure.periods import describe_period, find_periods, period_masks
from evenscore.offline.measure.predictors import predictor_biases
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.measure.selection_rates import with_jobs
from evenscore.offline.measure.tally import tally
from evenscore.offline.options import AuditOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.provenance import data_hash, versions
from evenscore.offline.report.audit import AuditReport, audit_headline
from evenscore.offline.spark import is_spark_frame

_SOURCES = "score", "model", "bundle", "decision"
_GOES_WITH = {
    "features": ("score", "decision"),
    "probe": ("model", "bundle"),
    "selected": ("decision",),
    "amount": ("bundle",),
    **dict.fromkeys(("threshold", "approval_rate", "tiers", "shortlist", "exposure"), _SOURCES[:3]),
}
_NOT_ON_SPARK = "features", "probe", "amount", "tiers", "shortlist", "per", "exposure"
SPARK_SAMPLE = 200_000
_CUT_OFFS = "threshold", "approval_rate", "shortlist"
_BRIEF = "attribute group reference w1 low high linear_w1 rank_w1 impact_ratio status"


class Audit(AuditFacts, frozen=True, kw_only=True):
    """What ``audit`` found, and its report.

    The Python reference describes its attributes, its frames and its JSON.

    Examples
    --------
    >>> rows = {"score": [0.7] * 50 + [0.4] * 50, "sex": ["male"] * 50 + ["female"] * 50}
    >>> found = evenscore.audit(rows, score="score", group="sex", reference="male", favorable="high")
    >>> found
    <Audit: female against male: W1 0.3>
    >>> found.comparisons_frame()[["group", "w1", "rank_w1"]]
        group   w1  rank_w1
    0  female  0.3      0.5
    """

    @property
    def report(self) -> AuditReport:
        """The findings in words, the plots, and the page that ``save`` writes."""
        return AuditReport.of(self)

    def _repr_html_(self) -> str:
        if self.selection_rates:
            return frames.summary_html(audit_headline(self), self.selection_rates_frame())
        return frames.summary_html(audit_headline(self), self.comparisons_frame().filter(_BRIEF.split()))


@takes(AuditOptions)
def audit(data: Any, *, progress: Progress = silent, **keywords: Any) -> Audit:
    """Measure the bias of a column of scores, a model or a bundle, and trace a model's bias to its features.

    Give one of `score`, `model`, `bundle` and `decision`. Nothing is changed or written.

    Parameters
    ----------
    data : path, TableFile, data frame, dict of columns or array
        The rows, which the model should not have been trained on. A frame may be pandas, Polars or Spark.
    progress : callable, optional
        Called with the name of each step, and the share of it that is done.

    Examples
    --------
    >>> rows = {"score": [0.7] * 50 + [0.4] * 50, "sex": ["male"] * 50 + ["female"] * 50}
    >>> found = evenscore.audit(rows, score="score", group="sex", reference="male", favorable="high")
    >>> round(found.comparisons[0].w1, 3)
    0.3
    """
    options = AuditOptions.of(keywords)
    _check_options(options, on_spark=is_spark_frame(data))
    data, bundle = data if is_spark_frame(data) else as_table(data), options.bundle
    if isinstance(bundle, str | Path):
        bundle = Bundle.load(bundle, allow_pickle=options.allow_pickle)
    request = _request(options, bundle)
    keywords = _with_groups_of(bundle, keywords, data.columns) if bundle else keywords
    keywords = _for_selection_rates(keywords, request) if options.against_highest else keywords
    columns = Columns.of(AuditOptions.of(keywords), request.favorable)
    if is_spark_frame(data):
        return Audit(**structs.asdict(_on_spark(data, options, bundle, columns, request)))

    progress("Reading the data", 0)
    rows = _Rows.read(data, options, bundle, columns)
    del data  # It is as large as the encoded rows.

    progress("Measuring the bias", 0)
    facts, rows = _measure(rows, rows.request(request), options)
    if bundle:
        progress("Checking the correction", 0)
        facts = _validate(facts, rows, bundle, options.seed)
    elif rows.terms.tiers:
        tiers = measure_tiers(rows.subject.scores, rows.terms.tiers, rows.groups, facts.bias)
        facts = structs.replace(facts, tiers=tiers)
    if model := rows.subject.model:
        progress("Explaining the bias", 0)
        facts = _explain(facts, rows, model, options)
    if options.probe:
        progress("Probing for changed decisions", 0)
        facts = _probe(facts, rows, options)
    return Audit(**structs.asdict(facts))


# What was asked


def _check_options(options: AuditOptions, *, on_spark: bool) -> None:
    """Refuse options that do not go together."""

    def given(name: str) -> bool:
        value = getattr(options, name)
        if name in ("features", "tiers", "selected"):
            return bool(several(value))
        return value is not None and value is not False

    def flags(names: Sequence[str], word: str = "and") -> str:
        return f" {word} ".join("--" + name.replace("_", "-") for name in names)

    sources = list(filter(given, _SOURCES))
    if len(sources) != 1:
        found = f", not {flags(sources)} together" if sources else ""
        raise InputError(
            f"Say what to audit with one of --score COL, --model FILE, --bundle FOLDER and "
            f"--decision COL{found}."
        )
    for name in filter(given, _GOES_WITH):
        if sources[0] not in _GOES_WITH[name]:
            allowed = flags(_GOES_WITH[name], "or")
            raise InputError(
                f"{flags([name])} goes with {allowed}, and not with {flags(sources)}. Leave it out."
            )
    if len(cut_offs := list(filter(given, _CUT_OFFS))) > 1:
        raise InputError(f"{flags(cut_offs[:2])} both set the cut-off. Give only one.")
    by_job = ["segment"] if options.against_highest else []
    for name in filter(given, [*_NOT_ON_SPARK, *by_job] if on_spark else []):
        raise InputError(f"{flags([name])} needs the rows, which stay on Spark. Use it on a sample.")


def _request(options: AuditOptions, bundle: Bundle | None) -> BiasRequest:
    threshold = options.threshold
    if bundle and all(getattr(options, name) is None for name in _CUT_OFFS):
        threshold = bundle.manifest.threshold
    as_fitted = bundle and threshold == bundle.manifest.threshold
    return BiasRequest(
        favorable=_direction(options, bundle),
        threshold=threshold,
        original_threshold=bundle.manifest.original_threshold if bundle and as_fitted else None,
        approval_rate=options.approval_rate,
        level=options.confidence,
        recorded=options.decision is not None,
        against_highest=options.against_highest,
        highest_as_reference=options.against_highest and options.reference in ((), None),
        min_share=options.min_share,
        period=column_name(options.period, role="period"),
        period_length=options.period_length,
    )


def _direction(options: AuditOptions, bundle: Bundle | None) -> Favorable:
    """Settle which scores are good for a person."""
    favorable, decisions = options.favorable, options.decision is not None
    if decisions and favorable == "low":
        raise InputError(
            "With --decision, the favourable values are those of --selected. Leave out --favorable."
        )
    known = bundle.manifest.schema.favorable if bundle else "high" if decisions else favorable
    if known is None:
        raise InputError("Say which scores are good for a person, with --favorable high or --favorable low.")
    if favorable not in (None, known):
        raise InputError(
            f"--favorable is {favorable!r}, and the bundle was fitted with {known!r}. Leave it out."
        )
    return known


def _with_groups_of(bundle: Bundle, given: dict[str, Any], headers: Sequence[str]) -> dict[str, Any]:
    """Take from a bundle whatever the user has not said about the groups."""
    attributes = [each for each in bundle.manifest.attributes if not each.parts]
    keywords = given.copy()
    if not any(map(given.get, ("group", "group_probabilities", "bands"))):
        probable = [
            one for one in attributes if any(find_name(name, headers) for name in one.probability_columns)
        ]
        keywords["group"] = [each.name for each in attributes if each not in probable]
        keywords["group_probabilities"] = [name for each in probable for name in each.probability_columns]
    if not given.get("bands"):
        named = several(keywords.get("group"))
        keywords["bands"] = {
            each.name: each.edges for each in attributes if each.edges and find_name(each.name, named)
        }
    if given.get("reference") in ((), None):
        keywords["reference"] = {each.name: each.reference for each in attributes}
    return keywords


def _for_selection_rates(given: dict[str, Any], request: BiasRequest) -> dict[str, Any]:
    """Add the intersections that the table has. It needs no reference groups, so they may be left out."""
    if several(given.get("group_probabilities")):
        raise InputError(
            "--against-highest counts people by their known category, and --group-probabilities would dilute "
            "its ratios. Give --group, or compare with a --reference."
        )
    names = several(given.get("group"))
    names += tuple(name for name in given.get("bands") or () if not find_name(name, names))
    keywords = given | {"intersections": len(names) > 1}
    if request.highest_as_reference:
        keywords["reference"] = dict.fromkeys(names, ANY_GROUP)
    return keywords


def _recorded(options: AuditOptions) -> str | RecordedDecisions | None:
    """Give the column of scores or of decisions, if that is what is audited."""
    if (decision := column_name(options.decision, role="decision")) is None:
        return column_name(options.score, role="score")
    return RecordedDecisions(decision, several(options.selected))


# Rows in memory


@dataclass(frozen=True, kw_only=True)
class _Rows:
    """All that an audit reads from a table. ``jobs`` has the rows of each table of selection rates."""

    subject: Subject
    columns: Columns
    labels: Vector | None
    accuracy: Accuracy
    groups: Groups
    segments: tuple[Segment, ...]
    jobs: dict[str, Indices]
    periods: dict[str, Mask]
    shortlist: Shortlist | None
    prices: bool
    terms: LoanTerms
    warnings: tuple[str, ...]

    @classmethod
    def read(cls, table: Table, options: AuditOptions, bundle: Bundle | None, columns: Columns) -> "_Rows":
        shortlist = Shortlist.read(table, options.shortlist, options.per)
        subject = _subject(table, options, bundle, columns)
        jobs = _rows_by_value(table, columns.segment) if options.against_highest and columns.segment else {}
        if len(jobs) > MAX_SEGMENTS and not columns.segment_weights:  # Then only the tables are by job.
            columns = structs.replace(columns, segment=None)
        model = subject.scorer.model if subject.scorer else None
        labels, groups, segments = columns.read(table, model)
        original = subject.scores if subject.original_scores is None else subject.original_scores
        warnings = warn_about(
            table,
            columns,
            features=subject.features if subject.scorer else (),
            values=subject.rows.values if subject.scorer else subject.rows.values[:, :0],
            labels=labels,
            scores=original,
            model=model,
        )
        scores = [original, subject.scores] if bundle else [original]
        loss = model.loss if model else None
        accuracy = Accuracy.of(columns, labels, groups, scores, loss, columns.exposures(table))
        decides = any(getattr(options, name) is not None for name in _CUT_OFFS) or options.against_highest
        periods = {}
        if period := column_name(options.period, role="period"):
            dates = table.texts(period, role="--period")
            periods = period_masks(dates, find_periods(dates, options.period_length))
        return cls(
            subject=subject,
            columns=columns,
            labels=labels,
            accuracy=accuracy,
            groups=groups,
            segments=accuracy.segments(segments, groups),
            jobs=jobs,
            periods=periods,
            shortlist=shortlist,
            prices=not decides and are_prices(accuracy, columns.favorable),
            terms=LoanTerms.read(table, options.amount, options.tiers),
            warnings=warnings,
        )

    def request(self, asked: BiasRequest) -> BiasRequest:
        """Prices approve nobody, so their impact ratio is that of paying less than the median."""
        return replace(asked, threshold=None, approval_rate=0.5) if self.prices else asked

    def restate(
        self, bias: BiasReport, scores: Vector, original: Vector | None = None, within: Mask | bool = True
    ) -> BiasReport:
        """Allow for what a tally does not know: estimated outcomes, exposures, shortlists and prices."""
        own, exposures = np.where(within, scores, np.nan), self.accuracy.exposures
        bias = self.accuracy.restate(bias, own, self.groups, self.segments)
        if self.shortlist:
            chances = np.where(within, self.shortlist.chances(scores, bias.favorable), np.nan)
            return self.shortlist.restate(bias, chances, self.groups)
        if self.prices:
            return with_prices(
                bias, own, self.groups, labels=self.labels, exposures=exposures, original=original
            )
        return bias


def _subject(table: Table, options: AuditOptions, bundle: Bundle | None, columns: Columns) -> Subject:
    others = columns.not_features(table, several(options.drop) + several(options.per))
    if (recorded := _recorded(options)) is not None:
        return Subject.of_column(table, recorded, several(options.features), others, columns.not_missing)
    if bundle:
        return Subject.of_bundle(table, bundle)
    return Subject.of_model(table, options.model, columns, others, allow_pickle=options.allow_pickle)


def _rows_by_value(table: Table, column: str) -> dict[str, Indices]:
    cells = table.classes(column, role="--segment")
    rows = dict(cells.alias("value").to_frame().with_row_index().group_by("value").agg("index").rows())
    return {name: np.array(rows[name], np.intp) for name in distinct_values(cells)}


def _measure(rows: _Rows, request: BiasRequest, options: AuditOptions) -> tuple[AuditFacts, _Rows]:
    """Return the figures, and the rows with the reference groups that the figures use."""
    subject, labels, segments = rows.subject, rows.labels, rows.segments
    chances = rows.shortlist.chances(subject.scores, request.favorable) if rows.shortlist else None
    counted = tally(subject.scores, rows.groups, labels=labels, segments=segments, periods=rows.periods)
    measured = request.measure(lambda _: counted, None if chances is None else tally(chances, rows.groups))
    rows, original = replace(rows, groups=rows.groups.against(measured.counted.attributes)), None
    if subject.original_scores is not None:
        unchanged = tally(subject.original_scores, rows.groups, labels=labels, segments=segments)
        original = request.measure_original(lambda _: unchanged, measured)
        original = rows.restate(original, subject.original_scores)
    if (rates := measured.selection_rates) and (rule := measured.selection) and rows.jobs:
        scores = subject.scores if chances is None else chances
        jobs = {
            name: rule.among(tally(scores[own], rows.groups.take(own))) for name, own in rows.jobs.items()
        }
        rates = with_jobs(rates, jobs, rows.groups, request.level)

    periods = []
    for each in measured.periods:
        own = rows.restate(each.bias, subject.scores, within=rows.periods[each.period])
        periods.append(describe_period(each.period, measured.counted.periods[each.period], own))

    values = subject.rows.values
    read = values if subject.scorer else np.column_stack([subject.scores, values])
    chosen = request.threshold if options.approval_rate is None else measured.bias.threshold
    facts = AuditFacts(
        bias=rows.restate(measured.bias, subject.scores, subject.original_scores),
        original=original,
        predictors=predictor_biases(subject.features, values, rows.groups, segments=segments),
        selection_rates=rates,
        periods=tuple(periods),
        warnings=rows.warnings + warn_if_undecided(subject.scores, chosen) + measured.warnings,
        declared=rows.columns,
        provenance={
            "data_hash": data_hash(read, labels, rows.groups, segments),
            **subject.origin,
            "seed": int(options.seed),
            "versions": versions(),
        },
    )
    return facts, rows


def _validate(facts: AuditFacts, rows: _Rows, bundle: Bundle, seed: int) -> AuditFacts:
    """Add the checks that a fit runs, the correction's cost to the business, and both scores' tiers."""
    from evenscore.offline.checks.run import validate_bundle  # It brings the search.

    subject, manifest = rows.subject, bundle.manifest
    assert facts.original
    assert subject.original_scores is not None
    terms = replace(rows.terms, tiers=rows.terms.tiers or manifest.original_tiers)
    tiers = manifest.tiers if terms.tiers == manifest.original_tiers else terms.tiers
    validation = validate_bundle(
        bundle,
        subject.rows,
        rows.groups,
        labels=rows.labels,
        before=facts.original,
        after=facts.bias,
        terms=replace(terms, corrected_tiers=tiers, shortlist=rows.shortlist),
        segments=rows.segments,
        exposures=rows.accuracy.exposures,
        seed=seed,
    )
    if tiers:
        corrected = measure_tiers(subject.scores, tiers, rows.groups, facts.bias)
        original = measure_tiers(subject.original_scores, terms.tiers, rows.groups, facts.original)
        facts = structs.replace(facts, tiers=corrected, original_tiers=original)
    return structs.replace(facts, validation=validation)


def _explain(facts: AuditFacts, rows: _Rows, model: Model, options: AuditOptions) -> AuditFacts:
    explanations = explain(
        model,
        rows.subject.rows.values,
        rows.groups,
        facts.bias.favorable,
        method=options.explainer,
        segments=rows.segments,
        budget=options.explain_budget,
        unseen=rows.subject.rows.unseen,
        seed=options.seed,
    )
    drivers = select_drivers(explanations, thresholds=options.driver_thresholds, top=options.top)
    return structs.replace(facts, explanations=explanations, drivers=drivers)


def _probe(facts: AuditFacts, rows: _Rows, options: AuditOptions) -> AuditFacts:
    """Add the inputs whose decision reverses when their drivers are moved to the reference group's."""
    from evenscore.offline import igd  # It brings scikit-learn.

    assert rows.subject.scorer
    scorer = replace(rows.subject.scorer, threshold=facts.bias.threshold)
    moved = [each.column for each in facts.drivers] or None
    probes = igd.probe(
        scorer, rows.subject.rows, rows.groups, budget=options.probe_budget, drivers=moved, seed=options.seed
    )
    return structs.replace(facts, probe=probes)


# Rows on Spark


def _on_spark(
    frame: Any, options: AuditOptions, bundle: Bundle | None, columns: Columns, request: BiasRequest
) -> AuditFacts:
    """Measure bias on all rows. Whatever needs the rows themselves is done on a sample, as on one machine."""
    from evenscore.offline.spark.audit import Census, audit_frame
    from evenscore.offline.spark.fit import draw_sample
    from evenscore.offline.spark.frames import header, plain_errors, select

    with plain_errors():
        census, recorded, names = Census.of(frame, columns), _recorded(options), header(frame)
        if recorded is not None:
            own = filter(None, [options.score, options.decision, options.period, *several(options.drop)])
            ids = id_columns(names.columns, ())
            frame = select(frame, [*(names.find(str(name)) for name in own), *census.headers, *ids])
    sample, weighted = draw_sample(frame, columns, seed=options.seed, census=census, rows=SPARK_SAMPLE)
    rows = _Rows.read(sample, options, bundle, weighted)
    subject = recorded or bundle or rows.subject.model
    assert subject is not None
    census = census.of_people(frame, rows.groups.id_column)
    facts, attributes = audit_frame(frame, census, rows.request(request), subject)
    rows, scores = replace(rows, groups=rows.groups.against(attributes)), rows.subject
    if rows.accuracy.deviance or (rows.accuracy.loss and rows.accuracy.loss.family == "ranking"):
        original = facts.original
        if original and scores.original_scores is not None:
            original = rows.restate(original, scores.original_scores)
        bias = rows.restate(facts.bias, scores.scores, scores.original_scores)
        facts = structs.replace(facts, bias=bias, original=original)
    if bundle:
        facts = _validate(facts, rows, bundle, options.seed)
    sampled = len(sample) if len(sample) < facts.bias.rows and (bundle or rows.accuracy.deviance) else None
    return structs.replace(facts, warnings=rows.warnings + facts.warnings, sampled_rows=sampled)
