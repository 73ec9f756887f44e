"""Score events: the contract between whatever scores rows and the monitor."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from evenscore.core.arrays import Indices, Vector
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Rows
from evenscore.core.policy.scorer import RowGroups, Scores

BATCH_ROWS = 1000
"""The most rows in one batch, which keeps a message well under a broker's default limit of 1 MB."""

NUMBER, CODE = np.dtype("<f8"), np.dtype("<u2")
"""How a packed column holds each row's number, or its position in a list of values."""

_RESULTS: dict[str, tuple[str, Any]] = {
    "scores": ("score", NUMBER),
    "original_scores": ("original_score", NUMBER),
    "decisions": ("decision", bool),
    "decisions_before": ("decision_before", bool),
    "flagged": ("flagged", bool),
}


class GroupColumn(Struct, frozen=True):
    """One attribute's distinct values, and a ``CODE`` for each row that says which is its own."""

    values: list[str | None]
    codes: bytes

    def __post_init__(self) -> None:
        if self.codes and np.frombuffer(self.codes, CODE).max() >= len(self.values):
            raise ValueError("A group's code must be the position of one of its values")


class ScoreBatch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Scored rows in columns, as one JSON message or line, in which bytes are base64.

    ``evenscore`` is the format number, and ``batch`` is unique to the message. ``times`` are runs: a time
    in epoch seconds, and how many rows in turn have it. Scores are a ``NUMBER`` for each row. The other
    bytes are one for each row: 0 or 1, or for ``drivers`` its bin in the bundle's reference, never its value.
    """

    evenscore: Literal[1]
    batch: str
    bundle: str
    times: list[tuple[float, Annotated[int, Meta(ge=1)]]]
    scores: bytes
    original_scores: bytes
    ids: list[str] | None = None
    decisions: bytes | None = None
    decisions_before: bytes | None = None
    flagged: bytes | None = None
    groups: dict[str, GroupColumn] = {}
    drivers: dict[str, bytes] = {}

    def __post_init__(self) -> None:
        answers = [one for one in (self.decisions, self.decisions_before, self.flagged) if one is not None]
        if b"".join(answers).translate(None, b"\0\1"):
            raise ValueError("Decisions and flags must be 0 or 1")
        lengths = {
            sum(rows for _, rows in self.times),
            len(self.scores) / NUMBER.itemsize,
            len(self.original_scores) / NUMBER.itemsize,
            *[len(column.codes) / CODE.itemsize for column in self.groups.values()],
            *map(len, [*answers, *self.drivers.values()]),
        }
        if len(lengths) > 1 or (self.ids is not None and len(self.ids) not in lengths):
            raise ValueError("A batch's columns must have the same length")

    def __len__(self) -> int:
        return len(self.scores) // NUMBER.itemsize


@dataclass(frozen=True, slots=True)
class Scored:
    """One request's rows and scores, as they wait to be published. ``time`` is in epoch seconds."""

    time: float
    rows: Rows
    scores: Scores
    ids: Sequence[str | None] | None = None
    groups: RowGroups | None = None


def make_batches(
    manifest: Manifest, requests: Sequence[Scored], *, partitions: int = 1
) -> Iterator[tuple[int | None, ScoreBatch]]:
    """Pack requests into batches, each with its partition, or with None if any partition will do."""
    if not requests:
        return
    sizes = [len(request.rows) for request in requests]
    ids = _joined([request.ids for request in requests], sizes)
    groups = {
        name: _joined([(request.groups or {}).get(name) for request in requests], sizes)
        for name in dict.fromkeys(name for request in requests for name in request.groups or ())
    }
    drivers = {
        driver.name: driver.bins(np.concatenate([one.rows.values[:, driver.column] for one in requests]))
        for driver in (manifest.reference.drivers if manifest.reference else ())
    }
    times = np.repeat([round(request.time, 3) for request in requests], sizes)
    columns = {
        key: np.concatenate([getattr(request.scores, name) for request in requests], dtype=dtype)
        for key, (name, dtype) in _RESULTS.items()
        if getattr(requests[0].scores, name) is not None
    }

    for partition, which in _route(ids, partitions):
        batch = ScoreBatch(
            evenscore=1,
            batch=uuid.uuid4().hex,
            bundle=manifest.id,
            times=_runs(times[which]),
            ids=None if partition is None else _take(ids, which),
            groups={name: _group_column(_take(column, which)) for name, column in groups.items()},
            drivers={name: bins[which].tobytes() for name, bins in drivers.items()},
            **{key: column[which].tobytes() for key, column in columns.items()},
        )
        yield partition, batch


def _joined(columns: Sequence[Sequence[str | None] | None], sizes: Sequence[int]) -> list[Any]:
    """Join one optional column of each request, with None for what was not given."""
    joined: list[str | None] = []
    for column, size in zip(columns, sizes, strict=True):
        joined += column or [None] * size
    return joined


def _take(column: list[Any], which: Indices | slice) -> list[Any]:
    return column[which] if isinstance(which, slice) else [column[row] for row in which.tolist()]


def _runs(times: Vector) -> list[tuple[float, int]]:
    starts = [0, *(np.flatnonzero(times[1:] != times[:-1]) + 1).tolist(), len(times)]
    return [(times.item(start), end - start) for start, end in pairwise(starts)]


def _group_column(values: Sequence[str | None]) -> GroupColumn:
    codes: dict[str | None, int] = defaultdict(count().__next__)
    packed = np.fromiter(map(codes.__getitem__, values), CODE, len(values)).tobytes()
    return GroupColumn(list(codes), packed)


def _route(ids: list[Any], partitions: int) -> Iterator[tuple[int | None, Indices | slice]]:
    if not any(ids) or (partitions == 1 and all(ids)):
        for start in range(0, len(ids), BATCH_ROWS):
            yield 0 if ids[0] else None, slice(start, start + BATCH_ROWS)
        return
    from evenscore.core.events.routing import partition_of  # Loads numba, which the monitor does without.

    if all(ids):
        routes = partition_of(ids, partitions)
    else:
        routes = np.where(list(map(bool, ids)), partition_of([text or "" for text in ids], partitions), -1)
    for route in np.unique(routes).tolist():
        rows = np.flatnonzero(routes == route)
        for start in range(0, len(rows), BATCH_ROWS):
            yield None if route < 0 else route, rows[start : start + BATCH_ROWS]
