"""What the stream has done, and what it is waiting for."""

import math
import threading
import time
from collections.abc import Callable
from typing import Literal, TypeVar, get_args

from evenscore.core.errors import UpstreamError, as_written

from ..deployment.metrics import Metrics
from ..deployment.outputs.output import Outage
from .messages import DeadLetterReason

Dependency = Literal["source", "results", "dead_letters", "outputs", "upstream", "registry"]

STUCK_SECONDS = 300
"""Every wait of the loop's is far shorter, so after this long only a new process will help."""

_RETRY_SECONDS = 1.0
_WAITING_FOR: dict[Dependency, str] = {
    "source": "its requests",
    "results": "its results to be stored",
    "dead_letters": "its dead letters to be stored",
    "outputs": "its score events or its decision log",
    "upstream": "its model",
    "registry": "the schema registry",
}

_Result = TypeVar("_Result")


class StoppedError(BaseException):
    """Told to stop while a micro-batch could not be finished. Its offsets stay uncommitted."""


class StreamProgress:
    """The stream's metrics, and its one way of waiting."""

    def __init__(self, metrics: Metrics, stopping: threading.Event) -> None:
        self.between_attempts: Callable[[], object] = lambda: None
        self.messages = metrics.counter("stream_messages", "Messages given a result or a dead letter.")
        self.lag = metrics.gauge(
            "stream_lag_messages", "Messages not yet done, in this replica's partitions."
        )
        self.expired = metrics.counter("stream_expired_messages", "Requests that Kafka deleted unscored.")
        dead_letters = metrics.counter("stream_dead_letters", "Messages that were set aside.", "reason")
        self.dead_letters = {reason: dead_letters.labels(reason) for reason in get_args(DeadLetterReason)}
        waiting = metrics.gauge("stream_waiting", "Whether the stream is waiting out a failure.", "on")
        self.outages = {
            name: Outage(f"The stream is waiting for {what}", waiting.labels(name).set)
            for name, what in _WAITING_FOR.items()
        }
        self._stalled = metrics.gauge(
            "stream_seconds_since_progress", "Seconds since it last committed, or had nothing to do."
        )
        self._metrics, self._stopping = metrics, stopping
        self._progress_at = self._alive_at = time.monotonic()
        self._give_up_at = math.inf

    @property
    def fault(self) -> str | None:
        is_stuck = time.monotonic() - self._alive_at > STUCK_SECONDS
        return f"The stream has hung for {STUCK_SECONDS} s." if is_stuck else None

    def mark_progress(self) -> None:
        self._progress_at = time.monotonic()

    def mark_alive(self) -> None:
        self._alive_at = time.monotonic()

    def pause(self, seconds: float) -> None:
        """Wait, unless the stream is told to stop. With no wait, work may go on for three seconds more."""
        self.mark_alive()
        if self._stopping.wait(seconds):
            self._give_up_at = min(self._give_up_at, self._alive_at + 3)
            if seconds or self._alive_at > self._give_up_at:
                raise StoppedError

    def retry(self, on: Dependency, step: Callable[[], _Result]) -> _Result:
        """Try a step until it works, and show meanwhile what is failing."""
        try:
            while True:
                try:
                    return step()
                except (OSError, UpstreamError) as error:
                    self.outages[on].noted(as_written(error))
                self.pause(_RETRY_SECONDS)
                self.between_attempts()
        finally:
            if not self._stopping.is_set():
                self.outages[on].ended()

    def exposition(self) -> bytes:
        self._stalled.set(time.monotonic() - self._progress_at)
        return self._metrics.exposition()
