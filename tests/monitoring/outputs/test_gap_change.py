"""Why a gap moved: the figures, the words, and the rules that merge them across replicas."""

import json
import re
import subprocess
import time

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from evenscore.core.data.tables import as_table
from evenscore.monitoring.outputs.status import StatusPage
from evenscore.offline.inputs.synthetic import lending
from support import needs
from support.monitoring import InProcess, batches, scored, watched_bundle, with_limit

FEMALE = pl.col("sex") == "female"


def changed(column, value, who=FEMALE, rows=6000):
    return lending(rows, seed=3).with_columns(
        pl.when(who).then(value).otherwise(pl.col(column)).alias(column)
    )


def watch(frame, bundle=None):
    bundle = bundle or watched_bundle()
    return InProcess(bundle.manifest).send(batches(scored(frame), bundle=bundle))


def parts(monitor):
    return {one.labels["driver"]: one.value for one in monitor.scrape().all("gap_change", group="female")}


def page(monitor):
    return StatusPage(monitor.monitor).html(time.time())


def test_the_parts_are_the_formulas_and_add_up_to_the_change_in_the_mean_gap():
    def gap(frame, values):
        female = (frame["sex"] == "female").to_numpy()
        return values[female].mean() - values[~female].mean()

    def effects(frame):
        values = as_table(frame).encode(watched_bundle().model.features).values
        return np.take(income.dependence, income.bins(values[:, 0]))

    income = watched_bundle().manifest.reference.drivers[0]
    then, now = lending(6000, seed=9), changed("income", pl.col("income") * 0.5)

    found = parts(watch(now))

    assert found["income"] == pytest.approx(gap(now, effects(now)) - gap(then, effects(then)))
    total = gap(now, scored(now).scores.score) - gap(then, scored(then).scores.score)
    assert sum(found.values()) == pytest.approx(total)
    assert max(found, key=found.get) == "income"


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (changed("income", pl.col("income") * 0.4), "widened .* income .* its values fell for female"),
        (changed("debt_to_income", pl.col("debt_to_income") / 2, ~FEMALE), "widened .* fell for male"),
        (changed("income", pl.col("income") * 1.2, rows=20_000), "narrowed .* rose for female"),
        (changed("debt_to_income", pl.col("debt_to_income") / 9), "widened .* debt_to_income"),  # Reversed.
        (changed("debt_to_income", None, ~FEMALE), "more of its values are missing for male"),
        (changed("late_payments", pl.col("late_payments") + 1, True), "no driver stands out from noise"),
        (lending(6000, seed=3), "no driver stands out from noise"),
    ],
)
def test_the_status_page_says_what_moved_and_for_whom(frame, words):
    assert re.search(f"The gap for female .*{words}", page(watch(frame)))


def test_a_group_below_the_minimum_size_has_no_figure():
    frame = lending(2000, seed=3)
    metrics = watch(pl.concat([frame.filter(~FEMALE), frame.filter(FEMALE).head(29)])).scrape(fleet=True)

    assert metrics.all("gap_change") == metrics.all("fleet_shift", group="female") == []


def test_a_bundle_without_the_groups_baselines_says_why_it_names_no_cause():
    stored = replace(watched_bundle().manifest.reference, groups=())
    monitor = watch(lending(2000, shift=1), with_limit(0.05, reference=stored))

    assert parts(monitor) == {}
    assert "fitted before 0.3.0" in page(monitor)


def test_replicas_with_unlike_traffic_merge_to_one_monitors_figures_and_words(tmp_path):
    bundle, cases = with_limit(0.0), []
    for frame in (lending(4000, seed=3, shift=1), changed("debt_to_income", pl.col("debt_to_income") * 0.8)):
        first = (pl.col("loan_amount") > 12_000) | (FEMALE & (pl.col("income") > 35_000))
        whole = watch(frame, bundle)
        cases.append(_case(whole, [whole]))
        cases.append(_case(whole, [watch(frame.filter(side), bundle) for side in (first, ~first)]))
    calm = watch(lending(30_000, seed=3), bundle)
    cases.append(_case(calm, [calm]))
    rules = needs.ROOT / "monitoring" / "outputs" / "rules.yaml"
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(rules)], "tests": cases}))

    command = [needs.program("promtool"), "test", "rules", tmp_path / "cases.json"]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


def _case(whole, replicas):
    """Expect of the replicas' scrapes what the monitor of all their rows has."""
    series = []
    for instance, replica in enumerate(replicas):
        for one in replica.scrape(fleet=len(replicas) > 1).samples:
            labels = ",".join(f'{name}="{value}"' for name, value in one.labels.items())
            name = f'{one.name}{{job="j",instance="{instance}",{labels}}}'
            series.append({"series": name, "values": f"{one.value:.15f}x6"})
    (figures,) = whole.monitor.snapshot(time.time()).windows
    (compared,) = figures.comparisons
    checks = [("value", name, value, 1e-9) for name, value in parts(whole).items()]
    checks += [("error", part.driver, part.error, part.error / 10) for part in compared.gap.parts]
    close = [
        f'count(abs(job:evenscore_gap_change:{kind}{{driver="{name}"}} - {value}) <= {room})'
        for kind, name, value, room in checks
    ]
    own = {"job": "j", "bundle": figures.bundle, "window": "1h", "attribute": "sex", "group": "female"}
    summary = f"W1 bias for sex female is {compared.w1:.3f} over the last 1h, which is over its limit."
    alert = {
        "exp_labels": own | {"severity": "critical"},
        "exp_annotations": {
            "summary": f"{summary} {compared.gap.sentence('female')}",
            "runbook_url": "docs/runbook.md#evenscorebiasoverlimit",
        },
    }
    return {
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": [
            {"expr": one, "eval_time": "6m", "exp_samples": [{"labels": "{}", "value": 1}]} for one in close
        ],
        "alert_rule_test": [
            {"alertname": "EvenscoreBiasOverLimit", "eval_time": "6m", "exp_alerts": [alert]}
        ],
    }
