"""The monitor's state, shared by the thread that reads events and those that answer scrapes."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadpoolctl import ThreadpoolController

from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.polls import Poll, Progress, Stream
from evenscore.monitoring.state.counting import Counts
from evenscore.monitoring.state.figures import WindowFigures, measure_window
from evenscore.monitoring.state.windows import merge


@dataclass(frozen=True)
class Snapshot:
    """``windows`` is empty until the monitor is ready, since half a window would be misleading."""

    progress: Progress
    accepted: Mapping[Stream, int]
    rejected: Mapping[tuple[Stream, str], int]
    remembered: int
    newest_event: float | None
    windows: Sequence[WindowFigures]


class Monitor:
    def __init__(self, settings: MonitorSettings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._counts = Counts(settings)
        self._progress = Progress()
        self._threads = ThreadpoolController()

    def take(self, poll: Poll) -> None:
        with self._lock:
            if poll.start_over:
                self._counts = Counts(self.settings)
            for delivery in poll.deliveries:
                self._counts.add(delivery)
            self._progress = poll.progress

    def snapshot(self, wall_time: float) -> Snapshot:
        with self._lock:
            counts, progress = self._counts, self._progress
            accepted, rejected, remembered = dict(counts.accepted), dict(counts.rejected), counts.remembered
            newest, group_index = counts.clock.latest(self.settings.longest), dict(counts.group_index.groups)
            contents = {
                buckets.window: buckets.ending_at(counts.clock.now(buckets.window.seconds, wall_time))
                for buckets in (counts.windows if progress.ready else ())
            }
        # The matrices are small, and BLAS's other threads would spin for longer than they work.
        with self._threads.limit(limits=1, user_api="blas"):
            windows = [
                figures
                for window, buckets in contents.items()
                for figures in measure_window(window, merge(buckets), group_index, self.settings)
            ]
        return Snapshot(
            progress, accepted, rejected, remembered, newest if newest > -math.inf else None, windows
        )
