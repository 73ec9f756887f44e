"""Keeping watch that a remote model is still the one that the bundle was fitted to."""

import logging
import threading
from collections.abc import Callable

from evenscore.core.errors import UpstreamError

CANARY_SECONDS = 60.0
_RETRY_SECONDS = 1.0

_log = logging.getLogger(__name__)


class _ModelChangedError(UpstreamError):
    pass


class CanaryWatch:
    """Asks ``model_changed`` at once and then periodically. ``fault`` is why the last check did not pass.

    A model that has changed stops the start-up. One that merely fails does not, since a sidecar may well
    start before its model.
    """

    def __init__(
        self,
        model_changed: Callable[[], bool],
        *,
        seconds: float,
        on_check: Callable[[bool, bool], None] | None = None,
    ) -> None:
        """``on_check`` is told whether the model answered, and whether it has changed."""
        self.fault: UpstreamError | None = None
        self._model_changed = model_changed
        self._seconds = seconds
        self._on_check = on_check
        self._stopped = threading.Event()
        fault = self._check()
        if isinstance(fault, _ModelChangedError):
            raise fault
        self._note(fault)
        threading.Thread(target=self._watch, name="evenscore-canaries", daemon=True).start()

    def require_passed(self) -> None:
        if fault := self.fault:
            raise type(fault)(*fault.args)  # Raising one instance again would lengthen its traceback.

    def close(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._seconds, _RETRY_SECONDS) if self.fault else self._seconds):
            self._note(self._check())

    def _check(self) -> UpstreamError | None:
        try:
            changed = self._model_changed()
        except UpstreamError as error:
            return error
        if not changed:
            return None
        return _ModelChangedError(
            "The upstream model has changed: it no longer gives the stored scores for the bundle's canary "
            "rows. Restore the model, or fit a new bundle to it."
        )

    def _note(self, fault: UpstreamError | None) -> None:
        if fault and type(fault) is not type(self.fault):
            _log.warning("Nothing is scored until the upstream model passes its check. %s", fault)
        self.fault = fault
        if self._on_check:
            changed = isinstance(fault, _ModelChangedError)
            self._on_check(changed or fault is None, changed)
