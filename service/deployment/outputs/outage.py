"""Waiting something out loudly, without filling the log."""

import logging
import time
from collections.abc import Callable

_REMINDER_SECONDS = 60

_log = logging.getLogger(__name__)


class Outage:
    """Logs a fault when it begins, each minute while it lasts, and when it ends. ``show`` sets a metric."""

    def __init__(self, consequence: str, show: Callable[[bool], None]) -> None:
        self._consequence, self._show = consequence, show
        self._began: float | None = None
        self._logged = 0.0
        show(False)

    def noted(self, cause: object) -> None:
        now = time.monotonic()
        if self._began is None:
            self._began = now
            self._show(True)
        elif now - self._logged < _REMINDER_SECONDS:
            return
        self._logged = now
        _log.warning("%s. %s", self._consequence, cause)

    def ended(self) -> None:
        if self._began is not None:
            _log.info("Over after %.0f s: %s.", time.monotonic() - self._began, self._consequence)
            self._began = None
            self._show(False)
