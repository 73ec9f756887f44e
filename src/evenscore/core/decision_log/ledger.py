"""How far a source has been archived, kept in step with the rows so that each is written once.

Rows go to a journal that only the archiving process sees. One atomic write then records both the new
positions and that journal's name, and only afterwards is the journal handed to the log. After a crash, a
journal that is on record is handed over, and any other is deleted, since its messages will be read again.
"""

from pathlib import Path

import msgspec
from msgspec import Struct

from evenscore.core.atomic import sync, write_private
from evenscore.core.decision_log.journal import Journal
from evenscore.core.decision_log.layout import JOURNALS
from evenscore.core.errors import InputError

SAVE_REQUEST = "save-now"
"""A file by which ``erase`` asks the archiving process to commit. It is deleted once that is done."""

REJECTED = ".rejected.v1.jsonl"
"""How the names end of the files of messages that were set aside."""


class Position(Struct, frozen=True):
    """``offsets`` are of the next message in each partition, and ``seen`` the keys of the latest messages."""

    offsets: dict[str, int] = {}
    seen: list[int] = []
    journal: str = ""


class Ledger:
    """``folder`` belongs to one source, and to the process that holds its ``lock``."""

    def __init__(self, log: Path, folder: Path) -> None:
        self._log, self.folder, self._path = log, folder, folder / "position.v1.json"
        self.journal = Journal(folder)
        try:
            stored = self._path.read_bytes() if self._path.exists() else b"{}"
            self.position = msgspec.json.decode(stored, type=Position)
        except ValueError as error:
            raise InputError(
                f"{self._path} is damaged, so it is not known which rows are archived. Restore it, or "
                "archive into a new folder."
            ) from error
        self._hand_over()

    def commit(self, offsets: dict[str, int], seen: list[int]) -> None:
        if self.journal.size or offsets != self.position.offsets:
            self.journal.sync()
            self.position = Position(offsets, seen, self.journal.path.name)
            write_private(self._path, msgspec.json.encode(self.position))
            sync(self.folder)
            self.journal = Journal(self.folder)
        self._hand_over()

    def _hand_over(self) -> None:
        for path in (self.folder / JOURNALS).glob("*"):
            if path.name == self.position.journal:
                path.rename(self._log / JOURNALS / path.name)
            else:
                path.unlink()
        (self.folder / SAVE_REQUEST).unlink(missing_ok=True)
