"""Messages into events, for the monitor and the archive alike, and events into the monitor's rows.

A message is one of our batches, or a plain event, which any service can write in JSON, Avro or a CloudEvent.
A faulty field of a plain event costs that field, unless the event needs it.
"""

import codecs
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import DTypeLike, NDArray

from evenscore.core.arrays import Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.data.names import fold_name
from evenscore.core.errors import InputError, as_written
from evenscore.core.events import CODE, NUMBER, GroupColumn, ScoreBatch
from evenscore.core.kafka.avro import SchemaRegistry, is_avro
from evenscore.core.kafka.settings import Headers
from evenscore.core.metrics.decisions import decide
from evenscore.monitoring.settings import FIELDS, MonitorSettings
from evenscore.monitoring.sources import cloud_events
from evenscore.monitoring.sources.group_index import MAX_NAME_LENGTH, GroupIndex, GroupValue, Shares
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records, blank_rows, keys_of
from evenscore.monitoring.sources.streams import Delivery, StreamName

EXPECTED = {
    "id": "text or a whole number",
    "time": "ISO 8601 or epoch time",
    "score": "a number, and not NaN",
    "original_score": "a number within --score-range",
    "decision": "0, 1, false or true",
    "group": "a name, or probabilities that sum to 1 at most",
    "groups": "an object with each attribute's name or probabilities",
    "label": "0 or 1, or any number for a regressor",
    "bundle": f"text of up to {MAX_NAME_LENGTH} characters",
}

_NEEDED = {
    "scores": ("score", "time", "bundle"),
    "groups": ("id", "group", "groups"),
    "labels": ("id", "label"),
}
_Probabilities = dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
_Group = str | int | float | bool | _Probabilities | None
_UNREADABLE = (ValueError, RecursionError)  # msgspec's errors, and Unicode's, are ValueErrors.
_LAST_SECOND = 1e11  # In the year 5138. A larger epoch time is in milliseconds, or finer.
_NOT_GIVEN = np.int8(NOT_GIVEN).tobytes()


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


class SetupError(InputError):
    """The message may be sound, but an option or a library that it needs is missing."""


class MessageReader:
    """``fields`` maps our names to a plain event's keys."""

    def __init__(self, fields: Mapping[str, str], registry: SchemaRegistry | None) -> None:
        self._keys, self._registry, self._batch = fields, registry, msgspec.json.Decoder(ScoreBatch)
        kinds = PlainEvent.__annotations__
        # A field whose own name was given to another field is looked for under a key that no event has.
        keys = {name: fields.get(name, f"evenscore.{name}") for name in FIELDS}
        declared = [(name, kind, None) for name, kind in kinds.items()]
        renamed = msgspec.defstruct("PlainEvent", declared, bases=(PlainEvent,), rename=keys)
        self._plain: msgspec.json.Decoder[Any] = msgspec.json.Decoder(renamed, strict=False)
        self._decoders = {name: msgspec.json.Decoder(kinds[name], strict=False) for name in fields}

    def read(
        self, delivery: Delivery, ignored: Counter[str]
    ) -> Iterator[tuple[int, ScoreBatch | PlainEvent | Exception]]:
        """Give each message's position with what it holds, or its fault. Count the fields ``ignored``."""
        for place, message in enumerate(delivery.messages):
            headers, fault = delivery.headers[place] if delivery.headers else (), ""
            try:
                if b'"evenscore":' in message:
                    yield place, self._batch.decode(message.removeprefix(codecs.BOM_UTF8))
                    continue
                if not (headers and "ce_specversion" in dict(headers)):
                    event = self._plain.decode(message)
                    if event.score is not None or b'"specversion"' not in message:
                        yield place, event
                        continue
            except _UNREADABLE as error:
                fault = str(error)
            try:
                documents = self._unwrap(message, headers, delivery.topic, fault)
                yield from [(place, self._salvage(one, delivery.stream, ignored)) for one in documents]
            except _UNREADABLE as error:
                yield place, error

    def document(self, message: bytes, headers: Headers, topic: str | None) -> dict[str, Any]:
        """Parse a message's JSON or Avro."""
        document = None
        if not is_avro(message, headers):
            with suppress(*_UNREADABLE):  # Python's own parser, because it takes the NaN that Python writes.
                document = json.loads(message.decode("utf-8-sig"))
        elif self._registry:
            document = self._registry.decode(message, headers, topic)
        elif message[:1] != b"\0" or 0 < int.from_bytes(message[1:5]) < 2**24:  # A likely schema id.
            raise SetupError("A message is framed as Avro, which needs --schema-registry")
        if not isinstance(document, dict):
            raise ValueError("it must be one JSON object in UTF-8, or one Avro record")
        return document

    def _unwrap(
        self, message: bytes, headers: Headers, topic: str | None, fault: str
    ) -> list[dict[str, Any]]:
        """Find the plain events in a message that is no batch and no sound plain event in JSON."""
        envelope = {name: value for name, value in headers if value is not None}
        if "ce_specversion" not in envelope:
            document = self.document(message, headers, topic)
            if "evenscore" in document and "batch" in document:
                raise ValueError(f"it is a faulty batch: {fault}")
            if "specversion" not in document:
                return [document]
            envelope, timed = {}, "time" in document
        else:
            timed = "ce_time" in envelope
        try:
            return cloud_events.from_kafka(envelope, message, self._keys, timed=timed)
        except InputError as error:
            raise SetupError(*error.args) from None

    def _salvage(self, document: Mapping[str, Any], stream: StreamName, ignored: Counter[str]) -> PlainEvent:
        """Read an event a field at a time. NaN is a missing value, as in pandas."""
        values: dict[str, Any] = {}
        faulty = []
        for name, key in self._keys.items():
            try:
                if (value := document.get(key)) in (math.inf, -math.inf):
                    raise ValueError(name)
                values[name] = self._decoders[name].decode(msgspec.json.encode(value))
            except (ValueError, TypeError):
                if name in _NEEDED[stream]:
                    raise ValueError(self.fault(name)) from None
                faulty.append(name)
        if "decision" in faulty:
            values["decision"] = NOT_GIVEN  # Or the threshold would decide in its place.
        ignored.update(faulty if stream == "scores" else [])
        return PlainEvent(**values)

    def fault(self, name: str) -> str:
        return f"{self._keys.get(name, name)!r} must be {EXPECTED[name]}"


def numbers(values: list[Any]) -> Vector | float:
    """Turn None into NaN, which NumPy does slowly, so an absent field is recognised first."""
    return math.nan if values.count(None) == len(values) else np.array(values, dtype=float)


def epoch_seconds(times: Sequence[float | str]) -> Vector:
    """Read ISO 8601, or epoch time in any unit from seconds to nanoseconds. What is neither gives NaN."""
    seconds = np.array([_parse_time(time) if isinstance(time, str) else time for time in times], dtype=float)
    for row in np.flatnonzero((seconds > 20_000_000) & (seconds < 21_000_000)):
        if seconds[row].is_integer() and not math.isnan(_parse_time(f"{seconds[row]:.0f}T00")):
            seconds[row] = math.nan  # The number 20250301 is more likely a date than a day in 1970.
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        seconds[seconds > _LAST_SECOND] /= 1000
    return seconds


def _parse_time(text: str) -> float:
    try:
        if text.replace(".", "", 1).isdigit() and not (len(text) == 8 and text.startswith("20")):
            return float(text)
        moment = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@dataclass
class Decoded:
    """Each bundle's rows, why any message could not be read, and the fields that were ignored.

    ``modes`` says when each bundle's last batch arrived, by whether it was ``live`` or a ``challenger``'s.
    ``untimed`` counts the rows that gave no time.
    """

    rows: list[tuple[str, Records]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)
    modes: dict[tuple[str, str], float] = field(default_factory=dict)
    untimed: int = 0


_Received: TypeAlias = tuple[ScoreBatch, NDArray[np.int64], float]  # With its rows' keys, and its arrival.


class Decoder:
    """``unseen`` has the fields that ``--field`` renames and no event has had yet."""

    def __init__(self, settings: MonitorSettings, group_index: GroupIndex) -> None:
        self.settings, self._group_index = settings, group_index
        self.reader = MessageReader(settings.fields, settings.schema_registry)
        self.unseen = {name for name, key in settings.fields.items() if name != key}

    def blank_rows(self, bundle: str, count: int) -> Records:
        reference = self.settings.bundle(bundle).reference
        return blank_rows(
            count, groups=self._group_index.width, drivers=len(reference.drivers) if reference else 0
        )

    def decode(self, delivery: Delivery) -> Decoded:
        decoded = Decoded()
        batches: dict[tuple[str, str], list[_Received]] = defaultdict(list)
        events: dict[str | int | None, list[tuple[PlainEvent, float]]] = defaultdict(list)
        for place, event in self.reader.read(delivery, decoded.ignored):
            arrival = delivery.arrivals[place]
            if isinstance(event, PlainEvent):
                events[event.bundle].append((event, arrival))
            elif isinstance(event, ScoreBatch):
                for mode, part in (("live", event), ("challenger", event.challenger)):
                    if part:
                        batches[part.bundle[:MAX_NAME_LENGTH], mode].append(_receive(part, arrival))
            else:
                decoded.faults.append(as_written(event))

        for (bundle, mode), received in batches.items():
            decoded.rows.append((bundle, self._batch_rows(bundle, received)))
            decoded.modes[bundle, mode] = max(arrival for *_, arrival in received)
        for name, plain in events.items():
            bundle = self.settings.first.name if name in (None, "") else str(name)
            decoded.rows.append((bundle, self._plain_rows(bundle, plain, decoded)))
        return decoded

    def _batch_rows(self, bundle: str, received: Sequence[_Received]) -> Records:
        batches, keys, arrivals = zip(*received, strict=True)
        sizes, reference = list(map(len, batches)), self.settings.bundle(bundle).reference

        def unpacked(columns: Iterable[bytes | None], dtype: DTypeLike = np.int8) -> NDArray[Any]:
            filled = [column or _NOT_GIVEN * size for column, size in zip(columns, sizes, strict=True)]
            return np.frombuffer(bytearray().join(filled), dtype)

        rows = self.blank_rows(bundle, sum(sizes))
        np.concatenate(keys, out=rows["key"])
        rows["arrival"] = np.repeat(np.array(arrivals, dtype=float), sizes)
        times, repeats = np.reshape([run for batch in batches for run in batch.times], (-1, 2)).T
        rows["time"] = np.repeat(times, repeats.astype(np.intp))
        rows["score"] = unpacked((batch.scores for batch in batches), NUMBER)
        rows["original_score"] = unpacked((batch.original_scores for batch in batches), NUMBER)
        rows["flagged"] = unpacked(batch.flagged for batch in batches)
        rows["approved"] = approved = unpacked(batch.decisions for batch in batches)
        before = unpacked(batch.decisions_before for batch in batches)
        np.copyto(rows["overridden"], before != approved, where=np.minimum(before, approved) >= 0)
        if reference and reference.drivers:
            for bins, driver in zip(rows["drivers"], reference.drivers, strict=True):
                bins[:] = unpacked((batch.drivers.get(driver.name) for batch in batches), np.uint8)
            rows["has_drivers"] = rows["drivers"].max(axis=0) < BINS
        attributes = dict.fromkeys(name for batch in batches for name in batch.groups)
        self._group_index.fill(rows, {name: _group_values(batches, name) for name in attributes})
        return rows

    def _plain_rows(
        self, bundle: str, received: Sequence[tuple[PlainEvent, float]], decoded: Decoded
    ) -> Records:
        events, settings = [event for event, _ in received], self.settings.bundle(bundle)
        self.unseen -= {name for name in self.unseen if any(getattr(one, name) is not None for one in events)}
        rows = self.blank_rows(bundle, len(events))
        rows["key"][:] = keys_of(["" if event.id is None else str(event.id) for event in events])
        rows["arrival"][:] = [arrival for _, arrival in received]
        decoded.untimed += [event.time for event in events].count(None)
        rows["time"][:] = epoch_seconds([when if one.time is None else one.time for one, when in received])
        rows["score"][:] = numbers([event.score for event in events])
        rows["original_score"][:] = numbers([event.original_score for event in events])
        rows["label"][:] = numbers([event.label for event in events])

        threshold = settings.threshold
        implied = NOT_GIVEN if threshold is None else decide(rows["score"], threshold, settings.favorable)
        stated = numbers([event.decision for event in events])
        rows["approved"][:] = np.where(np.isnan(stated), implied, stated)

        self._fill_groups(rows, events, decoded)
        return rows

    def _fill_groups(self, rows: Records, events: Sequence[PlainEvent], decoded: Decoded) -> None:
        """Set the rows' groups. Where ``group`` and ``groups`` both give an attribute, the second holds."""
        default, firsts = self._group_index.default_attribute, [event.group for event in events]
        by_name: dict[str, dict[int, GroupValue]] = defaultdict(dict)
        for row, event in enumerate(events):
            for name in event.groups or ():
                if (value := event.groups[name]) is not None:  # type: ignore[index]
                    by_name[name][row] = value
        for name in [name for name in by_name if fold_name(name) == fold_name(default)]:
            for row, value in by_name.pop(name).items():
                firsts[row] = value
        self._group_index.fill(rows, {default: (shares := Shares.of(firsts))})
        decoded.ignored["group"] += shares.impossible
        for name, values in by_name.items():
            shares = Shares.of(list(values.values())).at(np.array(list(values)))
            self._group_index.fill(rows, {name: shares})
            decoded.ignored["groups"] += shares.impossible


def _receive(batch: ScoreBatch, arrival: float) -> _Received:
    """Trade a batch's ids for keys. Freed at once, their memory serves the next batch while it is cached."""
    if not batch.ids:  # Keys come from the batch's own id, so that a batch that is sent twice counts once.
        return batch, hash(batch.batch) ^ np.arange(len(batch)), arrival
    keys = keys_of(batch.ids)
    batch.ids.clear()
    return batch, keys, arrival


def _group_values(batches: Sequence[ScoreBatch], attribute: str) -> Shares:
    columns = [
        batch.groups.get(attribute) or GroupColumn([None], bytes(len(batch) * CODE.itemsize))
        for batch in batches
    ]
    starts = np.cumsum([0, *(len(column.values) for column in columns[:-1])])
    codes = np.repeat(starts, list(map(len, batches)))
    codes += np.frombuffer(b"".join(column.codes for column in columns), CODE)
    return Shares([value for column in columns for value in column.values], codes)
