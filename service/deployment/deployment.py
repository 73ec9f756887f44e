"""A bundle in service: it scores batches, records them, and knows whether it is fit to."""

import time
from dataclasses import replace

import msgspec
import numpy as np

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError, UpstreamError
from evenscore.core.explain.reasons import Reason, reasons
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scores, decide

from .batch import Batch, TooLargeError
from .canaries import CanaryWatch
from .metrics import Metrics
from .outputs.publisher import open_publisher
from .settings import ServiceSettings

MAX_EXPLAINED_ROWS = 100

_QUICK_SECONDS = 0.002
_DRAIN_SECONDS = 2.5


class Deployment:
    """Warm and ready once it is made. Safe to call from several threads.

    ``quick`` says that the model answers a small batch so fast that a thread would cost more than it saves.
    """

    def __init__(self, bundle: Bundle, settings: ServiceSettings) -> None:
        self.bundle = bundle
        self.settings = settings
        self.metrics = Metrics(bundle.manifest.id, shadow=settings.shadow)
        self._canaries = self._publisher = None
        if bundle.manifest.detector:
            bundle.manifest.detector.warn()
        if getattr(bundle.model, "remote", False):
            self._canaries = CanaryWatch(
                self._model_changed,
                seconds=settings.canary_seconds,
                on_check=self.metrics.upstream_recorder(),
            )
        self.quick = self._canaries is None and min(self._try_a_row() for _ in range(3)) < _QUICK_SECONDS
        if settings.events:
            self._publisher = open_publisher(
                settings.events,
                bundle.manifest,
                on_sent=self.metrics.events_sent.inc,
                on_dropped=lambda reason, rows: self.metrics.events_dropped.labels(reason).inc(rows),
            )

    @classmethod
    def load(cls, settings: ServiceSettings) -> "Deployment":
        folder = settings.bundle or "bundle"
        return cls(
            Bundle.load(folder, allow_pickle=settings.allow_pickle, upstream=settings.upstream), settings
        )

    @property
    def results(self) -> list[str]:
        """Name the fields of ``Scores`` that answers carry."""
        manifest = self.bundle.manifest
        results = ["score", "original_score"]
        if manifest.threshold is not None:
            results.append("decision")
        if manifest.detector and not self.settings.shadow:
            results += ["decision_before", "flagged"]
        return results

    @property
    def fault(self) -> UpstreamError | None:
        """Say why the service is not ready, if it is not. The event stream has no say in this."""
        return self._canaries.fault if self._canaries else None

    def score(self, batch: Batch) -> Scores:
        """Return the scores to answer with, and queue an event that has both the new and the original."""
        scores = self._scores(batch)
        self.metrics.rows_scored.inc(len(batch.rows))
        if self._publisher:
            self._publisher.publish(batch.rows, scores, batch.ids, batch.groups)
        return self._served(scores)

    def explain(self, batch: Batch, count: int) -> tuple[Scores, list[list[Reason]]]:
        """Return the served scores with their main reasons. No event is sent: nothing is being decided."""
        if len(batch.rows) > MAX_EXPLAINED_ROWS:
            raise TooLargeError(f"At most {MAX_EXPLAINED_ROWS} rows are explained in one request. Split it.")
        scores = self._served(self._scores(batch))
        bundle = self.bundle
        if self.settings.shadow:
            bundle = replace(bundle, manifest=msgspec.structs.replace(bundle.manifest, policy=Policy()))
        return scores, reasons(bundle.scorer, bundle.manifest.background_values, batch.rows, count)

    def close(self) -> None:
        """Stop watching the model, and give the queued events a last chance to leave."""
        if self._canaries:
            self._canaries.close()
        if self._publisher:
            self._publisher.close(_DRAIN_SECONDS)

    def _scores(self, batch: Batch) -> Scores:
        if self._canaries:
            self._canaries.require_passed()
        scores = self.bundle.scorer.score(batch.rows, batch.groups)
        finite = np.isfinite(scores.score + scores.original_score)
        if not finite.all():
            raise InputError(f"Row {finite.argmin()} gets no finite score from the model. Check its values.")
        return scores

    def _served(self, scores: Scores) -> Scores:
        if not self.settings.shadow:
            return scores
        original, scorer = scores.original_score, self.bundle.scorer
        decision = None if scorer.threshold is None else decide(original, scorer.threshold, scorer.favorable)
        return Scores(original, original, decision)

    def _model_changed(self) -> bool:
        self._try_a_row()  # A remote model may be absent at start-up, so the kernels are warmed here.
        return self.bundle.model_changed()

    def _try_a_row(self) -> float:
        """Score one row, which compiles or loads the kernels the first time, and return the CPU time."""
        manifest = self.bundle.manifest
        row = manifest.background[0] if manifest.background else (0.0,) * len(manifest.schema.features)
        start = time.thread_time()
        self.bundle.scorer.score(Rows(np.array([row], dtype=np.float64)))
        return time.thread_time() - start
