"""Background loops that cannot die unseen: each restarts, and one that keeps failing fails liveness."""

import logging
import threading
import time
from collections.abc import Callable

from evenscore.core.telemetry import failure_place

from .metrics import Metrics

MAX_FAILURES = 5
"""Failures in a row, after which only a new process is likely to help."""

_log = logging.getLogger(__name__)


class Supervisor:
    """Runs loops in daemon threads. One that has run for ``settled_seconds`` is healthy again."""

    def __init__(self, metrics: Metrics, *, backoff_seconds: float = 0.1, settled_seconds: float = 60.0):
        self._restarts = metrics.counter(
            "loop_restarts", "Failures of a background loop, each followed by a restart.", "loop"
        )
        self._backoff_seconds, self._settled_seconds = backoff_seconds, settled_seconds
        self._failing_until: dict[str, float] = {}
        self._closed = threading.Event()

    @property
    def fault(self) -> str | None:
        """Say why the process should be restarted, if it should."""
        now = time.monotonic()
        failing = [name for name, until in self._failing_until.copy().items() if now < until]
        return f"The background loop {failing[0]!r} keeps failing. See the log." if failing else None

    def start(self, name: str, run: Callable[[], object]) -> threading.Thread:
        """Call ``run`` in a thread, and again whenever it raises. It ends by returning."""
        self._restarts.labels(name)
        thread = threading.Thread(target=self._keep, args=(name, run), name=f"evenscore-{name}", daemon=True)
        thread.start()
        return thread

    def every(self, name: str, seconds: float, step: Callable[[], object]) -> None:
        """Call ``step`` after each pause, until the supervisor is closed."""

        def run() -> None:
            while not self._closed.wait(seconds):
                step()

        self.start(name, run)

    def close(self) -> None:
        """Restart nothing more. A loop that was given to ``start`` is its owner's to stop."""
        self._closed.set()

    def _keep(self, name: str, run: Callable[[], object]) -> None:
        failures = 0
        while True:
            started = time.monotonic()
            try:
                run()
                return
            except BaseException as error:  # A library's SystemExit would end a thread without a word.
                _log.error("The background loop %r restarts. It failed with %s", name, failure_place(error))
            had_settled = time.monotonic() - started >= self._settled_seconds
            failures = 1 if had_settled else min(failures + 1, MAX_FAILURES)
            pause = self._backoff_seconds * 2**failures
            if failures == MAX_FAILURES:
                self._failing_until[name] = time.monotonic() + pause + self._settled_seconds
            self._restarts.labels(name).inc()
            if self._closed.wait(pause):
                return
