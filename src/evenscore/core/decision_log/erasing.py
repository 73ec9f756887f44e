"""Erasing people from a decision log, beside the processes that write it."""

import json
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from evenscore.core.atomic import append_private, write_private
from evenscore.core.decision_log.files import changing, damaged_parts, day_folders, seal_journals, tidy_day
from evenscore.core.decision_log.journal import REJECTED, SAVE_REQUEST, open_ledger
from evenscore.core.decision_log.layout import (
    ARCHIVES,
    JOURNALS,
    READING_LOCK,
    check_is_log,
    create_log,
    locked,
)
from evenscore.core.errors import InputError, warn
from evenscore.core.kafka.avro import is_avro

_ARCHIVE_SECONDS = 60


def erase(log: str | Path, id: str | int | Sequence[str | int]) -> int:
    """Remove every decision that has one of these ids from a decision log or an archive, and count them.

    A service may be writing to the log meanwhile. The log keeps the date and the count, and not the ids.
    Kafka topics, files of events, spools, exports and backups are out of its reach.

    Parameters
    ----------
    log : str or Path
        The folder that ``serve --log`` or ``archive`` wrote.
    id : str or sequence of str
        The ids that the requests had.

    Examples
    --------
    >>> with open("scores.jsonl", "w") as file:
    ...     _ = file.write('{"id": "a1", "score": 0.3}\\n{"id": "a2", "score": 0.4}\\n')
    >>> _ = evenscore.archive("file:scores.jsonl", "log")
    >>> evenscore.erase("log", id="a1")
    1
    """
    log, ids = Path(log), [str(each).strip() for each in ([id] if isinstance(id, str | int) else id)]
    if not ids or not all(ids):
        raise InputError("--id is empty. Give the id that the person's requests had.")
    check_is_log(log)
    create_log(log, "LOG")
    rows, faults = 0, []
    try:
        for folder in (log / ARCHIVES).glob("*/"):
            faults += _collect(log, folder)
            rows += sum(_erase_rejected(path, ids) for path in list(folder.glob(f"*{REJECTED}")))
        with locked(log / READING_LOCK), changing(log):
            seal_journals(log)
            if any((log / JOURNALS).glob("*.v1.journal")):
                faults.append(InputError("A service older than 0.3.0 still holds a journal. Upgrade it."))
            for folder in day_folders(log).values():
                files, unreadable = tidy_day(folder)
                faults += unreadable
                for file in files:
                    try:
                        rows += file.erase(ids) if file.has_any(ids) else 0
                    except InputError as fault:
                        faults.append(fault)
            for path in damaged_parts(log):
                _blank_ids(path, ids)
            receipt = {"format": 1, "date": datetime.now(UTC).date(), "rows": rows}
            append_private(log / "_erasures.jsonl", msgspec.json.encode(receipt) + b"\n")
    except OSError as error:
        faults.append(InputError(f"The log cannot be changed: {error}."))
    if faults:
        raise InputError(f"Erased {rows:,} rows, but more may be left. {faults[0]} Then erase again.")
    return rows


def _collect(log: Path, folder: Path) -> list[InputError]:
    """Have the rows that ``archive`` has read handed to the log, by its process or in its place."""
    append_private(folder / SAVE_REQUEST)
    deadline = time.monotonic() + _ARCHIVE_SECONDS
    while (folder / SAVE_REQUEST).exists():
        with open_ledger(log, folder) as idle:  # Opening it hands the rows over.
            if not idle and time.monotonic() > deadline:
                return [InputError("A running `archive` does not save its rows when asked. Stop it.")]
        time.sleep(0.05)
    return []


def _erase_rejected(path: Path, ids: Sequence[str]) -> int:
    """Drop the messages that ``archive`` set aside, if they mention an id anywhere."""
    spellings = {spelling for each in ids for spelling in (each, json.dumps(each)[1:-1])}
    pattern = "|".join(map(re.escape, spellings))

    def mentions(line: dict[str, Any]) -> bool:
        # In Avro nothing sets a text apart from its neighbours, whose bytes may be letters.
        framed = is_avro(line["message"][:1].encode(errors="replace"), list(line["headers"].items()))
        mention = pattern if framed else rf"(?<![\w.-])({pattern})(?![\w.-])"
        return any(re.search(mention, text) for text in (line["message"], *line["headers"].values()))

    lines = path.read_bytes().splitlines(keepends=True)
    kept = [line for line in lines if not mentions(json.loads(line))]
    if kept != lines:
        write_private(path, b"".join(kept))
    return len(lines) - len(kept)


def _blank_ids(path: Path, ids: Sequence[str]) -> None:
    """Overwrite the ids in a damaged part of a journal, whose rows cannot be told apart."""
    blanked = content = path.read_bytes()
    for stored in map(msgspec.msgpack.encode, ids):
        blanked = blanked.replace(stored, bytes(len(stored)))
    if blanked != content:
        write_private(path, blanked)
        warn(f"An id is blanked in the damaged {path}. To remove the rest of its row, delete that file.")
