"""The whole product on loopback, under seeded traffic, for ``faults.py`` to break."""

import json
import os
import random
import re
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path

import psutil
from kafka import KafkaProducer
from kafka.errors import KafkaError

import evenscore

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))  # For the broker and the servers.
from support.broker import running_broker
from support.monitoring import Upstream, watched_bundle, with_limit
from support.processes import EVENSCORE, eventually, free_port, running
from support.prometheus import CLIENT, prometheus
from support.serving import metric
from support.upstreams import json_server

PATIENCE = 240
"""Seconds to wait for anything. An idle machine needs a tenth of this, and a busy one must not fail."""


def soon(check, seconds=PATIENCE):
    """Wait for a true result, asking seldom enough to leave the processor to the product."""

    def paced():
        time.sleep(0.2)
        return check()

    return eventually(paced, seconds)


class Program:
    """One evenscore process, which comes back on the same port after it is killed."""

    def __init__(self, name, folder, *arguments):
        self.name, self.port, self._folder, self._stack = name, free_port(), folder, ExitStack()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [*EVENSCORE, *arguments, "--port", self.port]
        self.start()

    def start(self):
        log = self._stack.enter_context((self._folder / f"{self.name}.log").open("a"))
        variables = os.environ | {"BENTOML_HOME": str(self._folder / self.name), "OMP_NUM_THREADS": "1"}
        started = running(self._command, stdout=log, stderr=log, env=variables)
        self.process = psutil.Process(self._stack.enter_context(started).pid)

    def kill(self):
        self.process.kill()
        self.close()

    def close(self):
        self._stack.close()

    def page(self):
        return soon(lambda: CLIENT.get(f"{self.url}/metrics").text)

    def metric(self, name, **labels):
        return metric(self.page(), f"evenscore_{name}", **labels)

    @property
    def megabytes(self):
        return self.process.memory_info().rss / 1e6


class Traffic:
    """Steady requests over HTTP and Kafka. ``accepted`` has the ids that HTTP answered with 200."""

    def __init__(self, rig, seed):
        self._rig, self._random, self._numbers = rig, random.Random(seed), count()
        self._people = evenscore.lending(5000, seed).drop("default").to_dicts()
        self._stopped = threading.Event()
        self.accepted, self.pause, self.http = [], 0.2, threading.RLock()
        self._threads = [threading.Thread(target=send, daemon=True) for send in (self._post, self._produce)]
        for thread in self._threads:
            thread.start()

    def request(self, rows):
        """Draw rows. One has a category that is new each time, which a cache would keep."""
        number, people = next(self._numbers), self._random.choices(self._people, k=rows)
        features = [{name: value for name, value in one.items() if name != "sex"} for one in people]
        features[0]["occupation"] = f"new-{number}"
        ids = [f"application-{number}-{row}" for row in range(rows)]
        return {"rows": features, "ids": ids, "groups": [one["sex"] for one in people]}

    def post(self, request):
        with self.http:
            status = CLIENT.post(f"{self._rig.service.url}/v1/score", json=request).status_code
            self.accepted += request["ids"] if status == 200 else []
        return status

    def close(self):
        self._stopped.set()
        for thread in self._threads:
            thread.join()

    @property
    def flowing(self):
        return all(thread.is_alive() for thread in self._threads)

    def _post(self):
        while not self._stopped.wait(self.pause):
            self.post(self.request(self._random.choice([1, 1, 10, 50])))

    def _produce(self):
        settings = {"max_block_ms": 1000, "metadata_max_age_ms": 1000, "reconnect_backoff_max_ms": 1000}
        with closing(KafkaProducer(bootstrap_servers=self._rig.broker.address, **settings)) as producer:
            while not self._stopped.wait(2 * self.pause):
                request = self.request(10)
                with suppress(KafkaError):  # What counts as accepted is read from the topic at the end.
                    key, value = request["ids"][0].encode(), json.dumps(request).encode()
                    producer.send(self._rig.requests.topic, value, key).get(2)


class Rig(ExitStack):
    """A sidecar, two streams and two monitors on Kafka, a service that writes to a file, and Prometheus."""

    def __init__(self, folder, *, spool_mb, remember):
        super().__init__()
        self.folder, self.spool_mb, self.remember = folder, spool_mb, remember
        self.bad_messages, self.plain_ids, self.filed_ids = 0, set(), []
        self.link, self.scores_file = folder / "current", folder / "scores.jsonl"

    def start(self, seed):
        folder, enter = self.folder, self.enter_context
        watched_bundle().save(folder / "first")
        with_limit(1.0, threshold=0.45).save(folder / "second")
        self.switch("first")
        self.upstream = Upstream(watched_bundle())
        remote = "--upstream", enter(json_server(self.upstream.answer)), "--canary-seconds", 1

        (folder / "kafka").mkdir()
        self.broker = broker = enter(running_broker(folder / "kafka"))
        self.requests, self.results = broker.topic(2), broker.topic(2)
        self.events = broker.topic(4, max_message_bytes=100_000)
        self.dead_letters = broker.topic(max_message_bytes=262_144)

        def program(name, *arguments):
            return enter(closing(Program(name, folder, *arguments)))

        events, spool = ("--events", self.events), ("--spool", folder / "spool", "--spool-mb", self.spool_mb)
        topics = "--from", self.requests, "--to", self.results, "--dead-letter", self.dead_letters
        files = "--events", f"file:{self.scores_file}", "--log", folder / "decisions"
        fleet = "--consumer-group", "monitors", "--window", "30m", "--remember", self.remember
        self.service = program("service", "serve", self.link, "--watch", *remote, *events, *spool)
        self.file_service = program("file-service", "serve", folder / "first", *files)
        self.streams = [
            program(f"stream-{n}", "stream", folder / "first", *remote, *events, *topics) for n in "12"
        ]
        self.monitors = [
            program(f"monitor-{n}", "monitor", self.link, folder / "first", *events, *fleet) for n in "12"
        ]
        jobs = {
            "service": [self.service],
            "file-service": [self.file_service],
            "stream": self.streams,
            "monitor": self.monitors,
        }
        self.programs = [one for programs in jobs.values() for one in programs]
        for one in self.programs:
            one.page()
        targets = {job: [one.url for one in programs] for job, programs in jobs.items()}
        self.prometheus = enter(prometheus(folder, targets, rules=_hurried_rules(folder), seconds=2))
        self.traffic = enter(closing(Traffic(self, seed)))

    def switch(self, name):
        (draft := self.folder / "draft").symlink_to(self.folder / name)
        draft.replace(self.link)

    def firing(self, *, since=None):
        """Name each alert that fires, or has since a ``time.monotonic()``, as ``Alert@job``."""
        query = 'ALERTS{alertstate="firing"}'
        if since is not None:
            query = f"last_over_time({query}[{1 + int(1000 * (time.monotonic() - since))}ms])"
        alerts = (labels for labels, _ in self.prometheus.query(query))
        return {f"{one['alertname'].removeprefix('Evenscore')}@{one.get('job')}" for one in alerts}


def _hurried_rules(folder):
    """Write the product's own rules, with seconds for the minutes that they wait."""
    path = evenscore.provision(folder / "provisioned")[0]
    rules = re.sub(r"\[\d+m\]", "[10s]", re.sub(r"for: \d+m", "for: 0s", path.read_text()))
    path.write_text(rules.replace("vector(120)", "vector(4)"))
    return path
