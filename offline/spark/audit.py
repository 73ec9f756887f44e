"""Auditing a Spark DataFrame. The executors sum up scores, and send the driver histograms and never rows."""

import operator
import pickle
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import polars as pl
import pyarrow as pa
from msgspec import structs
from pyspark import StorageLevel
from pyspark.sql import DataFrame, functions

from evenscore.core.arrays import Indices, Vector
from evenscore.core.bundle.bundle import Bundle, describe_model
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.group_spec import find_attributes, read_groups
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Schema
from evenscore.core.data.segments import Segment
from evenscore.core.data.tables import Table
from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.metrics.histogram import score_grid
from evenscore.core.metrics.tally import Tally
from evenscore.core.models.model import Model
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.checks.unknown_outcomes import rank_apart
from evenscore.offline.inputs.columns import Columns, with_people
from evenscore.offline.inputs.subject import RecordedDecisions
from evenscore.offline.measure.periods import TIME_OF_DAY, find_periods, period_masks
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.measure.results import UnknownOutcomes
from evenscore.offline.measure.tally import Breakdown, tally
from evenscore.offline.options import PeriodLength
from evenscore.offline.provenance import versions
from evenscore.offline.scoring import Scoring
from evenscore.offline.spark.frames import BATCH_ROWS, column, header, parts, plain_errors, select, values_of
from evenscore.offline.spark.scoring import score_frame

# As SQL, since PySpark would send a list to the JVM one number at a time.
_QUANTILES = f"array({', '.join(f'{share:.6e}' for share in np.linspace(0, 1, 4096))})"
_GRID_SAMPLE = 100_000
_DAY = "evenscore_day"
_SELECTED = "evenscore_selected"


@dataclass(frozen=True)
class Census:
    """A frame's groups, labels and segments, read from its distinct ``values``.

    A partition may lack a group or a class, so it looks up its rows here instead of reading them itself.
    """

    columns: Columns
    headers: list[str]
    values: Table
    attributes: tuple[Attribute, ...]
    periods: dict[str, list[str]] = field(default_factory=dict)
    id_column: str | None = None

    @classmethod
    def of(cls, frame: DataFrame, columns: Columns) -> "Census":
        names = header(frame)
        segment = [names.find(columns.segment, role="--segment")] if columns.segment else []
        headers = [*columns.not_features(names, ()), *segment]
        classes = [columns.label] if columns.label and columns.positive is not None else []
        named = [name for name in columns.groups.group_columns if name not in dict(columns.groups.bands)]
        values = values_of(frame, [*map(names.find, [*named, *classes]), *segment])
        census = cls(columns, headers, values, find_attributes(values, columns.groups))
        if classes:
            values.labels(classes[0], columns.positive)  # Refuses a bad label before any job is run.
        return census

    def of_people(self, frame: DataFrame, found: str | None) -> "Census":
        """Count people by the user's ``--id``, or else by the column that was ``found`` in a sample."""
        named = self.columns.id and self.columns.id_column(header(frame))
        name = header(frame).find(named) if named else found
        return (
            replace(self, id_column=name, headers=[*dict.fromkeys([*self.headers, name])]) if name else self
        )

    def tally(self, part: Table, score: str, grid: Vector) -> Breakdown:
        labels = self._labels(part)
        groups = read_groups(part, self.columns.groups, self.attributes)
        if self.id_column:
            groups = with_people(groups, part, self.id_column, ())
        scores = part.numbers(score, role="--score")
        periods = period_masks(part.texts(_DAY), self.periods) if self.periods else None
        return tally(
            scores, groups, labels=labels, segments=self._segments(part, labels), periods=periods, grid=grid
        )

    def _labels(self, part: Table) -> Vector | None:
        label, positive = self.columns.label, self.columns.positive
        if label is None:
            return None
        if positive is None:
            return part.numbers(label, role="--label without --positive")
        return self.values.labels(label, positive)[self._positions(part, label)]

    def _segments(self, part: Table, labels: Vector | None) -> Sequence[Segment]:
        if not (name := self.columns.segment):
            return self.columns.segments(part, labels)
        positions = self._positions(part, name)
        return [segment.take(positions) for segment in self.columns.segments(self.values, labels)]

    def _positions(self, part: Table, name: str) -> Indices:
        """Find each row's value among the distinct ones, whose last row is empty."""
        known = {text: row for row, text in enumerate(self.values.texts(name)) if text is not None}
        return part.texts(name).replace_strict(known, default=-1, return_dtype=pl.Int64).to_numpy()


def audit_frame(
    frame: DataFrame, census: Census, asked: BiasRequest, subject: str | RecordedDecisions | Model | Bundle
) -> tuple[AuditFacts, tuple[Attribute, ...]]:
    """Measure the bias of a column, a model or a bundle on all rows, and give the reference groups used."""
    columns, original = census.columns, None
    with plain_errors(), ExitStack() as stack:
        if asked.period:
            frame, census = _with_days(frame, census, asked.period, asked.period_length)
        if isinstance(subject, RecordedDecisions):
            frame, score, origin = _with_selected(frame, subject), _SELECTED, subject.origin
        elif isinstance(subject, str):
            score = header(frame).find(subject, role="--score")
            origin = {"score": score}
        else:
            bundle = subject if isinstance(subject, Bundle) else _unchanged(subject, columns)
            origin = {"bundle": bundle.manifest.id} if bundle is subject else {}
            score, origin["model_hash"] = "score", bundle.manifest.model_hash
            without_igd = Bundle(
                structs.replace(bundle.manifest, detector=None, threshold=None), bundle.model
            )
            frame = score_frame(Scoring(without_igd, keep=census.headers), frame)
            stack.callback(frame.persist(StorageLevel.DISK_ONLY).unpersist)
        measured = asked.measure(partial(_tally_scores, frame, score, census))
        if isinstance(subject, Bundle):
            count = partial(_tally_scores, frame, "original_score", replace(census, periods={}))
            original = asked.measure_original(count, measured)

    bias, periods = measured.bias, measured.periods
    if unknown := _selective_outcomes(measured.counted.everyone, columns):
        withhold = partial(structs.replace, auc=None, loss=None, loss_name=None, unknown_outcomes=unknown)
        bias, original = withhold(bias), original and withhold(original)
        periods = tuple(structs.replace(each, bias=withhold(each.bias)) for each in periods)
    facts = AuditFacts(
        bias=bias,
        original=original,
        selection_rates=measured.selection_rates,
        periods=periods,
        warnings=measured.warnings,
        declared=columns,
        provenance={**origin, "versions": versions()},
    )
    return facts, measured.counted.attributes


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


def _with_days(
    frame: DataFrame, census: Census, period: str, length: PeriodLength | None
) -> tuple[DataFrame, Census]:
    """Add each row's date, without its time of day, and the periods that the dates fall in."""
    name = header(frame).find(period, role="--period")
    frame = frame.withColumn(_DAY, functions.regexp_replace(column(name).cast("string"), TIME_OF_DAY, "$1"))
    periods = find_periods(values_of(frame, [_DAY]).texts(_DAY).alias(name), length)
    return frame, replace(census, headers=[*census.headers, _DAY], periods=periods)


def _tally_scores(frame: DataFrame, score: str, census: Census, threshold: float | None) -> Breakdown:
    """Tally each partition, and merge the tallies in one more task."""
    grid, count = _grid(frame, score, threshold)

    def tallied(rows: DataFrame, at_once: float = BATCH_ROWS) -> DataFrame:
        return rows.mapInArrow(
            lambda batches: _merged(census.tally(part, score, grid) for part in parts(batches, at_once)),
            "tally binary",
        )

    def merge(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return _merged(pickle.loads(cell.as_py()) for batch in batches for cell in batch["tally"])

    rows = select(frame, [score, *census.headers])
    if census.id_column:  # A person's rows must be tallied together.
        person = column(census.id_column)
        by_person = rows.where(person.isNotNull()).repartition(count // BATCH_ROWS + 1, person)
        tallies = tallied(by_person, np.inf).union(tallied(rows.where(person.isNull())))
    else:
        tallies = tallied(rows)
    ((total,),) = tallies.repartition(1).mapInArrow(merge, "tally binary").collect()
    counted: Breakdown = pickle.loads(total)
    return counted


def _merged(tallies: Iterator[Breakdown]) -> Iterator[pa.RecordBatch]:
    if first := next(tallies, None):
        yield pa.record_batch({"tally": [pickle.dumps(reduce(operator.add, tallies, first))]})


def _grid(frame: DataFrame, score: str, threshold: float | None) -> tuple[Vector, int]:
    """Return the points for the histograms, and the number of scores."""
    finite = frame.select(column(score).try_cast("double").alias("value")).where("abs(value) < double('inf')")
    ((low, high, count),) = finite.selectExpr("min(value)", "max(value)", "count(value)").collect()
    if not count:
        raise InputError(f"--score {score!r} is empty. Give a column of numbers.")
    sample = finite.sample(fraction=min(1.0, _GRID_SAMPLE / count), seed=0)
    ((quantiles,),) = sample.selectExpr(f"percentile_approx(value, {_QUANTILES})").collect()
    return score_grid(low, high, np.array(quantiles), [threshold]), count
