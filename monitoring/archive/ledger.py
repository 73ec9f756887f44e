"""How far a source has been archived, kept in step with the rows so that each is written once.

Rows go to a journal that only this process sees. One atomic write then records both the new positions and
that journal's name, and only afterwards is the journal handed to the log. After a crash, a journal that is
on record is handed over, and any other is deleted, since its messages will be read again.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from evenscore.core.atomic import replacing
from evenscore.core.decision_log.journal import Journal
from evenscore.core.decision_log.layout import JOURNALS, LOG_FORMAT, Layout
from evenscore.core.decision_log.records import DecisionRecord
from evenscore.core.decision_log.sealing import seal
from evenscore.core.errors import InputError


class Position(Struct, frozen=True):
    """``offsets`` are of the next message in each partition, and ``seen`` the keys of the latest messages."""

    offsets: dict[str, int] = {}
    seen: list[int] = []
    journal: str = ""


class Ledger:
    """``folder`` belongs to one source, and to one process at a time."""

    def __init__(self, log: Path, folder: Path) -> None:
        self._log, self._folder = log, folder
        self._path = folder / f"position.v{LOG_FORMAT}.json"
        self._journal: Journal | None = None
        try:
            stored = self._path.read_bytes() if self._path.exists() else b"{}"
            self.position = msgspec.json.decode(stored, type=Position)
        except msgspec.DecodeError as error:
            raise InputError(
                f"{self._path} is damaged, so it is not known which rows are archived. Restore it, or "
                "archive into a new folder."
            ) from error
        self._hand_over()

    @property
    def waiting_bytes(self) -> int:
        return self._journal.size if self._journal else 0

    def add(self, records: Sequence[tuple[Layout, DecisionRecord]]) -> None:
        if records:
            self._journal = self._journal or Journal(self._folder)
            self._journal.append(records)

    def commit(self, offsets: dict[str, int], seen: list[int]) -> None:
        if self._journal:
            self._journal.sync()
        position = Position(offsets, seen, self._journal.path.name if self._journal else "")
        self.close()
        if position.journal or offsets != self.position.offsets:
            with replacing(self._path) as draft:
                draft.write_bytes(msgspec.json.encode(position))
            self.position = position
            self._hand_over()

    def close(self) -> None:
        if self._journal:
            self._journal.close()
        self._journal = None

    def _hand_over(self) -> None:
        for path in (self._folder / JOURNALS).glob("*"):
            if path.name == self.position.journal:
                path.rename(self._log / JOURNALS / path.name)
            else:
                path.unlink()
        seal(self._log)
