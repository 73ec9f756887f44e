import functools
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from scipy.special import expit

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.errors import UpstreamError
from evenscore.service.protocols.binding import Binder
from support.processes import cli, eventually, free_port
from support.serving import in_process, metric, served, shown, variant
from support.upstreams import json_server


@pytest.fixture
def upstream(bundle, monkeypatch):
    """The unmitigated model behind a plain JSON route, with faults that a test can switch on."""
    monkeypatch.setenv("EVENSCORE_UPSTREAM_RETRIES", "0")
    monkeypatch.setenv("EVENSCORE_UPSTREAM_TIMEOUT", "60")
    upstream = SimpleNamespace(link=expit, status=200, pause=lambda: None)

    def answer(request, _):
        margins = bundle.model.margins(Binder(bundle.model.features).records(request["rows"]).values)
        upstream.pause()
        return upstream.status, {"scores": upstream.link(margins).tolist()}

    with json_server(answer) as upstream.url:
        yield upstream


@pytest.fixture
def sidecar(bundle_path, upstream):
    return lambda **settings: in_process(Bundle.load(bundle_path, upstream=upstream.url), **settings)


def retrained(margins):
    return expit(margins + 0.1)


def test_twenty_slow_calls_overlap_and_each_gets_its_own_rows(sidecar, upstream, rows, expected):
    together = threading.Barrier(20)
    with sidecar() as client, ThreadPoolExecutor(20) as pool:
        upstream.pause = lambda: (together.wait(60), time.sleep(0.2))
        answers = pool.map(
            lambda at: client.post("/v1/score", json={"rows": rows[at : at + 2]}), range(0, 40, 2)
        )
        scores = [score for answer in answers for score in answer.json()["scores"]]
    assert scores == pytest.approx(expected.score.tolist(), abs=1e-9)


def test_an_upstream_failure_is_502_and_no_score(sidecar, upstream, rows):
    with sidecar() as client:
        upstream.status = 500
        response = client.post("/v1/score", json={"rows": rows})
    assert (response.status_code, list(response.json())) == (502, ["error"])


def test_an_absent_upstream_is_named_by_its_flag(bundle_path, rows, monkeypatch):
    monkeypatch.setenv("EVENSCORE_UPSTREAM_RETRIES", "0")
    with in_process(Bundle.load(bundle_path, upstream=f"http://127.0.0.1:{free_port()}/")) as client:
        answers = client.get("/readyz"), client.post("/v1/score", json={"rows": rows})
    assert all("--upstream" in answer.json()["error"] for answer in answers)


def test_an_upstream_that_hangs_is_504(sidecar, upstream, rows, monkeypatch):
    monkeypatch.setenv("EVENSCORE_UPSTREAM_TIMEOUT", "0.5")
    released = threading.Event()
    with sidecar() as client:
        eventually(lambda: client.get("/readyz").is_success)
        upstream.pause = lambda: released.wait(60)
        response = client.post("/invocations", json={"dataframe_records": rows})
        released.set()
    assert response.status_code == 504


def test_a_changed_model_stops_the_start_up(sidecar, upstream, bundle_path):
    upstream.link = retrained
    with pytest.raises(UpstreamError, match="has changed"), sidecar():
        pass
    result = cli(
        "serve", bundle_path, "--port", free_port(), "--upstream", upstream.url, "--workers", 2, status=2
    )
    assert "has changed" in result.output


def test_a_model_that_changes_later_stops_scoring_until_it_is_restored(sidecar, upstream, rows):
    with sidecar(canary_seconds=0.05) as client:
        upstream.link = retrained
        eventually(lambda: metric(client.get("/metrics").text, "evenscore_upstream_changed") == 1)
        response = client.post("/v1/score", json={"rows": rows})
        assert (response.status_code, client.get("/readyz").status_code) == (502, 503)
        assert "has changed" in response.json()["error"]

        upstream.link = expit
        eventually(lambda: client.post("/v1/score", json={"rows": rows}).is_success)


def test_an_absurd_answer_does_not_end_the_watch(sidecar, upstream, rows):
    with sidecar(canary_seconds=0.05) as client:
        upstream.link = lambda margins: np.full(len(margins), 10**400, dtype=object)
        eventually(lambda: shown(client, "upstream_up") == 0)
        upstream.link = retrained
        eventually(lambda: shown(client, "upstream_changed") == 1)
        assert client.post("/v1/score", json={"rows": rows}).status_code == 502


def test_a_reload_waits_for_the_upstream_that_the_new_bundle_was_fitted_to(
    bundle, bundle_path, upstream, rows, tmp_path, monkeypatch
):
    monkeypatch.setattr("evenscore.service.deployment.slot._RETRY_SECONDS", 0.0)
    live, old = shutil.copytree(bundle_path, tmp_path / "live"), bundle.manifest
    canaries = tuple(retrained(bundle.model.margins(old.background_values)).tolist())
    new = variant(bundle, canaries=canaries, model_hash="retrained")
    with in_process(None, bundle=str(live), upstream=upstream.url) as client:
        new.save(live)
        assert not client.app.deployment.reload()
        assert client.post("/v1/score", json={"rows": rows}).json()["bundle"] == old.id

        upstream.link = retrained
        eventually(lambda: shown(client, "service_info", bundle=new.manifest.id))
        assert client.post("/v1/score", json={"rows": rows}).json()["bundle"] == new.manifest.id
        assert (shown(client, "reload_failed"), shown(client, "reloads_total", outcome="failed")) == (0, 1)


def test_a_sidecar_that_starts_before_its_model_waits_unready(sidecar, upstream, rows):
    upstream.status = 503
    with sidecar(canary_seconds=0.05) as client:
        assert [client.get(path).status_code for path in ("/livez", "/readyz", "/v2/health/ready")] == [
            200,
            503,
            503,
        ]
        assert client.post("/v1/score", json={"rows": rows}).status_code == 502

        upstream.status = 200
        eventually(lambda: metric(client.get("/metrics").text, "evenscore_upstream_up") == 1)
        assert client.get("/readyz").is_success


def test_an_upstream_that_answers_only_0_and_1_is_said_to_return_labels(sidecar, upstream, rows):
    upstream.link = lambda margins: (margins > 0).astype(int)
    with sidecar() as client:
        response = client.post("/v1/score", json={"rows": rows})
    assert response.status_code == 502
    assert "labels" in response.json()["error"]


def test_sigterm_ends_the_service_though_the_upstream_hangs_and_the_broker_is_down(
    bundle_path, upstream, rows
):
    entered, released = threading.Event(), threading.Event()
    flags = ["--upstream", upstream.url, "--events", f"kafka://127.0.0.1:{free_port()}/scores"]
    with served(bundle_path, *flags) as server, ThreadPoolExecutor() as pool:
        score = functools.partial(httpx.post, f"{server.url}/v1/score", json={"rows": rows}, timeout=60)
        assert score().status_code == 200
        upstream.pause = lambda: (entered.set(), released.wait(60))
        stuck = pool.submit(score)
        entered.wait(60)
        server.process.terminate()
        status = server.process.wait(40)
        released.set()
        assert (status, stuck.result().status_code) == (0, 503)
        assert "Traceback" not in server.log
