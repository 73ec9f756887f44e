"""Writing the decision log from a process that serves."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from prometheus_client import Counter

from evenscore.core.atomic import make_private, private_folder
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.names import fold_name
from evenscore.core.decision_log.files import damaged_parts, merge_days, seal
from evenscore.core.decision_log.journal import Entry, Journal, pack
from evenscore.core.decision_log.layout import (
    BUNDLES,
    IGD_COLUMNS,
    JOURNAL_BYTES,
    SEAL_SECONDS,
    Layout,
    create_log,
)
from evenscore.core.errors import InputError
from evenscore.core.events import join_results
from evenscore.core.telemetry import describe_failure

from .output import OutputMetrics, ScoredBatch, by_bundle

_FIRST_SEAL_SECONDS, _TICK_SECONDS, _RETRY_SECONDS = 2, 1, 10
_log = logging.getLogger(__name__)


class LogWriter:
    """Appends batches to a journal. Threads of its own sync it, seal journals and merge finished days.

    All the processes that share a folder seal at the same times by the clock, and the first takes every
    journal. So more processes make no more files. Those times are closer together just after the start, so
    that whoever tries the log sees files at once. With ``sync``, a write returns once it is on the disk.
    """

    def __init__(self, folder: Path, metrics: OutputMetrics, *, groups: bool, sync: bool = False) -> None:
        create_log(folder, "--log")
        self._folder, self._metrics, self._groups, self._sync = folder, metrics, groups, sync
        self._errors = Counter(
            "evenscore_log_errors", "Failed attempts to write the decision log.", registry=metrics.registry
        )
        self._full = metrics.gauge(
            "log_disk_full", "Whether the decision log cannot be written, as when its disk is full."
        )
        self._damaged = metrics.gauge(
            "log_damaged_journals", "Journals of which a damaged part is set aside."
        )
        self._unsealed = metrics.outage("The files of --log cannot be sealed or merged")
        pa.array([])  # The first call imports pandas, which would otherwise hold up requests.
        self._failing: set[str] = set()
        self._layouts: dict[object, Layout] = {}
        self._journal, self._stopped = Journal(folder), threading.Event()
        self._threads = [
            threading.Thread(target=target, name="evenscore-log-files", daemon=True)
            for target in (self._keep_synced, self._keep_sealed)
        ]
        for thread in self._threads:
            thread.start()

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        try:
            entries = list(map(self._pack, by_bundle(batches)))
            self._journal.append(entries)
            if self._sync:
                self._journal.sync()
        except OSError:
            self._note("append", failed=True)
            raise
        self._note("append", failed=False)
        self._metrics.sent(sum(map(len, batches)))

    def close(self) -> None:
        self._stopped.set()
        self._attempt("sync", self._journal.sync)
        self._attempt("seal", lambda: seal(self._folder))
        for thread in self._threads:
            thread.join()

    def _pack(self, run: Sequence[ScoredBatch]) -> Entry:
        manifest, mode, requests = run[0].bundle.manifest, run[0].mode, [batch.scored for batch in run]
        key = manifest.id, manifest.attributes  # The id of a bundle of format 1 or 2 ignores its attributes.
        layout = self._layouts[key] = self._layouts.get(key) or self._introduce(run[0].bundle)
        results = {name: column.tobytes() for name, column in join_results(manifest, requests, mode).items()}
        if mode == "shadow":
            results["decision"] = results.pop("served_decision", b"")
        if mode == "shadow" or not self._groups:
            results |= dict.fromkeys(IGD_COLUMNS, b"")
        return layout, pack(layout, requests, results, mode)

    def _introduce(self, bundle: Bundle) -> Layout:
        """Keep a copy of the bundle, since a roll-out replaces the one that made the older decisions."""
        copy = private_folder(self._folder / BUNDLES) / bundle.manifest.id
        try:
            if not copy.exists():
                bundle.save(copy)
                for path in (copy, *copy.iterdir()):
                    make_private(path)
        except InputError as error:
            raise OSError(f"{copy} cannot be made") from error
        layout = _layout(bundle.manifest, self._groups)
        if layout.withheld:
            _log.warning(
                "The model takes the protected attribute %s, which the decision log leaves out, so its "
                "decisions cannot be scored again. Give --log-groups to keep it.",
                " and ".join(map(repr, layout.withheld)),
            )
        return layout

    def _keep_synced(self) -> None:
        while not self._stopped.wait(_TICK_SECONDS):
            with suppress(OSError):  # The next append meets the same fault.
                self._journal.sync()

    def _keep_sealed(self) -> None:
        period, due, merged = _FIRST_SEAL_SECONDS, time.time(), dict[Path, int]()
        while not self._stopped.wait(_TICK_SECONDS):
            now = time.time()
            if now < due and not (self._journal.size >= JOURNAL_BYTES and self._journal.path.exists()):
                continue
            before = min(due, now)
            if self._attempt("seal", lambda: seal(self._folder, before)):  # noqa: B023 - it is called at once.
                self._damaged.set(len(damaged_parts(self._folder)))
                self._attempt("merge", lambda: merge_days(self._folder, self._stopped, merged))
                due, period = (now // period + 1) * period, min(2 * period, SEAL_SECONDS)
            else:
                self._stopped.wait(_RETRY_SECONDS)

    def _attempt(self, step: str, action: Callable[[], object]) -> bool:
        try:
            action()
        except Exception as error:  # The rows are safe where they are, and the thread must live.
            self._unsealed.noted(error if isinstance(error, OSError) else describe_failure(error))
            self._note(step, failed=True)
            return False
        self._note(step, failed=False)
        if not self._failing:
            self._unsealed.ended()
        return True

    def _note(self, step: str, *, failed: bool) -> None:
        (self._failing.add if failed else self._failing.discard)(step)
        self._errors.inc(failed)
        self._full.set(bool(self._failing))


def _layout(manifest: Manifest, groups: bool) -> Layout:
    """Lay out a bundle's decisions, with the protected attributes only if ``groups`` is set."""
    taken = set(map(fold_name, manifest.schema.names))
    given = [
        each.name for each in manifest.attributes if not each.parts and fold_name(each.name) not in taken
    ]
    return Layout(
        bundle=manifest.id,
        features=manifest.schema.features,
        withheld=() if groups else manifest.protected_features,
        groups=tuple(given) if groups else (),
    )
