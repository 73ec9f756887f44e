"""From messages to windows: sifting out bad events, joining by id, and counting each row once."""

import collections
import logging

import numpy as np

from evenscore.core.arrays import Mask
from evenscore.core.errors import listing
from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.decoding import Decoder
from evenscore.monitoring.sources.group_index import GroupIndex
from evenscore.monitoring.sources.polls import Delivery, Stream
from evenscore.monitoring.sources.rows import NO_ID, Records
from evenscore.monitoring.state.clock import Clock
from evenscore.monitoring.state.recent import ABSENT, Recent
from evenscore.monitoring.state.tally import Counter, count_groups, count_labels, count_outcomes, count_scores
from evenscore.monitoring.state.windows import Buckets, same_buckets

MAX_BUNDLES = 8
CLOCK_SKEW = 300.0

REASONS = {
    "broken": "it is not JSON with the fields that its stream needs. --field renames them",
    "out_of_range": "its score or label is out of range. --score-range widens it",
    "future": "its time is more than five minutes after its arrival. Times without a zone are UTC",
    "late": "it is older than the longest --window",
    "repeated": "its id has been counted already",
    "too_many_bundles": f"the windows hold {MAX_BUNDLES} other bundles",
}

_ENOUGH_TO_DOUBT = 100
_JOINED_FIELDS = {"groups": ["membership", "grouped"], "labels": ["label"]}
_log = logging.getLogger(__name__)


class Counts:
    """All that the monitor has made of its streams. With ``keep_all``, each window is one lasting bucket."""

    def __init__(self, settings: MonitorSettings, *, keep_all: bool = False) -> None:
        self.settings = settings
        self.group_index = GroupIndex(settings)
        self.clock = Clock()
        self.windows = [Buckets(window, 1) if keep_all else Buckets(window) for window in settings.windows]
        self.accepted: collections.Counter[Stream] = collections.Counter()
        self.rejected: collections.Counter[tuple[Stream, str]] = collections.Counter()
        self._keep_all, self._warned = keep_all, False
        self._decoder = Decoder(settings, self.group_index)
        self._scored: dict[str, Recent] = {}
        self._groups, self._labels = self._new_memory(), self._new_memory()

    @property
    def remembered(self) -> int:
        return sum(map(len, [self._groups, self._labels, *self._scored.values()]))

    def add(self, delivery: Delivery) -> None:
        decoded = self._decoder.decode(delivery.messages, delivery.arrivals)
        if decoded.faults:
            self._reject(delivery.stream, "broken", len(decoded.faults), decoded.faults[0])
        for bundle, rows in decoded.rows:
            if delivery.stream == "scores":
                self._add_scores(bundle, rows, backlog=delivery.backlog)
            else:
                self._add_facts(delivery.stream, rows)
        if not self._keep_all:
            self._forget_old()
        if (
            not self._warned
            and self.accepted["scores"] >= _ENOUGH_TO_DOUBT
            and self.group_index.lacks_reference
        ):
            self._warned = True
            groups = listing(group.value for group in self.group_index.groups.values())
            _log.warning("No bias is measured, since --reference is none of the groups so far: %s.", groups)

    def _add_scores(self, bundle: str, rows: Records, *, backlog: bool) -> None:
        low, high = self.settings.score_range
        rows = self._sift("scores", "broken", rows, np.isfinite(rows["score"]) & (rows["time"] >= 0))
        in_range = (low <= rows["score"]) & (rows["score"] <= high)
        rows = self._sift("scores", "out_of_range", rows, in_range & ~self._impossible_label(rows))
        rows = self._sift("scores", "future", rows, rows["time"] <= rows["arrival"] + CLOCK_SKEW)
        rows["time"] = np.minimum(rows["time"], rows["arrival"])
        if len(rows) and not self._keep_all:
            rows = self._sift("scores", "late", rows, self._advance_clock(rows, backlog=backlog))
        if not len(rows):
            return
        if bundle not in self._scored:
            if len(self._scored) == MAX_BUNDLES:
                self._reject("scores", "too_many_bundles", len(rows))
                return
            self._scored[bundle] = self._new_memory()

        scored = self._scored[bundle]
        rows = self._sift("scores", "repeated", rows, scored.unseen(rows, "time", self.settings.longest))
        for stream, facts in (("groups", self._groups), ("labels", self._labels)):
            if len(facts):
                slots = facts.find_near(rows, "arrival", self.settings.longest)
                joined = (slots != ABSENT) & ~_has(stream, rows)
                for name in _JOINED_FIELDS[stream]:
                    rows[name][joined] = facts.rows[name][slots[joined]]
        scored.add(rows)
        self.accepted["scores"] += len(rows)
        self._count(bundle, rows, count_scores, count_groups, count_labels, count_outcomes)

    def _add_facts(self, stream: Stream, rows: Records) -> None:
        """Give groups or labels to the scores that wait for them, and keep them for scores yet to come."""
        facts, counter = (self._groups, count_groups) if stream == "groups" else (self._labels, count_labels)
        rows = self._sift(stream, "broken", rows, (rows["key"] != NO_ID) & _has(stream, rows))
        rows = self._sift(stream, "out_of_range", rows, ~self._impossible_label(rows))
        rows = self._sift(stream, "repeated", rows, facts.unseen(rows, "arrival", self.settings.longest))
        facts.add(rows)
        self.accepted[stream] += len(rows)
        for bundle, scored in self._scored.items():
            slots = scored.find(rows)
            joined = (slots != ABSENT) & ~_has(stream, scored.rows[slots])
            for name in _JOINED_FIELDS[stream]:
                scored.rows[name][slots[joined]] = rows[name][joined]
            self._count(bundle, scored.rows[slots[joined]], counter, count_outcomes)

    def _advance_clock(self, rows: Records, *, backlog: bool) -> Mask:
        """Show the rows to the clock, and say which were within the longest window when their turn came."""
        window, before = self.windows[-1], self.clock.latest(self.settings.longest)
        self.clock.observe(rows["time"], rows["arrival"], backlog=backlog)
        reached = np.maximum(np.maximum.accumulate(rows["time"]), before)
        reached = np.minimum(reached, self.clock.latest(self.settings.longest))
        timely: Mask = rows["time"] >= reached - self.settings.longest - window.width
        return timely

    def _count(self, bundle: str, rows: Records, *counters: Counter) -> None:
        reference = self.settings.reference_for(bundle)
        starts = [buckets.start(self.clock.latest(buckets.window.seconds)) for buckets in self.windows]
        for which in same_buckets(rows["time"], self.windows):
            part = rows.take(which)
            time = part["time"][0]
            open_windows = [
                buckets for buckets, start in zip(self.windows, starts, strict=True) if time >= start
            ]
            for counter in counters if open_windows else ():
                for column, tally in counter(part, self.settings, reference):
                    for buckets in open_windows:
                        buckets.add(time, (bundle, column), tally)

    def _forget_old(self) -> None:
        for buckets in self.windows:
            buckets.forget_before(buckets.start(self.clock.latest(buckets.window.seconds)))
        live = {bundle for bucket in self.windows[-1].tallies.values() for bundle, _ in bucket}
        self._scored = {bundle: scored for bundle, scored in self._scored.items() if bundle in live}

    def _impossible_label(self, rows: Records) -> Mask:
        labels = rows["label"]
        possible = (labels == 0) | (labels == 1) if self.settings.probabilities else np.abs(labels) < 1e100
        impossible: Mask = ~possible & ~np.isnan(labels)
        return impossible

    def _new_memory(self) -> Recent:
        return Recent(self._decoder.row_type, self.settings.remember)

    def _sift(self, stream: Stream, reason: str, rows: Records, keep: Mask) -> Records:
        if keep.all():
            return rows
        self._reject(stream, reason, int(np.count_nonzero(~keep)))
        return rows[keep]

    def _reject(self, stream: Stream, reason: str, count: int, detail: str = "") -> None:
        if not self.rejected[stream, reason]:
            cause = f"{REASONS[reason]} ({detail})" if detail else REASONS[reason]
            _log.warning(
                "An event among the %s is left out as %s: %s. More are only counted.", stream, reason, cause
            )
        self.rejected[stream, reason] += count


def _has(stream: str, rows: Records) -> Mask:
    has: Mask = rows["grouped"] if stream == "groups" else ~np.isnan(rows["label"])
    return has
