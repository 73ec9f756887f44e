"""Keeping watch that a remote model is still the one that the bundle was fitted to."""

import logging
import threading
from collections.abc import Callable

from evenscore.core.errors import UpstreamError
from evenscore.core.telemetry.logs import describe_failure

from .supervisor import Supervisor

_RETRY_SECONDS = 1.0

_log = logging.getLogger(__name__)


class ModelChangedError(UpstreamError):
    """The upstream answers, but not as it did when the bundle was made."""


class Canaries:
    """Asks ``model_changed`` at once, and then periodically. ``fault`` is why the last check did not pass."""

    def __init__(self, model_changed: Callable[[], bool], *, seconds: float) -> None:
        self.fault: UpstreamError | None = None
        self._model_changed = model_changed
        self._seconds = seconds
        self._stopped = threading.Event()
        self._on_check: Callable[[UpstreamError | None], None] | None = None
        self.check()

    def start(self, supervisor: Supervisor, on_check: Callable[[UpstreamError | None], None]) -> None:
        """Check in the background. ``on_check`` is told the last outcome, and each new one."""
        self._on_check = on_check
        self._report(None)
        supervisor.start("canaries", self._watch)

    def check(self) -> None:
        before = self.fault
        self.fault = self._ask()
        self._report(before)

    def require_passed(self) -> None:
        if fault := self.fault:
            raise type(fault)(*fault.args)  # Raising one instance again would lengthen its traceback.

    def close(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._seconds, _RETRY_SECONDS) if self.fault else self._seconds):
            self.check()

    def _ask(self) -> UpstreamError | None:
        try:
            changed = self._model_changed()
        except UpstreamError as error:
            return type(error)(*error.args)  # Without the traceback, which holds the upstream's answer.
        except Exception as error:  # A check that cannot be made has not passed.
            if not self.fault:
                _log.error("The check of the upstream model failed with %s", describe_failure(error))
            return UpstreamError(f"The upstream model's answer cannot be checked: {type(error).__name__}.")
        if not changed:
            return None
        return ModelChangedError(
            "The upstream model has changed: it no longer gives the stored scores for the bundle's canary "
            "rows. Restore the model, or fit a new bundle to it."
        )

    def _report(self, before: UpstreamError | None) -> None:
        if self._on_check is None or self._stopped.is_set():
            return
        if self.fault and type(self.fault) is not type(before):
            _log.warning(
                "A bundle scores nothing until its upstream passes. %s", describe_failure(self.fault)
            )
        elif before and not self.fault:
            _log.info("The upstream model passes its check again.")
        self._on_check(self.fault)
