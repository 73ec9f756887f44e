import gc
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import evenscore
from evenscore.core.errors import InputError
from evenscore.service.http import admission
from evenscore.service.options import ServiceSettings
from support.processes import eventually, free_port
from support.serving import Controlled, in_process, metric


@pytest.mark.parametrize("path", ["/v1/score", "/v1/explain", "/invocations", "/v2/models/m/infer"])
@pytest.mark.parametrize("header", ["", "Bearer wrong", "Basic s3cret", "Bearer é".encode()])
def test_scoring_needs_the_token(bundle, path, header):
    with in_process(bundle, token="s3cret") as client:
        response = client.post(path, headers={"Authorization": header})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_the_token_opens_scoring_and_descriptions_and_probes_need_none(bundle, rows):
    token = {"Authorization": "bearer s3cret"}
    with in_process(bundle, token="s3cret") as client:
        assert client.post("/v1/score", json={"rows": rows}, headers=token).status_code == 200
        for path in ("/docs.json", "/v2/models/m"):
            assert (client.get(path).status_code, client.get(path, headers=token).status_code) == (401, 200)
        assert {client.get(path).status_code for path in ("/livez", "/readyz", "/metrics")} == {200}


def test_requests_past_the_limits_get_413(bundle, rows):
    with in_process(bundle, max_rows=40, max_body_mb=1) as client:
        assert client.post("/v1/score", json={"rows": rows}).status_code == 200
        responses = [
            client.post("/v1/score", json={"rows": [*rows, rows[0]]}),
            client.post("/invocations", json={"dataframe_records": [*rows, rows[0]]}),
            client.post("/v1/score", content=b" " * (2**20 + 1)),
            client.post("/v1/score", content=iter([b" " * 2**20, b" "])),
        ]
    assert [response.status_code for response in responses] == [413] * 4
    assert "41 rows, and the limit is 40" in responses[0].json()["error"]


def test_a_compressed_body_gets_415(client):
    assert client.post("/v1/score", content=b"x", headers={"Content-Encoding": "gzip"}).status_code == 415


def test_overload_gets_503_while_probes_answer_and_then_passes(bundle, rows):
    model, entered, released = Controlled(bundle.model), threading.Event(), threading.Event()
    request = {"rows": rows[:1]}
    with in_process(replace(bundle, model=model), max_concurrency=1) as client, ThreadPoolExecutor() as pool:
        model.answer = lambda values: (entered.set(), released.wait(60), bundle.model.margins(values))[-1]
        held = pool.submit(client.post, "/v1/explain", json=request)
        entered.wait(60)
        refused, ready = client.post("/v1/score", json=request), client.get("/readyz")
        released.set()
        assert (refused.status_code, refused.headers["Retry-After"], ready.status_code) == (503, "1", 200)
        assert held.result().status_code == client.post("/v1/score", json=request).status_code == 200


def test_a_model_that_hangs_gets_504_and_fails_liveness_once_every_thread_is_stuck(bundle, rows, monkeypatch):
    for name, value in {
        "THREADS": {("local", "small"): 1},
        "WORK_SECONDS": 0.1,
        "QUEUE_SECONDS": 0.1,
    }.items():
        monkeypatch.setattr(admission, name, value)
    model, released = Controlled(bundle.model), threading.Event()
    with in_process(replace(bundle, model=model)) as client:
        model.answer = lambda values: (released.wait(60), bundle.model.margins(values))[-1]
        statuses = [client.post("/v1/explain", json={"rows": rows[:1]}).status_code for _ in range(2)]
        assert (statuses, client.get("/livez").status_code) == ([504, 503], 503)
        released.set()
        eventually(lambda: client.get("/livez").is_success)


def test_a_background_loop_that_keeps_failing_fails_liveness(bundle):
    with in_process(bundle) as client:
        supervisor = client.app.deployment.supervisor
        supervisor._backoff_seconds = 0.001
        supervisor.start("doomed", lambda: 1 / 0)
        eventually(lambda: "doomed" in client.get("/livez").text)
        assert client.get("/livez").status_code == 503


@pytest.mark.parametrize("path", ["/v1/score", "/v1/explain", "/invocations"])
def test_a_refused_request_is_freed_without_the_garbage_collector(client, rows, path):
    many = [*rows * 200, rows[0] | {"income": "much"}]
    body = json.dumps({"rows": many, "dataframe_records": many, "note": " " * 2**20})

    def held():
        traces = (
            tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/service/*/*.py")]).traces
        )
        return sum(trace.size for trace in traces if "tests" not in trace.traceback[0].filename)

    gc.disable()
    tracemalloc.start()
    try:
        assert client.post(path, content=body).status_code == 400
        eventually(lambda: held() < 200_000)  # Its thread may end a moment after the answer.
    finally:
        tracemalloc.stop()
        gc.enable()


def test_reasons_come_with_the_users_codes(bundle, rows, tmp_path):
    lines = [
        f"{name},R{number},Too little {name}" for number, name in enumerate(bundle.manifest.schema.names)
    ]
    (tmp_path / "codes.csv").write_text("\n".join(["feature,code,wording", *lines]))
    with in_process(bundle, reason_codes=str(tmp_path / "codes.csv")) as client:
        reasons = sum(client.post("/v1/explain", json={"rows": rows[:3]}).json()["reasons"], [])  # noqa: RUF017
    assert reasons
    assert {"{feature},{code},{wording}".format(**reason) for reason in reasons} <= set(lines)


def test_a_models_own_error_is_neither_logged_nor_repeated(bundle, rows, caplog):
    def complain(values):
        raise ValueError(f"cannot score {values[0, 0]}")

    model = Controlled(bundle.model)
    with in_process(replace(bundle, model=model)) as client:
        model.answer = complain
        response = client.post("/v1/score", json={"rows": [rows[0] | {"income": 987654}]})
    assert response.status_code == 500
    assert "in complain" in caplog.text
    assert "987654" not in caplog.text + response.text


def test_a_score_that_is_not_a_number_is_never_served(bundle, rows):
    model = Controlled(bundle.model)
    with in_process(replace(bundle, model=model)) as client:
        model.answer = lambda values: np.resize([0.0, np.nan], len(values))
        assert "Row 1 gets no finite score" in client.post("/v1/score", json={"rows": rows}).json()["error"]


def test_metrics_count_requests_by_route_and_status_and_never_by_path(bundle, rows):
    with in_process(bundle) as client:
        client.post("/v1/score", json={"rows": rows})
        client.post("/v2/models/stray/infer", json={})
        assert client.get("/stray").json() == {"error": "Not Found"}
        page = client.get("/metrics").text
    assert metric(page, "evenscore_requests_total", route="score", status="200") == 1
    assert metric(page, "evenscore_requests_total", route="infer", status="400") == 1
    assert metric(page, "evenscore_request_duration_seconds_count") == 2
    assert metric(page, "evenscore_rows_scored_total") == 40
    assert metric(page, "evenscore_service_info", bundle=bundle.manifest.id, mode="live") == 1
    assert "stray" not in page


def test_with_no_broker_scoring_goes_on_and_every_lost_event_is_counted(bundle, rows, expected):
    with in_process(bundle, events=f"kafka://127.0.0.1:{free_port()}/scores") as client:
        assert client.get("/readyz").status_code == 200
        assert client.post("/v1/score", json={"rows": rows}).json()["scores"] == expected.score.tolist()
    assert eventually(lambda: metric(client.get("/metrics").text, "evenscore_events_dropped_total")) == 40


@pytest.mark.parametrize("token", ["", " \n"])
def test_a_token_that_is_set_but_empty_stops_the_start(bundle_path, monkeypatch, token):
    with pytest.raises(InputError, match="set but empty"):
        evenscore.serve(bundle_path, token=token)
    monkeypatch.setenv("EVENSCORE_TOKEN", token)
    with pytest.raises(InputError, match="set but empty"):
        evenscore.serve(bundle_path)


def test_while_the_log_is_full_nothing_is_decided_and_only_readiness_fails(bundle, rows, monkeypatch):
    with in_process(bundle) as client:
        monkeypatch.setattr(type(client.app.deployment.outputs), "fault", "The log is full.")
        refused = client.post("/v1/score", json={"rows": rows})
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert [client.get(path).status_code for path in ("/readyz", "/livez")] == [503, 200]
        assert client.post("/v1/explain", json={"rows": rows[:1]}).status_code == 200
        assert metric(client.get("/metrics").text, "evenscore_rows_scored_total") == 0


def test_settings_are_read_from_the_environment(monkeypatch):
    for name, value in {"MORE_BUNDLES": "c, d=e", "SHADOW": "true", "CANARY_SECONDS": "0.5"}.items():
        monkeypatch.setenv(f"EVENSCORE_{name}", value)
    expected = ServiceSettings(more_bundles=("c", "d=e"), shadow=True, canary_seconds=0.5)
    assert ServiceSettings.from_environment() == expected
    monkeypatch.setenv("EVENSCORE_MAX_ROWS", "many")
    with pytest.raises(InputError, match="EVENSCORE_MAX_ROWS"):
        ServiceSettings.from_environment()


def test_a_bad_option_in_python_is_refused_by_name(bundle_path):
    with pytest.raises(InputError, match="`max_rows` is 0"):
        evenscore.serve(bundle_path, max_rows=0)
