"""What a message holds, for the monitor and the archive alike.

It is one of our own batches, or a plain event, which any service can write in JSON, Avro or a CloudEvent.
A faulty field of a plain event costs that field, unless the event needs it.
"""

import codecs
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.errors import InputError
from evenscore.core.events.score_events import ScoreBatch
from evenscore.core.kafka.avro import SchemaRegistry, is_avro
from evenscore.core.kafka.settings import Headers
from evenscore.monitoring.settings import FIELDS
from evenscore.monitoring.sources import cloud_events
from evenscore.monitoring.sources.group_index import MAX_NAME_LENGTH
from evenscore.monitoring.sources.polls import Delivery, StreamName
from evenscore.monitoring.sources.rows import NOT_GIVEN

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
