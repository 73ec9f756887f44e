"""Events for the monitor, and reading back what it exports."""

import json
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from subprocess import Popen

import msgspec
import numpy as np
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from scipy.special import expit
from scipy.stats import wasserstein_distance

from evenscore.core.bundle.reference import measure_reference
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.events import Scored, pack, route
from evenscore.monitoring.outputs.collector import MonitorCollector
from evenscore.monitoring.settings import configure
from evenscore.monitoring.sources.streams import Delivery, Poll, ReadingState
from evenscore.monitoring.state.monitor import Monitor
from evenscore.offline.igd import IgdOptions, fit_igd
from evenscore.offline.inputs.synthetic import lending
from evenscore.service.protocols.binding import Binder
from support.lending import handmade_bundle
from support.processes import EVENSCORE, eventually, free_port, running
from support.prometheus import CLIENT

PLAIN_FLAGS = ("--reference", "a", "--favorable", "high")
POISON = 123_456_789
"""An income that the upstream refuses."""


class Metrics:
    """A scrape. ``metrics("bias_w1", group="b")`` is the one matching value, or None."""

    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def all(self, name, **labels):
        return [
            one
            for one in self.samples
            if one.name == f"evenscore_{name}" and labels.items() <= one.labels.items()
        ]

    def __call__(self, name, **labels):
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def counted(self, stream="scores"):
        return self("monitor_events_total", stream=stream)

    def rejected(self, stream="scores"):
        found = self.all("monitor_rejected_events_total", stream=stream)
        return {sample.labels["reason"]: sample.value for sample in found if sample.value}


class InProcess:
    """A monitor that is fed by hand."""

    def __init__(self, *manifests, **options):
        plain = {} if manifests else {"reference": ["a"], "favorable": "high"}
        self.monitor = Monitor(configure(*manifests, **{"window": ["1h"]} | plain | options))

    def send(self, events, stream="scores", *, arrival=None, backlog=False, headers=()):
        messages = [encoded(event) for event in events]
        delivery = Delivery(stream, messages, [arrival or time.time()] * len(messages), backlog, headers)
        self.monitor.take(Poll(ReadingState(connected=True, ready=True), [delivery]))
        return self

    def scrape(self, *, fleet=False):
        return Metrics(
            generate_latest(MonitorCollector(self.monitor, ("scores", "groups", "labels"), fleet)).decode()
        )


class Upstream:
    """The uncorrected model behind HTTP. ``fault`` is None, ``refuses``, ``huge`` or ``changed``."""

    def __init__(self, bundle):
        self._model, self._binder, self.fault = bundle.model, Binder(bundle.model.features), None

    def answer(self, request, _):
        rows = request["rows"]
        if self.fault == "refuses" or any(row["income"] == POISON for row in rows):
            return 400, {"error": "refused"}
        if self.fault == "huge":
            return 200, {"scores": [10**400] * len(rows)}
        margins = self._model.margins(self._binder.records(rows).values)
        return 200, {"scores": expit(margins + 0.5 * (self.fault == "changed")).tolist()}


@dataclass
class Watching:
    process: Popen
    url: str

    def scrape(self):
        return Metrics(CLIENT.get(f"{self.url}/metrics").text)

    def once(self, condition):
        """Return the first scrape that meets a condition."""

        def check():
            metrics = self.scrape()
            assert condition(metrics), metrics.text
            return metrics

        return eventually(check)

    def after(self, scores):
        return self.once(lambda metrics: metrics("monitor_ready") and metrics.counted() == scores)


@contextmanager
def watching(events, *flags, port=None):
    """Start ``evenscore monitor``, without waiting for it."""
    port = port or free_port()
    with running([*EVENSCORE, "monitor", "--events", events, "--port", port, *flags]) as process:
        yield Watching(process, f"http://127.0.0.1:{port}")


def encoded(event):
    return event if isinstance(event, bytes) else json.dumps(event).encode()


def write_lines(path, events):
    with path.open("ab") as file:
        file.writelines(encoded(event) + b"\n" for event in events)
    return f"file:{path}"


def keyed(events):
    return [(str(event["id"]).encode(), encoded(event)) for event in events]


def plain_events(count, *, seed=0, start=None, seconds=0.0, gap=1.0):
    """Make events of the groups a and b, evenly spread in time. Group b scores lower by ``gap``."""
    random, start = np.random.default_rng(seed), time.time() - seconds if start is None else start
    in_b = random.random(count) < 0.4
    scores = random.beta(3 - gap * in_b, 3)
    return [
        {
            "id": f"{seed}-{row}",
            "time": start + seconds * row / count,
            "score": scores[row],
            "group": "ab"[int(in_b[row])],
        }
        for row in range(count)
    ]


def only(events, *fields):
    return [{field: event[field] for field in fields} for event in events]


def scipy_w1(events, group="b", reference="a"):
    return wasserstein_distance(
        *([event["score"] for event in events if event["group"] == name] for name in (group, reference))
    )


@cache
def watched_bundle(*, igd=False):
    """Return the handmade bundle with a reference, in which every feature is a driver."""
    bundle, table = handmade_bundle(), as_table(lending(6000, seed=9))
    rows, groups = (
        table.encode(bundle.model.features),
        read_groups(table, GroupSpec.of(group="sex", reference="male")),
    )
    reference = measure_reference(bundle.scorer, rows, groups, drivers=range(len(bundle.model.features)))
    detector = fit_igd(bundle.scorer, rows, groups, IgdOptions(mode="audit"), drivers=[0, 1]) if igd else None
    return replace(
        bundle, manifest=msgspec.structs.replace(bundle.manifest, reference=reference, detector=detector)
    )


def with_limit(limit, **changes):
    """Return the watched bundle with another limit, and other fields of its manifest."""
    bundle, change = watched_bundle(), msgspec.structs.replace
    reference = bundle.manifest.reference
    reference = change(reference, baselines=(change(reference.baselines[0], limit=limit),))
    return replace(bundle, manifest=change(bundle.manifest, **{"reference": reference} | changes))


def scored(frame, *, ids=None, at=None):
    """Score lending rows with the watched bundle, as one request."""
    bundle = watched_bundle()
    rows = as_table(frame).encode(bundle.model.features)
    return Scored(
        at or time.time(),
        rows,
        bundle.scorer.score(rows),
        ids and list(map(str, ids)),
        {"sex": frame["sex"].to_list()},
    )


def make_batches(manifest, requests, *, partitions=1, challenger=False):
    """Pack requests into messages as the service does, each with its partition."""
    return [
        one
        for batch in pack(manifest, requests, "challenger" if challenger else "live")
        for one in route(batch, partitions)
    ]


def batches(*requests, bundle=None, **options):
    made = make_batches((bundle or watched_bundle()).manifest, requests, **options)
    return [msgspec.json.encode(batch) for _, batch in made]
