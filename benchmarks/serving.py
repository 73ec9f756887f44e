"""evenscore against a bare ASGI app and the usual BentoML service, which serve the unmitigated model."""

import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
from harness import show
from http_load import adult_bundle, adult_requests, parse_arguments, processes, wrk

from support.broker import running_broker
from support.processes import eventually
from support.serving import metric, served, started

BASELINE = "Bare ASGI app"
CASES = [(1, 16), (1, 1), (1000, 4)]  # Rows in a request, and connections.
TARGETS = {1: "must 1×, aim 2×", 1000: "must 6×, aim 8×"}
ROUNDS = 3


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
            megabytes = sum(process.memory_info().rss for process in processes(server)) / 1e6
            figures = f"{cpu * 1e6:,.0f}", speed, f"{rate:,.0f}", f"{p99 * 1000:,.2f}", f"{megabytes:.0f}"
            yield [f"{rows:,}", connections, name, *figures]


def check_all_published(server):
    def settled():
        page = httpx.get(f"{server.url}/metrics").text
        assert metric(page, "evenscore_events_dropped_total") == 0, "events were dropped"
        return metric(page, "evenscore_events_sent_total") == metric(page, "evenscore_rows_scored_total")

    eventually(settled, 20)


def main():
    arguments = parse_arguments(__doc__, seconds=2)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        bundle, names = adult_bundle(arguments, folder)
        requests = {
            rows: adult_requests(arguments.data, names, rows=rows, count=max(20, 1000 // rows))
            for rows in TARGETS
        }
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
        table = list(compare(servers, requests, folder, arguments.seconds))
        check_all_published(servers["evenscore, events to Kafka"])
    figures = ["CPU µs a request", "Speed", "Requests/s", "p99 ms", "Memory, MB"]
    show(["Rows", "Connections", "Service", *figures], table)


if __name__ == "__main__":
    main()
