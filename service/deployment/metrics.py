"""The service's own metrics. Bias is the monitor's to measure, since W1 does not add up across workers."""

import os
from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

_DURATION_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_DROP_REASONS = ("overflow", "broker", "shutdown")


class Metrics:
    """One worker's metrics. Every label has a fixed set of values, so no client can make the page grow."""

    def __init__(self, bundle_id: str, *, shadow: bool) -> None:
        disable_created_metrics()  # Several workers cannot give them, and one should show the same page.
        self._registry = CollectorRegistry()
        self.requests = self._counter("requests", "Scoring requests answered.", "route", "status")
        self.durations = Histogram(
            "evenscore_request_duration_seconds",
            "Time from a request's headers to its answer.",
            ["route"],
            buckets=_DURATION_BUCKETS,
            registry=self._registry,
        )
        self.rows_scored = self._counter("rows_scored", "Rows scored.")
        self.events_sent = self._counter("events_sent", "Scored rows that reached the event stream.")
        self.events_dropped = self._counter("events_dropped", "Scored rows that never will.", "reason")
        for reason in _DROP_REASONS:
            self.events_dropped.labels(reason)
        information = self._gauge("service_info", "The bundle that is served.", "bundle", "mode")
        information.labels(bundle_id, "shadow" if shadow else "live").set(1)

    def upstream_recorder(self) -> Callable[[bool, bool], None]:
        """Add the gauges of a remote model, and return what sets them after each check of its canaries."""
        up = self._gauge("upstream_up", "Whether the upstream model answered the last check.")
        differs = self._gauge("upstream_changed", "Whether its scores for the canary rows differ.")

        def record(answered: bool, changed: bool) -> None:
            up.set(answered)
            differs.set(changed)

        return record

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"evenscore_{name}", meaning, labels, registry=self._registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        """Add a gauge that shows the latest value from any worker, so that a dead worker's never lingers."""
        return Gauge(
            f"evenscore_{name}", meaning, labels, registry=self._registry, multiprocess_mode="mostrecent"
        )

    def exposition(self) -> bytes:
        """Render the metrics of all workers, which share them through files when there are several."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)
        return generate_latest(registry)
