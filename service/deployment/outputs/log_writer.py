"""Writing the decision log from a process that serves."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from prometheus_client import Counter

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.names import fold_name
from evenscore.core.decision_log.journal import Journal
from evenscore.core.decision_log.layout import BUNDLES, JOURNAL_BYTES, JOURNALS, SEAL_SECONDS, Layout
from evenscore.core.decision_log.records import DecisionRecord, pack
from evenscore.core.decision_log.sealing import seal
from evenscore.core.errors import InputError
from evenscore.core.events.score_events import Scored
from evenscore.core.explain.reasons import protected_features
from evenscore.core.metrics.decisions import decide
from evenscore.core.telemetry.logs import describe_failure

from .output import OutputMetrics, ScoredBatch

_FIRST_SEAL_SECONDS = 2
_TICK_SECONDS = 1.0
_log = logging.getLogger(__name__)


class LogWriter:
    """Appends batches to a journal, while a thread of its own seals journals into Parquet.

    All the processes that share a folder end their journals at the same times by the clock, and whichever
    comes first a moment later seals them all. So more processes make no more files. Those times are closer
    together just after the start, so that whoever tries the log sees files at once.
    """

    def __init__(self, folder: Path, metrics: OutputMetrics, *, groups: bool) -> None:
        try:
            (folder / JOURNALS).mkdir(parents=True, exist_ok=True)
            (folder / JOURNALS / "lock").touch()
        except OSError as error:
            raise InputError(
                f"--log is {folder}, which cannot be written: {error.strerror}. Choose another folder."
            ) from None
        self._folder, self._metrics, self._groups = folder, metrics, groups
        self._errors = Counter(
            "evenscore_log_errors", "Failed attempts to write the decision log.", registry=metrics.registry
        )
        self._full = metrics.gauge(
            "log_disk_full", "Whether the decision log cannot be written, as when its disk is full."
        )
        self._unsealed = metrics.outage("Decisions wait in journals, because --log cannot be written")
        pa.array([])  # The first call imports pandas, which would otherwise hold up requests.
        self._failing: set[str] = set()
        self._layouts: dict[str, Layout] = {}
        self._journal: Journal | None = None
        self._lock, self._stopped, self._seal_wanted = threading.Lock(), threading.Event(), True
        self._thread = threading.Thread(target=self._keep_house, name="evenscore-log-sealer", daemon=True)
        self._thread.start()

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        runs: dict[tuple[str, str], list[ScoredBatch]] = {}
        for batch in batches:
            runs.setdefault((batch.bundle.manifest.id, batch.mode), []).append(batch)
        try:
            records = list(map(self._pack, runs.values()))
            with self._lock:
                self._journal = self._journal or Journal(self._folder)
                self._journal.append(records)
                if self._journal.size >= JOURNAL_BYTES:
                    self._end_journal()
                    self._seal_wanted = True
        except OSError:
            self._note("append", failed=True)
            raise
        self._note("append", failed=False)
        self._metrics.sent(sum(len(record) for _, record in records))

    def close(self) -> None:
        self._stopped.set()
        with self._lock:
            self._end_journal()
        self._thread.join()
        self._seal()

    def _pack(self, run: list[ScoredBatch]) -> tuple[Layout, DecisionRecord]:
        bundle, mode = run[0].bundle, run[0].mode
        layout = self._layouts.get(bundle.manifest.id) or self._introduce(bundle)
        record = pack(layout, [batch.scored for batch in run], mode)
        if mode == "shadow":
            record.decision = _original_decisions(bundle, [batch.scored for batch in run])
            record.decision_before = record.flagged = b""
        return layout, record

    def _introduce(self, bundle: Bundle) -> Layout:
        """Keep a copy of the bundle, since a roll-out replaces the one that made the older decisions."""
        layout, copy = _layout(bundle.manifest, self._groups), self._folder / BUNDLES / bundle.manifest.id
        try:
            if not copy.exists():
                bundle.save(copy)
        except InputError as error:
            raise OSError(f"{copy} cannot be made") from error
        if layout.withheld:
            _log.warning(
                "The model takes the protected attribute %s, which the decision log leaves out, so its "
                "decisions cannot be scored again. Give --log-groups to keep it.",
                " and ".join(map(repr, layout.withheld)),
            )
        return self._layouts.setdefault(layout.bundle, layout)

    def _end_journal(self) -> None:
        journal, self._journal = self._journal, None
        if journal is None:
            return
        try:
            journal.close()
        except OSError as error:  # A network disk reports its faults this late. The file is closed anyway.
            _log.error("The end of %s may be lost: %s.", journal.path, error.strerror)
            self._errors.inc()

    def _keep_house(self) -> None:
        period, then, due = _FIRST_SEAL_SECONDS, time.time(), 0.0
        while not self._stopped.wait(_TICK_SECONDS):
            now = time.time()
            if self._seal_wanted or 0 < due <= now:
                self._seal_wanted, due = False, 0.0
                if not self._seal():
                    due = now + 10 * _TICK_SECONDS
            with self._lock:
                with suppress(OSError):  # The next append meets the same fault.
                    if self._journal:
                        self._journal.sync()
                if now // period != then // period:
                    self._end_journal()
                    period, due = min(2 * period, SEAL_SECONDS), now + 1.5 * _TICK_SECONDS
            then = now

    def _seal(self) -> bool:
        try:
            seal(self._folder)
        except Exception as error:  # The rows are safe in their journals, and this thread must live.
            self._unsealed.noted(error if isinstance(error, OSError) else describe_failure(error))
            self._note("seal", failed=True)
            return False
        self._unsealed.ended()
        self._note("seal", failed=False)
        return True

    def _note(self, step: str, *, failed: bool) -> None:
        (self._failing.add if failed else self._failing.discard)(step)
        self._errors.inc(failed)
        self._full.set(bool(self._failing))


def _layout(manifest: Manifest, groups: bool) -> Layout:
    """Lay out a bundle's decisions, with the protected attributes only if ``groups`` is set."""
    names, taken = manifest.schema.names, set(map(fold_name, manifest.schema.names))
    given = [
        each.name for each in manifest.attributes if not each.parts and fold_name(each.name) not in taken
    ]
    return Layout(
        bundle=manifest.id,
        features=manifest.schema.features,
        withheld=() if groups else tuple(protected_features(names, manifest.attributes)),
        groups=tuple(given) if groups else (),
    )


def _original_decisions(bundle: Bundle, requests: Sequence[Scored]) -> bytes:
    """Give the decisions that callers got in shadow mode."""
    threshold, favorable = bundle.manifest.threshold, bundle.manifest.schema.favorable
    if threshold is None:
        return b""
    return b"".join(decide(each.scores.original_score, threshold, favorable).tobytes() for each in requests)
