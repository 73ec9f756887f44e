"""Following JSON Lines files as they grow, are truncated, or are replaced."""

import math
import os
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import BinaryIO

import msgspec

from evenscore.monitoring.sources.polls import Delivery, Poll, ReadingState, StreamName

BLOCK_BYTES = 1 << 20
MAX_LINE_BYTES = 16 << 20
_PAUSE = 0.05


def follow_files(paths: Mapping[StreamName, Path], *, finished: bool = False) -> Generator[Poll, None, None]:
    """Read each file from its start, and then for ever. A file need not exist yet.

    If the files are ``finished``, half a line at the end is delivered and not waited on.
    """
    opened = time.time()
    tails = [_Tail(stream, path, opened, finished) for stream, path in paths.items()]
    try:
        while True:
            # Catch up in step, or a join's two halves might not be in memory together.
            most = max(BLOCK_BYTES, *(tail.backlog for tail in tails))
            deliveries = [delivery for tail in tails if (delivery := tail.read(BLOCK_BYTES / most))]
            progress = ReadingState(all(tail.file for tail in tails), not any(tail.backlog for tail in tails))
            yield Poll(progress, deliveries)
            if not deliveries:
                time.sleep(_PAUSE)
    finally:
        for tail in tails:
            tail.close()


class _Tail:
    def __init__(self, stream: StreamName, path: Path, opened: float, finished: bool) -> None:
        self._stream, self._path, self._opened, self._finished = stream, path, opened, finished
        self.file: BinaryIO | None = None
        self.backlog = path.stat().st_size if path.exists() else 0
        self._unfinished = b""

    def read(self, share: float) -> Delivery | None:
        """Take a share of the backlog, or once that is read, a block of what has been added."""
        try:
            self.file = self.file or self._path.open("rb")
        except FileNotFoundError:
            self.backlog = 0
            return None
        superseded = self._superseded(self.file)  # Asked first, so that its last lines are still read.
        block, backlog = self.file.read(math.ceil(share * self.backlog) or BLOCK_BYTES), self.backlog > 0
        self.backlog = max(self.backlog - len(block), 0) if block else 0
        if not block:
            if superseded:
                self.close()
            return None

        *lines, self._unfinished = (self._unfinished + block).split(b"\n")
        # The last line of a file may lack its newline. It is whole if it parses.
        ended = self._finished and not self.backlog
        if ended or len(self._unfinished) > MAX_LINE_BYTES or is_whole_object(self._unfinished):
            lines.append(self._unfinished)
            self._unfinished = b""
        messages = [line for line in lines if line and not line.isspace()]
        # One time for the whole backlog, so that no join depends on how fast it is read.
        return Delivery(
            self._stream, messages, [self._opened if backlog else time.time()] * len(messages), backlog
        )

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


def is_whole_object(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True
