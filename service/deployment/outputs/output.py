"""What a place for decisions to go must do, and what it is given."""

from dataclasses import dataclass
from typing import Literal, Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.events.score_events import Scored

from .outage import Outage

Mode = Literal["live", "shadow", "challenger"]


@dataclass(frozen=True, slots=True)
class ScoredBatch:
    """One request's rows and scores, with the bundle that scored them.

    ``mode`` says what the caller was answered: these scores (``live``), the original scores (``shadow``),
    or another bundle's (``challenger``).
    """

    bundle: Bundle
    scored: Scored
    mode: Mode = "live"

    def __len__(self) -> int:
        return len(self.scored.rows.values)


class Output(Protocol):
    """A place for decisions to go. It outlives reloads, and is called from several threads."""

    full: bool
    unwritten: int

    @property
    def alive(self) -> bool:
        """Say whether it can still make progress. An outage that it is waiting out does not count."""

    def put(self, batch: ScoredBatch) -> None:
        """Take a batch without blocking or raising. Rows that cannot be kept are counted."""

    def flush(self, timeout: float) -> bool:
        """Wait for at most this many seconds, and say whether all that was put so far is settled."""

    def close(self, timeout: float) -> None:
        """Store what is waiting for at most this many seconds, and count the rest as dropped."""


class OutputMetrics:
    """An output's metrics: ``evenscore_NAME_`` and then ``sent``, ``dropped{reason}`` and ``failing``."""

    def __init__(self, name: str, registry: CollectorRegistry) -> None:
        self.name, self.registry = name, registry
        self._sent = Counter(f"evenscore_{name}_sent", "Scored rows that were stored.", registry=registry)
        self._dropped = Counter(
            f"evenscore_{name}_dropped", "Scored rows that never will be.", ["reason"], registry=registry
        )
        self.declare("overflow", "broker", "shutdown", "error")
        self._failing = self.gauge(f"{name}_failing", "Whether rows wait because they cannot be stored.")
        self._outages: dict[str, bool] = {}

    def gauge(self, name: str, meaning: str) -> Gauge:
        """Add a gauge that shows the highest value among the living workers."""
        return Gauge(f"evenscore_{name}", meaning, registry=self.registry, multiprocess_mode="livemax")

    def outage(self, consequence: str) -> Outage:
        """Give a way to report one kind of failure, in the log and in ``evenscore_NAME_failing``."""

        def show(failing: bool) -> None:
            self._outages[consequence] = failing
            self._failing.set(any(self._outages.values()))

        return Outage(consequence, show)

    def declare(self, *reasons: str) -> None:
        """Start these reasons at zero, since Prometheus sees no increase in a series' first sample."""
        for reason in reasons:
            self._dropped.labels(reason)

    def sent(self, rows: int) -> None:
        self._sent.inc(rows)

    def dropped(self, reason: str, rows: int) -> None:
        self._dropped.labels(reason).inc(rows)
