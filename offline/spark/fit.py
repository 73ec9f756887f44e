"""Fitting on a sample of a Spark DataFrame, and checking the result on all of it."""

from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
from pyspark.sql import Column, DataFrame, functions

from evenscore.core.arrays import Vector
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import read_groups
from evenscore.core.data.tables import Table
from evenscore.core.errors import warn
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.measure.request import BiasRequest
from evenscore.offline.measure.results import BiasReport
from evenscore.offline.spark.audit import Census, audit_frame
from evenscore.offline.spark.frames import collect, column, header, plain_errors

SAMPLE_ROWS = 500_000
_WEIGHT, _STRATUM = "evenscore_weight", "evenscore_stratum"


def draw_sample(
    frame: DataFrame, columns: Columns, *, seed: int, census: Census | None = None, rows: int | None = None
) -> tuple[Table, Columns]:
    """Sample each combination of groups and class, keeping small ones whole, and weight it back to its size.

    Return the sample, and the columns with that weight in the place of the user's own, which it includes.
    """
    with plain_errors():
        census = census or Census.of(frame, columns)
        keys = [_leaning(frame, columns), *map(column, census.values.columns)]
        stratum = functions.xxhash64(functions.to_json(functions.struct(*keys)))
        sizes = {row[0]: row[1] for row in frame.groupBy(stratum).count().collect()}
        most = _cap(np.array(list(sizes.values())), rows or SAMPLE_ROWS)
        fractions = {key: min(1.0, most / size) for key, size in sizes.items()}
        sample = collect(frame.withColumn(_STRATUM, stratum).sampleBy(_STRATUM, fractions, seed))

    drawn = sample.frame.select(pl.len().over(_STRATUM)).to_series()
    weights = (sample.frame[_STRATUM].replace_strict(sizes) / drawn).to_numpy()
    own = [sample.find(columns.groups.weight)] if columns.groups.weight else []
    if own:
        weights = weights * read_groups(sample, columns.groups).sample_weights
    weighted = sample.frame.drop(_STRATUM).with_columns(pl.Series(_WEIGHT, weights / np.nanmean(weights)))
    groups = replace(columns.groups, weight=_WEIGHT)
    return replace(sample, frame=weighted.drop(own)), msgspec.structs.replace(columns, groups=groups)


def check_on_all_rows(bundle: Bundle, after: BiasReport, frame: DataFrame, columns: Columns) -> AuditFacts:
    """Audit the chosen bundle on the whole frame, and warn if the sample's held-out rows flattered it."""
    with plain_errors():
        census = Census.of(frame, columns).of_people(frame, after.id_column)
    request = BiasRequest(
        favorable=columns.favorable,
        threshold=bundle.manifest.threshold,
        original_threshold=bundle.manifest.original_threshold,
    )
    found, _ = audit_frame(frame, census, request, bundle)
    held_out = {(item.attribute, item.group): item for item in after.measured}
    for item in found.bias.measured:
        if (expected := held_out.get((item.attribute, item.group))) and item.low > expected.high:
            warn(
                f"On all rows, W1 for {item.group!r} is {item.w1:.4f}, above the {expected.w1:.4f} of the "
                "sample's held-out rows. Quote the figure for all rows, or fit again with a stricter target."
            )
    return found


def _leaning(frame: DataFrame, columns: Columns) -> Column:
    """Stand in for a group column where there are probabilities: which groups is a row probably in?"""
    names = map(header(frame).find, columns.groups.probability_columns)
    return functions.array(*(column(name) > 0.5 for name in names)).cast("string")


def _cap(sizes: Vector, total: int) -> float:
    """Return the most rows to take from one stratum, so that together they give the total."""
    sizes = np.sort(sizes)
    caps = (total - (np.cumsum(sizes) - sizes)) / np.arange(len(sizes), 0, -1)
    return float(caps.max())
