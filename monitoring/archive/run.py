"""``archive``: from a source to a log."""

import logging
import math
import threading
import time
import warnings
from contextlib import closing, nullcontext
from hashlib import blake2b
from pathlib import Path

from evenscore.core.decision_log.layout import (
    ARCHIVES,
    JOURNAL_BYTES,
    SEAL_SECONDS,
    create_log,
    locked,
)
from evenscore.core.decision_log.ledger import Ledger
from evenscore.core.decision_log.sealing import seal
from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError
from evenscore.core.kafka.settings import KafkaTopic, parse_events_url
from evenscore.core.options import takes
from evenscore.core.private import private_folder
from evenscore.monitoring.archive.records import REMEMBERED, Converter
from evenscore.monitoring.archive.sources import read_file, read_topic
from evenscore.monitoring.options import ArchiveOptions
from evenscore.monitoring.sources.plain import EXPECTED

_RETRY_SECONDS = 5
_UNREADABLE_AT_ONCE = 10_000
_log = logging.getLogger(__name__)


@takes(ArchiveOptions)
def archive(
    source: str,
    out: str | Path,
    *,
    follow: bool = ArchiveOptions.follow,
    log_groups: bool = ArchiveOptions.log_groups,
    stop: threading.Event | None = None,
) -> int:
    """Copy score events into a decision log, each row once, for `history` to report on.

    The folder remembers how far it has read, so the next call takes only what is new, also after a crash.
    Score events hold no features, so an archive cannot be scored again.

    Parameters
    ----------
    stop : threading.Event, optional
        Set it from another thread to save what has been read, and return.

    Returns
    -------
    int
        The number of rows that were added.

    Examples
    --------
    >>> with open("scores.jsonl", "w") as file:
    ...     _ = file.write('{"id": "a1", "time": "2026-03-02T09:30:00Z", "score": 0.3}\\n')
    >>> evenscore.archive("file:scores.jsonl", "log")
    1
    >>> evenscore.archive("file:scores.jsonl", "log")
    0
    """
    place, log, stop = parse_events_url(source, "--from"), Path(out), stop or threading.Event()
    name = place.topic if isinstance(place, KafkaTopic) else place.name
    folder = log / ARCHIVES / blake2b(name.encode(), digest_size=8).hexdigest()
    create_log(log, "--out")
    private_folder(folder)
    with locked(folder / "lock", wait=False) as alone:
        if not alone:
            raise InputError(f"Another process is archiving {name} into {log}. One is enough.")
        with nullcontext(Ledger(log, folder)) as ledger:
            copying = _Copy(ledger, Converter(ledger.position.seen, groups=log_groups))
            while True:
                try:
                    copying.run(place, follow, stop)
                except UpstreamError as error:
                    if not follow:
                        raise
                    _log.warning("%s It is tried again.", error)
                if not follow or stop.wait(_RETRY_SECONDS):
                    return copying.rows


class _Copy:
    def __init__(self, ledger: Ledger, converter: Converter) -> None:
        self._ledger, self._converter, self._offsets = ledger, converter, ledger.position.offsets
        self.rows = 0

    def run(self, place: KafkaTopic | Path, follow: bool, stop: threading.Event) -> None:
        lots = (
            read_topic(place, self._offsets)
            if isinstance(place, KafkaTopic)
            else read_file(place, self._offsets)
        )
        due = -math.inf
        try:
            with closing(lots):
                for lot in lots:
                    records = self._converter.convert(lot.messages)
                    self._ledger.journal.append(records)
                    self._offsets = lot.positions
                    self.rows += sum(len(record) for _, record in records)
                    if stop.is_set() or (lot.caught_up and not follow):
                        break
                    waiting = self._ledger.journal.size
                    if waiting and lot.caught_up and time.monotonic() > due:
                        self._save()
                        due = time.monotonic() + SEAL_SECONDS
                    elif waiting >= JOURNAL_BYTES or self._converter.unreadable >= _UNREADABLE_AT_ONCE:
                        self._save()
        except UpstreamError:
            self._save()
            raise
        self._save()

    def _save(self) -> None:
        converter = self._converter
        self._ledger.commit(self._offsets, list(converter.seen)[-REMEMBERED:])
        seal(self._ledger.folder.parents[1])
        if converter.unreadable:
            warnings.warn(
                f"{converter.unreadable:,} of the messages are not score events in JSON, and are left out. "
                f"The first fault: {converter.first_fault}.",
                EvenscoreWarning,
                stacklevel=4,
            )
            converter.unreadable, converter.first_fault = 0, ""
        for field, count in converter.ignored.items():
            warnings.warn(
                f"{count:,} of the scores are kept without their {field!r}, which must be {EXPECTED[field]}.",
                EvenscoreWarning,
                stacklevel=4,
            )
        converter.ignored.clear()
