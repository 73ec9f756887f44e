"""Reading a topic or a file onwards from stored positions."""

import time
import warnings
from collections.abc import Generator
from contextlib import suppress
from hashlib import blake2b
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.monitoring.sources.files import is_whole_object

_TIMEOUT_MS = 30_000
_PAUSE_SECONDS = 0.2
_BYTES_AT_ONCE = 4 << 20


class Lot(NamedTuple):
    """Messages with their times of arrival, the positions after them, and whether that is the end for now."""

    messages: list[tuple[bytes, float]]
    positions: dict[str, int]
    caught_up: bool


def read_topic(topic: KafkaTopic, stored: dict[str, int]) -> Generator[Lot, None, None]:
    """Read for ever, but catch up with the end as it was at the start. The broker stores no offset."""
    from kafka.errors import KafkaError

    try:
        yield from _read_topic(topic, stored)
    except (KafkaError, ConnectionError) as error:
        raise UpstreamError(f"Cannot read {topic}: {error}. Check that the broker is up.") from error


def _read_topic(topic: KafkaTopic, stored: dict[str, int]) -> Generator[Lot, None, None]:
    from kafka import TopicPartition

    from evenscore.core.kafka.reader import TopicReader

    reader = TopicReader(topic, client_id="evenscore-archive")
    consumer = reader.consumer
    positions, ends, heard = dict(stored), dict[TopicPartition, int](), time.monotonic()
    try:
        while True:
            if not (numbers := consumer.partitions_for_topic(topic.topic)):
                raise UpstreamError(
                    f"There is no topic {topic}. Give the one that `serve --events` writes to."
                )
            # A position is named by its cluster too, since two may each have a topic of this name.
            names = {
                TopicPartition(topic.topic, each): f"{consumer._cluster.cluster_id} {each}"
                for each in numbers
            }
            if names.keys() != ends.keys():
                consumer.assign(list(names))
                firsts = consumer.beginning_offsets(list(names), _TIMEOUT_MS)
                ends = consumer.end_offsets(list(names), _TIMEOUT_MS)
                for partition, name in names.items():
                    consumer.seek(
                        partition, _resume(topic, positions.get(name), firsts[partition], ends[partition])
                    )
            fetched = reader.poll()
            if fetched or time.monotonic() - heard > _TIMEOUT_MS / 3000:
                heard = time.monotonic()
                if not fetched:
                    consumer.end_offsets(list(names), _TIMEOUT_MS)  # A poll is silent about a lost broker.
            positions |= {
                name: consumer.position(partition, _TIMEOUT_MS) for partition, name in names.items()
            }
            yield Lot(
                [
                    (record.value or b"", record.timestamp / 1000)
                    for own in fetched.values()
                    for record in own
                ],
                dict(positions),
                all(positions[name] >= ends[partition] for partition, name in names.items()),
            )
    finally:
        consumer.close(timeout_ms=1000)


def _resume(topic: KafkaTopic, position: int | None, first: int, end: int) -> int:
    if position is None or first <= position <= end:
        return first if position is None else position
    problem = (
        f"{topic} lost {first - position:,} messages before they were archived. Archive it more often"
        if position < first
        else f"{topic} is shorter than it was, as if it had been made again. It is read from its start"
    )
    warnings.warn(f"{problem}.", EvenscoreWarning, stacklevel=2)
    return first


def read_file(path: Path, stored: dict[str, int]) -> Generator[Lot, None, None]:
    """Read for ever. A position is named by the file's first line, so a new file is read from its start."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the JSON Lines file that `serve --events` writes.")
    positions = dict(stored)
    while True:
        lines = []
        with suppress(FileNotFoundError), path.open("rb") as file:
            name = blake2b(file.readline().removesuffix(b"\n") + b"\n", digest_size=8).hexdigest()
            file.seek(positions.get(name, 0))
            lines = file.readlines(_BYTES_AT_ONCE)
            if lines := list(takewhile(lambda line: line.endswith(b"\n") or is_whole_object(line), lines)):
                positions = positions | {name: positions.get(name, 0) + sum(map(len, lines))}
        yield Lot([(line, time.time()) for line in lines if not line.isspace()], positions, not lines)
        time.sleep(0 if lines else _PAUSE_SECONDS)
