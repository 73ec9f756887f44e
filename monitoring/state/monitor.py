"""The monitor's state, shared by the thread that reads events and those that answer scrapes."""

import logging
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadpoolctl import ThreadpoolController

from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.polls import Delivery, Poll, ReadingState, StreamName
from evenscore.monitoring.state.counting import Counts
from evenscore.monitoring.state.doubts import doubts, references_are_clear
from evenscore.monitoring.state.figures import WindowFigures, measure_window
from evenscore.monitoring.state.windows import merge

_ENOUGH_TO_DOUBT = 100
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    """``windows`` is empty until the monitor is ready, since half a window would be misleading.

    ``modes`` says how each bundle that sends batches is served. ``doubts`` are about the options.
    """

    settings: MonitorSettings
    progress: ReadingState
    accepted: Mapping[StreamName, int]
    rejected: Mapping[tuple[StreamName, str], int]
    ignored: Mapping[str, int]
    remembered: int
    newest_event: float | None
    newest_events: Mapping[str, float]
    modes: Mapping[str, str]
    doubts: Sequence[str]
    references_clear: bool
    windows: Sequence[WindowFigures]


class Monitor:
    """``reload_failed`` and ``restarts`` are for whoever feeds it to set, and are exported."""

    def __init__(self, settings: MonitorSettings) -> None:
        self.settings = settings
        self.reload_failed, self.restarts = False, 0
        self._lock, self._measuring = threading.Lock(), threading.Lock()
        self._counts = Counts(settings)
        self._progress = ReadingState()
        self._last: tuple[float, Snapshot] | None = None
        self._said: set[str] = set()
        self._threads = ThreadpoolController()

    def take(self, poll: Poll) -> None:
        with self._lock:
            if poll.start_over:
                self._counts = Counts(self.settings)
            for delivery in poll.deliveries:
                self._count(delivery)
            self._progress = poll.progress
            if poll.deliveries:
                for doubt in sorted(set(self._doubts()) - self._said):
                    self._said.add(doubt)
                    _log.warning("%s", doubt)

    def adopt(self, settings: MonitorSettings) -> bool:
        """Follow a roll-out. False means that the events must be read again, from ``start_over``."""
        with self._lock:
            self.settings = settings
            return self._counts.adopt(settings)

    def snapshot(self, wall_time: float) -> Snapshot:
        with self._lock:
            counts, progress, settings = self._counts, self._progress, self._counts.settings
            newest, found = counts.clock.latest(settings.longest), self._doubts()
            groups = {name: counts.group_index.groups_of(one) for name, one in settings.bundles.items()}
            windows: list[WindowFigures] = []
            snapshot = Snapshot(
                settings=settings,
                progress=progress,
                accepted=dict(counts.accepted),
                rejected=dict(counts.omissions.rejected),
                ignored=dict(counts.omissions.ignored),
                remembered=counts.remembered,
                newest_event=newest if newest > -math.inf else None,
                newest_events={name: last for name, (_, last) in counts.spans.items()},
                modes=counts.modes,
                doubts=found,
                references_clear=not found or references_are_clear(counts.group_index),
                windows=windows,
            )
            contents = {
                buckets.window: buckets.ending_at(counts.clock.now(buckets.window.seconds, wall_time))
                for buckets in (counts.windows if progress.ready else ())
            }
        # The matrices are small, and BLAS's other threads would spin for longer than they work.
        with self._measuring, self._threads.limit(limits=1, user_api="blas"):
            for window, buckets in contents.items():
                windows += measure_window(window, merge(buckets), lambda one: groups[one.name], settings)
        self._last = wall_time, snapshot
        return snapshot

    def recent_snapshot(self, wall_time: float, *, within: float) -> tuple[float, Snapshot]:
        """Return a snapshot and its time. One that a scrape has just paid for will do."""
        last = self._last
        return last if last and 0 <= wall_time - last[0] < within else (wall_time, self.snapshot(wall_time))

    def _count(self, delivery: Delivery) -> None:
        """Count a delivery. One that fails is passed over, or it would fail again at every restart."""
        try:
            self._counts.add(delivery)
        except OSError:
            raise  # The schema registry is away, and the messages may be sound.
        except Exception:
            if not self._counts.omissions.rejected[delivery.stream, "error"]:
                _log.exception("Counting failed.")
            self._counts.omissions.reject(delivery.stream, "error", len(delivery.messages))

    def _doubts(self) -> list[str]:
        return doubts(self._counts) if self._counts.accepted["scores"] >= _ENOUGH_TO_DOUBT else []
