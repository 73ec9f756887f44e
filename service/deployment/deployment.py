"""What HTTP and the stream share: the bundles in service, their reloads, a challenger, and the outputs."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.schema import Feature, Rows, join_rows
from evenscore.core.errors import InputError, UpstreamError, listing
from evenscore.core.events import Scored, join_columns, join_groups
from evenscore.core.policy.scorer import Scores
from evenscore.core.telemetry import describe_failure

from ..options import ServiceSettings
from .loaded import Batch, LoadedBundle
from .metrics import Metrics
from .outputs.output import ScoredBatch
from .outputs.table import Outputs
from .slot import BundleLocation, BundleSlot, SlotContext, parse_locations
from .supervisor import Supervisor

WATCH_SECONDS = 0.5

_DRAIN_SECONDS = 2.5
_CHALLENGER_SECONDS = 0.5
MAX_WAITING_ROWS = 50_000
"""Rows beyond these are dropped, so that a slow challenger sees a sample of the traffic."""

_PAUSE_SECONDS = 0.1

_log = logging.getLogger(__name__)


class UnknownBundleError(InputError):
    """A request for a name that is not served."""


class Deployment:
    """Warm and ready once it is made. Safe to call from several threads.

    Without ``bundle`` it loads what the settings name. A bundle that is given is served first, and can be
    reloaded if the settings name its path. ``lossless`` is for a caller that flushes the outputs itself.
    Workers that share a ``copies`` folder start with the bundles that the others serve.
    """

    def __init__(
        self,
        bundle: Bundle | None,
        settings: ServiceSettings,
        *,
        lossless: bool = False,
        copies: Path | None = None,
    ) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.supervisor = Supervisor(self.metrics)
        self._rows_scored = self.metrics.counter("rows_scored", "Rows scored.")
        self._has_path = bundle is None or bool(settings.bundle)
        self._reload_wanted, self._reloading = False, threading.Lock()
        self._shared = SlotContext(settings, self.metrics, self.supervisor, copies)
        self._slots: dict[str, BundleSlot] = {}
        self._challenger: Challenger | None = None
        with ExitStack() as self._stack:
            self._stack.callback(self.supervisor.close)
            self.outputs = Outputs(settings, self.metrics.registry, lossless=lossless)
            self._stack.callback(self.outputs.close, _DRAIN_SECONDS)
            for location in parse_locations(settings.bundles):
                slot = BundleSlot(location, self._shared, bundle=None if self._slots else bundle)
                self._slots[location.name] = slot
                self._stack.callback(slot.close)
            self._first = next(iter(self._slots.values()))
            if settings.challenger:
                self._challenger = self._open_challenger(BundleLocation.parse(settings.challenger))
                self._stack.callback(self._challenger.close, _CHALLENGER_SECONDS)
            self.supervisor.every("reload", WATCH_SECONDS, self._reload_if_due)
            self._stack = self._stack.pop_all()

    @property
    def names(self) -> list[str]:
        return list(self._slots)

    @property
    def fault(self) -> UpstreamError | None:
        """Say why the process is not ready: none of its bundles can score. The outputs have no say."""
        faults = [slot.loaded.fault for slot in self._slots.values()]
        return faults[0] if all(faults) else None

    @property
    def liveness_fault(self) -> str | None:
        """Say why the process should be restarted, if it should."""
        return self.supervisor.fault if self.outputs.alive else "An output has stopped. See the log."

    def current(self, name: str | None = None) -> LoadedBundle:
        """Give the bundle behind a name, or else the first. Take it once for a whole request.

        A single bundle that was given no name answers to any, so that the old model's callers can stay.
        """
        if name is None or (len(self._slots) == 1 and not self._first.location.is_named):
            return self._first.loaded
        if name not in self._slots:
            raise UnknownBundleError(f"No bundle has that name. The names are {listing(self._slots)}.")
        return self._slots[name].loaded

    def prepare(self, make: Callable[[LoadedBundle], object]) -> None:
        """Have ``derived(make)`` ready in each served bundle, and in each new one before the switch."""
        self._shared.preparations.append(make)
        for slot in self._slots.values():
            slot.loaded.derived(make)

    def score(self, loaded: LoadedBundle, batch: Batch) -> Scores:
        """Score a batch, record it, and give the scores to answer with."""
        scores = loaded.score(batch)
        self.record(loaded, Scored(time.time(), batch.rows, scores, batch.ids, batch.groups))
        return loaded.served(scores)

    def record(self, loaded: LoadedBundle, scored: Scored) -> None:
        """Count rows that were decided, and hand them to the outputs and the challenger. Never blocks."""
        self._rows_scored.inc(len(scored.rows))
        self.outputs.put(ScoredBatch(loaded.bundle, scored, self._first.mode))
        if self._challenger and self._challenger.slot.location.name == loaded.name:
            self._challenger.offer(loaded, scored)

    def request_reload(self) -> None:
        """Have every bundle reloaded in the background. Safe in a signal handler."""
        self._reload_wanted = True

    def reload(self, slots: Sequence[BundleSlot] = ()) -> bool:
        """Read some bundles again now, or all, and say whether each was accepted. If not, the old stays."""
        with self._reloading:
            accepted = [slot.reload() for slot in slots or self._reloadable()]
        gc.collect()  # A model is large, and its few objects would not soon prompt a collection.
        return all(accepted)

    def close(self) -> None:
        """Stop the background work, and give what waits in the outputs a last chance to leave."""
        self.supervisor.close()
        self._stack.close()

    def _open_challenger(self, location: BundleLocation) -> "Challenger":
        if len(self._slots) > 1 and not (location.is_named and location.name in self._slots):
            raise InputError(
                f"Give --challenger as NAME=PATH, to say which of {listing(self._slots)} it challenges."
            )
        served = self._slots.get(location.name, self._first)
        location = BundleLocation(served.location.name, location.path)
        slot = BundleSlot(location, self._shared, challenges=served)
        return Challenger(slot, self.outputs, self.metrics, self.supervisor)

    def _reloadable(self) -> list[BundleSlot]:
        served = list(self._slots.values()) if self._has_path else []
        return [*served, self._challenger.slot] if self._challenger else served

    def _reload_if_due(self) -> None:
        if self._reload_wanted:
            self._reload_wanted = False
            self.reload()
        elif due := [slot for slot in self._reloadable() if slot.is_due()]:
            self.reload(due)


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
        self._up = metrics.gauge("challenger_up", "Whether it scored the last rows.", mode="mostrecent")
        self._up.set(slot.loaded.fault is None)
        self._failing = False
        self._lock = threading.Lock()
        self._waiting: list[tuple[LoadedBundle, Scored]] = []
        self._room = MAX_WAITING_ROWS
        self._stopped = threading.Event()
        self._thread = supervisor.start("challenger", self._run)

    def offer(self, served: LoadedBundle, scored: Scored) -> None:
        """Take rows that were served, without blocking."""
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
        if loaded.manifest.id == served.manifest.id:  # Promoted: its rows would be counted twice.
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
        differences = scores.score - np.concatenate([one.score for one in answers])
        self._difference.inc(np.abs(differences).sum().item())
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
