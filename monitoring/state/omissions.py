"""The account of what was not counted: whole events by reason, and single fields by name."""

import logging
from collections import Counter

from evenscore.monitoring.sources.polls import StreamName

MAX_BUNDLES = 8

REASONS = {
    "broken": "it cannot be read",
    "out_of_range": "a value is impossible",
    "future": "its time is more than five minutes after its arrival. Times without a zone are UTC",
    "late": "it is older than the longest --window",
    "repeated": "its id has been counted already",
    "too_many_bundles": f"the longest --window holds {MAX_BUNDLES} other bundles",
    "error": "the monitor failed on it, which is a fault in evenscore",
}

_log = logging.getLogger(__name__)


class Omissions:
    """``causes`` explains the first case of each kind, which is also logged unless ``quiet``."""

    def __init__(self, *, quiet: bool) -> None:
        self._quiet = quiet
        self.rejected: Counter[tuple[StreamName, str]] = Counter()
        self.ignored: Counter[str] = Counter()
        self.causes: dict[tuple[StreamName, str] | str, str] = {}

    def reject(self, stream: StreamName, reason: str, count: int, detail: str = "") -> None:
        self.rejected[stream, reason] += count
        cause = detail.rstrip(".") or REASONS[reason]
        self._explain((stream, reason), cause, f"An event among the {stream} is left out as {reason}")

    def ignore(self, field: str, count: int, cause: str) -> None:
        if count:
            self.ignored[field] += count
            self._explain(field, cause, f"A score counts without its {field}")

    def _explain(self, kind: tuple[StreamName, str] | str, cause: str, what: str) -> None:
        if kind not in self.causes:
            self.causes[kind] = cause
            if not self._quiet:
                _log.warning("%s, because %s. More are only counted.", what, cause)
