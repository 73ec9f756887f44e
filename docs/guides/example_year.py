"""Write a made-up year for the guide to a quarterly report: a decision log, and the files that came later."""

from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from prometheus_client import CollectorRegistry

import evenscore
from evenscore.core.data.tables import as_table
from evenscore.core.events import Scored
from evenscore.service.deployment.outputs.log_writer import LogWriter
from evenscore.service.deployment.outputs.output import OutputMetrics, ScoredBatch

MONTHLY = 4000

columns = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
spring, autumn = (
    evenscore.fit(evenscore.lending(12_000), bias_cut=cut, approval_rate=0.75, igd="off", **columns).bundle
    for cut in (0.3, 0.7)
)
people = evenscore.lending(12 * MONTHLY, seed=2025).with_columns(
    id=pl.format("A{}", pl.int_range(12 * MONTHLY)), month=pl.int_range(12 * MONTHLY) // MONTHLY + 1
)
slump = pl.when((pl.col("sex") == "female") & (pl.col("month") >= 10)).then(1.7).otherwise(1)
people = people.with_columns(pl.col("income") / slump, pl.col("debt_to_income") * slump)

# This is the writer that `evenscore serve --log` uses, given the dates of a past year.
log, approved = LogWriter(Path("decisions"), OutputMetrics("log", CollectorRegistry()), groups=False), []
for (month,), rows in people.group_by("month", maintain_order=True):
    bundle = spring if month <= 6 else autumn
    encoded = as_table(rows).encode(bundle.manifest.schema.features)
    scores, time = bundle.scorer.score(encoded), datetime(2025, month, 14, 11, tzinfo=UTC).timestamp()
    log.write([ScoredBatch(bundle, Scored(time, encoded, scores, rows["id"].to_list()))])
    approved.append(rows.filter(scores.decision))
log.close()

people.select("id", "sex").sample(fraction=0.95, seed=0).write_csv("groups.csv")
matured = (pl.col("month") <= 9) | pl.col("id").str.ends_with("0")
pl.concat(approved).filter(matured).select("id", "default").write_csv("outcomes.csv")
