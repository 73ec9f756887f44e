"""evenscore against a bare ASGI app and the usual BentoML service, which serve the unmitigated model."""

import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import psutil
from harness import show
from http_load import adult_bundle, adult_requests, parse_arguments, processes, wrk

from support.broker import running_broker
from support.processes import eventually
from support.serving import metric, served, started

BASELINE = "Bare ASGI app"
CASES = [(1, 16), (1, 1), (1000, 4)]  # Rows in a request, and connections.
TARGETS = {1: "must 1×, aim 2×", 1000: "must 6×, aim 8×"}
ROUNDS = 7


def peer(bundle, *arguments, **variables):
    command = [sys.executable, "-m", *arguments, "--host", "127.0.0.1"]
    variables |= {"PEER_BUNDLE": str(bundle), "OMP_NUM_THREADS": "1"}
    return started(command, variables=variables, cwd=Path(__file__).parent)


def bare(bundle):
    tuning = ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--lifespan", "off"]
    return peer(bundle, "uvicorn", "bare_service:app", "--loop", "uvloop", "--http", "httptools", *tuning)


def usual(bundle, topic=None):
    variables = {"USUAL_BROKER": topic.servers[0], "USUAL_TOPIC": topic.topic} if topic else {}
    return peer(bundle, "bentoml", "serve", "usual_service:Usual", **variables)


def cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in processes(server))


def megabytes(server):
    return sum(process.memory_info().rss for process in processes(server)) / 1e6


def measure(server, requests, folder, connections, seconds):
    """Return the server's CPU seconds for a request, its background work included, and the load."""
    before = cpu_seconds(server)
    load = wrk(server.url, requests, folder, connections=connections, seconds=seconds)
    assert load.refused == load.unanswered == 0, load
    time.sleep(0.3)
    return (cpu_seconds(server) - before) / load.requests, load.per_second, load.p99_seconds


def compare(servers, requests, folder, seconds):
    """Load the servers in turn, round after round, so that a noisy moment does not favour one."""
    answers = [
        httpx.post(f"{s.url}/v1/score", json=requests[1000][0], timeout=60).json() for s in servers.values()
    ]
    for answer in answers:
        np.testing.assert_allclose(
            answer.get("original_scores", answer["scores"]), answers[0]["scores"], atol=1e-9
        )
    for rows, connections in CASES:
        rounds = [
            {
                name: measure(server, requests[rows], folder, connections, seconds)
                for name, server in servers.items()
            }
            for _ in range(ROUNDS)
        ]
        for name, server in servers.items():
            cpu, rate, p99 = np.median([one[name] for one in rounds], axis=0)
            ratio = statistics.median(one[BASELINE][0] / one[name][0] for one in rounds)
            speed = f"{ratio:.2f}×" + (f" ({TARGETS[rows]})" if name == "evenscore" else "")
            figures = (
                f"{cpu * 1e6:,.0f}",
                speed,
                f"{rate:,.0f}",
                f"{p99 * 1000:,.2f}",
                f"{megabytes(server):.0f}",
            )
            yield [f"{rows:,}", connections, name, *figures]


def check_all_kept(server, output):
    def settled():
        page = httpx.get(f"{server.url}/metrics").text
        assert metric(page, f"evenscore_{output}_dropped_total") == 0, "rows were dropped"
        return metric(page, f"evenscore_{output}_sent_total") == metric(page, "evenscore_rows_scored_total")

    eventually(settled, 20)


def speed(bundle, requests, folder, seconds):
    with ExitStack() as stack:
        (folder / "kafka").mkdir()
        broker = stack.enter_context(running_broker(folder / "kafka"))
        starts = {
            BASELINE: bare(bundle),
            "evenscore": served(bundle),
            "evenscore, events to Kafka": served(bundle, "--events", broker.topic()),
            "Usual BentoML service": usual(bundle),
            "Usual, events to Kafka": usual(bundle, broker.topic()),
        }
        servers = {name: stack.enter_context(start) for name, start in starts.items()}
        table = list(compare(servers, requests, folder, seconds))
        check_all_kept(servers["evenscore, events to Kafka"], "events")
    figures = ["CPU µs a request", "Speed", "Requests/s", "p99 ms", "Memory, MB"]
    show(["Rows", "Connections", "Service", *figures], table)


def stop(server):
    """Stop a server, and return its CPU seconds, which then include all that it had put off."""
    process = psutil.Process(server.process.pid)
    process.terminate()
    eventually(lambda: process.status() == psutil.STATUS_ZOMBIE)
    return sum(process.cpu_times()[:2])


def log_cost(bundle, requests, folder, seconds):
    """Count each server's CPU time until it has exited, so that every row is in a Parquet file by then."""
    table = []
    for rows, connections in CASES[::2]:
        with served(bundle) as plain, served(bundle, "--log", folder / f"log-{rows}") as logging:
            servers = plain, logging
            for server in servers:  # The first Parquet file costs imports, which a server pays only once.
                httpx.post(f"{server.url}/v1/score", json=requests[rows][0], timeout=60)
            eventually(lambda rows=rows: any((folder / f"log-{rows}").rglob("*.parquet")))
            before = list(map(cpu_seconds, servers))
            rounds = [
                [
                    wrk(s.url, requests[rows], folder, connections=connections, seconds=seconds)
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
                loss = f"{1 - costs[0] / costs[-1]:.1%} (at most 15%)" if server is logging else ""
                name = "With --log" if server is logging else "Without"
                rate = statistics.median(load.per_second for load in loads)
                figures = f"{costs[-1] * 1e6:,.0f}", loss, f"{rate:,.0f}", f"{p99 * 1000:.2f}", f"{size:.0f}"
                table.append([f"{rows:,}", name, *figures])
    figures = "CPU µs a request", "Throughput lost", "Requests/s", "p99 ms", "Memory, MB"
    show(["Rows", "Decision log", *figures], table)


def refusals(bundle, requests, folder, seconds):
    """Send sixty requests of 10,000 rows that are each refused for the last row."""
    rows = [row for request in requests[1000][:10] for row in request["rows"]]
    rows[-1] = rows[-1] | {"age": "old"}
    table = []
    for path, key in (("/v1/score", "rows"), ("/invocations", "dataframe_records")):
        body = json.dumps({key: rows})
        for at_once in (1, 20):
            with served(bundle) as server, httpx.Client(base_url=server.url, timeout=120) as client:
                before = megabytes(server)
                with ThreadPoolExecutor(at_once) as pool:
                    answers = [pool.submit(client.post, path, content=body) for _ in range(60)]
                assert {answer.result().status_code for answer in answers} == {400}
                table.append([path, at_once, f"{before:.0f}", f"{megabytes(server) - before:.0f}"])
    show(["Route", "Requests at once", "Memory before, MB", "Added (at most 150)"], table)


PARTS = {"speed": speed, "log": log_cost, "refusals": refusals}


def main():
    arguments = parse_arguments(__doc__, seconds=2, parts=list(PARTS))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle, names = adult_bundle(arguments, folder)
        requests = {
            rows: adult_requests(arguments.data, names, rows=rows, count=max(20, 1000 // rows))
            for rows in TARGETS
        }
        PARTS[arguments.part](bundle, requests, folder, arguments.seconds)


if __name__ == "__main__":
    main()
