"""The service as a program. Each server takes seconds to start, so tests share them where they can."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import bentoml
import httpx
import numpy as np
import psutil
import pytest

from support import needs
from support.processes import eventually
from support.serving import metric, recorded, served, shown, started, variant

TOKEN = "s3cret"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # BentoML's own.


@pytest.fixture(scope="module")
def server(bundle_path, tmp_path_factory):
    """Two workers and a token, in a folder that has a service.py of its own."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "service.py").write_text("raise SystemExit('the wrong service')")
    options = {"variables": {"EVENSCORE_TOKEN": TOKEN}, "cwd": folder, "start_new_session": True}
    with served(bundle_path, "--workers", 2, "--quiet", **options) as server:
        yield server


def test_bentomls_client_scores_and_explains(server, rows, expected):
    with bentoml.SyncHTTPClient(server.url, token=TOKEN) as client:
        assert client.score(rows=rows, ids=list(range(40)))["scores"] == expected.score.tolist()
        assert max(map(len, client.explain(rows=rows, reasons=2)["reasons"])) == 2


def test_the_bentoml_service_can_be_called_in_process(bundle_path, rows, expected, monkeypatch):
    from evenscore.service.app import Evenscore

    monkeypatch.setenv("EVENSCORE_BUNDLE", str(bundle_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    service = Evenscore()
    assert service.score(rows=rows)["scores"] == expected.score.tolist()
    assert len(service.explain(rows=rows[:1])["reasons"]) == 1
    service.drain()


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_needs_only_the_address(server, rows, expected, binary):
    needs.module("tritonclient")
    from tritonclient import http as triton

    headers = {"Authorization": f"Bearer {TOKEN}"}
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("credit")  # noqa: PT018
        inputs = []
        for declared in client.get_model_metadata("credit", headers=headers)["inputs"]:
            name, datatype = declared["name"], declared["datatype"]
            column = np.array([[row[name]] for row in rows], dtype=object if datatype == "BYTES" else float)
            inputs.append(triton.InferInput(name, [40, 1], datatype).set_data_from_numpy(column, binary))
        result = client.infer("credit", inputs, headers=headers)
        with pytest.raises(triton.InferenceServerException, match="no column 'income'"):
            client.infer("credit", inputs[1:], headers=headers)
    np.testing.assert_array_equal(result.as_numpy("score")[:, 0], expected.score)
    np.testing.assert_array_equal(result.as_numpy("decision")[:, 0], expected.decision)


def test_with_two_workers_every_scrape_counts_all_100_requests(server, rows):
    def worker_of(connection):
        port = connection.sock.getsockname()[1]
        children = psutil.Process(server.process.pid).children()
        return next(c.pid for c in children for s in c.net_connections() if s.raddr and s.raddr.port == port)

    def ask(connection, method, path, body=None):
        connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}"})
        return connection.getresponse().read().decode()

    def connect_to_each_worker():
        connections = [http.client.HTTPConnection(server.url.removeprefix("http://")) for _ in range(8)]
        for connection in connections:
            connection.connect()
        by_worker = {
            worker_of(connection): connection
            for connection in connections
            if ask(connection, "GET", "/livez")
        }
        return len(by_worker) == 2 and list(by_worker.values())

    connections = eventually(connect_to_each_worker)
    for connection in connections * 50:
        ask(connection, "POST", "/invocations", json.dumps({"instances": rows[:1]}))
    for connection in connections * 3:
        page = ask(connection, "GET", "/metrics")
        assert metric(page, "evenscore_requests_total", route="invocations") == 100
        assert metric(page, "evenscore_service_info") == 1


JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

public class Client {
    public static void main(String[] words) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(words[0])).header("Authorization", words[1]);
        request.POST(HttpRequest.BodyPublishers.ofString(words[2]));
        var reply = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        System.out.print(reply.body());
    }
}
"""


@pytest.mark.parametrize("client", ["java", "curl"])
def test_clients_that_offer_http2_are_answered(server, rows, expected, tmp_path, client):
    url, token, body = f"{server.url}/v1/score", f"Bearer {TOKEN}", json.dumps({"rows": rows})
    (tmp_path / "Client.java").write_text(JAVA_CLIENT)
    words = {
        "java": [tmp_path / "Client.java", url, token, body],
        "curl": ["-s", "--http2", url, "-H", f"Authorization: {token}", "-d", body],
    }
    answer = subprocess.check_output([needs.program(client), *words[client]])
    assert json.loads(answer)["scores"] == expected.score.tolist()


def test_a_refused_value_stays_out_of_the_log(server, rows):
    request = {"rows": [rows[0] | {"income": "private-value"}], "groups": ["private-group"]}
    response = httpx.post(
        f"{server.url}/v1/score", json=request, headers={"Authorization": f"Bearer {TOKEN}"}
    )
    assert response.status_code == 400
    assert "private" not in server.log


def test_ctrl_c_ends_every_worker_quietly(server):
    """This ends the shared server, so it comes after the other tests of it."""
    children = psutil.Process(server.process.pid).children(recursive=True)
    os.killpg(server.process.pid, signal.SIGINT)
    assert (server.process.wait(60), server.log) == (0, "")
    eventually(lambda: not any(map(is_running, children)))


def is_running(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_sigterm_finishes_the_open_request_drains_its_events_and_ends_the_monitor(
    bundle_path, rows, tmp_path
):
    body = json.dumps({"rows": rows}).encode()
    with served(bundle_path, "--events", f"file:{tmp_path / 'events'}", "--monitor") as server:
        httpx.post(f"{server.url}/v1/score", content=body)
        eventually(
            lambda: (
                metric(httpx.get(f"{server.monitor_url}/metrics").text, "evenscore_monitor_events_total")
                == 40
            )
        )
        (monitor,) = psutil.Process(server.process.pid).children()
        address = ("127.0.0.1", httpx.URL(server.url).port)
        with socket.create_connection(address) as client:
            head = f"POST /v1/score HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
            client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in client.recv(1024)
            server.process.terminate()
            time.sleep(0.3)  # Not needed to pass: it lets the shutdown begin before the body comes.
            client.sendall(body)
            assert b"200 OK" in client.recv(1024)
        assert server.process.wait(60) == 0
    assert sum(len(event["scores"]) for event in recorded(tmp_path / "events")) == 80
    assert not monitor.is_running()


def test_kill_9_leaves_no_worker_or_monitor_and_quiet_quiets_them_all(bundle_path):
    with served(bundle_path, "--workers", 2, "--monitor", "--quiet") as server:
        eventually(lambda: httpx.get(f"{server.monitor_url}/healthz").is_success)
        assert "Monitor" not in server.log
        children = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()
        eventually(lambda: not any(map(is_running, children)))


def test_sighup_switches_every_worker_in_place_and_the_log_is_json(bundle, bundle_path, rows, tmp_path):
    live, new = shutil.copytree(bundle_path, tmp_path / "live"), variant(bundle, threshold=0.3)
    with served(live, "--workers", 2, "--json-logs") as server, httpx.Client(base_url=server.url) as client:
        pids = set(psutil.Process(server.process.pid).children())
        new.save(live)
        eventually(lambda: len(workers_of(server)) == 2)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: shown(client, "reloads_total", outcome="switched") == 2)
        assert client.post("/v1/score", json={"rows": rows}).json()["bundle"] == new.manifest.id
        assert shown(client, "service_info") == shown(client, "service_info", bundle=new.manifest.id) == 1
        assert set(psutil.Process(server.process.pid).children()) == pids

        (live / "manifest.json").unlink()
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: shown(client, "reloads_total", outcome="failed") == 2)
        assert shown(client, "reload_failed") == 1
        entries = [json.loads(line) for line in server.log.splitlines()]
    assert [entry["level"] for entry in entries] == ["info"] * 3 + ["error"] * 2


def workers_of(server):
    """List the workers that have loaded their bundle, by the metrics that they have opened."""
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if any("counter_" in file.path for file in child.open_files())]


GUARDED = """
from starlette.responses import Response

from evenscore.service.app import Evenscore


def needs_key(app):
    async def guarded(scope, receive, send):
        is_open = scope["type"] != "http" or scope["path"] == "/readyz" or b"x-key" in dict(scope["headers"])
        await (app if is_open else Response(status_code=403))(scope, receive, send)

    return guarded


Evenscore.add_asgi_middleware(needs_key)
Evenscore.config["logging"] = {"access": {"enabled": True}}
Evenscore.config["http"]["cors"] = {"enabled": True, "access_control_allow_origins": ["https://app.test"]}
"""


def test_under_bentoml_the_users_middleware_cors_and_access_log_apply_to_every_route(
    bundle, bundle_path, rows, expected, tmp_path
):
    live, new = shutil.copytree(bundle_path, tmp_path / "live"), variant(bundle, threshold=0.3)
    (tmp_path / "guarded.py").write_text(GUARDED)
    command = [sys.executable, "-m", "bentoml", "serve", "guarded:Evenscore"]
    variables = {"EVENSCORE_BUNDLE": str(live), "EVENSCORE_WATCH": "true", "EVENSCORE_MAX_ROWS": "40"}
    headers = {"X-Key": "k", "Origin": "https://app.test"}
    with (
        started(command, variables=variables, cwd=tmp_path) as server,
        httpx.Client(base_url=server.url, headers=headers, timeout=60) as client,
    ):
        for path in ("/score", "/v1/score", "/v1/explain", "/invocations", "/models/live/v2/models/m/infer"):
            assert httpx.post(server.url + path).status_code == 403
            refused = client.post(
                path, json={"rows": "private", "instances": [rows[0] | {"income": "private"}]}
            )
            assert (refused.status_code, list(refused.json())) == (400, ["error"])
            assert refused.headers["Access-Control-Allow-Origin"] == "https://app.test"
            eventually(lambda path=path: f"path={path}," in server.log)
        assert client.post("/score", json={"rows": rows}).json()["scores"] == expected.score.tolist()
        assert client.post("/score", json={"rows": rows * 2}).status_code == 413
        assert client.get("/docs.json").json()["info"]["version"] == bundle.manifest.id
        new.save(live)
        eventually(lambda: shown(client, "service_info", bundle=new.manifest.id))
        assert "private" not in server.log


def test_decisions_that_never_reach_the_log_fail_the_exit(bundle_path, rows, tmp_path):
    with served(bundle_path, "--log", tmp_path / "log", "--workers", 2) as server:
        eventually(lambda: len(workers_of(server)) == 2)
        eventually(lambda: (shutil.rmtree(tmp_path / "log", ignore_errors=True), (tmp_path / "log").touch()))
        assert httpx.post(f"{server.url}/v1/score", json={"rows": rows}).is_success
        server.process.terminate()
        assert server.process.wait(60) != 0
        assert "40 decisions were answered but never reached the log" in server.log


def test_starting_to_serve_or_monitor_loads_no_table_library_and_no_bentoml(bundle_path):
    script = (
        "import sys, evenscore.monitoring.server, evenscore.service.server as server; "
        "server.start_api(server.ServiceSettings.from_environment()); "
        "print(sorted({'bentoml', 'pandas', 'polars', 'pyarrow'} & set(sys.modules)))"
    )
    variables = os.environ | {"EVENSCORE_BUNDLE": str(bundle_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=variables, text=True).strip() == "[]"
