"""Keeping watch that a remote model is still the one that the bundle was fitted to."""

import logging
import threading
from collections.abc import Callable

from evenscore.core.errors import UpstreamError

from .metrics import Metrics

_RETRY_SECONDS = 1.0
_CHANGED = (
    "The upstream model has changed: it no longer gives the scores stored for the bundle's canary rows. "
    "Restore the model, or fit a new bundle to it."
)

_log = logging.getLogger("evenscore")


class CanaryWatch:
    """Asks ``model_changed`` now and then periodically. ``fault`` says why nothing may be scored.

    A model that has changed stops the start-up. One that is merely absent does not, since a sidecar
    may well start before it.
    """

    def __init__(self, model_changed: Callable[[], bool], metrics: Metrics, *, seconds: float) -> None:
        self.fault: str | None = "The upstream model has not answered yet."
        self._model_changed = model_changed
        self._seconds = seconds
        self._up = metrics.gauge("upstream_up", "Whether the upstream model answered the last check.")
        self._changed = metrics.gauge("upstream_changed", "Whether its scores for the canary rows differ.")
        self._answered = True
        self._stopped = threading.Event()
        self._check()
        if self.fault == _CHANGED:
            raise UpstreamError(_CHANGED)
        threading.Thread(target=self._watch, name="evenscore-canaries", daemon=True).start()

    def close(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._seconds, _RETRY_SECONDS) if self.fault else self._seconds):
            was_changed = self.fault == _CHANGED
            self._check()
            if self.fault == _CHANGED and not was_changed:
                _log.error("%s Requests get 502 until then.", _CHANGED)

    def _check(self) -> None:
        try:
            changed = self._model_changed()
        except UpstreamError as error:
            if self._answered:
                _log.warning("The canary rows could not be checked, and will be tried again. %s", error)
            self._answered = False
        else:
            self._answered = True
            self.fault = _CHANGED if changed else None
            self._changed.set(changed)
        self._up.set(self._answered)
