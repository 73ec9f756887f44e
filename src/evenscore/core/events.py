"""Score events: the contract between whatever scores rows and the monitor."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from evenscore.core.arrays import Indices
from evenscore.core.manifest import Manifest
from evenscore.core.schema import Rows
from evenscore.core.scorer import RowGroups, Scores

BATCH_ROWS = 1000
"""The most rows in one batch, which keeps a message well under a broker's default limit of 1 MB."""


class ScoreBatch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Scored rows in columns, as one JSON message or line.

    ``evenscore`` is the format number, and ``batch`` is unique to the message. ``times`` are epoch
    seconds. ``drivers`` holds one byte for each row: its bin in the bundle's reference, never its value.
    """

    evenscore: Literal[1]
    batch: str
    bundle: str
    times: list[float]
    scores: list[float]
    original_scores: list[float]
    ids: list[str] | None = None
    decisions: list[bool] | None = None
    decisions_before: list[bool] | None = None
    flagged: list[bool] | None = None
    groups: dict[str, list[str | None]] = {}
    drivers: dict[str, bytes] = {}

    def __post_init__(self) -> None:
        optional = (self.ids, self.decisions, self.decisions_before, self.flagged)
        columns = (self.times, self.original_scores, *optional, *self.groups.values(), *self.drivers.values())
        if any(column is not None and len(column) != len(self.scores) for column in columns):
            raise ValueError("A batch's columns must have the same length")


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
    times = np.repeat([round(request.time, 3) for request in requests], sizes)
    values = np.concatenate([request.rows.values for request in requests])
    drivers = {
        driver.name: driver.bins(values[:, driver.column])
        for driver in (manifest.reference.drivers if manifest.reference else ())
    }
    ids = _texts([request.ids for request in requests], sizes)
    groups = {
        name: _texts([(request.groups or {}).get(name) for request in requests], sizes)
        for name in dict.fromkeys(name for request in requests for name in request.groups or ())
    }
    outputs = {
        name: np.concatenate([getattr(request.scores, name) for request in requests])
        for name in ("score", "original_score", "decision", "decision_before", "flagged")
        if getattr(requests[0].scores, name) is not None
    }

    for partition, which in _route(ids, partitions):
        taken = {name: column[which].tolist() for name, column in outputs.items()}
        batch = ScoreBatch(
            evenscore=1,
            batch=uuid.uuid4().hex,
            bundle=manifest.id,
            times=times[which].tolist(),
            scores=taken["score"],
            original_scores=taken["original_score"],
            ids=None if partition is None else ids[which].tolist(),
            decisions=taken.get("decision"),
            decisions_before=taken.get("decision_before"),
            flagged=taken.get("flagged"),
            groups={name: column[which].tolist() for name, column in groups.items()},
            drivers={name: bins[which].tobytes() for name, bins in drivers.items()},
        )
        yield partition, batch


def _texts(columns: Sequence[Sequence[str | None] | None], sizes: Sequence[int]) -> NDArray[np.object_]:
    """Join one optional column of each request, with None for what was not given."""
    filled = (
        [None] * size if column is None else column for column, size in zip(columns, sizes, strict=True)
    )
    return np.fromiter(chain.from_iterable(filled), dtype=object, count=sum(sizes))


def _route(ids: NDArray[np.object_], partitions: int) -> Iterator[tuple[int | None, Indices]]:
    named = ids.astype(bool)
    routes = np.where(named, 0, -1)
    if partitions > 1 and named.any():
        from evenscore.core.routing import partition_of  # Loads numba, which the monitor does without.

        routes[named] = partition_of(ids[named].tolist(), partitions)
    for route in np.unique(routes).tolist():
        rows = np.flatnonzero(routes == route)
        for start in range(0, len(rows), BATCH_ROWS):
            yield None if route < 0 else route, rows[start : start + BATCH_ROWS]
