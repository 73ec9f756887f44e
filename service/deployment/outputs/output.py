"""A place for decisions to go: what it is given, its metrics, and the queue in front of it."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.events import Mode, Scored
from evenscore.core.telemetry import describe_failure

MAX_PENDING_BYTES = 64 * 2**20
_LINGER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_ROWS_AT_ONCE = 20_000
_REMINDER_SECONDS = 60
_REASONS = ("overflow", "shutdown", "error", "too_large", "spool_damaged")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ScoredBatch:
    """One request's rows and scores, with the bundle that scored them."""

    bundle: Bundle
    scored: Scored
    mode: Mode = "live"

    def __len__(self) -> int:
        return len(self.scored.rows.values)


def by_bundle(batches: Sequence[ScoredBatch]) -> list[list[ScoredBatch]]:
    """Gather the batches that one bundle scored in one mode."""
    runs = defaultdict(list)
    for batch in batches:
        runs[id(batch.bundle), batch.mode].append(batch)
    return list(runs.values())


class Outage:
    """Logs a fault when it begins, each minute while it lasts, and when it ends. ``show`` sets a metric."""

    def __init__(self, consequence: str, show: Callable[[bool], None]) -> None:
        self._consequence, self._show = consequence, show
        self._began: float | None = None
        self._logged = 0.0
        show(False)

    def noted(self, cause: object) -> None:
        now = time.monotonic()
        if self._began is None:
            self._began = now
            self._show(True)
        elif now - self._logged < _REMINDER_SECONDS:
            return
        self._logged = now
        _log.warning("%s. %s", self._consequence, cause)

    def ended(self) -> None:
        if self._began is not None:
            _log.info("Over after %.0f s: %s.", time.monotonic() - self._began, self._consequence)
            self._began = None
            self._show(False)


class OutputMetrics:
    """An output's metrics: ``evenscore_NAME_`` and then ``sent``, ``dropped{reason}`` and ``failing``."""

    def __init__(self, name: str, registry: CollectorRegistry) -> None:
        self.name, self.registry = name, registry
        self._sent = Counter(f"evenscore_{name}_sent", "Scored rows that were stored.", registry=registry)
        self._dropped = Counter(
            f"evenscore_{name}_dropped", "Scored rows that never will be.", ["reason"], registry=registry
        )
        for reason in _REASONS:  # Prometheus sees no increase in a series' first sample.
            self._dropped.labels(reason)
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

    def sent(self, rows: int) -> None:
        self._sent.inc(rows)

    def dropped(self, reason: str, rows: int) -> None:
        self._dropped.labels(reason).inc(rows)


class BatchWriter(Protocol):
    """Stores batches, and may take its time. Only the queue's own thread calls it."""

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        """Store the batches, and count their rows in the output's metrics.

        After an ``OSError`` the same list comes again a second later, so the writer must not repeat what
        it has stored.
        """

    def close(self) -> None: ...


class Output:
    """Hands batches to a writer, in order, from a thread of its own. It outlives reloads.

    Rows are dropped for ``overflow`` (the queue is full), ``error`` (the writer failed in a way that waiting
    will not mend) and ``shutdown`` (they still waited when the time to close ran out).

    A ``record`` keeps decisions, so it takes no challenger's rows and tries again after any error. With
    ``refuse`` a full queue drops nothing, and says that it is ``refusing``. A ``lossless`` one has no limit,
    and is for a caller that flushes before it takes more work.
    """

    def __init__(
        self,
        writer: BatchWriter,
        metrics: OutputMetrics,
        *,
        lossless: bool = False,
        record: bool = False,
        refuse: bool = False,
    ) -> None:
        self._writer, self._metrics, self.record, self._refuse = writer, metrics, record, refuse
        self.lost_at_shutdown = 0
        self._outage = metrics.outage(f"Rows are waiting for --{metrics.name}")
        self._lock = threading.Lock()
        self._work, self._progress = threading.Condition(self._lock), threading.Condition(self._lock)
        self._pending: deque[ScoredBatch] = deque()
        self._room = float("inf") if lossless else MAX_PENDING_BYTES
        self._taken = self._settled = self._awaited = 0
        self._closing = self._abandoned = False
        self._thread = threading.Thread(target=self._run, name=f"evenscore-{metrics.name}", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        """Say whether it can still make progress. An outage that it is waiting out does not count."""
        return self._closing or self._thread.is_alive()

    @property
    def refusing(self) -> bool:
        return self._refuse and self._room <= 0

    def put(self, batch: ScoredBatch) -> None:
        """Take a batch without blocking or raising."""
        if self.record and batch.mode == "challenger":
            return
        size = _size(batch)
        with self._lock:
            if self._closing:
                self._lose(len(batch))
            elif self._refuse or size <= self._room or not self._pending:
                self._room -= size
                self._taken += 1
                self._pending.append(batch)
            else:
                self._metrics.dropped("overflow", len(batch))

    def flush(self, timeout: float) -> bool:
        """Wait for at most this many seconds, and say whether all that was put so far is settled."""
        with self._lock:
            awaited = self._awaited = self._taken
            self._work.notify()
            return self._progress.wait_for(lambda: self._settled >= awaited, timeout)

    def close(self, timeout: float) -> None:
        with self._lock:
            self._closing = True
            self._work.notify()
        self._thread.join(timeout)
        with self._lock:
            self._abandoned = True
            if lost := sum(map(len, self._pending)):
                self._lose(lost)
            self._pending.clear()

    def _lose(self, rows: int) -> None:
        self.lost_at_shutdown += rows
        self._metrics.dropped("shutdown", rows)
        _log.error("%d rows had not reached --%s at shutdown.", rows, self._metrics.name)

    def _run(self) -> None:
        while batches := self._oldest():
            self._write(batches)
            freed = sum(map(_size, batches))
            with self._lock:
                if self._abandoned:
                    break
                for _ in range(len(batches)):
                    self._pending.popleft()
                self._room += freed
                self._settled += len(batches)
                self._progress.notify_all()
            del batches  # An idle queue holds no rows, nor a bundle that was replaced.
        self._writer.close()

    def _oldest(self) -> list[ScoredBatch]:
        """Wait a moment for batches to gather, and return the first of them. At the end, none."""
        batches, rows = [], 0
        with self._lock:
            while not self._closing and self._awaited <= self._settled:
                self._work.wait(_LINGER_SECONDS)
                if self._pending:
                    break
            for batch in self._pending:
                batches.append(batch)
                if (rows := rows + len(batch)) >= _ROWS_AT_ONCE:
                    self._awaited = max(self._awaited, self._taken)  # A backlog does not linger.
                    break
        return batches

    def _write(self, batches: list[ScoredBatch]) -> None:
        while not self._abandoned:
            try:
                self._writer.write(batches)
            except Exception as error:
                if self.record or isinstance(error, OSError):
                    self._outage.noted(error if isinstance(error, OSError) else describe_failure(error))
                    time.sleep(_RETRY_SECONDS)
                    continue
                _log.error("Rows for --%s were dropped after %s", self._metrics.name, describe_failure(error))
                self._metrics.dropped("error", sum(map(len, batches)))
            self._outage.ended()
            return


def _size(batch: ScoredBatch) -> int:
    """Estimate the bytes that a waiting batch holds: its arrays, its texts and the objects around them."""
    scored = batch.scored
    values, unseen = scored.rows.values, scored.rows.unseen
    texts = bool(scored.ids) + len(scored.groups or ())
    size = 1200 + values.nbytes + len(values) * (20 + 100 * texts)
    return size + sum(len(text) + 60 for text in unseen) if unseen else size
