"""From a search to a bundle: choose a candidate, add what serving needs, and measure it on held-out rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.bundle.reference import measure_reference
from evenscore.core.data.schema import Schema
from evenscore.core.explain.dependence import draw_background
from evenscore.core.explain.explainer import measure_baseline
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.api.fit_steps.evidence import Evidence
from evenscore.offline.api.fit_steps.notes import fit_notes
from evenscore.offline.api.fit_steps.result import Fit as Fit
from evenscore.offline.checks.business import LoanTerms
from evenscore.offline.checks.rows import ScoredRows
from evenscore.offline.checks.run import validate
from evenscore.offline.igd import IgdOptions, assess_igd, fit_igd
from evenscore.offline.inputs.split import Split
from evenscore.offline.progress import Progress
from evenscore.offline.provenance import versions
from evenscore.offline.report.fit_report import FitReport
from evenscore.offline.report.held_out import HeldOut
from evenscore.offline.results.fit import FitFacts, SavedSearch
from evenscore.offline.search import Sample
from evenscore.offline.search.changes import driver_changes
from evenscore.offline.search.constraints import find_constraints
from evenscore.offline.search.selection import Selection, Target, choose

_BACKGROUND_ROWS = 64
_IGD_ROWS = 100_000


def conclude(
    search: SavedSearch,
    sample: Sample,
    split: Split,
    target: Target,
    igd: IgdOptions,
    progress: Progress,
    terms: LoanTerms | None = None,
) -> Fit:
    """Finish a fit. ``sample`` has every row of the data."""
    frontier, model, seed = search.frontier, sample.model, search.seed
    selection = choose(frontier, target)
    chosen = frontier.candidates[selection.index]
    scorer = Scorer(model, frontier.policy(chosen), sample.favorable, selection.threshold)

    progress("Looking for individual bias", 0)
    seen = sample.take(np.union1d(split.search, split.selection)).thinned(_IGD_ROWS, seed=seed)
    detector = fit_igd(
        scorer,
        seen.rows,
        seen.groups,
        igd,
        drivers=frontier.drivers,
        judged_on=len(split.held_out),
        seed=seed,
    )
    scorer = replace(scorer, detector=detector)

    progress("Measuring the held-out rows", 0)
    held = sample.take(split.held_out)
    before = held.measure(held.scores, threshold=frontier.original.outcome.threshold)
    scores = scorer.mitigated(held.rows)
    after = held.measure(scores, threshold=scorer.threshold, approval_rate=before.approval_rate)

    progress("Running the checks", 0)
    validation = validate(
        ScoredRows(held, scorer, scores, before.threshold, before.approval_rate, seed=seed),
        frontier.constraints or find_constraints(model, seen.rows.values, seen.groups, seed=seed),
        before,
        after,
        target=target,
        searched=frontier.comparisons,
        amplify_proxies=search.settings.amplify_proxies,
        terms=terms.take(split.held_out) if terms else None,
    )
    stored, model_hash = describe_model(model)
    facts = FitFacts(
        search=search,
        selection=selection,
        before=before,
        after=after,
        changes=driver_changes(frontier, chosen, model.features, seen.rows.values),
        igd=assess_igd(scorer, held.rows, held.groups, labels=held.labels) if detector else None,
        validation=validation,
        notes=(*validation.cautions(), *fit_notes(frontier, selection, before, after)),
        provenance=_provenance(search, selection, split, model_hash),
    )

    manifest = Manifest(
        schema=Schema(model.features, sample.favorable),
        model=stored,
        model_hash=model_hash,
        policy=scorer.policy,
        threshold=scorer.threshold,
        original_threshold=None if scorer.threshold is None else before.threshold,
        attributes=sample.groups.attributes,
        detector=detector,
        reference=measure_reference(scorer, held.rows, held.groups, drivers=frontier.drivers, seed=seed),
        background=_background(seen, seed),
        provenance=facts.provenance,
    )
    baseline = measure_baseline(scorer, sample.rows, sample.weights, seed=seed)
    report = FitReport.of(facts, manifest, HeldOut(held.scores, scores, held.groups, held.labels))
    return Fit(Bundle(manifest, model, Evidence(report, split, baseline)), facts, split, report)


def _background(sample: Sample, seed: int) -> tuple[tuple[float | None, ...], ...]:
    """Draw the bundle's rows. An unseen category is stored as missing, since its code means nothing later."""
    values = draw_background(sample.rows.values, sample.weights, _BACKGROUND_ROWS, seed)
    categorical = np.array([feature.categories is not None for feature in sample.model.features])
    missing = np.isnan(values) | (categorical & (values < 0))
    return tuple(map(tuple, np.where(missing, np.array(None), values).tolist()))


def _provenance(search: SavedSearch, selection: Selection, split: Split, model_hash: str) -> dict[str, Any]:
    return {
        "data_hash": search.data_hash,
        "model_hash": model_hash,
        "seed": search.seed,
        "rows": {name: len(rows) for name, rows in vars(split).items()},
        "target": selection.target.describe(),
        "target_met": selection.met,
        "candidates": len(search.frontier.candidates),
        "versions": versions(),
    }
