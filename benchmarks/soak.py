"""The service's memory under full, mixed load. The broker is stopped for the middle fifth of the run."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

import httpx
from harness import show
from http_load import adult_bundle, adult_requests, parse_arguments, processes, wrk

from support.broker import running_broker
from support.processes import eventually
from support.serving import metric, served

PHASES = 10
OUTAGE = (4, 5)


def mixed_requests(data, names, phase):
    """Mix sizes, and add refusals and categories that are new in each phase, which a cache would keep."""
    single = adult_requests(data, names, rows=1, count=1000)
    for number, request in enumerate(single[::5]):
        request["rows"][0] |= {"occupation": f"new-{phase}-{number}", f"extra-{phase}-{number}": 1}
    for request in single[1::50]:
        request["rows"][0]["age"] = "old"
    return (
        single
        + adult_requests(data, names, rows=100, count=20)
        + adult_requests(data, names, rows=1000, count=2)
    )


def counts(server):
    page = httpx.get(f"{server.url}/metrics").text
    return [
        int(metric(page, f"evenscore_{name}_total"))
        for name in ("rows_scored", "events_sent", "events_dropped")
    ]


def soak(server, broker, requests_for, folder, seconds):
    """Yield each phase's state of the broker, load and resident megabytes."""
    spans = [range(OUTAGE[0]), OUTAGE, range(OUTAGE[-1] + 1, PHASES)]
    for span in spans:
        with broker.stopped() if span is OUTAGE else nullcontext():
            for phase in span:
                load = wrk(server.url, requests_for(phase), folder, connections=16, seconds=seconds // PHASES)
                memory = sum(process.memory_info().rss for process in processes(server)) / 2**20
                yield "down" if span is OUTAGE else "up", load, memory


def main():
    arguments = parse_arguments(__doc__, seconds=600)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        bundle, names = adult_bundle(arguments, folder)

        def requests_for(phase):
            return mixed_requests(arguments.data, names, phase)

        (folder / "kafka").mkdir()
        with running_broker(folder / "kafka") as broker, served(bundle, "--events", broker.topic()) as server:
            phases = list(soak(server, broker, requests_for, folder, max(arguments.seconds, PHASES)))
            eventually(lambda: (now := counts(server))[0] == now[1] + now[2], 180)
            scored, sent, dropped = counts(server)
    show(
        ["Phase", "Broker", "Requests/s", "p99 ms", "Unanswered", "Memory, MB"],
        [
            [
                number,
                state,
                f"{load.per_second:,.0f}",
                f"{load.p99_seconds * 1000:.1f}",
                load.unanswered,
                f"{memory:.1f}",
            ]
            for number, (state, load, memory) in enumerate(phases, 1)
        ],
    )
    memory = [memory for *_, memory in phases]
    before, after = memory[OUTAGE[0] - 1] / memory[0] - 1, memory[-1] / memory[OUTAGE[-1] + 1] - 1
    print(f"Growth: {before:+.1%} before the outage and {after:+.1%} after it (target: under 2%).")
    print(f"Of {scored:,} rows scored, {sent:,} were published and {dropped:,} were counted as dropped.")


if __name__ == "__main__":
    main()
