"""Finding a fairer version of a model, and making it a bundle."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.bundle.reference import measure_reference
from evenscore.core.data.groups import comparison_name
from evenscore.core.data.schema import Schema
from evenscore.core.data.tables import as_table
from evenscore.core.errors import listing
from evenscore.core.explain.dependence import draw_background
from evenscore.core.explain.explainer import measure_baseline
from evenscore.core.options import takes
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.api.audit import Audit
from evenscore.offline.api.fit_like import Like, find_log, read_log, without_absent_drops
from evenscore.offline.api.fit_result import Evidence, Fit
from evenscore.offline.api.fit_rows import (
    FitRows,
    check_options,
    examine_model,
    read_rows,
    read_test,
    searchable,
)
from evenscore.offline.checks.fit_facts import (
    FitFacts,
    Tested,
    cut_off_changes,
    fold_differences,
    measure_leakage,
)
from evenscore.offline.checks.renewal import InUse, compare_with
from evenscore.offline.checks.results import TARGET
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.checks.run import Checked, CheckPlan
from evenscore.offline.igd import IgdOptions, IgdSummary, assess_igd, fit_igd
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.split import Split
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.options import FitCall, FitOptions
from evenscore.offline.progress import Progress, silent
from evenscore.offline.provenance import Run, record_run, versions
from evenscore.offline.report.fit import FitReport
from evenscore.offline.search.changes import driver_changes
from evenscore.offline.search.cut_offs import CutOff, decision_cut_off, find_cut_offs
from evenscore.offline.search.drivers import adjustable_columns, rank_drivers
from evenscore.offline.search.frontier import Frontier
from evenscore.offline.search.run import Search, make_task
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.saved import SavedSearch, StoredSearch, saved_options, saved_reading
from evenscore.offline.search.selection import Selection, choose, give_up
from evenscore.offline.search.target import Target
from evenscore.offline.search.task import Margins
from evenscore.offline.spark import is_spark_frame

__all__ = ["Fit", "fit"]

_BACKGROUND_ROWS = 64
_IGD_ROWS = 100_000
_MOST_TRIES = 25


@takes(FitCall)
def fit(data: Any, *, progress: Progress = silent, **keywords: Any) -> Fit:
    """Search for a fairer post-processing of a model, select one that passes the checks, and report on it.

    Without a `model` or `like`, LightGBM is trained on `label`.

    With no target, it takes the fairest model within 2.5% of the original's Gini. Nothing is written until
    ``bundle.save`` is called. A missed target or a failed check raises nothing: see ``target_met`` and
    ``checks_passed``.

    Parameters
    ----------
    data : path, TableFile, data frame, dict of columns or array
        The rows, which the model should not have been trained on. A frame may be pandas, Polars or Spark.
        A path may be that of a decision log.
    progress : callable, optional
        Called with the name of each step, and the share of it that is done.

    Returns
    -------
    Fit
        The bundle, the figures before and after, and the report.

    Examples
    --------
    >>> result = evenscore.fit(
    ...     evenscore.lending(6000), label="default", positive=1, favorable="low",
    ...     group="sex", reference="male", approval_rate=0.7,
    ... )
    >>> result.target_met, result.checks_passed
    (True, True)
    >>> result.bundle.save("bundle")
    """
    asked = FitCall.of(keywords)
    like, given = Like.open(asked), asked.given_for(FitOptions)
    options = FitOptions.of(like.under(given) if like else given)
    check_options(options)
    run = record_run("fit", asked, data=data)

    progress("Reading the data", 0)
    label = options.label
    if log := find_log(data, asked):
        data, options = read_log(log, asked, options, like)
    elif like:
        data = like.file(data)
    columns = Columns.of(options, options.favorable)
    if label and not options.label:  # This log has no outcomes yet, but the next renewal's rows may.
        options = FitOptions.of(options.given | {"label": label})
    sampled, sampled_columns = data, columns
    if is_spark_frame(data):
        from evenscore.offline.spark.fit import check_on_all_rows, draw_sample

        sampled, sampled_columns = draw_sample(data, columns, seed=options.seed)
    table = as_table(sampled)
    if log or (like and "drop" not in given):
        options = without_absent_drops(options, table)
    model = like.bundle.model if like and options.model is None else None
    rows, split = read_rows(table, sampled_columns, options, model, progress)
    split, replaced = (like.split(rows, split), like.in_use(table, rows.sample)) if like else (split, None)
    del table  # It is as large as the encoded rows.
    later = None if options.test is None else read_test(data, rows, columns, options, progress)

    result: Fit = correct(
        rows, split, options, run, progress, later=later, reading=saved_reading(data), replaced=replaced
    )
    if sampled is data:
        return result
    all_rows = check_on_all_rows(result.bundle, result.facts.after, data, columns)
    return replace(result, all_rows=Audit(**msgspec.structs.asdict(all_rows)))


# Sums that are split between threads round differently on each machine, and these are too short to gain.
@threadpool_limits.wrap(1, user_api="blas")  # type: ignore[untyped-decorator]
def correct(
    rows: FitRows,
    split: Split,
    options: FitOptions,
    run: Run,
    progress: Progress,
    *,
    later: FitRows | None = None,
    stored: StoredSearch | None = None,
    reading: dict[str, Any],
    replaced: InUse | None = None,
) -> Fit:
    """Do all of a fit after the reading. A ``stored`` search is measured again, and not repeated."""
    sample, target, seed = searchable(rows.sample, split), Target.of(options), options.seed
    igd = IgdOptions(mode=options.igd, target=options.impact_target, classifier=options.detector)

    progress("Examining the model", 0)
    searching, selecting = sample.take(split.search), rows.take(split.selection)
    constraints, doubts = examine_model(searching, options)
    unseen = np.setdiff1d(np.arange(len(sample)), split.training, assume_unique=True)
    in_use = selecting if split.folds else rows.take(unseen)
    cut_offs = find_cut_offs(in_use.sample, options, rows.terms.tiers)
    # Rows that trained the model flatter its accuracy, but show its bias as well as any.
    seen = rows.take(np.union1d(split.search, split.selection))
    bias = seen.measure_original(cut_offs)

    progress("Explaining the bias", 0)
    adjustable = adjustable_columns(searching, options, rows.barred)
    explanations, drivers = (
        (stored.explanations, stored.drivers) if stored else rank_drivers(searching, options, adjustable)
    )
    columns = [driver.column for driver in drivers]
    task = make_task(sample, options, cut_offs, bias, constraints, columns, adjustable, progress)
    search = Search(task, split, cut_offs, bias, constraints, stored)
    frontier = search.run()

    progress("Running the checks", 0)
    plan = CheckPlan(constraints, options, target, frontier.comparisons)
    for tries in itertools.count():
        selection = choose(frontier, target) if tries < _MOST_TRIES else give_up(frontier, target, tries)
        policy = frontier.policy(frontier.candidates[selection.index])
        scorer, cuts = _with_cut_offs(policy, in_use.sample, cut_offs, options)
        cross_fitted = search.scores(selection.index) if split.folds else None
        scored = ScoredRows(selecting.sample, scorer, cut_offs, cuts, cross_fitted, seed=seed)
        checked = plan.run(scored)
        failed = [each.name for each in checked.checks if each.result == "fail" and each.name != TARGET]
        if not failed or selection.index == 0:
            break
        frontier = frontier.failing(selection.index, failed)

    progress("Looking for individual bias", 0)
    scorer, igd_summary = _with_detector(scorer, rows.sample, split, igd, frontier.drivers, seed)

    progress("Measuring the result", 0)
    if split.folds:
        scored = replace(scored, scorer=scorer)
        before = selecting.measure_original(cut_offs) if len(split.training) else bias
        found = _test(selecting, scored, plan, before, checked)
    else:
        scored, found = _test_unseen(rows.take(split.held_out), scored, scorer, plan)
    is_changed = selection.index != 0
    has_folds = is_changed and bool(split.folds)
    facts = FitFacts(
        **msgspec.structs.asdict(found),
        search=SavedSearch(
            data_hash=rows.data_hash,
            columns=rows.columns,
            options=saved_options(options),
            explanations=explanations,
            drivers=drivers,
            frontier=frontier,
            warnings=rows.warnings + doubts,
            reading=reading,
        ),
        selection=selection,
        changes=driver_changes(
            frontier, frontier.candidates[selection.index], sample.model.features, sample.rows.values
        ),
        igd=igd_summary,
        folds=fold_differences(scored, search.fold_policies(selection.index)) if has_folds else (),
        shrink_only=search.best_with(shrink_only=True) if has_folds and not options.shrink_only else None,
        guarded=search.best_with(amplify_proxies=False) if has_folds and options.amplify_proxies else None,
        leakage=tuple(measure_leakage(scored)) if is_changed else (),
        test=_test_unseen(later, scored, scorer, plan)[1] if later else None,
        notes=(*found.validation.cautions(), *_left_out(found, frontier)),
        provenance=_provenance(rows, split, frontier, selection, seed),
    )
    manifest = _manifest(facts, scorer, in_use.sample, searching, seed)
    if replaced:
        judged = replaced.take(split.selection if split.folds else split.held_out)
        facts = msgspec.structs.replace(facts, renewal=compare_with(judged, manifest, scored, facts.changes))
    report = FitReport.of(facts, manifest, run)
    baseline = measure_baseline(scorer, sample.rows, sample.weights, seed=seed)
    return Fit(Bundle(manifest, sample.model, Evidence(report, split, baseline)), facts, split, report)


def _with_cut_offs(
    policy: Policy, sample: Sample, cut_offs: Sequence[CutOff], options: FitOptions
) -> tuple[Scorer, tuple[float, ...]]:
    """Set the corrected cut-offs, which approve the same shares of these rows as the original ones do."""
    cuts = tuple(each.original for each in cut_offs)
    if policy != Policy() and options.calibration != "quantile":
        scores = Margins(sample).scores(policy)
        cuts = tuple(each.matched(scores, sample.weights, sample.favorable) for each in cut_offs)
    decision = decision_cut_off(cut_offs)
    return Scorer(
        sample.model, policy, sample.favorable, cuts[cut_offs.index(decision)] if decision else None
    ), cuts


def _with_detector(
    scorer: Scorer, sample: Sample, split: Split, options: IgdOptions, drivers: Sequence[int], seed: int
) -> tuple[Scorer, IgdSummary | None]:
    fitting, judging = split.for_detector()
    seen, unseen = sample.thinned(_IGD_ROWS, seed=seed, among=fitting), sample.take(judging)
    detector = fit_igd(
        scorer, seen.rows, seen.groups, options, drivers=drivers, judged_on=len(unseen), seed=seed
    )
    scorer = replace(scorer, detector=detector)
    return scorer, assess_igd(scorer, unseen.rows, unseen.groups, labels=unseen.labels) if detector else None


def _test(rows: FitRows, scored: ScoredRows, plan: CheckPlan, before: BiasReport, checked: Checked) -> Tested:
    after = rows.measure_corrected(scored, before)
    validation = plan.validation(scored, checked, after, rows.terms)
    return Tested(before=before, after=after, cut_offs=cut_off_changes(scored), validation=validation)


def _test_unseen(
    rows: FitRows, chosen: ScoredRows, scorer: Scorer, plan: CheckPlan
) -> tuple[ScoredRows, Tested]:
    """Measure and check the final model, with its cut-offs as they stand, on other rows."""
    cut_offs = tuple(each.on(rows.sample) for each in chosen.cut_offs)
    scored = ScoredRows(rows.sample, scorer, cut_offs, chosen.corrected_cuts, seed=chosen.seed)
    return scored, _test(rows, scored, plan, rows.measure_original(cut_offs), plan.run(scored))


def _left_out(found: Tested, frontier: Frontier) -> Iterator[str]:
    names = [comparison_name(each.attribute, each.group) for each in found.before.comparisons]
    if left_out := [name for name in names if name not in frontier.comparisons]:
        yield f"Insufficient data to search for {listing(left_out)}: the model may be no fairer to them."


def _manifest(facts: FitFacts, scorer: Scorer, in_use: Sample, searching: Sample, seed: int) -> Manifest:
    model, tiers = (
        scorer.model,
        sorted((each.original, each.corrected) for each in facts.cut_offs if each.role == "tier"),
    )
    stored, model_hash = describe_model(model)
    # An unseen category is stored as missing, since its code means nothing later.
    background = draw_background(searching.rows.values, searching.weights, _BACKGROUND_ROWS, seed)
    missing = np.isnan(background) | (
        (background < 0) & [each.categories is not None for each in model.features]
    )
    return Manifest(
        schema=Schema(model.features, scorer.favorable),
        model=stored,
        model_hash=model_hash,
        policy=scorer.policy,
        threshold=scorer.threshold,
        original_threshold=next((each.original for each in facts.cut_offs if each.role == "threshold"), None),
        tiers=tuple(corrected for _, corrected in tiers),
        original_tiers=tuple(original for original, _ in tiers),
        attributes=in_use.groups.attributes,
        detector=scorer.detector,  # type: ignore[arg-type]
        reference=measure_reference(
            scorer, in_use.rows, in_use.groups, drivers=facts.frontier.drivers, seed=seed
        ),
        background=tuple(map(tuple, np.where(missing, np.array(None), background).tolist())),
        provenance=facts.provenance,
    )


def _provenance(
    rows: FitRows, split: Split, frontier: Frontier, selection: Selection, seed: int
) -> dict[str, Any]:
    return {
        "data_hash": rows.data_hash,
        "model_hash": describe_model(rows.sample.model)[1],
        "seed": int(seed),
        "rows": {name: len(own) for name, own in vars(split).items() if name != "folds"},
        "folds": len(split.folds),
        "target": selection.target.describe(),
        "target_met": selection.met,
        "candidates": len(frontier.candidates),
        "versions": versions(),
    }
