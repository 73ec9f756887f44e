"""The whole path on real data: fit, bundle, serve, Kafka, monitor, Prometheus."""

import json

import httpx
import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance

from evenscore import Bundle
from evenscore.offline.inputs.synthetic import lending
from support import needs, user_models
from support.processes import cli, eventually
from support.prometheus import prometheus
from support.serving import served


def test_adult_from_fit_to_prometheus(broker, tmp_path):
    data, bundle = needs.data_set("adult"), tmp_path / "bundle"
    options = "--label income --positive >50K --favorable high --group sex --reference Male"
    cli("fit", data, *options.split(), "--drop", "race,fnlwgt", "--bias-cut", 0.5, "--out", bundle)
    assert Bundle.load(bundle).model.kernel is not None
    cli("score", bundle, data, "--out", tmp_path / "scores.parquet")
    held_out = json.loads((bundle / "split.json").read_text())["held_out"]
    people, expected = pl.read_csv(data)[held_out], pl.read_parquet(tmp_path / "scores.parquet")[held_out]

    with (
        served(bundle, "--events", broker.topic(3), "--monitor") as server,
        prometheus(tmp_path, {"evenscore-monitor": [server.monitor_url]}) as scraper,
    ):
        scores = []
        for part in people.iter_slices(500):
            request = {"rows": part.drop("sex", "race", "income").to_dicts(), "groups": part["sex"].to_list()}
            scores += httpx.post(f"{server.url}/v1/score", json=request, timeout=60).json()["scores"]
        eventually(lambda: scraper.value('sum(evenscore_window_rows{window="1h"})') == len(people))
        reported = scraper.value('evenscore_bias_w1{group="Female", window="1h"}')

    def w1(values):
        return wasserstein_distance(*(np.asarray(values)[people["sex"] == sex] for sex in ("Male", "Female")))

    assert scores == expected["score"].to_list()
    assert w1(scores) / w1(expected["original_score"]) == pytest.approx(0.5, abs=0.07)
    assert reported == pytest.approx(w1(scores), abs=0.0005)


@pytest.mark.parametrize("kind", user_models.KINDS)
def test_each_kind_of_model_gives_the_same_scores_over_http_from_a_fresh_process(kind, tmp_path):
    model, people, bundle = kind(tmp_path), lending(3000, seed=3), tmp_path / "bundle"
    people.write_parquet(data := tmp_path / "people.parquet")
    options = "--label default --positive 1 --favorable low --group sex --reference male"
    target = "--bias-cut", "0.1"  # With no target, the forest's slight bias is left as noise.
    cli("fit", data, "--model", model.path, *options.split(), *target, "--out", bundle)
    cli("score", bundle, data, "--out", tmp_path / "scores.parquet", *model.flags)
    expected = pl.read_parquet(tmp_path / "scores.parquet")[:200]

    with served(bundle, *model.flags) as server:
        rows = people.drop("sex", "default")[:200].to_dicts()
        answer = httpx.post(f"{server.url}/v1/score", json={"rows": rows}, timeout=60).json()
    assert answer["scores"] == pytest.approx(expected["score"].to_list(), abs=1e-12)
    assert answer["original_scores"] == pytest.approx(
        model.predict(people[:200].to_pandas()), abs=model.tolerance
    )
    assert answer["scores"] != answer["original_scores"]
