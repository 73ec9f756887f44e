"""What a place for decisions to go must do, and what it is given."""

from dataclasses import dataclass
from typing import Literal, Protocol

from prometheus_client import CollectorRegistry, Counter

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.events.score_events import Scored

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
        return len(self.scored.rows)


class Output(Protocol):
    """A place for decisions to go. It outlives reloads, and is called from several threads."""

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
    """An output's counters, ``evenscore_NAME_sent_total`` and ``evenscore_NAME_dropped_total{reason}``."""

    def __init__(self, name: str, registry: CollectorRegistry) -> None:
        self.name, self.registry = name, registry
        self._sent = Counter(f"evenscore_{name}_sent", "Scored rows that were stored.", registry=registry)
        self._dropped = Counter(
            f"evenscore_{name}_dropped", "Scored rows that never will be.", ["reason"], registry=registry
        )
        self.declare("overflow", "broker", "shutdown", "error")

    def declare(self, *reasons: str) -> None:
        """Start these reasons at zero, since Prometheus sees no increase in a series' first sample."""
        for reason in reasons:
            self._dropped.labels(reason)

    def sent(self, rows: int) -> None:
        self._sent.inc(rows)

    def dropped(self, reason: str, rows: int) -> None:
        self._dropped.labels(reason).inc(rows)
