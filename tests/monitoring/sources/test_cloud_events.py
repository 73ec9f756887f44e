"""The events are those of KServe's logger, in pkg/logger, and are put on the wire by the CloudEvents SDK."""

import json
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent
from scipy.stats import wasserstein_distance

import evenscore
from support.monitoring import InProcess, Watching, write_lines

RANDOM = np.random.default_rng(0)
SCORES = np.append(RANDOM.beta(3, 3, 50), RANDOM.beta(2, 3, 50))
W1 = pytest.approx(wasserstein_distance(SCORES[:50], SCORES[50:]), abs=1e-4)
GROUPS = [{"id": f"call/{row}", "group": "ab"[row // 50]} for row in range(100)]
BOTH = np.column_stack([1 - SCORES, SCORES])
TENSOR = {"name": "predict_proba", "datatype": "FP64", "shape": [100, 2], "data": BOTH.ravel().tolist()}


def logged(data, kind="response", **attributes):
    common = {
        "id": "call",
        "type": f"org.kubeflow.serving.inference.{kind}",
        "source": "http://localhost:9081/",
        "time": datetime.now(UTC),
        "datacontenttype": "application/json",
        "inferenceservicename": "credit",
        "namespace": "default",
        "component": "predictor",
        "endpoint": "",
    }
    return CloudEvent(common | attributes, data)


def send(monitor, *events, encode=kafka.to_binary_event):
    messages = list(map(encode, events))
    return monitor.send([one.value for one in messages], headers=[[*one.headers.items()] for one in messages])


@pytest.mark.parametrize("encode", [kafka.to_binary_event, kafka.to_structured_event])
@pytest.mark.parametrize(
    "response",
    [
        logged({"predictions": SCORES.tolist()}),
        logged({"predictions": BOTH.tolist()}),
        logged({"id": "call", "model_name": "credit", "outputs": [TENSOR]}, id="another"),
        logged(
            json.dumps({"predictions": BOTH.tolist()}), datacontenttype="application/x-www-form-urlencoded"
        ),
    ],
    ids=["scores", "two classes", "open inference", "sent by curl"],
)
def test_responses_count_and_join_their_groups_and_requests_do_not(response, encode):
    others = logged({"instances": [[1, 2]]}, "request"), logged({"explanations": []}, component="explainer")
    metrics = send(InProcess(), *others, response, encode=encode).send(GROUPS, "groups").scrape()
    assert (metrics.counted(), metrics.rejected()) == (100, {})
    assert metrics("bias_w1", bundle="credit") == W1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"predictions": [1, 0]}, "returns labels, not scores"),
        ({"predictions": [[0.2, 0.3, 0.5]]}, "3 numbers"),
        ({"predictions": [[0.9, 0.3], [0.1, 0.4]]}, "softmax"),
        ({"outputs": [TENSOR | {"name": name} for name in "xy"]}, "--field score=NAME"),
        ({"outputs": 3}, "must have 'predictions' or 'outputs'"),
    ],
)
def test_a_response_without_scores_is_refused_with_its_cause(data, cause, caplog):
    assert send(InProcess(), logged(data)).scrape().rejected() == {"broken": 1}
    assert cause in caplog.text


def test_any_other_cloud_event_wraps_a_plain_one():
    assert send(InProcess(), logged({"score": 0.5, "group": "a"}, type="scored")).scrape()("group_rows") == 1


def test_the_logger_can_post_to_the_monitor_which_keeps_no_features(tmp_path):
    path = tmp_path / "scores.jsonl"
    options = {"events": f"file:{path}", "group_events": write_lines(tmp_path / "groups.jsonl", GROUPS)}
    options |= {"reference": "a", "favorable": "high", "window": "1h", "port": 0}
    events = logged({"instances": [["private"]]}, "request"), logged({"outputs": [TENSOR]}), logged({})
    from_go = {"ce-time": f"{datetime.now(UTC):%FT%T.%f}123Z", "ce-metadata": "{}"}

    with evenscore.monitor(**options, receive=True) as server:
        posted = [
            httpx.post(f"{server.url}/events", headers=one.headers | from_go, content=one.body).status_code
            for one in map(http.to_binary_event, events)
        ]
    assert posted == [200, 200, 400]
    assert "private" not in path.read_text()

    with evenscore.monitor(**options) as restarted:
        metrics = Watching(None, restarted.url).after(100)
        assert httpx.post(f"{restarted.url}/events", content=b"{}").status_code == 404
    assert (metrics("bias_w1"), metrics.rejected()) == (W1, {"broken": 1})
