"""Plain events, which any service can write. A faulty field costs that field, unless the event needs it."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.monitoring.settings import FIELDS
from evenscore.monitoring.sources.group_index import MAX_NAME_LENGTH
from evenscore.monitoring.sources.polls import StreamName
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


class PlainReader:
    """``decode`` reads a sound event at once. ``salvage`` reads any other, a field at a time."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self._keys = fields
        kinds = PlainEvent.__annotations__
        # A field whose own name was given to another field is looked for under a key that no event has.
        keys = {name: fields.get(name, f"evenscore.{name}") for name in FIELDS}
        declared = [(name, kind, None) for name, kind in kinds.items()]
        renamed = msgspec.defstruct("PlainEvent", declared, bases=(PlainEvent,), rename=keys)
        whole: msgspec.json.Decoder[Any] = msgspec.json.Decoder(renamed, strict=False)
        self.decode = whole.decode
        self._decoders = {name: msgspec.json.Decoder(kinds[name], strict=False) for name in fields}

    def salvage(self, document: Mapping[str, Any], stream: StreamName) -> tuple[PlainEvent, list[str]]:
        """Return an event and the fields that had to be ignored. NaN is a missing value, as in pandas."""
        values: dict[str, Any] = {}
        ignored = []
        for name, key in self._keys.items():
            try:
                if (value := document.get(key)) in (math.inf, -math.inf):
                    raise ValueError(name)
                values[name] = self._decoders[name].decode(msgspec.json.encode(value))
            except (ValueError, TypeError):
                if name in _NEEDED[stream]:
                    raise ValueError(self.fault(name)) from None
                ignored.append(name)
        if "decision" in ignored:
            values["decision"] = NOT_GIVEN  # Or the threshold would decide in its place.
        return PlainEvent(**values), ignored if stream == "scores" else []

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
