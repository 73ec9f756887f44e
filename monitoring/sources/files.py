"""Following JSON Lines files as they grow, are truncated, or are replaced."""

import os
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec

from evenscore.monitoring.sources.polls import Delivery, Poll, Progress, Stream

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 16 << 20
_PAUSE = 0.05


def follow_files(paths: Mapping[Stream, Path]) -> Generator[Poll, None, None]:
    """Read each file from its start, and then for ever. A file need not exist yet."""
    tails = [_Tail(stream, path) for stream, path in paths.items()]
    try:
        while True:
            deliveries = [delivery for tail in tails if (delivery := tail.read())]
            progress = Progress(all(tail.file for tail in tails), not any(tail.backlog for tail in tails))
            yield Poll(progress, deliveries)
            if not deliveries:
                time.sleep(_PAUSE)
    finally:
        for tail in tails:
            tail.close()


class _Tail:
    def __init__(self, stream: Stream, path: Path) -> None:
        self._stream, self._path = stream, path
        self.file: BinaryIO | None = None
        self.backlog = path.stat().st_size if path.exists() else 0
        self._unfinished = b""

    def read(self) -> Delivery | None:
        try:
            self.file = self.file or self._path.open("rb")
        except FileNotFoundError:
            self.backlog = 0
            return None
        block, backlog = self.file.read(min(self.backlog, BLOCK_BYTES) or BLOCK_BYTES), self.backlog > 0
        self.backlog = max(self.backlog - len(block), 0) if block else 0
        if not block:
            if self._superseded(self.file):
                self.close()
            return None

        *lines, self._unfinished = (self._unfinished + block).split(b"\n")
        # The last line of a file may lack its newline. It is whole if it parses.
        if len(self._unfinished) > MAX_LINE_BYTES or _is_object(self._unfinished):
            lines.append(self._unfinished)
            self._unfinished = b""
        messages = [line for line in lines if line and not line.isspace()]
        return Delivery(self._stream, messages, [time.time()] * len(messages), backlog)

    def close(self) -> None:
        if self.file:
            self.file.close()
        self.file, self._unfinished = None, b""

    def _superseded(self, file: BinaryIO) -> bool:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return False  # Renamed, perhaps, with its writer still writing to it.
        return not os.path.samestat(status, os.fstat(file.fileno())) or status.st_size < file.tell()


def _is_object(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
