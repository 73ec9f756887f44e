"""A bounded queue and a thread, which make an output of anything that writes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Protocol

from evenscore.core.telemetry.logs import describe_failure

from .output import OutputMetrics, ScoredBatch

MAX_PENDING_BYTES = 64 * 2**20
_LINGER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_ROWS_AT_ONCE = 20_000

_log = logging.getLogger(__name__)


class BatchWriter(Protocol):
    """Stores batches, and may take its time. Only the queue's own thread calls it."""

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        """Store the batches, and count their rows in the output's metrics.

        After an ``OSError`` the same list comes again a second later, so the writer must not repeat what
        it has stored. Any other error drops the batches, and is logged and counted.
        """

    def close(self) -> None: ...


class QueuedOutput:
    """Hands batches to a writer, in order, from a thread of its own.

    The reasons for a drop are ``overflow`` (the queue is full), ``error`` (the writer failed in a way that
    waiting will not mend) and ``shutdown`` (still waiting when the time to close ran out). A ``lossless``
    queue has no limit, and is for a caller that flushes before it takes more work.
    """

    def __init__(
        self,
        writer: BatchWriter,
        metrics: OutputMetrics,
        *,
        lossless: bool = False,
        max_pending_bytes: int = MAX_PENDING_BYTES,
        required: bool = False,
    ) -> None:
        self._required, self.unwritten = required, 0
        self._writer, self._metrics = writer, metrics
        self._outage = metrics.outage(f"Rows are waiting for --{metrics.name}")
        self._lock = threading.Lock()
        self._work, self._progress = threading.Condition(self._lock), threading.Condition(self._lock)
        self._pending: deque[ScoredBatch] = deque()
        self._sizes: deque[int] = deque()
        self._room = float("inf") if lossless else max_pending_bytes
        self._taken = self._settled = self._awaited = 0
        self._closing = self._abandoned = False
        self._thread = threading.Thread(target=self._run, name=f"evenscore-{metrics.name}", daemon=True)
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._closing or self._thread.is_alive()

    @property
    def full(self) -> bool:
        return self._required and self._room <= 0

    def put(self, batch: ScoredBatch) -> None:
        size = _size(batch)
        with self._lock:
            if (self._required or size <= self._room or not self._pending) and not self._closing:
                self._room -= size
                self._taken += 1
                self._pending.append(batch)
                self._sizes.append(size)
                return
        self._metrics.dropped("shutdown" if self._closing else "overflow", len(batch))

    def flush(self, timeout: float) -> bool:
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
            lost = sum(map(len, self._pending))
            self._pending.clear()
        if lost:
            self._metrics.dropped("shutdown", lost)
            _log.error(
                "%d rows were still waiting for --%s at shutdown, and are lost.", lost, self._metrics.name
            )
            self.unwritten += lost * self._required

    def _run(self) -> None:
        while batches := self._oldest():
            self._write(batches)
            with self._lock:
                if self._abandoned:
                    break
                for _ in range(len(batches)):
                    self._pending.popleft()
                    self._room += self._sizes.popleft()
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
            except OSError as error:
                self._outage.noted(error)
                time.sleep(_RETRY_SECONDS)
                continue
            except Exception as error:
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
