"""Taking CloudEvents over HTTP. They are added to the file of scores, so that a restart loses none."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec

from evenscore.core.errors import InputError
from evenscore.monitoring.sources import cloud_events

MAX_BODY_BYTES = 4 << 20

_log = logging.getLogger(__name__)


class Inbox:
    """Keeps each event's scores as plain events. A request's features are never written."""

    def __init__(self, path: Path | None, keys: Mapping[str, str]) -> None:
        if path is None:
            raise InputError("--receive needs a file to keep the scores in. Give --events file:PATH.")
        cloud_events.check_installed()
        path.touch()
        self._path, self._keys, self._lock, self._warned = path, keys, threading.Lock(), False

    def receive(self, headers: Mapping[str, str], body: bytes) -> None:
        """Store an event, or raise ``ValueError``. One that is refused is counted as broken."""
        with self._lock:
            try:
                lines = msgspec.json.Encoder().encode_lines(cloud_events.from_http(headers, body, self._keys))
            except (ValueError, RecursionError) as error:
                if not self._warned:
                    self._warned = True
                    _log.warning(
                        "A CloudEvent is refused: %s. More are only counted.", str(error).rstrip(".")
                    )
                self._append(b"{}\n")
                raise ValueError(str(error)) from None
            self._append(lines)

    def _append(self, lines: bytes) -> None:
        with self._path.open("ab", buffering=0) as file:
            end = file.tell()
            if file.write(lines) != len(lines):
                file.truncate(end)
                raise OSError(f"The disk under {self._path} is full.")
