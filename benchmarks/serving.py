"""evenscore's service against the usual BentoML service for the unmitigated model, under wrk."""

import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
from harness import show
from http_load import adult_bundle, adult_requests, parse_arguments, processes, wrk

from support.broker import running_broker
from support.processes import eventually
from support.serving import metric, served, started

# Rows in a request: connections, and the least ratio of requests per second.
CASES = {1: (16, 8), 1000: (4, 20)}


def usual(bundle, topic):
    variables = {"USUAL_BUNDLE": str(bundle)}
    if topic:
        variables |= {"USUAL_BROKER": topic.servers[0], "USUAL_TOPIC": topic.topic}
    command = [sys.executable, "-m", "bentoml", "serve", "usual_service:Usual", "--host", "127.0.0.1"]
    return started(command, variables=variables, cwd=Path(__file__).parent)


def cpu_seconds(server):
    return sum(sum(process.cpu_times()[:2]) for process in processes(server))


def measure(server, requests, folder, seconds):
    """Return one answer, and for each case the load with the server's CPU seconds for a request."""
    results = {}
    for rows, (connections, _) in CASES.items():
        wrk(server.url, requests[rows], folder, connections=connections, seconds=1)
        time.sleep(0.5)  # Lets the warm-up's last requests finish.
        before = cpu_seconds(server)
        load = wrk(server.url, requests[rows], folder, connections=connections, seconds=seconds)
        assert load.refused == load.unanswered == 0, load
        results[rows] = load, (cpu_seconds(server) - before) / load.requests
    return httpx.post(f"{server.url}/v1/score", json=requests[1000][0], timeout=60).json(), results


def check_all_published(server):
    def settled():
        page = httpx.get(f"{server.url}/metrics").text
        assert metric(page, "evenscore_events_dropped_total") == 0, "events were dropped"
        return metric(page, "evenscore_events_sent_total") == metric(page, "evenscore_rows_scored_total")

    eventually(settled, 20)


def compare(bundle, broker, requests, folder, seconds):
    with usual(bundle, broker and broker.topic()) as server:
        their_answer, theirs = measure(server, requests, folder, seconds)
    with served(bundle, *(["--events", broker.topic()] if broker else [])) as server:
        our_answer, ours = measure(server, requests, folder, seconds)
        if broker:
            check_all_published(server)
    np.testing.assert_allclose(our_answer["original_scores"], their_answer["scores"], atol=1e-9)
    for rows, (_, target) in CASES.items():
        (our, our_cpu), (their, their_cpu) = ours[rows], theirs[rows]
        yield [
            "Kafka" if broker else "none",
            f"{rows:,}",
            f"{their.per_second:,.1f}",
            f"{our.per_second:,.0f}",
            f"{our.per_second / their.per_second:.1f}×" + (f" (≥ {target}×)" if broker else ""),
            f"{their.p99_seconds * 1000:,.0f}",
            f"{our.p99_seconds * 1000:,.1f}",
            f"{our.p99_seconds / their.p99_seconds:.2f}" + (" (≤ 0.2)" if broker else ""),
            f"{their_cpu * 1000:.2f}",
            f"{our_cpu * 1000:.2f}",
        ]


def main():
    arguments = parse_arguments(__doc__, seconds=6)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle, names = adult_bundle(arguments, folder)
        requests = {
            rows: adult_requests(arguments.data, names, rows=rows, count=max(20, 1000 // rows))
            for rows in CASES
        }
        (folder / "kafka").mkdir()
        with running_broker(folder / "kafka") as broker:
            table = list(compare(bundle, broker, requests, folder, arguments.seconds))
        table += compare(bundle, None, requests, folder, arguments.seconds)
    speeds = ["Usual, requests/s", "evenscore", "Ratio (target)"]
    tails = ["Usual, p99 ms", "evenscore", "Ratio (target)"]
    show(["Events", "Rows", *speeds, *tails, "Usual, CPU ms", "evenscore"], table)


if __name__ == "__main__":
    main()
