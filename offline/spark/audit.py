"""Auditing a Spark DataFrame."""

import warnings
from dataclasses import replace
from functools import partial

import msgspec
import polars as pl
from pyspark import StorageLevel
from pyspark.sql import DataFrame, functions

from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Schema
from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.metrics.tally import Tally
from evenscore.core.models.model import Model
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.checks.unknown_outcomes import rank_apart
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.subject import RecordedDecisions
from evenscore.offline.measure.request import BiasRequest, Measured
from evenscore.offline.measure.results import BiasReport, UnknownOutcomes
from evenscore.offline.provenance import versions
from evenscore.offline.scoring import Scoring
from evenscore.offline.spark.frames import column, header, plain_errors, values_of
from evenscore.offline.spark.scoring import score_frame
from evenscore.offline.spark.tallies import Census, tally_scores, with_days

_SELECTED = "evenscore_selected"


def audit_frame(
    frame: DataFrame, census: Census, asked: BiasRequest, subject: str | RecordedDecisions | Model | Bundle
) -> AuditFacts:
    """Measure the bias of a column, a model or a bundle, on all rows."""
    columns, bundle = census.columns, subject if isinstance(subject, Bundle) else None

    def measure(scored: DataFrame, name: str) -> Measured:
        return asked.measure(partial(tally_scores, scored, name, census))

    def result(measured: Measured, original: BiasReport | None, origin: dict[str, str]) -> AuditFacts:
        if unknown := _selective_outcomes(measured.everyone, columns):
            withhold = partial(
                msgspec.structs.replace, auc=None, loss=None, loss_name=None, unknown_outcomes=unknown
            )
            periods = tuple(
                msgspec.structs.replace(each, bias=withhold(each.bias)) for each in measured.periods
            )
            measured = measured._replace(bias=withhold(measured.bias), periods=periods)
            original = original and withhold(original)
        return AuditFacts(
            bias=measured.bias,
            original=original,
            selection_rates=measured.selection_rates,
            periods=measured.periods,
            warnings=measured.warnings,
            declared=columns,
            provenance={**origin, "versions": versions()},
        )

    with plain_errors():
        if asked.period:
            frame, census = with_days(frame, census, asked.period, asked.period_length)
        if isinstance(subject, RecordedDecisions):
            return result(measure(_with_selected(frame, subject), _SELECTED), None, subject.origin)
        if isinstance(subject, str):
            score = header(frame).find(subject, role="--score")
            return result(measure(frame, score), None, {"score": score})

        scorer = subject if isinstance(subject, Bundle) else _unchanged(subject, columns)
        without_igd = Bundle(
            msgspec.structs.replace(scorer.manifest, detector=None, threshold=None), scorer.model
        )
        scored = score_frame(Scoring(without_igd, keep=census.headers), frame).persist(StorageLevel.DISK_ONLY)
        try:
            measured, original = measure(scored, "score"), None
            if bundle:
                count = partial(tally_scores, scored, "original_score", replace(census, periods={}))
                original = asked.measure_original(count, measured)
        finally:
            scored.unpersist()
    origin = {"bundle": bundle.manifest.id} if bundle else {}
    return result(measured, original, {**origin, "model_hash": scorer.manifest.model_hash})


def _selective_outcomes(everyone: Tally, columns: Columns) -> UnknownOutcomes | None:
    """Count the missing outcomes if they follow the score. Estimating them would need the rows."""
    if everyone.quantities or not 0 < everyone.labelled < everyone.weight * (1 - 1e-9):
        return None
    scale = everyone.rows / everyone.weight
    known = (everyone.negatives + everyone.positives) * scale
    missing = (everyone.scores * scale - known).clip(0)
    if not rank_apart(missing, known):
        return None
    if columns.criterion != "parity":
        raise InputError(
            "--criterion compares people with the same outcome, and outcomes are missing mostly at one end "
            "of the scores. Estimating them needs the rows, which stay on Spark. Use it on a sample."
        )
    return UnknownOutcomes(round(missing.sum()), "withheld")


def _with_selected(frame: DataFrame, decisions: RecordedDecisions) -> DataFrame:
    """Add a column that is 1 for those who were selected, and 0 for the others."""
    name = header(frame).find(decisions.column, role="--decision")
    values = values_of(frame, [name])
    cells, scores = values.frame[name], pl.Series(decisions.read(values))
    yes, no = (column(name).isin(cells.filter(scores == score).unique().to_list()) for score in (1, 0))
    return frame.withColumn(_SELECTED, functions.when(yes, 1.0).when(no, 0.0))


def _unchanged(model: Model, columns: Columns) -> Bundle:
    """Make a bundle that leaves a model's scores as they are."""
    with warnings.catch_warnings(action="ignore", category=EvenscoreWarning):  # Nobody will load it.
        stored, model_hash = describe_model(model)
    schema = Schema(model.features, columns.favorable)
    return Bundle(Manifest(schema=schema, model=stored, model_hash=model_hash), model)
