"""From a search to a bundle: choose a candidate, add what serving needs, and measure it on held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.bundle.reference import measure_reference
from evenscore.core.data.schema import Schema
from evenscore.core.explain.dependence import draw_background
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.api.audit import Audit
from evenscore.offline.api.fit_steps.evidence import Evidence
from evenscore.offline.api.fit_steps.notes import fit_notes
from evenscore.offline.igd import IgdOptions, assess_igd, fit_igd
from evenscore.offline.inputs.split import Split
from evenscore.offline.progress import Progress
from evenscore.offline.provenance import versions
from evenscore.offline.report.fit_report import FitReport
from evenscore.offline.report.held_out import HeldOut
from evenscore.offline.results.fit import FitFacts, SavedSearch
from evenscore.offline.search import Sample
from evenscore.offline.search.changes import driver_changes
from evenscore.offline.search.selection import Selection, Target, choose
from evenscore.offline.validation.terms import LoanTerms

_BACKGROUND_ROWS = 64
_IGD_ROWS = 100_000


@dataclass(frozen=True, repr=False)
class Fit:
    """The bundle to save or score with, what was found, and which rows did what.

    After a fit on a Spark DataFrame, ``split`` is of its sample, and ``all_rows`` audits the whole frame.
    """

    bundle: Bundle
    facts: FitFacts
    split: Split
    report: FitReport
    all_rows: Audit | None = None

    @property
    def target_met(self) -> bool:
        """Say whether the declared target was met. If not, the bundle holds the closest candidate."""
        return self.facts.target_met

    def __repr__(self) -> str:
        return f"<Fit: {self.facts.selection.statement}>"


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
    scorer = Scorer(model, frontier.policy(chosen), sample.favorable, chosen.outcome.threshold)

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
    stored, model_hash = describe_model(model)
    facts = FitFacts(
        search=search,
        selection=selection,
        before=before,
        after=after,
        changes=driver_changes(frontier, chosen, model.features, seen.rows.values),
        igd=assess_igd(scorer, held.rows, held.groups, labels=held.labels) if detector else None,
        notes=tuple(fit_notes(frontier, selection, before, after)),
        provenance=_provenance(search, selection, split, model_hash),
    )

    manifest = Manifest(
        schema=Schema(model.features, sample.favorable),
        model=stored,
        model_hash=model_hash,
        policy=scorer.policy,
        threshold=scorer.threshold,
        attributes=sample.groups.attributes,
        detector=detector,
        reference=measure_reference(scorer, held.rows, held.groups, drivers=frontier.drivers, seed=seed),
        background=_background(seen, seed),
        provenance=facts.provenance,
    )
    report = FitReport.of(facts, manifest, HeldOut(held.scores, scores, held.groups, held.labels))
    return Fit(Bundle(manifest, model, Evidence(report, split)), facts, split, report)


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
