"""The service's own metrics. Bias is the monitor's to measure, since W1 does not add up across workers."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, disable_created_metrics
from prometheus_client.exposition import generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""The variable that names the folder through which several workers share their metrics."""

_Kind = TypeVar("_Kind", Counter, Gauge, Histogram)
_Mode = Literal["mostrecent", "livemax", "livemin", "liveall"]


class Metrics:
    """One process's metrics, each declared by the code that sets it, and named without ``evenscore_``.

    Give every label a fixed set of values, so that no client can make the page grow.
    """

    def __init__(self) -> None:
        disable_created_metrics()  # Several workers cannot give them, and one should show the same page.
        self.registry = CollectorRegistry()
        self._declared: dict[str, Any] = {}
        self.gauge("worker", "1, with the label pid if workers share their metrics.", mode="liveall").set(1)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return self._declare(Counter, name, meaning, labels)

    def gauge(self, name: str, meaning: str, *labels: str, mode: _Mode = "livemax") -> Gauge:
        """Declare a gauge. ``mode`` says how the values of several workers become one."""
        return self._declare(Gauge, name, meaning, labels, multiprocess_mode=mode)

    def histogram(self, name: str, meaning: str, *labels: str, buckets: Sequence[float]) -> Histogram:
        return self._declare(Histogram, name, meaning, labels, buckets=buckets)

    def collect(self) -> Iterator[Metric]:
        """Give the metrics of all workers. A bundle that none serves any more is left out."""
        registry = self.registry
        if os.environ.get(SHARED_FOLDER):
            MultiProcessCollector(registry := CollectorRegistry())
            _forget_dead_workers(registry)
        for metric in registry.collect():
            if metric.name == "evenscore_service_info":
                metric.samples = [sample for sample in metric.samples if sample.value]
            if metric.name != "evenscore_worker":
                yield metric

    def exposition(self) -> bytes:
        return generate_latest(self)

    def _declare(
        self, kind: type[_Kind], name: str, meaning: str, labels: Sequence[str], **options: Any
    ) -> _Kind:
        if name not in self._declared:
            self._declared[name] = kind(
                f"evenscore_{name}", meaning, labels, registry=self.registry, **options
            )
        declared: _Kind = self._declared[name]
        return declared


def _forget_dead_workers(registry: CollectorRegistry) -> None:
    """Drop the gauges of workers that were killed, which nothing else would ever lower."""
    for worker in (one for metric in registry.collect() for one in metric.samples):
        if worker.name == "evenscore_worker" and not psutil.pid_exists(pid := int(worker.labels["pid"])):
            with suppress(FileNotFoundError):  # Another worker is doing the same.
                mark_process_dead(pid)
