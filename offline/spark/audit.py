"""Auditing a Spark DataFrame."""

import warnings
from collections.abc import Sequence
from typing import Any

import msgspec
from pyspark import StorageLevel
from pyspark.sql import DataFrame

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Schema
from evenscore.core.errors import EvenscoreWarning
from evenscore.core.metrics.decisions import threshold_for
from evenscore.core.models.registry import adapt_model
from evenscore.offline.bias.measures import measure_tally
from evenscore.offline.bias.results import BiasReport
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.hints import warn_if_backwards
from evenscore.offline.provenance import versions
from evenscore.offline.results.audit import AuditFacts
from evenscore.offline.scoring.tables import Scoring
from evenscore.offline.spark.failures import plain_errors
from evenscore.offline.spark.frames import collect, header
from evenscore.offline.spark.scoring import score_frame
from evenscore.offline.spark.tallies import Census, tally_scores

_ADAPTING_ROWS = 1_000


def audit_frame(
    frame: DataFrame,
    columns: Columns,
    *,
    score: str | None = None,
    model: Any = None,
    bundle: Bundle | None = None,
    drop: Sequence[str] = (),
    threshold: float | None = None,
    approval_rate: float | None = None,
    level: float = 0.95,
    allow_pickle: bool = False,
) -> AuditFacts:
    """Measure the bias of a column, a model or a bundle."""
    if threshold is None and approval_rate is None and bundle:
        threshold = bundle.manifest.threshold

    def measure(scored: DataFrame, name: str, threshold: float | None, rate: float | None) -> BiasReport:
        counted = tally_scores(scored, name, census, threshold=threshold)
        if threshold is None and rate is not None:
            threshold = threshold_for(
                rate, counted.overall.support, counted.overall.everyone, columns.favorable
            )
        return measure_tally(counted, columns.favorable, threshold=threshold, approval_rate=rate, level=level)

    def result(bias: BiasReport, original: BiasReport | None, origin: dict[str, str]) -> AuditFacts:
        return AuditFacts(
            bias=bias,
            original=original,
            warnings=warn_if_backwards((original or bias).auc),
            declared=columns,
            provenance={**origin, "versions": versions()},
        )

    with plain_errors():
        census = Census.of(frame, columns)
        if score is not None:
            score = header(frame).find(score, role="--score")
            bias = measure(frame, score, threshold, approval_rate)
            return result(bias, None, {"score": score})

        scorer = bundle or _unchanged(frame, model, columns, drop, allow_pickle=allow_pickle)
        without_igd = Bundle(
            msgspec.structs.replace(scorer.manifest, detector=None, threshold=None), scorer.model
        )
        scored = score_frame(Scoring(without_igd, keep=census.headers), frame).persist(StorageLevel.DISK_ONLY)
        try:
            bias = measure(scored, "score", threshold, approval_rate)
            original = (
                measure(scored, "original_score", bias.threshold, bias.approval_rate) if bundle else None
            )
        finally:
            scored.unpersist()
    origin = {"bundle": bundle.manifest.id} if bundle else {}
    return result(bias, original, {**origin, "model_hash": scorer.manifest.model_hash})


def _unchanged(
    frame: DataFrame, source: Any, columns: Columns, drop: Sequence[str], *, allow_pickle: bool
) -> Bundle:
    """Bind a model to the frame's first rows, and make a bundle that leaves its scores as they are."""
    first = collect(frame.limit(_ADAPTING_ROWS))
    model = adapt_model(
        source,
        first,
        positive=columns.positive,
        not_features=columns.not_features(first, drop),
        allow_pickle=allow_pickle,
    )
    with warnings.catch_warnings(action="ignore", category=EvenscoreWarning):  # Nobody will load it.
        stored, model_hash = describe_model(model)
    schema = Schema(model.features, columns.favorable)
    return Bundle(Manifest(schema=schema, model=stored, model_hash=model_hash), model)
