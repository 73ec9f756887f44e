"""Messages into rows: our own batches, and plain events from any service."""

import codecs
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import DTypeLike, NDArray

from evenscore.core.arrays import Vector
from evenscore.core.bundle.reference import BINS
from evenscore.core.events.score_events import CODE, NUMBER, GroupColumn, ScoreBatch
from evenscore.core.policy.scorer import decide
from evenscore.monitoring.settings import FIELDS, MonitorSettings
from evenscore.monitoring.sources.group_index import MAX_NAME_LENGTH, GroupIndex, GroupValue, Shares
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records, blank_rows, keys_of, row_type

_Probabilities = dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)]]
_Group = str | int | float | bool | _Probabilities | None
_NOT_GIVEN = np.int8(NOT_GIVEN).tobytes()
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
    def __init__(self, settings: MonitorSettings, group_index: GroupIndex) -> None:
        self._settings, self._group_index = settings, group_index
        self.row_type = row_type(
            group_index.width, len(settings.reference.drivers) if settings.reference else 0
        )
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
        batches, arrivals = zip(*received, strict=True)
        sizes = list(map(len, batches))

        def unpacked(columns: Iterable[bytes | None], dtype: DTypeLike = np.int8) -> NDArray[Any]:
            filled = [column or _NOT_GIVEN * size for column, size in zip(columns, sizes, strict=True)]
            return np.frombuffer(b"".join(filled), dtype)

        rows = blank_rows(sum(sizes), self.row_type)
        # Rows without ids get keys from the batch's, so that a batch that is sent twice counts once.
        rows["key"] = np.concatenate(
            [keys_of(one.ids) if one.ids else hash(one.batch) ^ np.arange(len(one)) for one in batches]
        )
        rows["arrival"] = np.repeat(arrivals, sizes)
        times, repeats = np.reshape([run for batch in batches for run in batch.times], (-1, 2)).T
        rows["time"] = np.repeat(times, repeats.astype(np.intp))
        rows["score"] = unpacked((batch.scores for batch in batches), NUMBER)
        rows["original_score"] = unpacked((batch.original_scores for batch in batches), NUMBER)
        rows["flagged"] = unpacked(batch.flagged for batch in batches)
        rows["approved"] = approved = unpacked(batch.decisions for batch in batches)
        before = unpacked(batch.decisions_before for batch in batches)
        rows["overridden"] = np.where(np.minimum(before, approved) < 0, NOT_GIVEN, before != approved)
        if drivers:
            bins = np.array([unpacked((one.drivers.get(name) for one in batches), "u1") for name in drivers])
            rows["drivers"], rows["has_drivers"] = bins.T, bins.max(axis=0) < BINS
        attributes = dict.fromkeys(name for batch in batches for name in batch.groups)
        self._group_index.fill(rows, {name: _group_values(batches, name) for name in attributes})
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

        first = Shares.of([event.group for event in events])
        self._group_index.fill(rows, {self._group_index.default_attribute: first})
        by_name: dict[str, dict[int, GroupValue]] = defaultdict(dict)
        for index, event in enumerate(events):
            for name in event.groups or ():
                by_name[name][index] = event.groups[name]  # type: ignore[index]
        for name, values in by_name.items():
            part = rows[list(values)]
            self._group_index.fill(part, {name: Shares.of(list(values.values()))})
            rows[list(values)] = part
        return rows


def _group_values(batches: Sequence[ScoreBatch], attribute: str) -> Shares:
    values: list[GroupValue] = []
    codes = []
    for batch in batches:
        column = batch.groups.get(attribute) or GroupColumn([None], bytes(len(batch) * CODE.itemsize))
        codes.append(np.frombuffer(column.codes, CODE).astype(np.intp) + len(values))
        values += column.values
    return Shares(values, np.concatenate(codes))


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
