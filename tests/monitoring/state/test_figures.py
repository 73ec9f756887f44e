import math
import subprocess

import numpy as np
import polars as pl
import pytest
from scipy.stats import rankdata, wasserstein_distance

from evenscore.core.metrics.figures import FIGURES, Figure
from evenscore.offline.inputs.synthetic import lending
from support import needs
from support.monitoring import InProcess, batches, plain_events, scored, watched_bundle

LIVE = lending(4000, seed=3)


def scrape(frame, **options):
    return InProcess(watched_bundle().manifest).send(batches(scored(frame))).scrape(**options)


def by_driver(metrics, name):
    return {sample.labels["driver"]: sample.value for sample in metrics.all(name)}


def test_bias_and_rates_match_the_rows_own():
    metrics, scores = scrape(LIVE), scored(LIVE).scores
    female = (LIVE["sex"] == "female").to_numpy()

    for prefix, values in (("bias", scores.score), ("original_bias", scores.original_score)):
        assert metrics(f"{prefix}_w1") == pytest.approx(
            wasserstein_distance(values[female], values[~female]), abs=1e-5
        )
        # A low score is favourable, so the net bias is by how much women's mean is the higher.
        assert metrics(f"{prefix}_positive") - metrics(f"{prefix}_negative") == pytest.approx(
            values[female].mean() - values[~female].mean()
        )
    ranks = rankdata(scores.score) / len(LIVE)
    assert metrics("rank_bias_w1") == pytest.approx(
        wasserstein_distance(ranks[female], ranks[~female]), abs=1e-3
    )
    for name, approved in (("disparate_impact_ratio", scores.decision), ("rank_impact_ratio", ranks <= 0.5)):
        assert metrics(name) == pytest.approx(approved[female].mean() / approved[~female].mean(), abs=2e-3)
    (baseline,) = watched_bundle().manifest.reference.baselines
    assert (metrics("bias_w1_baseline"), metrics("bias_w1_limit")) == (baseline.w1, baseline.limit)
    assert metrics("bias_w1_lower") < metrics("bias_w1") < metrics("bias_w1_upper")


def test_equal_groups_have_a_w1_but_a_lower_bound_of_zero():
    metrics = InProcess().send(plain_events(1000, gap=0)).scrape()
    assert metrics("bias_w1") > metrics("bias_w1_lower") == 0


def test_unchanged_traffic_shows_no_drift():
    metrics = scrape(LIVE)
    assert max(metrics("score_drift_psi"), *by_driver(metrics, "driver_drift_psi").values()) < 0.05
    assert metrics("bias_w1_lower") < metrics("bias_w1_limit")


def test_a_shift_crosses_the_limit_and_the_drivers_that_moved_are_named():
    metrics = scrape(lending(4000, seed=3, shift=1))

    assert metrics("bias_w1_lower") > metrics("bias_w1_limit")
    baselines = by_driver(metrics, "driver_bias_w1_baseline")
    risen = {
        name for name, value in by_driver(metrics, "driver_bias_w1").items() if value > baselines[name] + 0.01
    }
    assert risen == {"debt_to_income", "card_utilization"}


@pytest.mark.parametrize("share", [0.4, 1.0])
def test_missing_values_are_drift_and_leave_other_drivers_alone(share):
    kept = pl.int_range(pl.len()) >= share * len(LIVE)
    metrics = scrape(LIVE.with_columns(pl.when(kept).then("income")))

    drift, unchanged = by_driver(metrics, "driver_drift_psi"), by_driver(scrape(LIVE), "driver_drift_psi")
    assert metrics("driver_missing_ratio", driver="income") == share
    assert drift.pop("income") > 1
    assert drift.items() < unchanged.items()
    assert all(math.isfinite(sample.value) for sample in metrics.samples)


def test_a_new_category_is_finite_drift_and_counts_as_unseen():
    metrics = scrape(LIVE.with_columns(pl.col("occupation").replace("retail", "pilot")))

    assert 1 < metrics("driver_drift_psi", driver="occupation") < 10
    assert metrics("driver_unseen_ratio", driver="occupation") == np.mean(
        (LIVE["occupation"] == "retail").to_numpy()
    )


def test_another_bundle_keeps_the_limit_but_has_no_baseline_or_drift():
    messages = [
        message.replace(watched_bundle().manifest.id.encode(), b"newer") for message in batches(scored(LIVE))
    ]
    metrics = InProcess(watched_bundle().manifest).send(messages).scrape()

    assert metrics("bias_w1_limit", bundle="newer") == scrape(LIVE)("bias_w1_limit")
    assert not [sample for sample in metrics.samples if "drift" in sample.name or "baseline" in sample.name]


def test_metric_names_pass_promtool():
    monitor = InProcess(watched_bundle().manifest).send(batches(scored(LIVE, ids=range(len(LIVE)))))
    monitor.send([{"id": row, "label": label} for row, label in enumerate(LIVE["default"])], "labels")
    text = monitor.scrape(fleet=True).text

    checked = subprocess.run(
        [needs.program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
    )

    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_figure_that_is_added_to_the_table_is_exported(monkeypatch):
    def mean_gap(reference, group, _):
        return (reference.scores / reference.weight - group.scores / group.weight) @ group.support

    monkeypatch.setitem(FIGURES, "mean_gap", Figure("Gap between the means", mean_gap))
    events = [{"score": score, "group": group} for score, group in [(0.7, "a"), (0.4, "b")] * 30]
    assert InProcess().send(events).scrape()("mean_gap", group="b") == pytest.approx(0.3)
