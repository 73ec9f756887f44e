"""Events into the rows that the monitor counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenscore.core.bundle.reference import BINS
from evenscore.core.data.names import fold_name
from evenscore.core.errors import as_written
from evenscore.core.events.score_events import CODE, NUMBER, GroupColumn, ScoreBatch
from evenscore.core.metrics.decisions import decide
from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.group_index import MAX_NAME_LENGTH, GroupIndex, GroupValue, Shares
from evenscore.monitoring.sources.messages import MessageReader, PlainEvent, epoch_seconds, numbers
from evenscore.monitoring.sources.polls import Delivery
from evenscore.monitoring.sources.rows import NOT_GIVEN, Records, blank_rows, keys_of

_NOT_GIVEN = np.int8(NOT_GIVEN).tobytes()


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


class _Received(NamedTuple):
    batch: ScoreBatch
    keys: NDArray[np.int64]
    arrival: float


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
            decoded.modes[bundle, mode] = max(one.arrival for one in received)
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
        return _Received(batch, hash(batch.batch) ^ np.arange(len(batch)), arrival)
    keys = keys_of(batch.ids)
    batch.ids.clear()
    return _Received(batch, keys, arrival)


def _group_values(batches: Sequence[ScoreBatch], attribute: str) -> Shares:
    columns = [
        batch.groups.get(attribute) or GroupColumn([None], bytes(len(batch) * CODE.itemsize))
        for batch in batches
    ]
    starts = np.cumsum([0, *(len(column.values) for column in columns[:-1])])
    codes = np.repeat(starts, list(map(len, batches)))
    codes += np.frombuffer(b"".join(column.codes for column in columns), CODE)
    return Shares([value for column in columns for value in column.values], codes)
