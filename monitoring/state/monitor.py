"""The monitor's state, shared by the thread that reads events and those that answer scrapes."""

import logging
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadpoolctl import ThreadpoolController

from evenscore.core.metrics.tally import merge
from evenscore.monitoring.settings import MonitorSettings, Window
from evenscore.monitoring.sources.streams import Delivery, Poll, ReadingState, StreamName
from evenscore.monitoring.state.counting import Counts
from evenscore.monitoring.state.disclosure import Disclosure
from evenscore.monitoring.state.figures import WindowFigures, bundles_in
from evenscore.monitoring.state.windows import Bucket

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
        self._start()
        self._progress = ReadingState()
        self._said: set[str] = set()
        self._threads = ThreadpoolController()

    def _start(self) -> None:
        self._counts = Counts(self.settings)
        self._disclosures = {one: Disclosure(self.settings.min_group_size) for one in self.settings.windows}

    def take(self, poll: Poll) -> None:
        with self._lock:
            if poll.start_over:
                self._start()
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
            index, disclosures = counts.group_index, self._disclosures
            groups = {name: index.groups_of(one) for name, one in settings.bundles.items()}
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
                references_clear=not (found and (index.ambiguous or index.unused_references)),
                windows=windows,
            )
            contents = {
                buckets.window: buckets.ending_at(counts.clock.now(buckets.window.seconds, wall_time))
                for buckets in (counts.windows if progress.ready else ())
            }
        # The matrices are small, and BLAS's other threads would spin for longer than they work.
        with self._measuring, self._threads.limit(limits=1, user_api="blas"):
            totals: dict[Window, Bucket] = {
                window: merge(item for bucket in buckets.values() for item in bucket.items())
                for window, buckets in contents.items()
            }
            for window, total in totals.items():
                longer = [own for other, own in totals.items() if other.seconds > window.seconds]
                disclosures[window].update(contents[window], total, longer)
                for name in bundles_in(total):
                    own = groups[settings.bundle(name).name]
                    shown = disclosures[window].shown(name, own, total)
                    windows.append(WindowFigures(name, window, total, own, settings, shown))
        return snapshot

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
        return self._counts.doubts() if self._counts.accepted["scores"] >= _ENOUGH_TO_DOUBT else []
