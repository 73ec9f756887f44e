"""evenscore, by ``serve`` and in a Bento, against three ways to serve the uncorrected model."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import httpx
import numpy as np
import psutil
from harness import show
from http_load import adult_bundle, adult_requests, parse_arguments, processes, wrk

import evenscore
from evenscore.core.bundle.manifest import read_manifest
from evenscore.service.protocols.binding import Binder
from support.processes import eventually, free_port, running
from support.serving import Server, metric, served, started

BASELINE, MLSERVER = "Bare ASGI app", "MLServer"
CASES = [(1, 16), (1000, 4)]  # Rows in a request, and connections.
ROUNDS = 5
INFER = "/v2/models/adult/infer"


def peer(bundle, *arguments):
    command = [sys.executable, "-m", *arguments, "--host", "127.0.0.1"]
    variables = {"PEER_BUNDLE": str(bundle), "OMP_NUM_THREADS": "1"}
    return started(command, variables=variables, cwd=Path(__file__).parent)


def bare(bundle):
    tuning = ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--lifespan", "off"]
    return peer(bundle, "uvicorn", "bare_service:app", "--loop", "uvloop", "--http", "httptools", *tuning)


def installed(folder, *requirements):
    """Make an environment with these requirements alone, and return its programs' folder."""
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable, folder], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "-p", folder, *requirements], check=True, cwd=folder)
    return folder / "bin"


def bento(bundle, folder):
    os.environ["BENTOML_HOME"] = str(folder / "bentoml")
    tag = evenscore.package(bundle)
    (requirements,) = folder.glob("bentoml/bentos/*/*/env/python/requirements.txt")
    command = [installed(folder / "bento", "-r", requirements) / "bentoml", "serve", tag]
    return started(command, variables={"BENTOML_HOME": os.environ["BENTOML_HOME"], "PYTHONPATH": ""})


@contextmanager
def mlserver(bundle, folder):
    """Its fastest settings: one process, no access log and no metrics."""
    programs = installed(folder / "mlserver", "mlserver==1.7.1", "mlserver-lightgbm==1.7.1", "httptools")
    ports, project = {name: free_port() for name in ("http_port", "grpc_port")}, folder / "adult"
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, "metrics_endpoint": None, **ports}
    model = {
        "implementation": "mlserver_lightgbm.LightGBMModel",
        "parameters": {"uri": str(bundle / "model.txt")},
    }
    project.mkdir()
    (project / "settings.json").write_text(json.dumps(settings))
    (project / "model-settings.json").write_text(json.dumps({"name": "adult", **model}))
    url, variables = f"http://127.0.0.1:{ports['http_port']}", os.environ | {"OMP_NUM_THREADS": "1"}
    with running(
        [programs / "mlserver", "start", "."], cwd=project, env=variables, stdout=sys.stderr
    ) as process:
        eventually(lambda: httpx.get(f"{url}/v2/models/adult/ready").is_success, 180)
        yield Server(url, process, None)


def as_matrix(request, bundle):
    """MLServer's runtime takes only numbers, so its caller has turned the categories into codes already."""
    values = Binder(read_manifest(bundle).schema.features).records(request["rows"]).values
    cells = [None if np.isnan(cell) else cell for cell in values.ravel().tolist()]
    return {"inputs": [{"name": "rows", "shape": values.shape, "datatype": "FP64", "data": cells}]}


def cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in processes(server))


def megabytes(server):
    return sum(process.memory_info().rss for process in processes(server)) / 1e6


def cpu_for_request(server, path, requests, folder, connections, seconds):
    """Return the server's CPU seconds for a request, its background work included."""
    before = cpu_seconds(server)
    load = wrk(server.url + path, requests, folder, connections=connections, seconds=seconds)
    assert load.refused == load.unanswered == 0, load
    time.sleep(0.3)
    return (cpu_seconds(server) - before) / load.requests


def original_scores(server, path, request):
    answer = httpx.post(server.url + path, json=request, timeout=60).json()
    return answer["outputs"][0]["data"] if path == INFER else answer.get("original_scores", answer["scores"])


def speed(bundle, requests, folder, seconds):
    """Load the servers in turn, round after round, so that a noisy moment does not favour one."""
    starts = {
        BASELINE: bare(bundle),
        "evenscore serve": served(bundle),
        "evenscore in a Bento": bento(bundle, folder),
        "Usual BentoML service": peer(bundle, "bentoml", "serve", "usual_service:Usual"),
        MLSERVER: mlserver(bundle, folder),
    }
    table = []
    with ExitStack() as stack:
        servers = {name: stack.enter_context(start) for name, start in starts.items()}
        for rows, connections in CASES:
            calls = {name: (server, "/v1/score", requests[rows]) for name, server in servers.items()}
            calls[MLSERVER] = servers[MLSERVER], INFER, [as_matrix(one, bundle) for one in requests[rows]]
            answers = [original_scores(server, path, sent[0]) for server, path, sent in calls.values()]
            np.testing.assert_allclose(answers, [answers[0]] * len(answers), atol=1e-9)
            rounds = [
                {name: cpu_for_request(*call, folder, connections, seconds) for name, call in calls.items()}
                for _ in range(ROUNDS)
            ]
            for name, server in servers.items():
                cpu = statistics.median(one[name] for one in rounds)
                ratio = statistics.median(one[BASELINE] / one[name] for one in rounds)
                table.append(
                    [f"{rows:,}", name, f"{cpu * 1e6:,.0f}", f"{ratio:.2f}×", f"{megabytes(server):.0f}"]
                )
    show(["Rows", "Service", "CPU µs a request", "Speed", "Memory, MB"], table)


def check_all_kept(server, output):
    def settled():
        page = httpx.get(f"{server.url}/metrics").text
        assert metric(page, f"evenscore_{output}_dropped_total") == 0, "rows were dropped"
        return metric(page, f"evenscore_{output}_sent_total") == metric(page, "evenscore_rows_scored_total")

    eventually(settled, 20)


def stop(server):
    """Stop a server, and return its CPU seconds, which then include all that it had put off."""
    process = psutil.Process(server.process.pid)
    process.terminate()
    eventually(lambda: process.status() == psutil.STATUS_ZOMBIE)
    return sum(process.cpu_times()[:2])


def log_cost(bundle, requests, folder, seconds):
    """Count each server's CPU time until it has exited, so that every row is in a Parquet file by then."""
    table = []
    for rows, connections in CASES:
        with served(bundle) as plain, served(bundle, "--log", folder / f"log-{rows}") as logging:
            servers = plain, logging
            for server in servers:  # The first Parquet file costs imports, which a server pays only once.
                httpx.post(f"{server.url}/v1/score", json=requests[rows][0], timeout=60)
            eventually(lambda rows=rows: any((folder / f"log-{rows}").rglob("*.parquet")))
            before = list(map(cpu_seconds, servers))
            rounds = [
                [
                    wrk(f"{s.url}/v1/score", requests[rows], folder, connections=connections, seconds=seconds)
                    for s in servers
                ]
                for _ in range(2 * ROUNDS)
            ]
            check_all_kept(logging, "log")
            memory, costs = list(map(megabytes, servers)), []
            for server, start, loads, size in zip(
                servers, before, zip(*rounds, strict=True), memory, strict=True
            ):
                costs.append((stop(server) - start) / sum(load.requests for load in loads))
                p99 = statistics.median(load.p99_seconds for load in loads)
                loss = f"{1 - costs[0] / costs[-1]:.1%}" if server is logging else ""
                name = "With --log" if server is logging else "Without"
                rate = statistics.median(load.per_second for load in loads)
                figures = f"{costs[-1] * 1e6:,.0f}", loss, f"{rate:,.0f}", f"{p99 * 1000:.2f}", f"{size:.0f}"
                table.append([f"{rows:,}", name, *figures])
    figures = "CPU µs a request", "Throughput lost", "Requests/s", "p99 ms", "Memory, MB"
    show(["Rows", "Decision log", *figures], table)


def overload(bundle, requests, folder, seconds):
    """Have 200 callers send 10,000 rows each, and again after any ``Retry-After``, while a probe is timed."""
    body = json.dumps({"rows": [row for request in requests[1000][:10] for row in request["rows"]]})
    statuses, stopped, waits = Counter(), threading.Event(), []

    def call(address):
        connection = HTTPConnection(address, timeout=60)
        while not stopped.is_set():
            connection.request("POST", "/v1/score", body)
            (reply := connection.getresponse()).read()
            statuses[reply.status] += 1
            time.sleep(int(reply.headers.get("Retry-After", 0)))

    with served(bundle) as server:
        callers = [
            threading.Thread(target=call, args=[server.url.removeprefix("http://")]) for _ in range(200)
        ]
        memory, until = [megabytes(server)], time.monotonic() + 10 * seconds
        for caller in callers:
            caller.start()
        while time.monotonic() < until:
            began = time.monotonic()
            urllib.request.urlopen(f"{server.url}/livez").close()  # On a new connection, as Kubernetes does.
            waits.append(time.monotonic() - began)
            memory.append(megabytes(server))
            time.sleep(0.1)
        stopped.set()
        for caller in callers:
            caller.join()
    figures = [dict(statuses), f"{max(waits):.2f}", f"{memory[0]:.0f}", f"{max(memory):.0f}"]
    show(["Answers", "Slowest probe, s", "Memory before, MB", "At most"], [figures])


PARTS = {"speed": speed, "log": log_cost, "overload": overload}


def main():
    arguments = parse_arguments(__doc__, seconds=2, parts=list(PARTS))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle, names = adult_bundle(arguments, folder)
        requests = {
            rows: adult_requests(arguments.data, names, rows=rows, count=max(20, 1000 // rows))
            for rows in dict(CASES)
        }
        PARTS[arguments.part](bundle, requests, folder, arguments.seconds)


if __name__ == "__main__":
    main()
