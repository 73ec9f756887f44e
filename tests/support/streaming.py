"""Running a stream, or the outputs alone, and reading their metrics."""

import json
import threading
import time
from contextlib import contextmanager

import urllib3
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from evenscore.core.data.tables import as_table
from evenscore.core.events import Scored
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.offline.inputs.synthetic import lending
from evenscore.service.deployment.outputs.output import ScoredBatch
from evenscore.service.deployment.outputs.table import Outputs
from evenscore.service.options import ServiceSettings
from evenscore.service.streaming.loop import Stream
from support.events import unpacked
from support.lending import applications
from support.processes import eventually, free_port

ROWS = applications(200)


def scored_batch(bundle, count, *, ids=None, groups=None, mode="live"):
    """Score the first of ``ROWS`` by way of the table reader, which shares no code with the stream's."""
    rows = as_table(lending(200, 1)).encode(bundle.manifest.schema.features)
    rows = rows.take([row % 200 for row in range(count)])
    return ScoredBatch(bundle, Scored(time.time(), rows, bundle.scorer.score(rows), ids, groups), mode)


def requests(*documents):
    """Make messages whose keys count from 0."""
    return [(b"%d" % key, json.dumps(document).encode()) for key, document in enumerate(documents)]


def at_least(count, broker, topic):
    return eventually(lambda: len(records := broker.read(topic)) >= count and records)


def event_ids(records):
    return [row for record in records for row in unpacked(record.value)["ids"]]


def set_kafka_variables(monkeypatch, **variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"EVENSCORE_KAFKA_{name}", str(value))


class Probes:
    def __init__(self, port):
        self.port = port

    def get(self, path):
        try:
            return urllib3.request("GET", f"http://127.0.0.1:{self.port}{path}", retries=False, timeout=30)
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(error) from error

    def metric(self, name, **labels):
        for family in text_string_to_metric_families(self.get("/metrics").data.decode()):
            for sample in family.samples:
                if sample.name == f"evenscore_{name}" and labels.items() <= sample.labels.items():
                    return sample.value
        return None

    def reaches(self, value, name, **labels):
        return eventually(lambda: self.metric(name, **labels) == value)


@contextmanager
def streaming(bundle, **options):
    """Run a stream in a thread, and yield its ``Probes``, which have the stream as ``stream``."""
    options = {name: str(one) if isinstance(one, KafkaTopic) else one for name, one in options.items()}
    probes = Probes(free_port())
    probes.stream = Stream(bundle, port=probes.port, **{"canary_seconds": 0.1} | options)
    thread = threading.Thread(target=probes.stream.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: not thread.is_alive() or probes.get("/livez").status == 200)
        yield probes
        assert thread.is_alive()
    finally:
        probes.stream.stop()
        thread.join(60)
    assert not thread.is_alive()


class CountedOutputs(Outputs):
    def __init__(self, events, *, lossless=False, **settings):
        self.registry = CollectorRegistry()
        super().__init__(ServiceSettings(events=str(events), **settings), self.registry, lossless=lossless)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close(10)

    def metric(self, name):
        return self.registry.get_sample_value(f"evenscore_{name}")

    def counts(self):
        """Give the rows that were sent, and those dropped for each reason, leaving out zeros."""
        return {
            sample.labels.get("reason", "sent"): sample.value
            for family in self.registry.collect()
            for sample in family.samples
            if sample.name in ("evenscore_events_sent_total", "evenscore_events_dropped_total")
            and sample.value
        }
