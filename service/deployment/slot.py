"""A name that is served, where its bundle is, and the reloading of that bundle."""

import logging
import math
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from evenscore.core.atomic import replacing
from evenscore.core.bundle.bundle import Bundle
from evenscore.core.bundle.manifest import CHECKSUMS_FILE, Manifest, read_checksums, read_manifest
from evenscore.core.data.names import find_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, UpstreamError, listing
from evenscore.core.events import Mode
from evenscore.core.telemetry import describe_failure

from ..options import ServiceSettings
from .loaded import LoadedBundle, ModelChangedError
from .metrics import Metrics
from .supervisor import Supervisor

Fingerprint: TypeAlias = tuple[tuple[str, int, int, int], ...]

_NAMED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
RELOAD_SECONDS = 120.0
_RETRY_SECONDS = 5.0
_RECHECK_SECONDS = 1.0  # For an upstream that did not pass.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BundleLocation:
    """A bundle's folder, or a link to it, and the name that callers ask for."""

    name: str
    path: Path
    is_named: bool = False

    @classmethod
    def parse(cls, text: str) -> "BundleLocation":
        """Read ``NAME=PATH``, or a path, whose last part is then the name."""
        if (named := _NAMED.fullmatch(text)) and not Path(text).exists():
            return cls(named[1], Path(named[2]), is_named=True)
        return cls(Path(text).absolute().name, Path(text))

    def fingerprint(self) -> Fingerprint:
        """Describe the files without reading them. A folder that is absent, or changing, has none."""
        try:
            files = {str(file): file.stat() for file in sorted(self.path.resolve().iterdir())}
        except OSError:
            return ()
        return tuple((name, stat.st_ino, stat.st_size, stat.st_mtime_ns) for name, stat in files.items())


def parse_locations(texts: Sequence[str]) -> list[BundleLocation]:
    locations = [BundleLocation.parse(text) for text in texts]
    names = [location.name for location in locations]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Two bundles are called {repeated[0]!r}. Give each a name of its own, as NAME=PATH."
        )
    return locations


@dataclass(frozen=True)
class SlotContext:
    """What the slots of one deployment share. ``preparations`` warm a new bundle before it is served."""

    settings: ServiceSettings
    metrics: Metrics
    supervisor: Supervisor
    copies: Path | None = None
    preparations: list[Callable[[LoadedBundle], object]] = field(default_factory=list)


class BundleSlot:
    """``loaded`` is replaced whole, so whoever takes it once is answered by one bundle throughout.

    A challenger's slot has the slot that it ``challenges``.
    """

    def __init__(
        self,
        location: BundleLocation,
        context: SlotContext,
        *,
        bundle: Bundle | None = None,
        challenges: "BundleSlot | None" = None,
    ) -> None:
        self.location, self._context, self._challenges = location, context, challenges
        self._settings, self._metrics = settings, metrics = context.settings, context.metrics
        self.mode: Mode = "challenger" if challenges else "shadow" if settings.shadow else "live"
        self._label = f"{location.name}/challenger" if challenges else location.name
        self._info = metrics.gauge("service_info", "A bundle in use.", "bundle", "mode", "name")
        refused = metrics.gauge("reload_failed", "Whether the last reload was refused.", "name")
        self._failed = refused.labels(self._label)
        reloads = metrics.counter("reloads", "Times that a bundle was read again.", "outcome")
        self._reloads = {outcome: reloads.labels(outcome) for outcome in ("switched", "unchanged", "failed")}
        self._retry_at = math.inf
        self._outcome: type | None = None  # Of the last check that was shown.
        self._tried = self._seen = location.fingerprint()
        self._copy = context.copies / self._label.replace("/", "=") if context.copies else None
        self.loaded = LoadedBundle(location.name, bundle or self._first_read(), settings)
        # A model that merely fails does not stop the start-up, since a sidecar may start before its model.
        if isinstance(self.loaded.fault, ModelChangedError) and not challenges:
            raise self.loaded.fault
        if challenges:
            _check_challenger(challenges.loaded.manifest, self.loaded.manifest)
        self._announce()
        context.supervisor.every("canaries", min(settings.canary_seconds, _RECHECK_SECONDS), self._watch)

    def is_due(self) -> bool:
        """Say whether to reload unasked: the watched files have changed and settled, or a retry is due."""
        if not self._settings.watch and self._retry_at == math.inf:
            return False
        before, self._seen = self._seen, self.location.fingerprint()
        if self._seen == self._tried:
            return time.monotonic() >= self._retry_at
        return self._settings.watch and self._seen == before

    def reload(self) -> bool:
        """Load, warm and check what is at the path now, and switch to it. Say whether that was done."""
        retrying, self._retry_at = self._retry_at < math.inf, math.inf
        before, fingerprint = self.loaded, self.location.fingerprint()
        retrying, self._tried = retrying and fingerprint == self._tried, fingerprint
        try:
            candidate = _within(RELOAD_SECONDS, lambda: self._checked(fingerprint))
            self._keep_copy(candidate.bundle)
        except Exception as error:
            if isinstance(error, UpstreamError):  # The new model may be on its way.
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            if not retrying:
                cause = describe_failure(error)
                _log.error("%s was not reloaded, and %s stays. %s", self._label, before.manifest.id, cause)
                self._reloads["failed"].inc()
            self._failed.set(1)
            return False
        self.loaded = candidate
        before.close()
        self._announce()
        if (new := candidate.manifest.id) == before.manifest.id:
            _log.info("%s was reloaded, and is still bundle %s.", self._label, new)
            self._reloads["unchanged"].inc()
        else:
            _log.info("%s is now bundle %s, in place of %s.", self._label, new, before.manifest.id)
            self._info.labels(before.manifest.id, self.mode, self.location.name).set(0)
            self._reloads["switched"].inc()
        return True

    def close(self) -> None:
        self.loaded.close()

    def _checked(self, fingerprint: Fingerprint) -> LoadedBundle:
        bundle = self._read(self.location.path)
        if self.location.fingerprint() != fingerprint:
            raise InputError(f"{self.location.path} changed while it was read. Reload when it is whole.")
        if self._challenges:
            _check_challenger(self._challenges.loaded.manifest, bundle.manifest)
        elif difference := breaking_change(self.loaded.manifest, bundle.manifest):
            raise InputError(f"The new bundle {difference}. Change the callers, and restart to serve it.")
        candidate = LoadedBundle(self.location.name, bundle, self._settings)
        candidate.require_ready()
        for make in () if self._challenges else self._context.preparations:
            candidate.derived(make)
        return candidate

    def _first_read(self) -> Bundle:
        if self._copy:
            with suppress(InputError, OSError):
                bundle = self._read(self._copy)
                with suppress(InputError, OSError):
                    if read_checksums(self.location.path) == read_checksums(self._copy):
                        return bundle
                self._tried = (("", 0, 0, 0),)  # Something else is at the path now, for a watch to find.
                return bundle
        bundle = self._read(self.location.path)
        self._keep_copy(bundle)
        return bundle

    def _keep_copy(self, bundle: Bundle) -> None:
        """Copy the accepted files. Another worker may be doing the same, and one of the two is enough."""
        if self._copy:
            with suppress(InputError, OSError), replacing(self._copy) as draft:
                draft.mkdir()
                for name in [CHECKSUMS_FILE, *read_checksums(self.location.path).sha256]:
                    shutil.copyfile(self.location.path / name, draft / name)
                if read_manifest(draft).id != bundle.manifest.id:
                    raise InputError("The bundle has changed again.")

    def _read(self, path: Path) -> Bundle:
        upstream = self._settings.upstream
        if self._challenges and upstream:  # That server has the served model, which may not be this one.
            manifest, served = read_manifest(path), self._challenges.loaded.manifest
            if manifest.model.kind != "remote" or manifest.model_hash != served.model_hash:
                upstream = None
        return Bundle.load(path, allow_pickle=self._settings.allow_pickle, upstream=upstream)

    def _announce(self) -> None:
        self._info.labels(self.loaded.manifest.id, self.mode, self.location.name).set(1)
        self._failed.set(0)
        self._show_check()

    def _watch(self) -> None:
        loaded, due = self.loaded, time.monotonic() - self._settings.canary_seconds
        if loaded.remote and (loaded.fault or loaded.checked_at <= due):
            loaded.check_upstream()
        self._show_check()

    def _show_check(self) -> None:
        """Log and export the upstream's state when it changes, as also when a local model takes its place."""
        fault, before = self.loaded.fault, self._outcome
        self._outcome = type(fault) if self.loaded.remote else None
        if self._outcome is before:
            return
        if fault:
            _log.warning("A bundle scores nothing until its upstream passes. %s", describe_failure(fault))
        elif before and self._outcome:
            _log.info("The upstream model passes its check again.")
        if not self._challenges:  # Its failures have metrics of their own, which wake nobody.
            gauge, changed = self._metrics.gauge, isinstance(fault, ModelChangedError)
            up = gauge("upstream_up", "Whether the upstream answered the last check.", "name", mode="livemin")
            up.labels(self._label).set(changed or fault is None)
            differs = gauge("upstream_changed", "Whether its canary scores differ.", "name")
            differs.labels(self._label).set(changed)


def _within(seconds: float, load: Callable[[], LoadedBundle]) -> LoadedBundle:
    """Load in a thread that is left behind if it takes too long, since a model's code may hang."""
    outcome: Future[LoadedBundle] = Future()

    def run() -> None:
        try:
            outcome.set_result(load())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="evenscore-load", daemon=True).start()
    if not wait([outcome], seconds).done:
        raise InputError(f"It did not load within {seconds:g} s. Check its model and its disk.")
    return outcome.result()


def breaking_change(old: Manifest, new: Manifest) -> str | None:
    """Say how a new bundle would fail or mislead the callers of the old one."""
    if added := [name for name in new.schema.names if name not in old.schema.names]:
        return f"needs {listing(added)}, which callers need not send today"
    if len(new.schema.names) == len(old.schema.names) and new.schema.names != old.schema.names:
        return "has its features in another order, which would mix up rows that are sent without names"
    if new.schema.favorable != old.schema.favorable:
        return f"takes a {new.schema.favorable} score as favourable, which is the opposite of today"
    if new.model.gives_both_classes != old.model.gives_both_classes:
        return "answers /invocations with another number of probabilities for a row"
    if new.threshold is None and old.threshold is not None:
        return "has no threshold, so answers would lose their decisions"
    sent, taken = ([one.name for one in each.attributes if not one.parts] for each in (old, new))
    if lost := [name for name in sent if find_name(name, taken) is None]:
        return f"lacks the attribute {listing(lost)}, whose groups callers may send today"
    if len(sent) <= 1 < len(taken):
        return "has several attributes, so groups that are sent without an attribute's name would be refused"
    return None


def _check_challenger(served: Manifest, challenger: Manifest) -> None:
    def form(feature: Feature) -> tuple[str, bool, frozenset[str]]:
        return feature.name, feature.categories is None, frozenset(feature.missing or ())

    given = set(map(form, served.schema.features))
    if absent := [feature.name for feature in challenger.schema.features if form(feature) not in given]:
        raise InputError(
            f"--challenger is given the rows of the served bundle, which does not take {listing(absent)} "
            "in the same form. Serve the two under names of their own instead."
        )
