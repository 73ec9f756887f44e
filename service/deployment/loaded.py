"""One bundle, warm and ready to score, with the check of its upstream. A reload makes another."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError, UpstreamError
from evenscore.core.explain.reasons import ReasonCodes, ReasonFinder
from evenscore.core.metrics.decisions import decide
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import RowGroups, Scores
from evenscore.core.telemetry import describe_failure

from ..options import LimitOptions, ServiceSettings

MAX_ROWS = LimitOptions.max_rows
_QUICK_SECONDS = 0.002
_MANY_ROWS = 64  # Trees score a few rows and many by different kernels.

_Derived = TypeVar("_Derived")

_log = logging.getLogger(__name__)


class TooLargeError(InputError):
    """A request past one of the stated limits."""


class ModelChangedError(UpstreamError):
    """The upstream answers, but not as it did when the bundle was made."""


class Batch(Struct, frozen=True):
    """One request, whichever protocol brought it. Its ids and groups go to the monitor."""

    rows: Rows
    ids: list[str] | None = None
    groups: RowGroups | None = None
    warnings: tuple[str, ...] = ()

    @property
    def is_rows_only(self) -> bool:
        return self.ids is None and self.groups is None


class LoadedBundle:
    """Safe to call from several threads. Nothing that it does is recorded.

    ``results`` names the fields of ``Scores`` that answers carry. ``quick`` says that the model answers a
    small batch so fast that a thread would cost more than it saves. ``fault`` is why a ``remote`` model did
    not pass its last check. Until it does, nothing is scored.
    """

    def __init__(self, name: str, bundle: Bundle, settings: ServiceSettings) -> None:
        self.name, self.bundle, self.manifest, self.settings = name, bundle, bundle.manifest, settings
        self.results = ["score", "original_score"]
        if self.manifest.threshold is not None:
            self.results.append("decision")
        if self.manifest.detector:
            self.manifest.detector.warn()
            self.results += [] if settings.shadow else ["decision_before", "flagged"]
        self._derived: dict[Callable[..., Any], Any] = {}
        self.remote, self.quick, self._is_warm = bundle.model.remote, False, False
        self.fault: UpstreamError | None = None
        if self.remote:
            self.check_upstream()
        else:
            self._try_rows(_MANY_ROWS)
            self.quick = min(self._try_rows(1) for _ in range(3)) < _QUICK_SECONDS

    def require_ready(self) -> None:
        if fault := self.fault:
            raise type(fault)(*fault.args)  # Raising one instance again would lengthen its traceback.

    def check_upstream(self) -> None:
        """Have a remote model score the canary rows, and set ``fault``."""
        try:
            if not self._is_warm:  # It may be absent at start-up, so the kernels are warmed here.
                self._try_rows(1)
                self._is_warm = True
            if self.bundle.model_changed():
                raise ModelChangedError(
                    "The upstream model has changed: it no longer gives the stored scores for the bundle's "
                    "canary rows. Restore the model, or fit a new bundle to it."
                )
            self.fault = None
        except UpstreamError as error:
            self.fault = type(error)(*error.args)  # Without the traceback, which holds the upstream's answer.
        except Exception as error:  # A check that cannot be made has not passed.
            if not self.fault:
                _log.error("The check of the upstream model failed with %s", describe_failure(error))
            self.fault = UpstreamError(f"The upstream's answer cannot be checked: {type(error).__name__}.")
        self.checked_at = time.monotonic()

    def derived(self, make: Callable[["LoadedBundle"], _Derived]) -> _Derived:
        """Make something from this bundle once, such as a decoder, and keep it for as long as the bundle."""
        derived = self._derived  # Another thread may close the bundle meanwhile.
        if make not in derived:
            derived[make] = make(self)
        made: _Derived = derived[make]
        return made

    def score(self, batch: Batch) -> Scores:
        """Give both the new and the original scores, also in shadow mode."""
        self.require_ready()
        scores = self.bundle.scorer.score(batch.rows, batch.groups)
        if math.isfinite(np.vdot(scores.score, scores.original_score)):  # The quickest proof that all are.
            return scores
        finite = np.isfinite(scores.score + scores.original_score)
        if not finite.all():
            raise InputError(f"Row {finite.argmin()} gets no finite score from the model. Check its values.")
        return scores

    def served(self, scores: Scores) -> Scores:
        """Give the scores to answer with, which in shadow mode are the original ones."""
        if not self.settings.shadow:
            return scores
        original, threshold = scores.original_score, self.manifest.original_threshold
        decision = None if threshold is None else decide(original, threshold, self.manifest.schema.favorable)
        return Scores(original, original, decision)

    def close(self) -> None:
        """Let go of what was derived, which refers back and would keep the model alive."""
        self._derived = {}

    def _try_rows(self, count: int) -> float:
        """Score some rows, which compiles or loads their kernels the first time, and return the CPU time."""
        manifest = self.manifest
        row = manifest.background[0] if manifest.background else (0.0,) * len(manifest.schema.features)
        start = time.thread_time()
        self.bundle.scorer.score(Rows(np.array([row] * count, dtype=np.float64)))
        return time.thread_time() - start


def reason_finder(loaded: LoadedBundle) -> ReasonFinder:
    """Prepare to explain the served scores. The reason codes are read anew for each bundle."""
    bundle, path = loaded.bundle, loaded.settings.reason_codes
    if loaded.settings.shadow:
        bundle = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, policy=Policy()))
    finder = ReasonFinder(
        bundle.explainer, bundle.manifest.attributes, ReasonCodes.read(path) if path else None
    )
    with suppress(InputError):  # A bundle that cannot give reasons can still score, and says so when asked.
        finder.warm()
    return finder
