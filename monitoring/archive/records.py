"""Score events as the decision log's records."""

import codecs
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b

import msgspec
import numpy as np

from evenscore.core.decision_log.layout import Layout
from evenscore.core.decision_log.records import NO_BIN, DecisionRecord
from evenscore.core.events.score_events import CODE, NUMBER, ScoreBatch
from evenscore.monitoring.settings import FIELDS
from evenscore.monitoring.sources.plain import PlainEvent, PlainReader, epoch_seconds

REMEMBERED = 200_000
"""A message that comes again is recognised if no more than this many came in between."""

_LAST_TIME = 253_402_300_800  # The year 10000.
_UNNAMED_BUNDLE = "none"
_DECISIONS: dict[bool | None, int] = {False: 0, True: 1}


class Converter:
    """Turns messages into records, once each. ``seen`` has the keys of the latest, oldest first."""

    def __init__(self, seen: Sequence[int], *, groups: bool) -> None:
        self.seen, self._groups = dict.fromkeys(seen), groups
        self.unreadable = 0
        self.first_fault = ""
        self.ignored: Counter[str] = Counter()
        self._batches, self._plain = (
            msgspec.json.Decoder(ScoreBatch),
            PlainReader({name: name for name in FIELDS}),
        )

    def convert(self, messages: Sequence[tuple[bytes, float]]) -> list[tuple[Layout, DecisionRecord]]:
        """Take messages, each with the time that it arrived."""
        records, events = [], defaultdict(list)
        for message, arrival in messages:
            try:
                if b'"evenscore":' in message:
                    batch = self._batches.decode(message.removeprefix(codecs.BOM_UTF8))
                    if len(batch) and self._is_new(batch.batch):  # A challenger's has no rows.
                        records.append(self._of_batch(batch))
                    continue
                event = _timed(self._plain_event(message), arrival)
                if event.id is None or self._is_new(f"{event.id} {event.time} {event.bundle} {event.score}"):
                    events[str(event.bundle or _UNNAMED_BUNDLE)].append(event)
            except (ValueError, RecursionError) as error:
                self.unreadable += 1
                self.first_fault = self.first_fault or str(error)
        if len(self.seen) > 2 * REMEMBERED:
            self.seen = dict.fromkeys(list(self.seen)[-REMEMBERED:])
        return [*records, *(self._of_events(bundle, own) for bundle, own in events.items())]

    def _plain_event(self, message: bytes) -> PlainEvent:
        try:
            event: PlainEvent = self._plain.decode(message)
        except ValueError:
            if not isinstance(document := json.loads(message.decode("utf-8-sig")), dict):
                raise
            event, ignored = self._plain.salvage(document, "scores")
            self.ignored.update(ignored)
        return event

    def _is_new(self, name: str) -> bool:
        key = int.from_bytes(blake2b(name.encode(), digest_size=8).digest())
        if key in self.seen:
            return False
        self.seen[key] = None
        return True

    def _of_batch(self, batch: ScoreBatch) -> tuple[Layout, DecisionRecord]:
        times, repeats = zip(*batch.times, strict=True)
        _check(times, np.frombuffer(batch.scores, NUMBER))
        groups = {
            name: [column.values[code] for code in np.frombuffer(column.codes, CODE).tolist()]
            for name, column in (batch.groups if self._groups else {}).items()
        }
        record = DecisionRecord(
            bundle=batch.bundle,
            times=np.array(times, NUMBER).repeat(repeats).tobytes(),
            score=batch.scores,
            original_score=batch.original_scores,
            decision=batch.decisions or b"",
            decision_before=batch.decisions_before or b"",
            flagged=batch.flagged or b"",
            ids=batch.ids or (),
            groups=groups,  # type: ignore[arg-type]
            drivers=batch.drivers,
            event=batch.batch,
        )
        return _layout(record), record

    def _of_events(self, bundle: str, events: Sequence[PlainEvent]) -> tuple[Layout, DecisionRecord]:
        def numbers(name: str) -> bytes:
            return np.array([getattr(event, name) for event in events], NUMBER).tobytes()

        given = [dict(_groups(event)) if self._groups else {} for event in events]
        record = DecisionRecord(
            bundle=bundle,
            times=numbers("time"),
            score=numbers("score"),
            original_score=numbers("original_score"),
            decision=bytes(_DECISIONS.get(event.decision, NO_BIN) for event in events),
            ids=[None if event.id is None else str(event.id) for event in events],
            groups={name: [own.get(name) for own in given] for name in set().union(*given)},
        )
        return _layout(record), record


def _layout(record: DecisionRecord) -> Layout:
    return Layout(
        bundle=record.bundle,
        groups=tuple(sorted(record.groups)),
        drivers=tuple(record.drivers),
        archived=True,
    )


def _timed(event: PlainEvent, arrival: float) -> PlainEvent:
    event.time = float(epoch_seconds([arrival if event.time is None else event.time])[0])
    _check([event.time], [math.nan if event.score is None else event.score])
    return event


def _check(times: Sequence[float], scores: Sequence[float] | np.ndarray) -> None:
    if not all(0 <= time < _LAST_TIME for time in times):
        raise ValueError("'time' must be ISO 8601 or epoch time")
    if not np.isfinite(scores).all():
        raise ValueError("'score' must be a number")


def _groups(event: PlainEvent) -> Iterator[tuple[str, str]]:
    """Name an event's groups as columns. Each of a set of probabilities is a column of its own."""
    for name, value in ({"group": event.group} | (event.groups or {})).items():
        if value is not None:
            yield from (
                (key, str(cell))
                for key, cell in (value if isinstance(value, dict) else {name: value}).items()
            )
