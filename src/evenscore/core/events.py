"""Score events: the contract between whatever scores rows and the monitor."""

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count, pairwise
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from evenscore.core.arrays import Indices, Vector
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Rows
from evenscore.core.jit import compiled
from evenscore.core.metrics.decisions import decide
from evenscore.core.policy.scorer import RowGroups, Scores

BATCH_ROWS = 1000
"""The most rows in one message, which keeps it well under a broker's default limit of 1 MB."""

_PACKED_ROWS = 20_000

NUMBER, CODE = np.dtype("<f8"), np.dtype("<u2")
"""How a packed column holds each row's number, or its position in a list of values."""

Mode = Literal["live", "shadow", "challenger"]
"""What the caller was answered: these scores, the original ones, or another bundle's."""

RESULT_KEYS = {
    "score": "scores",
    "original_score": "original_scores",
    "decision": "decisions",
    "decision_before": "decisions_before",
    "flagged": "flagged",
    "served_decision": "served_decisions",
}
"""The key of each result's column, in events and in answers."""

_SEED, _MIX, _WORD = 0x9747B28C, 0x5BD1E995, 0xFFFFFFFF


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

    In ``shadow`` mode callers got the original scores and ``served_decisions``. ``protected`` names the
    drivers that are protected attributes. Events from before 0.3.0 have no ``mode``, and say neither.

    A challenger's scores travel as ``challenger`` in a batch that has no rows of its own. A monitor that
    knows nothing of challengers then does not take them for decisions.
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
    mode: Mode | None = None
    served_decisions: bytes | None = None
    protected: tuple[str, ...] = ()
    groups: dict[str, GroupColumn] = {}
    drivers: dict[str, bytes] = {}
    challenger: "ScoreBatch | None" = None

    def __post_init__(self) -> None:
        optional = (self.decisions, self.decisions_before, self.flagged, self.served_decisions)
        answers = [one for one in optional if one is not None]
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

    @property
    def rows(self) -> int:
        """Count the rows that it carries, a challenger's included."""
        return len(self if self.challenger is None else self.challenger)


@dataclass(frozen=True, slots=True)
class Scored:
    """One request's rows and scores, as they wait to be published. ``time`` is in epoch seconds."""

    time: float
    rows: Rows
    scores: Scores
    ids: Sequence[str | None] | None = None
    groups: RowGroups | None = None

    def take(self, which: Indices) -> "Scored":
        columns = {name: None if one is None else one[which] for name, one in vars(self.scores).items()}
        ids = self.ids and _take(list(self.ids), which)
        groups = self.groups and {name: _take(list(column), which) for name, column in self.groups.items()}
        return Scored(self.time, self.rows.take(which), Scores(**columns), ids, groups)  # type: ignore[arg-type]


def join_results(manifest: Manifest, requests: Sequence[Scored], mode: Mode) -> dict[str, NDArray[Any]]:
    """Join each field of the requests' scores. In shadow mode, ``served_decision`` is what callers got."""
    columns = {
        name: np.concatenate([getattr(each.scores, name) for each in requests], dtype=_dtype(name))
        for name in RESULT_KEYS
        if getattr(requests[0].scores, name, None) is not None
    }
    if mode == "shadow" and (threshold := manifest.original_threshold) is not None:
        served = decide(columns["original_score"], threshold, manifest.schema.favorable)
        columns["served_decision"] = served.astype(bool)
    return columns


def _dtype(name: str) -> Any:
    return NUMBER if name.endswith("score") else bool


def pack(manifest: Manifest, requests: Sequence[Scored], mode: Mode = "live") -> list[ScoreBatch]:
    """Pack requests into a few large batches, for ``route`` to cut into messages."""
    sizes = [len(request.rows) for request in requests]
    ids = join_columns([request.ids for request in requests], sizes)
    groups = join_groups(requests, sizes)
    values = np.concatenate([request.rows.values for request in requests])
    drivers = {
        driver.name: driver.bins(values[:, driver.column])
        for driver in (manifest.reference.drivers if manifest.reference else ())
    }
    times = np.repeat([round(request.time, 3) for request in requests], sizes)
    columns = join_results(manifest, requests, mode)
    batches = [
        ScoreBatch(
            evenscore=1,
            batch=uuid.uuid4().hex,
            bundle=manifest.id,
            times=_runs(times[which]),
            ids=_take(ids, which) if named else None,
            groups={name: _group_column(_take(column, which)) for name, column in groups.items()},
            drivers={name: bins[which].tobytes() for name, bins in drivers.items()},
            mode=mode,
            protected=tuple(name for name in manifest.protected_features if name in drivers),
            **{RESULT_KEYS[name]: column[which].tobytes() for name, column in columns.items()},  # type: ignore[arg-type]
        )
        for named, which in _with_and_without_ids(ids)
    ]
    return list(map(_enclosed, batches)) if mode == "challenger" else batches


def route(batch: ScoreBatch, partitions: int) -> Iterator[tuple[int | None, ScoreBatch]]:
    """Cut a batch into messages by partition. Doing so again gives the same messages, with the same ids."""
    ids = (batch.challenger or batch).ids
    shares: dict[int | None, Indices] = {0 if ids else None: np.arange(batch.rows)}
    if ids and partitions > 1:
        routes = partition_of(ids, partitions)
        shares = {number: np.flatnonzero(routes == number) for number in np.unique(routes).tolist()}
    parts = [
        (partition, rows[start : start + BATCH_ROWS])
        for partition, rows in shares.items()
        for start in range(0, len(rows), BATCH_ROWS)
    ]
    pieces = _cut(batch, [rows for _, rows in parts])
    return zip([partition for partition, _ in parts], pieces, strict=True)


def halves(batch: ScoreBatch) -> list[ScoreBatch]:
    """Cut a batch of two rows or more in two, the same way each time."""
    return _cut(batch, np.array_split(np.arange(batch.rows), 2))


def _cut(batch: ScoreBatch, parts: Sequence[Indices]) -> list[ScoreBatch]:
    if len(parts) == 1:
        return [batch]
    if batch.challenger is not None:
        return list(map(_enclosed, _cut(batch.challenger, parts)))
    times = np.repeat([time for time, _ in batch.times], [rows for _, rows in batch.times])
    columns = {
        key: np.frombuffer(packed, _dtype(name))
        for name, key in RESULT_KEYS.items()
        if (packed := getattr(batch, key)) is not None
    }
    return [
        replace(
            batch,
            batch=blake2b(batch.batch.encode() + rows.astype("<i8").tobytes(), digest_size=16).hexdigest(),
            times=_runs(times[rows]),
            ids=batch.ids and _take(batch.ids, rows),
            groups={name: _group_rows(column, rows) for name, column in batch.groups.items()},
            drivers={name: np.frombuffer(bins, "u1")[rows].tobytes() for name, bins in batch.drivers.items()},
            **{key: column[rows].tobytes() for key, column in columns.items()},
        )
        for rows in parts
    ]


def _enclosed(batch: ScoreBatch) -> ScoreBatch:
    return ScoreBatch(
        evenscore=1,
        batch=f"{batch.batch}-challenger",
        bundle=batch.bundle,
        times=[],
        scores=b"",
        original_scores=b"",
        challenger=batch,
    )


def _with_and_without_ids(ids: list[Any]) -> Iterator[tuple[bool, Indices]]:
    has_id = np.fromiter(map(bool, ids), bool, len(ids))
    for named in (False, True):
        rows = np.flatnonzero(has_id == named)
        for start in range(0, len(rows), _PACKED_ROWS):
            yield named, rows[start : start + _PACKED_ROWS]


def join_columns(columns: Sequence[Sequence[str | None] | None], sizes: Sequence[int]) -> list[Any]:
    """Join one optional column of each request, with None for what was not given."""
    joined: list[str | None] = []
    for column, size in zip(columns, sizes, strict=True):
        joined += column or [None] * size
    return joined


def join_groups(requests: Sequence[Scored], sizes: Sequence[int]) -> dict[str, list[Any]]:
    """Join the groups of every attribute that any of the requests gave."""
    return {
        name: join_columns([(request.groups or {}).get(name) for request in requests], sizes)
        for name in dict.fromkeys(name for request in requests for name in request.groups or ())
    }


def _take(column: list[Any], which: Indices) -> list[Any]:
    return [column[row] for row in which.tolist()]


def _runs(times: Vector) -> list[tuple[float, int]]:
    starts = [0, *(np.flatnonzero(times[1:] != times[:-1]) + 1).tolist(), len(times)]
    return [(times.item(start), end - start) for start, end in pairwise(starts)]


def _group_column(values: Sequence[str | None]) -> GroupColumn:
    codes: dict[str | None, int] = defaultdict(count().__next__)
    packed = np.fromiter(map(codes.__getitem__, values), CODE, len(values)).tobytes()
    return GroupColumn(list(codes), packed)


def _group_rows(column: GroupColumn, rows: Indices) -> GroupColumn:
    present, codes = np.unique(np.frombuffer(column.codes, CODE)[rows], return_inverse=True)
    return GroupColumn(_take(column.values, present.astype(np.intp)), codes.astype(CODE).tobytes())


def partition_of(ids: Sequence[str], partitions: int) -> Indices:
    """Route ids as Kafka's Java client routes keys, so that a row's score meets its group and its label."""
    return partition_of_keys([text.encode(errors="replace") for text in ids], partitions)


def partition_of_keys(keys: Sequence[bytes], partitions: int) -> Indices:
    ends = np.cumsum([len(key) for key in keys], dtype=np.intp)
    hashes = np.empty_like(ends)
    _murmur2(np.frombuffer(b"".join(keys), dtype=np.uint8), ends, hashes)
    return (hashes & 0x7FFFFFFF) % partitions


@compiled
def _murmur2(data: NDArray[np.uint8], ends: Indices, hashes: Indices) -> None:
    """Hash keys that lie end to end. Kafka's own Python version would cost more than scoring the row."""
    start = 0
    for index, end in enumerate(ends):
        state = _SEED ^ (end - start)
        for offset in range(start, end, 4):
            word = 0
            for byte in range(min(4, end - offset)):
                word |= int(data[offset + byte]) << (8 * byte)
            if offset + 4 <= end:
                word = word * _MIX & _WORD
                state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _WORD
            else:
                state = (state ^ word) * _MIX & _WORD
        state = (state ^ state >> 13) * _MIX & _WORD
        hashes[index] = state ^ state >> 15
        start = end
