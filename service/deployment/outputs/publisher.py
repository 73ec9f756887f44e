"""Publishing score events from a thread of their own, so that no request waits for a broker."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from kafka.errors import KafkaError

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Rows
from evenscore.core.events.score_events import Scored
from evenscore.core.policy.scorer import RowGroups, Scores

from .sinks import Sink, open_sink

MAX_PENDING_BYTES = 64 * 2**20
_LINGER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_ROWS_AT_ONCE = 20_000

_log = logging.getLogger(__name__)


class Publisher:
    """A bounded queue in front of a sink. Every row ends in one call of ``on_sent`` or ``on_dropped``.

    The reasons for a drop are ``overflow`` (the queue is full), ``broker`` (sent, and never acknowledged)
    and ``shutdown`` (still waiting when the time to close ran out).
    """

    def __init__(
        self,
        sink: Sink,
        on_sent: Callable[[int], None],
        on_dropped: Callable[[str, int], None],
        max_pending_bytes: int = MAX_PENDING_BYTES,
    ) -> None:
        self._sink, self._on_sent, self._on_dropped = sink, on_sent, on_dropped
        self._lock = threading.Lock()
        self._pending: list[Scored] = []
        self._room = max_pending_bytes
        self._closing = threading.Event()
        self._abandoned = False
        self._thread = threading.Thread(target=self._run, name="evenscore-publisher", daemon=True)
        self._thread.start()

    def publish(
        self, rows: Rows, scores: Scores, ids: Sequence[str] | None = None, groups: RowGroups | None = None
    ) -> None:
        """Queue one request's events, without blocking."""
        request = Scored(time.time(), rows, scores, ids, groups)
        size = _size(request)
        with self._lock:
            if size <= self._room and not self._closing.is_set():
                self._room -= size
                self._pending.append(request)
                return
        self._on_dropped("shutdown" if self._closing.is_set() else "overflow", len(rows))

    def close(self, timeout: float) -> None:
        """Send what is waiting, for at most this many seconds."""
        with self._lock:
            self._closing.set()
        self._thread.join(timeout)
        with self._lock:
            self._abandoned = True
            lost, self._pending = self._pending, []
        if lost:
            self._on_dropped("shutdown", _rows(lost))

    def _run(self) -> None:
        failing = False
        while self._pending or not self._closing.is_set():
            requests = self._oldest()
            if len(requests) == len(self._pending):
                self._closing.wait(_LINGER_SECONDS)
                requests = self._oldest()
            if not requests:
                continue
            try:
                self._settle(requests, lost=self._sink.write(requests))
                failing = False
            except (KafkaError, OSError) as error:
                if not failing:
                    _log.warning("Score events are waiting, because they cannot be written: %s", error)
                failing = True
                time.sleep(_RETRY_SECONDS)
        self._sink.close()

    def _oldest(self) -> list[Scored]:
        requests, rows = [], 0
        for request in self._pending[:_ROWS_AT_ONCE]:
            requests.append(request)
            if (rows := rows + len(request.rows)) >= _ROWS_AT_ONCE:
                break
        return requests

    def _settle(self, requests: list[Scored], *, lost: int) -> None:
        size = sum(map(_size, requests))
        with self._lock:
            if self._abandoned:  # Closing has counted these rows already.
                return
            del self._pending[: len(requests)]
            self._room += size
            self._on_sent(_rows(requests) - lost)
            if lost:
                self._on_dropped("broker", lost)


def open_publisher(
    url: str,
    manifest: Manifest,
    *,
    on_sent: Callable[[int], None],
    on_dropped: Callable[[str, int], None],
) -> Publisher:
    return Publisher(open_sink(url, manifest), on_sent, on_dropped)


def _rows(requests: Sequence[Scored]) -> int:
    return sum(len(request.rows) for request in requests)


def _size(request: Scored) -> int:
    """Estimate the bytes that a waiting request holds: its arrays, its texts and the objects around them."""
    texts = [request.ids or (), *(request.groups or {}).values()]
    return 1200 + request.rows.values.nbytes + len(request.rows) * (20 + 100 * sum(map(bool, texts)))
