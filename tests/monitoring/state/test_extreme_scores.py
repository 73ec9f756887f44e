"""A regressor can score beyond anything that its bundle saw, and those rows matter most."""

import subprocess

import msgspec
import numpy as np
import pytest
import yaml
from scipy.stats import wasserstein_distance

from support import needs
from support.monitoring import InProcess, watched_bundle


def regressor():
    manifest, change = watched_bundle().manifest, msgspec.structs.replace
    model, reference = (
        change(manifest.model, link="identity"),
        change(manifest.reference, score_range=(0, 100)),
    )
    return change(manifest, model=model, reference=reference)


def traffic(extreme):
    random = np.random.default_rng(0)
    men, women = random.normal(52, 10, 1000), random.normal(50, 10, 1000)
    men[:40] = extreme * random.uniform(1, 2, 40)
    women[:10] = extreme * random.uniform(0.5, 3, 10)
    pairs = zip([*men, *women], ["male"] * 1000 + ["female"] * 1000, strict=True)
    return [{"score": score, "group": sex} for score, sex in pairs], wasserstein_distance(men, women)


@pytest.mark.parametrize("extreme", [40, 101, -3000, 1e7])
def test_every_score_counts_at_its_own_value(extreme):
    events, w1 = traffic(extreme)
    metrics = InProcess(regressor()).send(events).scrape()
    assert (metrics.counted(), metrics.rejected()) == (2000, {})
    assert metrics("bias_w1") == pytest.approx(w1, rel=0.02)


def test_even_an_absurd_score_counts_and_keeps_its_mean():
    events, _ = traffic(1e40)
    men, women = np.reshape([event["score"] for event in events], (2, -1))
    metrics = InProcess(regressor()).send(events).scrape()
    assert metrics("bias_negative") - metrics("bias_positive") == pytest.approx(men.mean() - women.mean())


def test_replicas_merge_the_extreme_scores_too(tmp_path):
    events, w1 = traffic(1e5)
    series = [
        {"series": f"{one.name}{{{labels}}}", "values": f"{one.value!r}x3"}
        for instance in range(2)
        for one in InProcess(regressor()).send(events[instance::2]).scrape(fleet=True).samples
        if "fleet" in one.name or one.name == "evenscore_group_rows"
        for labels in [",".join(f'{k}="{v}"' for k, v in (one.labels | {"instance": instance}).items())]
    ]
    close = {"expr": f"count(abs(job:evenscore_bias_w1:value / {w1} - 1) < 0.05)", "eval_time": "3m"}
    case = {
        "input_series": series,
        "promql_expr_test": [close | {"exp_samples": [{"labels": "{}", "value": 1}]}],
    }
    rules = str(needs.ROOT / "monitoring" / "outputs" / "rules.yaml")
    (path := tmp_path / "case.yaml").write_text(
        yaml.dump({"rule_files": [rules], "tests": [case | {"interval": "1m"}]})
    )
    checked = subprocess.run(
        [needs.program("promtool"), "test", "rules", path], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
