"""Stored bundles are served with the released answers, events, pages and metrics."""

import base64
import json
import os
from contextlib import contextmanager

import httpx
import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

import evenscore
from released import stored
from support.processes import EVENSCORE, eventually, free_port, running

pytestmark = pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")

RELEASED = stored.read_json("interface")


@contextmanager
def serving(folder, *options):
    """Run ``evenscore serve``, and give a client once it is ready."""
    port = free_port()
    command = [*EVENSCORE, "serve", folder, "--port", port, "--quiet", *options]
    environment = os.environ | {"BENTOML_HOME": str(folder.parent / f"bentoml-{port}")}
    with (
        running(command, env=environment) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        eventually(lambda: process.poll() is not None or client.get("/readyz").is_success)
        assert process.poll() is None, f"evenscore serve ended with status {process.returncode}"
        yield client


def score_request(rows, prefix="applicant"):
    return {
        "rows": rows.to_dicts(),
        "ids": [f"{prefix}-{number}" for number in range(len(rows))],
        "groups": rows["sex"].to_list(),
    }


def inference_request(rows):
    columns = {**rows.drop("default").to_dict(), "groups": rows["sex"]}
    columns["ids"] = pl.Series([f"inference-{number}" for number in range(len(rows))])
    inputs = [
        {
            "name": name,
            "shape": [len(rows)],
            "datatype": "BYTES" if column.dtype == pl.String else "FP64",
            "data": column.to_list(),
        }
        for name, column in columns.items()
    ]
    return {"id": "request-1", "inputs": inputs}


def mlflow_requests(rows):
    return {
        "dataframe_split": {"columns": rows.columns, "data": rows.rows()},
        "dataframe_records": rows.to_dicts(),
        "instances": rows.to_dicts(),
        "inputs": rows.to_dict(as_series=False),
    }


def publish_holdout(client, events):
    """Have the service score the holdout rows, and give the batches that it has published by then."""
    rows = stored.holdout()
    client.post("/v1/score", json=score_request(rows, "holdout")).raise_for_status()
    last = f'"holdout-{len(rows) - 1}"'
    text = eventually(lambda: last in (text := events.read_text()) and text.endswith("\n") and text)
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def served(bundles, upstream):
    """Serve a bundle that publishes events, one in front of a model server, and one in shadow mode."""
    events = bundles["lightgbm"].with_name("events.jsonl")
    with (
        serving(bundles["lightgbm"], "--events", f"file:{events}") as live,
        serving(bundles["endpoint"], "--upstream", upstream) as sidecar,
        serving(bundles["pipeline"], "--shadow") as shadow,
    ):
        batches = publish_holdout(live, events)
        yield {"lightgbm": live, "endpoint": sidecar, "shadow": shadow, "events": events, "batches": batches}


def missing_series(released, text):
    """A series may gain labels, since a query that names the released ones still selects it."""
    now = [
        (f"{family.type} {sample.name}", {"", *sample.labels})
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]
    wanted = [series.removesuffix("}").split("{") for series in released]
    return [
        name
        for name, labels in wanted
        if not any(name == own and set(labels.split(",")) <= has for own, has in now)
    ]


@pytest.mark.parametrize("name", ["lightgbm", "endpoint"])
def test_a_stored_bundle_serves_the_same_answers(served, name):
    released = stored.read_json(name)
    scored = released["scored"]
    answer = served[name].post("/v1/score", json=score_request(stored.applicants())).json()
    expected = {
        "bundle": released["id"],
        "scores": scored["score"],
        "original_scores": scored["original_score"],
        "decisions": scored["decision"],
        "decisions_before": scored["decision_before"],
        "flagged": scored["flagged"],
    }
    assert not stored.differences(expected, answer, name)


def test_shadow_mode_serves_a_stored_bundles_original_scores(served):
    released = stored.read_json("pipeline")
    answer = served["shadow"].post("/v1/score", json=score_request(stored.applicants())).json()
    expected = {"bundle": released["id"], "shadow": True, "scores": released["scored"]["original_score"]}
    assert not stored.differences(expected, answer, "pipeline")


def test_open_inference_clients_get_the_same_outputs(served):
    request = inference_request(stored.applicants())
    outputs = served["lightgbm"].post("/v2/models/credit/infer", json=request).json()["outputs"]
    now = {output["name"]: output["data"] for output in outputs}
    assert not stored.differences(stored.read_json("lightgbm")["scored"], now, "lightgbm")


@pytest.mark.parametrize("form", ["dataframe_split", "dataframe_records", "instances", "inputs"])
def test_mlflow_clients_get_the_same_predictions(served, form):
    request = {form: mlflow_requests(stored.applicants())[form]}
    answer = served["lightgbm"].post("/invocations", json=request).json()
    expected = {"predictions": stored.read_json("lightgbm")["scored"]["score"]}
    assert not stored.differences(expected, answer, "lightgbm")


def test_events_pack_the_served_scores_in_format_1(bundles, served):
    batches = served["batches"]
    assert set(RELEASED["event_keys"]) <= set(batches[0])
    packed = b"".join(base64.b64decode(batch["scores"]) for batch in batches)
    expected = stored.scored(bundles["lightgbm"], stored.holdout())["score"]
    assert np.frombuffer(packed, "<f8").tolist() == pytest.approx(expected)
    assert {(batch["evenscore"], batch["bundle"]) for batch in batches} == {
        (1, stored.read_json("lightgbm")["id"])
    }


def test_the_service_has_the_released_pages_and_metrics(served):
    assert [path for path in RELEASED["pages"] if not served["lightgbm"].get(path).is_success] == []
    text = "".join(served[name].get("/metrics").text for name in ("lightgbm", "endpoint"))
    assert missing_series(RELEASED["service_metrics"], text) == []


def test_the_monitor_has_the_released_metrics(bundles, served, tmp_path):
    labels, outcomes = tmp_path / "labels.jsonl", enumerate(stored.holdout()["default"])
    labels.write_text("".join(json.dumps({"id": f"holdout-{n}", "label": y}) + "\n" for n, y in outcomes))
    sources = {"events": f"file:{served['events']}", "label_events": f"file:{labels}"}
    with (
        evenscore.monitor(bundles["lightgbm"], **sources, port=0) as monitor,
        httpx.Client(base_url=monitor.url, trust_env=False) as client,
    ):
        text = eventually(lambda: "outcome_auc{" in (text := client.get("/metrics").text) and text, 20)
    assert missing_series(RELEASED["monitor_metrics"], text) == []
