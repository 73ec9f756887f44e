"""Decision logs, written by the service's own writer."""

import functools
from datetime import UTC, datetime

import polars as pl
from prometheus_client import CollectorRegistry

import evenscore
from evenscore.core.data.tables import as_table
from evenscore.core.decision_log.files import seal
from evenscore.core.decision_log.journal import Journal, pack
from evenscore.core.decision_log.layout import Layout
from evenscore.core.events import Scored, join_results
from evenscore.service.deployment.outputs.log_writer import LogWriter
from evenscore.service.deployment.outputs.output import OutputMetrics, ScoredBatch

MARCH = 1_772_323_200.0  # The first moment of March 2026.


def moment(month, day=10):
    return datetime(2025, month, day, tzinfo=UTC).timestamp()


@functools.cache
def fitted_bundle():
    """Fit a bundle that has baselines, and approves three quarters of the lending data."""
    columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
    return evenscore.fit(
        evenscore.lending(8000), bias_cut=0.5, approval_rate=0.75, igd="off", **columns
    ).bundle


def writer(folder, *, groups=False, registry=None):
    return LogWriter(folder, OutputMetrics("log", registry or CollectorRegistry()), groups=groups)


def decided(bundle, frame, time=MARCH, mode="live"):
    """Score a frame as one request, with its columns ``id`` and ``sex`` if it has them."""
    rows = as_table(frame).encode(bundle.manifest.schema.features)
    ids = frame["id"].to_list() if "id" in frame else None
    groups = {"sex": frame["sex"].to_list()} if "sex" in frame else None
    return ScoredBatch(bundle, Scored(time, rows, bundle.scorer.score(rows, groups), ids, groups), mode)


def write_log(folder, *batches, groups=False):
    opened = writer(folder, groups=groups)
    opened.write(batches)
    opened.close()
    return folder


def with_ids(frame, prefix="a"):
    return frame.with_columns(id=prefix + pl.int_range(len(frame)).cast(pl.String))


def read_log(folder):
    files = sorted(folder.glob("decision_date=*/*.parquet"))
    frames = [pl.read_parquet(file).with_columns(pl.col(pl.Categorical).cast(pl.String)) for file in files]
    return pl.concat(frames, how="diagonal") if frames else pl.DataFrame()


def entry(bundle, frame, time=MARCH):
    """Pack a request for a journal."""
    layout = Layout(bundle=bundle.manifest.id, features=bundle.manifest.schema.features)
    requests = [decided(bundle, frame, time).scored]
    results = {name: one.tobytes() for name, one in join_results(bundle.manifest, requests, "live").items()}
    return layout, pack(layout, requests, results, "live")


def write_files(log, bundle, frames, time=MARCH):
    """Seal each frame into a file of its own, with no thread to merge them."""
    for frame in frames:
        Journal(log).append([entry(bundle, frame, time)])
        seal(log)
    return log
