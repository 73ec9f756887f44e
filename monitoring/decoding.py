"""Messages into rows: our own batches, and plain events from any service."""

import codecs
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.events import ScoreBatch
from evenscore.core.reference import BINS
from evenscore.core.scorer import decide
from evenscore.monitoring.roster import MAX_NAME_LENGTH, GroupValue, Roster
from evenscore.monitoring.rows import NOT_GIVEN, Records, blank_rows, keys_of, row_type
from evenscore.monitoring.settings import FIELDS, Settings

_Probabilities = dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
_Group = str | int | float | bool | _Probabilities | None
_LAST_SECOND = 1e11  # In the year 5138. A larger epoch time is in milliseconds, or finer.


class PlainEvent(Struct, gc=False):
    """One score, group or label. ``group`` is for the first attribute, and ``groups`` names each."""

    id: str | int | None = None
    time: float | str | None = None
    score: float | None = None
    original_score: float | None = None
    decision: bool | None = None
    group: _Group = None
    groups: dict[str, _Group] | None = None
    label: float | bool | None = None
    bundle: Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)] | int | None = None


@dataclass
class Decoded:
    """Each bundle's rows, and why any message could not be read."""

    rows: list[tuple[str, Records]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class Decoder:
    def __init__(self, settings: Settings, roster: Roster) -> None:
        self._settings, self._roster = settings, roster
        self.row_type = row_type(roster.width, len(settings.reference.drivers) if settings.reference else 0)
        # A field whose own name was given to another field is looked for under a key that no event has.
        keys = {name: settings.fields.get(name, f"evenscore.{name}") for name in FIELDS}
        fields = [(name, kind, None) for name, kind in PlainEvent.__annotations__.items()]
        renamed = msgspec.defstruct("PlainEvent", fields, bases=(PlainEvent,), rename=keys)
        self._plain: msgspec.json.Decoder[Any] = msgspec.json.Decoder(renamed, strict=False)
        self._batch = msgspec.json.Decoder(ScoreBatch)

    def decode(self, messages: Sequence[bytes], arrivals: Sequence[float]) -> Decoded:
        decoded = Decoded()
        batches: dict[str, list[tuple[ScoreBatch, float]]] = defaultdict(list)
        events: dict[str | int | None, list[tuple[PlainEvent, float]]] = defaultdict(list)
        for message, arrival in zip(messages, arrivals, strict=True):
            message = message.removeprefix(codecs.BOM_UTF8)
            try:
                if b'"evenscore":' in message:
                    batch = self._batch.decode(message)
                    batches[batch.bundle[:MAX_NAME_LENGTH]].append((batch, arrival))
                else:
                    event = self._plain.decode(message)
                    events[event.bundle].append((event, arrival))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                decoded.faults.append(str(error))
        for bundle, received in batches.items():
            decoded.rows.append((bundle, self._batch_rows(bundle, received)))
        for name, plain in events.items():
            decoded.rows.append((str(name or self._settings.bundle), self._plain_rows(plain)))
        return decoded

    def _batch_rows(self, bundle: str, received: Sequence[tuple[ScoreBatch, float]]) -> Records:
        reference = self._settings.reference_for(bundle)
        drivers = [driver.name for driver in reference.drivers] if reference else []
        rows = blank_rows(sum(len(batch.scores) for batch, _ in received), self.row_type)
        start = 0
        for batch, arrival in received:
            size = len(batch.scores)
            part = rows[start : start + size]
            start += size
            # Rows without ids get keys from the batch's, so that a batch that is sent twice counts once.
            part["key"] = keys_of(batch.ids) if batch.ids else hash(batch.batch) ^ np.arange(size)
            part["arrival"] = arrival
            part["time"] = np.fromiter(batch.times, float, size)
            part["score"] = np.fromiter(batch.scores, float, size)
            part["original_score"] = np.fromiter(batch.original_scores, float, size)
            if batch.decisions:
                part["approved"] = _bytes(batch.decisions)
            if batch.decisions and batch.decisions_before:
                part["overridden"] = part["approved"] != _bytes(batch.decisions_before)
            if batch.flagged:
                part["flagged"] = _bytes(batch.flagged)
            if drivers and all(name in batch.drivers for name in drivers):
                bins = _bytes(b"".join(batch.drivers[name] for name in drivers)).reshape(len(drivers), size)
                part["drivers"], part["has_drivers"] = bins.T, (bins < BINS).all()

        columns = {
            name: list(
                chain(*(batch.groups.get(name) or [None] * len(batch.scores) for batch, _ in received))
            )
            for name in dict.fromkeys(name for batch, _ in received for name in batch.groups)
        }
        self._roster.fill(rows, columns)
        return rows

    def _plain_rows(self, received: Sequence[tuple[PlainEvent, float]]) -> Records:
        events = [event for event, _ in received]
        rows = blank_rows(len(events), self.row_type)
        rows["key"] = keys_of(["" if event.id is None else str(event.id) for event in events])
        rows["arrival"] = [arrival for _, arrival in received]
        rows["time"] = _seconds(
            [arrival if event.time is None else event.time for event, arrival in received]
        )
        rows["score"] = _numbers([event.score for event in events])
        rows["original_score"] = _numbers([event.original_score for event in events])
        rows["label"] = _numbers([event.label for event in events])

        threshold = self._settings.threshold
        implied = (
            NOT_GIVEN if threshold is None else decide(rows["score"], threshold, self._settings.favorable)
        )
        stated = _numbers([event.decision for event in events])
        rows["approved"] = np.where(np.isnan(stated), implied, stated)

        self._roster.fill(rows, {self._roster.default_attribute: [event.group for event in events]})
        by_name: dict[str, dict[int, GroupValue]] = defaultdict(dict)
        for index, event in enumerate(events):
            for name in event.groups or ():
                by_name[name][index] = event.groups[name]  # type: ignore[index]
        for name, values in by_name.items():
            part = rows[list(values)]
            self._roster.fill(part, {name: list(values.values())})
            rows[list(values)] = part
        return rows


def _bytes(values: Sequence[int]) -> np.ndarray[Any, np.dtype[np.uint8]]:
    return np.frombuffer(bytes(values), np.uint8)


def _numbers(values: list[Any]) -> Vector | float:
    """Turn None into NaN, which NumPy does slowly, so an absent field is recognised first."""
    return math.nan if values.count(None) == len(values) else np.array(values, dtype=float)


def _seconds(times: Sequence[float | str]) -> Vector:
    """Read ISO 8601, or epoch time in any unit from seconds to nanoseconds. What is neither gives NaN."""
    seconds = np.array([_parse_time(time) if isinstance(time, str) else time for time in times], dtype=float)
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        seconds[seconds > _LAST_SECOND] /= 1000
    return seconds


def _parse_time(text: str) -> float:
    try:
        if text.replace(".", "", 1).isdigit():
            return float(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
