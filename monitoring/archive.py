"""``archive``: copying a topic or a file of score events into a decision log, each row once."""

import json
import logging
import math
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from hashlib import blake2b
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError

from evenscore.core.atomic import private_folder
from evenscore.core.decision_log.files import merge_days, seal
from evenscore.core.decision_log.journal import LAST_TIME, NO_BIN, DecisionRecord, Entry, Ledger, open_ledger
from evenscore.core.decision_log.layout import ARCHIVES, JOURNAL_BYTES, SEAL_SECONDS, Layout, create_log
from evenscore.core.errors import InputError, UpstreamError, as_written, warn
from evenscore.core.events import CODE, NUMBER, ScoreBatch
from evenscore.core.kafka.avro import RegistryUnavailableError, SchemaRegistry, is_avro
from evenscore.core.kafka.reader import TopicReader
from evenscore.core.kafka.settings import Headers, KafkaTopic, parse_events_url
from evenscore.core.options import takes
from evenscore.monitoring.options import ArchiveOptions
from evenscore.monitoring.settings import field_names
from evenscore.monitoring.sources.decoding import MessageReader, PlainEvent, SetupError, epoch_seconds
from evenscore.monitoring.sources.streams import BLOCK_BYTES, Delivery, is_whole_object

REMEMBERED = 200_000
"""A message that comes again is recognised if no more than this many came in between."""

_BATCH_KEYS = ("evenscore", "batch", "mode", "times", "ids", "scores", "original_scores", "decisions")
_HARMLESS = (*_BATCH_KEYS, "served_decisions", "specversion", "type", "data", "predictions", "outputs")
"""Beside a plain event's own, the keys that cannot give a group away. One that is not known might."""

_RETRY_SECONDS = 5
Deliveries: TypeAlias = Generator[tuple[Delivery, dict[str, int], bool], None, None]
"""Messages, the positions after them, and whether that is the end for now."""

_TIMEOUT_MS, _QUIET_SECONDS, _PAUSE_SECONDS = 30_000, 10, 0.2

_log = logging.getLogger(__name__)


@takes(ArchiveOptions)
def archive(source: str, out: str | Path, *, stop: threading.Event | None = None, **keywords: Any) -> int:
    """Copy score events into a decision log, each row once, and count the rows that were added.

    The folder remembers how far it has read, so the next call takes only what is new, also after a crash.
    `history` can report on an archive, but it holds no features and so cannot be scored again.

    Parameters
    ----------
    stop : threading.Event, optional
        Set it from another thread to save what has been read, and return.

    Examples
    --------
    >>> with open("scores.jsonl", "w") as file:
    ...     _ = file.write('{"id": "a1", "time": "2026-03-02T09:30:00Z", "score": 0.3}\\n')
    >>> evenscore.archive("file:scores.jsonl", "log")
    1
    >>> evenscore.archive("file:scores.jsonl", "log")
    0
    """
    options = ArchiveOptions.of({"source": source, "out": out, **keywords})
    place, log, stop = parse_events_url(source, "--from"), Path(out), stop or threading.Event()
    name = place.topic if isinstance(place, KafkaTopic) else place.name
    create_log(log, "--out")
    folder = private_folder(log / ARCHIVES / blake2b(name.encode(), digest_size=8).hexdigest())
    with open_ledger(log, folder) as ledger:
        if ledger is None:
            raise InputError(f"Another process is archiving {name} into {log}. One is enough.")
        archiver = _Archiver(log, ledger, options, stop)
        while True:
            try:
                archiver.copy(place)
            except (UpstreamError, RegistryUnavailableError) as error:
                archiver.save()
                if not options.follow:
                    raise
                _log.warning("%s It is tried again.", error)
            if not options.follow or stop.wait(_RETRY_SECONDS):
                archiver.save()
                return archiver.rows


class _Archiver:
    """``_offsets`` move past a message only once it is in the journal, or among the ``_rejected``."""

    def __init__(self, log: Path, ledger: Ledger, options: ArchiveOptions, stop: threading.Event) -> None:
        self._log, self._ledger, self._options, self._stop = log, ledger, options, stop
        self._fields = field_names(options.field or {})
        registry = SchemaRegistry(options.schema_registry) if options.schema_registry else None
        self._reader = MessageReader(self._fields, registry)
        group_keys = {self._fields.get("group"), self._fields.get("groups")}
        self._harmless = {key for key in (*_HARMLESS, *self._fields.values()) if key not in group_keys}
        self._offsets, self._seen = ledger.position.offsets, dict.fromkeys(ledger.position.seen)
        self._rejected, self._first_fault = bytearray(), ""
        self._ignored: Counter[str] = Counter()
        self._merged: dict[Path, int] = {}
        self.rows = self._unmarked = 0

    def copy(self, place: KafkaTopic | Path) -> None:
        due, is_topic = -math.inf, isinstance(place, KafkaTopic)
        with closing((resume_topic if is_topic else resume_file)(place, self._offsets)) as deliveries:  # type: ignore[arg-type]
            for delivery, offsets, caught_up in deliveries:
                entries = self._convert(delivery)
                self._ledger.journal.append(entries)
                self.rows, self._offsets = self.rows + sum(len(record) for _, record in entries), offsets
                if self._stop.is_set() or (caught_up and not self._options.follow):
                    break
                waiting = self._ledger.journal.size + len(self._rejected)
                is_due = waiting and caught_up and time.monotonic() > due
                if is_due or waiting >= JOURNAL_BYTES or self._ledger.save_request.exists():
                    self.save()
                    due = time.monotonic() + SEAL_SECONDS
        if self._rejected and not self.rows and not self._ledger.position.offsets:
            raise InputError(
                f"No message in {place} is a score event, so none is archived. The first fault: "
                f"{self._first_fault}. Check --from, --field and --schema-registry."
            )

    def save(self) -> None:
        if count := self._rejected.count(b"\n"):
            path = self._ledger.set_aside(bytes(self._rejected))
            warn(
                f"{count:,} of the messages are not score events, and are set aside in {path}. "
                f"The first fault: {self._first_fault}."
            )
        self._rejected, self._first_fault = bytearray(), ""
        self._seen = dict.fromkeys(list(self._seen)[-REMEMBERED:])
        self._ledger.commit(self._offsets, list(self._seen))
        seal(self._log)
        merge_days(self._log, self._stop, self._merged)
        for field, count in self._ignored.items():
            warn(f"{count:,} of the scores are kept without their {field!r}: {self._reader.fault(field)}.")
        if self._unmarked:
            warn(
                f"{self._unmarked:,} rows come from a service older than 0.3.0, which does not say if it ran "
                "in shadow mode, or which drivers are protected. Their bins are kept only with --log-groups."
            )
        self._ignored, self._unmarked = Counter(), 0

    def _convert(self, delivery: Delivery) -> list[Entry]:
        records, plain = [], defaultdict(list)
        # All are read before any is remembered, since reading may fail and be tried again.
        for place, event in list(self._reader.read(delivery, self._ignored)):
            if isinstance(event, SetupError):
                raise event
            if isinstance(event, PlainEvent):
                given = delivery.arrivals[place] if event.time is None else event.time
                event.time = float(epoch_seconds([given])[0])
            if fault := self._fault(event):
                self._reject(delivery, place, fault)
            elif isinstance(event, ScoreBatch):
                if len(event) and self._is_new(event.batch):  # A challenger's has no rows.
                    records.append(self._batch_record(event))
            elif isinstance(event, PlainEvent):
                key = f"{event.id} {event.time} {event.bundle} {event.score}"
                if event.id is None or self._is_new(key):
                    plain[str(event.bundle or "none")].append(event)
        records += [self._plain_record(bundle, events) for bundle, events in plain.items()]
        return [(_layout(record), record) for record in records]

    def _fault(self, event: ScoreBatch | PlainEvent | Exception) -> str:
        if isinstance(event, Exception):
            return as_written(event)
        if isinstance(event, ScoreBatch):
            times, scores = [time for time, _ in event.times], np.frombuffer(event.scores, NUMBER)
        else:
            times, scores = [float(event.time or 0)], np.array(event.score, NUMBER)
        if not all(0 <= time < LAST_TIME for time in times):
            return self._reader.fault("time")
        return "" if np.isfinite(scores).all() else self._reader.fault("score")

    def _is_new(self, name: str) -> bool:
        key, count = int.from_bytes(blake2b(name.encode(), digest_size=8).digest()), len(self._seen)
        self._seen[key] = None
        return len(self._seen) > count

    def _reject(self, delivery: Delivery, place: int, fault: str) -> None:
        message, headers = delivery.messages[place], delivery.headers[place] if delivery.headers else ()
        text = _text(message)
        if not self._options.log_groups:
            text = self._without_groups(message, headers, delivery.topic)
            headers = [header for header in headers if header[0].removeprefix("ce_") in self._harmless]
        stored = {name: _text(value or b"") for name, value in headers}
        line = {"time": delivery.arrivals[place], "fault": fault, "headers": stored, "message": text}
        self._rejected += json.dumps(line).encode() + b"\n"
        self._first_fault = self._first_fault or fault.rstrip(".")

    def _without_groups(self, message: bytes, headers: Headers, topic: str | None) -> str:
        """Keep only the harmless fields. What cannot be parsed is cut off where they end."""

        def harmless(fields: dict[str, Any]) -> dict[str, Any]:
            if isinstance(fields.get("data"), str):  # A CloudEvent's data may be JSON within a text.
                del fields["data"]
            return {key: own for key, own in fields.items() if key in self._harmless}

        with suppress(ValueError, RecursionError):
            document = json.dumps(self._reader.document(message, headers, topic))
            return json.dumps(json.loads(document, object_hook=harmless))
        keys = "|".join(map(re.escape, self._harmless - {"data"}))
        start = re.match(rf'(\W*"({keys})"\s*:\s*("[^"]*"|[\w.+-]*))*\W*', _text(message))
        return start[0] if start and not is_avro(message, headers) else ""

    def _batch_record(self, batch: ScoreBatch) -> DecisionRecord:
        times, repeats = zip(*batch.times, strict=True)
        record = DecisionRecord(
            bundle=batch.bundle,
            mode=batch.mode,
            times=np.array(times, NUMBER).repeat(repeats).tobytes(),
            score=batch.scores,
            original_score=batch.original_scores,
            decision=(batch.served_decisions if batch.mode == "shadow" else batch.decisions) or b"",
            ids=batch.ids or (),
            event=batch.batch,
        )
        self._unmarked += len(batch) * (batch.mode is None)
        if self._options.log_groups:
            record.drivers = batch.drivers
            for name, column in batch.groups.items():
                codes = np.frombuffer(column.codes, CODE).tolist()
                record.groups[name] = [column.values[code] for code in codes]
            if batch.mode != "shadow":
                record.decision_before, record.flagged = batch.decisions_before or b"", batch.flagged or b""
        elif batch.mode:
            record.drivers = {
                name: bins for name, bins in batch.drivers.items() if name not in batch.protected
            }
        return record

    def _plain_record(self, bundle: str, events: Sequence[PlainEvent]) -> DecisionRecord:
        def numbers(name: str) -> bytes:
            return np.array([getattr(event, name) for event in events], NUMBER).tobytes()

        given = [dict(self._groups(event)) for event in events] if self._options.log_groups else []
        return DecisionRecord(
            bundle=bundle,
            times=numbers("time"),
            score=numbers("score"),
            original_score=numbers("original_score"),
            decision=bytes(
                event.decision if isinstance(event.decision, bool) else NO_BIN for event in events
            ),
            ids=[None if event.id is None else str(event.id) for event in events],
            groups={name: [own.get(name) for own in given] for name in set().union(*given)},
        )

    def _groups(self, event: PlainEvent) -> Iterator[tuple[str, str]]:
        """Name an event's groups as columns. Each of a set of probabilities is a column of its own."""
        for name, value in ({self._fields.get("group", "group"): event.group} | (event.groups or {})).items():
            for key, cell in (value if isinstance(value, dict) else {name: value}).items():
                if cell is not None:
                    yield key, str(cell)


def _layout(record: DecisionRecord) -> Layout:
    groups = tuple(sorted(record.groups))
    return Layout(bundle=record.bundle, groups=groups, drivers=tuple(record.drivers), archived=True)


def _text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def resume_topic(topic: KafkaTopic, stored: dict[str, int]) -> Deliveries:
    """Read for ever, but catch up with the end as it was at the start. The broker stores no offset."""
    positions, ends, heard = dict(stored), dict[TopicPartition, int](), time.monotonic()
    try:
        with closing(TopicReader(topic, client_id="evenscore-archive")) as reader:
            # A position is named by its cluster too, since two may each have a topic of this name.
            with closing(topic.connect(KafkaAdminClient)) as admin:
                cluster, consumer = admin.describe_cluster()["cluster_id"], reader.consumer
            while numbers := consumer.partitions_for_topic(topic.topic):
                names = {TopicPartition(topic.topic, each): f"{cluster} {each}" for each in numbers}
                if names.keys() != ends.keys():
                    consumer.assign(list(names))
                    firsts = consumer.beginning_offsets(list(names), _TIMEOUT_MS)
                    ends = consumer.end_offsets(list(names), _TIMEOUT_MS)
                    for own, name in names.items():
                        consumer.seek(own, _start(topic, positions.get(name), firsts[own], ends[own]))
                records = [record for own in reader.poll().values() for record in own]
                if records or time.monotonic() - heard > _QUIET_SECONDS:
                    heard = time.monotonic()
                    if not records:  # A poll is silent about a lost broker.
                        consumer.end_offsets(list(names), _TIMEOUT_MS)
                positions = positions | {name: reader.position(own) for own, name in names.items()}
                caught_up = all(positions[name] >= ends[own] for own, name in names.items())
                yield Delivery.of_records("scores", records), positions, caught_up
    except (KafkaError, ConnectionError) as error:
        raise UpstreamError(f"Cannot read {topic}: {error}") from error
    raise UpstreamError(f"There is no topic {topic}. Give the one that `serve --events` writes to.")


def _start(topic: KafkaTopic, position: int | None, first: int, end: int) -> int:
    if position is None or first <= position <= end:
        return first if position is None else position
    problem = (
        f"{topic} lost {first - position:,} messages before they were archived. Archive it more often"
        if position < first
        else f"{topic} is shorter than it was, as if it had been made again. It is read from its start"
    )
    warn(f"{problem}.")
    return first


def resume_file(path: Path, positions: dict[str, int]) -> Deliveries:
    """Read for ever. A position is named by the file's first line, so a new file is read from its start."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the JSON Lines file that `serve --events` writes.")
    while True:
        lines = []
        with suppress(FileNotFoundError), path.open("rb") as file:
            name = blake2b(file.readline().removesuffix(b"\n") + b"\n", digest_size=8).hexdigest()
            file.seek(positions.get(name, 0))
            lines = file.readlines(BLOCK_BYTES)
            if lines := list(takewhile(lambda line: line.endswith(b"\n") or is_whole_object(line), lines)):
                positions = positions | {name: positions.get(name, 0) + sum(map(len, lines))}
        messages = [line for line in lines if not line.isspace()]
        yield Delivery("scores", messages, [time.time()] * len(messages)), positions, not lines
        time.sleep(0 if lines else _PAUSE_SECONDS)
