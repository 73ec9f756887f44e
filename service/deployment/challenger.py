"""A second bundle that scores the served traffic in the background, and answers nobody."""

import logging
import threading
import time
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from evenscore.core.data.schema import Feature, Rows, join_rows
from evenscore.core.errors import InputError
from evenscore.core.events.score_events import Scored, join_columns, join_groups
from evenscore.core.policy.scorer import Scores
from evenscore.core.telemetry import describe_failure

from .loaded import Batch, LoadedBundle
from .metrics import Metrics
from .outputs.output import ScoredBatch
from .outputs.table import Outputs
from .slot import BundleSlot
from .supervisor import Supervisor

MAX_WAITING_ROWS = 50_000
"""Rows beyond these are dropped, so that a slow challenger sees a sample of the traffic."""

_PAUSE_SECONDS = 0.1

_log = logging.getLogger(__name__)


class Challenger:
    """Compares its scores with the served ones in metrics, and hands them to the outputs."""

    def __init__(self, slot: BundleSlot, outputs: Outputs, metrics: Metrics, supervisor: Supervisor) -> None:
        self.slot, self._outputs = slot, outputs
        rows = metrics.counter("challenger_rows", "Served rows that the challenger was offered.", "outcome")
        self._scored, self._failed, self._dropped = map(rows.labels, ("scored", "failed", "dropped"))
        changes = metrics.counter("challenger_decisions_changed", "Decisions that it would change.", "to")
        self._gained, self._lost = map(changes.labels, ("favorable", "unfavorable"))
        self._difference = metrics.counter(
            "challenger_score_difference", "Sum of |its score − the served one|."
        )
        self._up = metrics.gauge("challenger_up", "Whether it scored the last rows that it tried.")
        self._up.set(slot.loaded.fault is None)
        self._failing = False
        self._lock = threading.Lock()
        self._waiting: list[tuple[LoadedBundle, Scored]] = []
        self._room = MAX_WAITING_ROWS
        self._stopped = threading.Event()
        self._thread = supervisor.start("challenger", self._run)

    def offer(self, served: LoadedBundle, scored: Scored) -> None:
        """Take rows that were served, without blocking."""
        if served.manifest.id == self.slot.loaded.manifest.id:  # Promoted: its rows would be counted twice.
            return
        with self._lock:
            if self._room > 0 and not self._stopped.is_set():
                self._room -= len(scored.rows)
                self._waiting.append((served, scored))
                return
        self._dropped.inc(len(scored.rows))

    def close(self, timeout: float) -> None:
        self._stopped.set()
        self._thread.join(timeout)
        self.slot.close()

    def _run(self) -> None:
        pause, is_last = _PAUSE_SECONDS, False
        while not is_last:
            is_last = self._stopped.wait(pause)
            started = time.thread_time()
            with self._lock:
                waiting, self._waiting, self._room = self._waiting, [], MAX_WAITING_ROWS
            for served, pairs in groupby(waiting, key=lambda pair: pair[0]):
                self._challenge(served, [scored for _, scored in pairs])
            # It shares the interpreter with the requests, and takes at most a quarter of the time.
            pause = max(_PAUSE_SECONDS, 3 * (time.thread_time() - started))

    def _challenge(self, served: LoadedBundle, requests: list[Scored]) -> None:
        loaded, features = self.slot.loaded, served.manifest.schema.features
        if loaded.manifest.id == served.manifest.id:  # It was reloaded while the rows waited.
            return
        sizes = [len(request.rows) for request in requests]
        ids, groups = join_columns([request.ids for request in requests], sizes), join_groups(requests, sizes)
        try:
            rows = join_rows([request.rows for request in requests], features)
            rows = recoded(rows, features, loaded.manifest.schema.features)
            scores = loaded.score(Batch(rows, groups=groups or None))
        except Exception as error:
            if not self._failing:
                _log.warning("The challenger cannot score. %s", describe_failure(error))
            self._failing = True
            self._up.set(0)
            self._failed.inc(sum(sizes))
            return
        self._failing = False
        self._up.set(1)
        self._compare([served.served(request.scores) for request in requests], scores)
        scored = Scored(requests[0].time, rows, scores, ids if any(ids) else None, groups or None)
        self._outputs.put(ScoredBatch(loaded.bundle, scored, "challenger"))
        self._scored.inc(sum(sizes))

    def _compare(self, answers: Sequence[Scores], scores: Scores) -> None:
        self._difference.inc(
            np.abs(scores.score - np.concatenate([one.score for one in answers])).sum().item()
        )
        decisions = [one.decision for one in answers if one.decision is not None]
        if decisions and scores.decision is not None:
            served = np.concatenate(decisions)
            self._gained.inc(int((scores.decision & ~served).sum()))
            self._lost.inc(int((served & ~scores.decision).sum()))


def recoded(rows: Rows, source: Sequence[Feature], target: Sequence[Feature]) -> Rows:
    """Encode one bundle's rows for another, which may order its features and categories differently."""
    if source == target:
        return rows
    columns = {feature.name: column for column, feature in enumerate(source)}
    values = np.ascontiguousarray(rows.values[:, [columns[feature.name] for feature in target]])
    unseen: dict[str, int] = {}
    for cells, feature in zip(values.T, target, strict=True):
        if feature.categories is not None:
            # A negative code counts from the end of this list.
            texts = [*(source[columns[feature.name]].categories or ()), *reversed(rows.unseen)]
            codes = np.array([feature.encode(text, unseen) for text in texts], dtype=np.float64)
            present = ~np.isnan(cells)
            cells[present] = codes[cells[present].astype(np.intp)]
        if fault := feature.fault(cells):
            raise InputError(f"A cell of {feature.name!r} {fault[1]}.")
    return Rows(values, tuple(unseen))
