"""From messages to windows: leaving out bad events, joining by id, and counting each row once."""

import collections
import logging
import math

import numpy as np

from evenscore.core.arrays import Indices, Mask, Vector
from evenscore.core.data.groups import LARGEST_VALUE
from evenscore.monitoring.settings import NAME_THE_ATTRIBUTE, MonitorSettings
from evenscore.monitoring.sources.decoding import Decoder
from evenscore.monitoring.sources.group_index import GroupIndex
from evenscore.monitoring.sources.rows import NO_ID, Records
from evenscore.monitoring.sources.streams import Delivery, StreamName
from evenscore.monitoring.state.recent import Recent
from evenscore.monitoring.state.windows import Buckets, Clock, same_buckets, tally_rows

CLOCK_SKEW = 300.0
_JOINED_FIELDS = {"groups": ["membership", "grouped"], "labels": ["label"]}
MAX_BUNDLES = 8
REASONS = {
    "broken": "it cannot be read",
    "out_of_range": "a value is impossible",
    "future": "its time is more than five minutes after its arrival. Times without a zone are UTC",
    "late": "it is older than the longest --window",
    "repeated": "its id has been counted already",
    "too_many_bundles": f"the longest --window holds {MAX_BUNDLES} other bundles",
    "error": "the monitor failed on it, which is a fault in evenscore",
}

_log = logging.getLogger(__name__)


class Omissions:
    """What was not counted: whole events by reason, and single fields by name.

    ``causes`` explains the first case of each kind, which is also logged unless ``quiet``.
    """

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self.rejected: collections.Counter[tuple[StreamName, str]] = collections.Counter()
        self.ignored: collections.Counter[str] = collections.Counter()
        self.causes: dict[tuple[StreamName, str] | str, str] = {}

    def reject(self, stream: StreamName, reason: str, count: int, detail: str = "") -> None:
        self.rejected[stream, reason] += count
        cause = detail.rstrip(".") or REASONS[reason]
        self._explain((stream, reason), cause, f"An event among the {stream} is left out as {reason}")

    def ignore(self, field: str, count: int, cause: str) -> None:
        if count:
            self.ignored[field] += count
            self._explain(field, cause, f"A score counts without its {field}")

    def _explain(self, kind: tuple[StreamName, str] | str, cause: str, what: str) -> None:
        if kind not in self.causes:
            self.causes[kind] = cause
            if not self._quiet:
                _log.warning("%s, because %s. More are only counted.", what, cause)


class Counts:
    """All that the monitor has made of its streams. With ``keep_all``, each window is one lasting bucket.

    ``untimed`` counts the score events that gave no time. ``spans`` has each bundle's first and last time.
    """

    def __init__(self, settings: MonitorSettings, *, keep_all: bool = False) -> None:
        self.settings = settings
        self.group_index = GroupIndex(settings)
        self.decoder = Decoder(settings, self.group_index)
        self.clock = Clock()
        self.windows = [Buckets(window, 1) if keep_all else Buckets(window) for window in settings.windows]
        self.accepted: collections.Counter[StreamName] = collections.Counter()
        self.omissions = Omissions(quiet=keep_all)
        self._last_batches: dict[tuple[str, str], float] = {}
        self.untimed = 0
        self._keep_all = keep_all
        self._scored: dict[str, Recent] = {}
        self.spans: dict[str, tuple[float, float]] = {}
        blank = self.decoder.blank_rows("", 0)
        self._facts = {
            stream: Recent(
                Records({own: blank[own] for own in ("key", "arrival", *joined)}), settings.remember
            )
            for stream, joined in _JOINED_FIELDS.items()
        }

    @property
    def remembered(self) -> int:
        return sum(map(len, [*self._facts.values(), *self._scored.values()]))

    @property
    def modes(self) -> dict[str, str]:
        """Say how each bundle that sends batches is served. Mid roll-out it may be both, which is live."""
        last, lately = self._last_batches, self.settings.windows[0].seconds
        return {
            name: "challenger"
            if last.get((name, "challenger"), -math.inf) > last.get((name, "live"), -math.inf) + lately
            else "live"
            for name, _ in last
        }

    def doubts(self) -> list[str]:
        """List signs that the options do not fit the stream. They name no group, since they are logged."""
        index, fields = self.group_index, self.settings.fields
        none = "is none of the groups that it has had."
        two = f"fits two of its groups. {NAME_THE_ATTRIBUTE}"
        found = [
            f"No bias is measured for {name!r}, since --reference {two if count else none}"
            for name, count in sorted(index.reference_counts().items(), key=lambda item: (not item[1], item))
            if count != 1
        ]
        if index.unused_references and not found:
            found.append("One --reference fits no group of any attribute, so an attribute may be missing.")
        return found + [
            f"No event has the key {fields[name]!r}, which --field gives for the {name}."
            for name in sorted(self.decoder.unseen)
        ]

    def adopt(self, settings: MonitorSettings) -> bool:
        """Go on with other bundles' settings, or say False if what has been counted would not suit them."""
        counted = {bundle for bucket in self.windows[-1].tallies.values() for bundle, _ in bucket}
        same = all(settings.bundle(name).counts_as(self.settings.bundle(name)) for name in counted)
        if suits := same and self.group_index.covers(settings):
            self.settings = self.decoder.settings = settings
        return suits

    def add(self, delivery: Delivery) -> None:
        decoded = self.decoder.decode(delivery)
        if decoded.faults:
            self.omissions.reject(delivery.stream, "broken", len(decoded.faults), decoded.faults[0])
        if delivery.stream == "scores":
            self.untimed += decoded.untimed
            for field, count in decoded.ignored.items():
                self.omissions.ignore(field, count, self.decoder.reader.fault(field))
        for bundle, rows in decoded.rows:
            if delivery.stream == "scores":
                self._add_scores(bundle, rows, backlog=delivery.backlog)
            else:
                self._add_facts(delivery.stream, rows)
        if not self._keep_all:
            self._forget_old()
        before, now = self._last_batches, decoded.modes
        self._last_batches = {
            key: max(arrival, before.get(key, arrival))
            for key, arrival in (before | now).items()
            if key[0] in self._scored
        }

    def _add_scores(self, bundle: str, rows: Records, *, backlog: bool) -> None:
        settings, longest = self.settings.bundle(bundle), self.settings.longest
        fault = self.decoder.reader.fault
        rows = self._keep("scores", "broken", rows, np.isfinite(rows["score"]), fault("score"))
        rows = self._keep("scores", "broken", rows, rows["time"] >= 0, fault("time"))
        span = "the score must be within --score-range, which is {:g},{:g}".format(*settings.score_range)
        rows = self._keep("scores", "out_of_range", rows, settings.can_give(rows["score"]), span)
        rows = self._keep("scores", "future", rows, rows["time"] <= rows["arrival"] + CLOCK_SKEW)
        rows["time"] = np.minimum(rows["time"], rows["arrival"])
        if rows.count and not self._keep_all:
            rows = self._keep("scores", "late", rows, self._advance_clock(rows, backlog=backlog))
        if not rows.count:
            return
        if not self._make_room(bundle, rows["time"]):
            self.omissions.reject("scores", "too_many_bundles", rows.count)
            return

        scored = self._scored[bundle]
        rows = self._keep("scores", "repeated", rows, scored.unseen(rows, "time", longest))
        self._blank(rows, "original_score", settings.can_give(rows["original_score"]))
        self._blank(rows, "label", _possible_labels(rows, settings.probabilities))
        for stream, facts in self._facts.items():
            if len(facts):
                self._join(stream, bundle, rows, facts.rows, *facts.matches_near(rows, "arrival", longest))
        scored.add(rows)
        self.accepted["scores"] += rows.count
        self._count("scores", bundle, rows)

    def _add_facts(self, stream: StreamName, rows: Records) -> None:
        """Give groups or labels to the scores that wait for them, and keep them for scores yet to come."""
        facts, fault = self._facts[stream], self.decoder.reader.fault
        rows = self._keep(stream, "broken", rows, rows["key"] != NO_ID, fault("id"))
        rows = self._keep(stream, "broken", rows, _has(stream, rows), fault(stream.removesuffix("s")))
        if stream == "labels":
            yes_or_no = all(bundle.probabilities for bundle in self.settings.bundles.values())
            rows = self._keep(stream, "out_of_range", rows, _possible_labels(rows, yes_or_no), fault("label"))
        rows = self._keep(stream, "repeated", rows, facts.unseen(rows, "arrival", self.settings.longest))
        facts.add(rows)
        self.accepted[stream] += rows.count
        for bundle, scored in self._scored.items():
            which, slots = scored.matches(rows)
            # An id's latest score is joined whenever it came, and its earlier ones only if they are recent.
            meant = rows["arrival"][which] - scored.rows["arrival"][slots] <= self.settings.longest
            meant[np.unique(which, return_index=True)[1]] = True
            joined = self._join(stream, bundle, scored.rows, rows, slots[meant], which[meant])
            self._count(stream, bundle, scored.rows.take(joined))

    def _join(
        self, stream: str, bundle: str, scores: Records, facts: Records, targets: Indices, sources: Indices
    ) -> Indices:
        """Copy facts to the scores that lack them, and return the positions of those scores."""
        targets, first = np.unique(targets, return_index=True)
        given = facts.take(sources[first])
        wanted = ~_has(stream, scores.take(targets))
        if stream == "labels":
            wanted &= _possible_labels(given, self.settings.bundle(bundle).probabilities)
        for name in _JOINED_FIELDS[stream]:
            scores[name][..., targets[wanted]] = given[name][..., wanted]
        joined: Indices = targets[wanted]
        return joined

    def _make_room(self, bundle: str, times: Vector) -> bool:
        """Find a bundle its memory, if need be by retiring those that are a whole window away in time."""
        first, last, longest = float(times.min()), float(times.max()), self.settings.longest
        if bundle not in self._scored:
            for name, (begun, ended) in list(self.spans.items()):
                if len(self._scored) == MAX_BUNDLES and max(first - ended, begun - last) > longest:
                    del self._scored[name], self.spans[name]
            if len(self._scored) == MAX_BUNDLES:
                return False
            self._scored[bundle] = Recent(self.decoder.blank_rows(bundle, 0), self.settings.remember)
        begun, ended = self.spans.get(bundle, (math.inf, -math.inf))
        self.spans[bundle] = min(begun, first), max(ended, last)
        return True

    def _advance_clock(self, rows: Records, *, backlog: bool) -> Mask:
        """Show the rows to the clock, and say which were within the longest window when their turn came."""
        window, before = self.windows[-1], self.clock.latest(self.settings.longest)
        self.clock.observe(rows["time"], rows["arrival"], backlog=backlog)
        if rows["time"].min() >= self.clock.latest(self.settings.longest) - self.settings.longest:
            return np.ones(rows.count, dtype=bool)
        reached = np.maximum(np.maximum.accumulate(rows["time"]), before)
        reached = np.minimum(reached, self.clock.latest(self.settings.longest))
        timely: Mask = rows["time"] >= reached - self.settings.longest - window.width
        return timely

    def _count(self, stream: StreamName, bundle: str, rows: Records) -> None:
        starts = {one: one.start(self.clock.latest(one.window.seconds)) for one in self.windows}
        for which in same_buckets(rows["time"], self.windows):
            part = rows.take(which)
            time = part["time"][0]
            if open_windows := [buckets for buckets, start in starts.items() if time >= start]:
                for column, tally in tally_rows(stream, part, self.settings.bundle(bundle), self.group_index):
                    for buckets in open_windows:
                        buckets.add(time, (bundle, column), tally)

    def _forget_old(self) -> None:
        for buckets in self.windows:
            buckets.forget_before(buckets.start(self.clock.latest(buckets.window.seconds)))
        live = {bundle for bucket in self.windows[-1].tallies.values() for bundle, _ in bucket}
        for name in self._scored.keys() - live:
            del self._scored[name], self.spans[name]

    def _keep(self, stream: StreamName, reason: str, rows: Records, keep: Mask, detail: str = "") -> Records:
        if keep.all():
            return rows
        self.omissions.reject(stream, reason, int(np.count_nonzero(~keep)), detail)
        return rows.take(np.flatnonzero(keep))

    def _blank(self, rows: Records, field: str, possible: Mask) -> None:
        """Take an impossible number out of a row, whose score still counts."""
        wrong = ~(possible | np.isnan(rows[field]))
        rows[field][wrong] = np.nan
        self.omissions.ignore(field, int(np.count_nonzero(wrong)), self.decoder.reader.fault(field))


def _possible_labels(rows: Records, yes_or_no: bool) -> Mask:
    labels = rows["label"]
    possible: Mask = (labels == 0) | (labels == 1) if yes_or_no else np.abs(labels) < LARGEST_VALUE
    return possible


def _has(stream: str, rows: Records) -> Mask:
    has: Mask = rows["grouped"] if stream == "groups" else ~np.isnan(rows["label"])
    return has
