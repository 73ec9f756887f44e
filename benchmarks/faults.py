"""Faults, kills and rebalances under HTTP and Kafka traffic. It exits 1 unless the product came through.

Every accepted row must be counted exactly once, every fault must raise its alerts and clear, and memory must
stay flat. It needs Linux, Prometheus, and Java and Maven for the broker.
"""

import json
import math
import socket
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path

import psutil
import pyarrow.dataset
from fault_rig import Rig, soon
from harness import parser, show

from support.events import unpacked
from support.monitoring import POISON, keyed
from support.prometheus import CLIENT

MOST_HELD_MB = 150
MOST_GROWTH = 0.03
ABOUT_THE_MODEL = ("DisparateImpact", "Drift", "BiasOverLimit")


def fault(*alerts):
    """Make a fault from a generator that injects it, yields, and repairs it. Each alert is ``Alert@job``."""

    def decorate(inject):
        made = contextmanager(inject)
        made.alerts = set(alerts)
        return made

    return decorate


def provoke(rig, alert, send):
    """Repeat a passing fault until its alert fires, since a busy Prometheus may miss some scrapes."""
    began = time.monotonic()

    def noticed():
        send()
        return soon(lambda: alert in rig.firing(since=began), 20)

    soon(noticed)


@fault("DeadLetters@stream")
def bad_messages(rig, _):
    """A bad message of 300 kB, and one row that the upstream refuses"""
    poisoned = rig.traffic.request(1)["rows"][0] | {"income": POISON, "id": "poisoned"}

    def send():
        rig.broker.send(rig.requests, [(None, b"x" * 300_000), (None, json.dumps(poisoned).encode())])
        rig.bad_messages += 2

    provoke(rig, "DeadLetters@stream", send)
    yield


@fault("EventsRejected@monitor")
def odd_events(rig, _):
    """Score events that are broken, and others with a NaN or a word for a label, which must count"""
    rig.plain_ids = {f"plain-{row}" for row in range(100)}
    labels = cycle([math.nan, "pending"])
    events = [
        {"id": key, "score": 1.0, "group": "male", "label": next(labels)} for key in sorted(rig.plain_ids)
    ]
    rig.broker.send(rig.events, keyed(events))
    provoke(rig, "EventsRejected@monitor", lambda: rig.broker.send(rig.events, [(None, b"{")] * 500))
    yield


@fault()
def large_request(rig, _):
    """10,000 rows in one request, with events limited to 100 kB"""
    soon(lambda: rig.traffic.post(rig.traffic.request(10_000)) == 200)
    yield


@fault()
def refused_requests(rig, options):
    """Refused requests of 10,000 rows, and a header of 16 MB"""
    request, service = rig.traffic.request(10_000), rig.file_service
    request["rows"][-1]["income"] = "high"
    body, before = json.dumps(request), service.megabytes
    for _ in range(6 if options.short else 60):
        assert CLIENT.post(f"{service.url}/v1/score", content=body).is_client_error
    for program in (service, rig.streams[0], rig.monitors[0]):
        with (
            socket.create_connection(("127.0.0.1", program.port), 120) as connection,
            suppress(ConnectionError),
        ):
            connection.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\nX-Long: " + b"x" * 2**24 + b"\r\n\r\n")
            assert b" 200 " not in connection.recv(100), f"{program.name} took the header"
    assert service.megabytes - before < MOST_HELD_MB, f"{service.megabytes - before:.0f} MB stay held"
    yield


@fault("EventsFailing@file-service", "DecisionLogFailing@file-service")
def full_disk(rig, _):
    """The disk under a file of events and a decision log fills, in the middle of a line"""
    service, request = rig.file_service, rig.traffic.request(4000)
    limits = service.process.rlimit(psutil.RLIMIT_FSIZE)
    service.process.rlimit(psutil.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        CLIENT.post(f"{service.url}/v1/score", json=request).raise_for_status()
        yield
    finally:
        service.process.rlimit(psutil.RLIMIT_FSIZE, limits)
    rig.filed_ids = request["ids"]


@fault("ReloadFailed@service", "ReloadFailed@monitor")
def damaged_bundle(rig, _):
    """A damaged bundle is rolled out, and then a sound one"""
    (rig.folder / "damaged").mkdir()
    (rig.folder / "damaged" / "checksums.json").write_text("{")
    rig.switch("damaged")
    yield
    rig.switch("second")
    soon(lambda: rig.service.metric("reloads_total", outcome="switched"))


def upstream_fault(name, description, *alerts):
    def inject(rig, _):
        rig.upstream.fault = name
        yield
        rig.upstream.fault = None

    inject.__doc__ = description
    return fault(*alerts)(inject)


upstream_refuses = upstream_fault(
    "refuses", "The upstream refuses every row", "UpstreamDown@service", "StreamStalled@stream"
)
huge_number = upstream_fault(
    "huge", "The upstream answers with 400 digits", "UpstreamDown@service", "ServiceErrors@service"
)
changed_model = upstream_fault(
    "changed", "The upstream's model changes", "UpstreamChanged@service", "UpstreamChanged@stream"
)


@fault("EventsFailing@service")
def events_denied(rig, _):
    """The broker denies writing events, which cannot be retried"""
    with rig.broker.denying(rig.events, "WRITE"):
        yield


@fault("StreamStalled@stream")
def results_denied(rig, _):
    """The broker denies writing results"""
    with rig.broker.denying(rig.results, "WRITE"):
        yield


@fault("MonitorAbsent@monitor", "ServiceAbsent@stream")
def killed_replicas(rig, _):
    """`kill -9` of a monitor and a stream, with new partitions, so that both groups rebalance"""
    for program in (replicas := (rig.monitors[1], rig.streams[1])):
        program.kill()
    rig.broker.add_partitions(rig.requests, 4)
    yield
    for program in replicas:
        program.start()


def spooled(rig, request):
    """Send a request, wait until it is on disk and so would survive a kill, and give the spool's size."""
    assert rig.traffic.post(request) == 200
    last, folder = f'"{request["ids"][-1]}"'.encode(), rig.folder / "spool"
    soon(lambda: any(last in path.read_bytes() for path in folder.iterdir()))
    return sum(path.stat().st_size for path in folder.iterdir())


@fault("EventsFailing@service", "SpoolFilling@service", "MonitorNotReading@monitor", "StreamStalled@stream")
def broker_outage(rig, options):
    """`kill -9` of the broker, and during the outage, of the service"""
    with rig.broker.stopped(kill=True):
        began = time.monotonic()
        with rig.traffic.http:
            soon(lambda: spooled(rig, rig.traffic.request(3000)) > 0.55 * rig.spool_mb * 2**20)
            rig.service.kill()
            soon(lambda: "ServiceAbsent@service" in rig.firing())
            rig.service.start()
            rig.service.page()
        yield
        time.sleep(max(0, began + options.outage - time.monotonic()))


ROUNDS = (
    [bad_messages, odd_events, large_request, refused_requests, full_disk, damaged_bundle],
    [upstream_refuses],
    [huge_number],
    [changed_model],
    [events_denied, killed_replicas],
    [results_denied],
    [broker_outage],
)
SHORT_ROUNDS = (ROUNDS[0], [events_denied, killed_replicas, huge_number], [broker_outage])


def wait_to_clear(rig, alerts):
    """Wait until each of these alerts has been seen silent."""
    lingering = set(alerts)

    def cleared():
        lingering.intersection_update(rig.firing())
        assert not lingering, f"still firing: {sorted(lingering)}"
        return True

    soon(cleared)


def wait_to_fire(rig, alerts, since):
    def raised():
        assert not (silent := alerts - rig.firing(since=since)), f"never fired: {sorted(silent)}"
        return True

    soon(raised)


def run_round(rig, faults, options):
    """Pile faults on one another, and then repair them all. Give a row of the table for each."""
    rows = []
    with ExitStack() as injected:
        for one in faults:
            print(f"{time.strftime('%X')} {one.__doc__}", file=sys.stderr)
            began = time.monotonic()
            injected.enter_context(one(rig, options))
            wait_to_fire(rig, one.alerts, began)
            seconds = f"{time.monotonic() - began:.0f}" if one.alerts else ""
            rows.append((one.__doc__, ", ".join(sorted(one.alerts)) or "none", seconds))
    repaired, alerts = time.monotonic(), set().union(*(one.alerts for one in faults))
    if not options.short:  # On a busy machine, others may rightly fire throughout.
        alerts |= {alert for alert in rig.firing() if not alert.startswith(ABOUT_THE_MODEL)}
    wait_to_clear(rig, alerts)
    return [(*row, f"{time.monotonic() - repaired:.0f}" if row[-1] else "") for row in rows]


def ids_in(broker, topic):
    """Count the ids in a topic's requests, results or batches. The faults' own messages have none."""
    values = (record.value for record in broker.read(topic))
    return Counter(key for value in values if b'"ids"' in value for key in json.loads(value)["ids"])


def check_rows(rig):
    """Find each accepted row in the topics, and have the monitors and Prometheus count it once."""
    streamed = set(ids_in(rig.broker, rig.requests))
    accepted = streamed | set(rig.traffic.accepted)

    def counted():
        own = sum(one.metric("monitor_events_total", stream="scores") for one in rig.monitors)
        merged = rig.prometheus.value("sum(job:evenscore_group_rows:sum)")
        expected = len(accepted | rig.plain_ids)
        assert own == merged == expected, f"counted {own} and merged {merged}, of {expected}"
        return expected

    count, events = soon(counted), ids_in(rig.broker, rig.events)
    assert events.keys() == accepted, f"{len(accepted - events.keys())} rows are lost, of {len(accepted)}"
    soon(lambda: ids_in(rig.broker, rig.results).keys() == streamed)
    origins = {dict(one.headers)["evenscore-origin"] for one in rig.broker.read(rig.dead_letters)}
    assert len(origins) == rig.bad_messages, (
        f"{len(origins)} dead letters, for {rig.bad_messages} bad messages"
    )
    counts = len(rig.traffic.accepted), len(streamed), len(rig.plain_ids), count, events.total() - len(events)
    show(
        ("Accepted over HTTP", "From Kafka", "Plain events", "Counted", "Sent again, and recognised"),
        [counts],
    )


def check_files(rig):
    """Find each row that met the full disk once in the file of events, and once in the decision log."""
    service = rig.file_service
    soon(
        lambda: service.metric("events_sent_total") == service.metric("log_sent_total") == len(rig.filed_ids)
    )
    service.close()
    written = [key for line in rig.scores_file.read_text().splitlines() for key in unpacked(line)["ids"]]
    logged = pyarrow.dataset.dataset(rig.folder / "decisions").to_table(["id"])["id"].to_pylist()
    assert sorted(written) == sorted(logged) == sorted(rig.filed_ids), "rows are lost or repeated"


def memory_under_load(rig, *, readings, seconds):
    """Send as fast as two clients can. Read each program's memory several times, some seconds apart."""
    rig.traffic.pause, found = 0.002, []
    for _ in range(readings):
        time.sleep(seconds)
        found.append([one.megabytes for one in rig.programs])
    return found


def main(options, folder):
    # Memory can be flat only once the monitors hold all the ids that they may, so the full run allows fewer.
    limits = {"spool_mb": 1, "remember": 100_000} if options.short else {"spool_mb": 8, "remember": 15_000}
    with Rig(folder, **limits) as rig:
        rig.start(options.seed)
        soon(lambda: all(one.metric("monitor_events_total") for one in rig.monitors))
        soon(lambda: all(one.metric("stream_messages_total") for one in rig.streams))
        soon(lambda: rig.prometheus.query(f"count(max_over_time(up[1h]) == 1) == {len(rig.programs)}"))
        before, rows = [one.megabytes for one in rig.programs], []
        for faults in SHORT_ROUNDS if options.short else ROUNDS:
            rows += run_round(rig, faults, options)
        show(("Fault", "Alerts", "Seconds to fire", "Seconds from repair until clear"), rows)

        plan = {"readings": 2, "seconds": 0.5} if options.short else {"readings": 6, "seconds": 15}
        readings = memory_under_load(rig, **plan)
        assert rig.traffic.flowing, "a request got no answer"
        rig.traffic.close()
        check_rows(rig)
        check_files(rig)
    memory = list(zip((one.name for one in rig.programs), before, *readings, strict=True))
    show(
        ("Program", "Before the faults, MB", f"After them, under load, every {plan['seconds']} s"),
        [(name, f"{first:.0f}", ", ".join(f"{one:.0f}" for one in later)) for name, first, *later in memory],
    )
    most = MOST_HELD_MB * (2 if options.short else 1)  # In a fresh checkout, a program may load the compiler.
    for name, first, *_, warm, last in memory:
        assert last - first < most, f"{name} holds {last - first:.0f} MB more than before the faults"
        assert options.short or last / warm - 1 < MOST_GROWTH, f"{name} grows under steady load"


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument(
        "--short", action="store_true", help="fewer faults and no long waits, for the tests"
    )
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--keep", type=Path, help="a new folder in which to leave the logs")
    options = arguments.parse_args()
    options.outage = 0 if options.short else 120
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(exist_ok=not options.keep)
        main(options, folder.resolve())
