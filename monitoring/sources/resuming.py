"""Reading a topic or a file onwards from stored positions, as ``archive`` does."""

import time
import warnings
from collections.abc import Generator
from contextlib import closing, suppress
from hashlib import blake2b
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from evenscore.core.errors import EvenscoreWarning, InputError, UpstreamError
from evenscore.core.kafka.settings import KafkaTopic
from evenscore.monitoring.sources.files import BLOCK_BYTES, is_whole_object
from evenscore.monitoring.sources.polls import Delivery

Lots: TypeAlias = Generator[tuple[Delivery, dict[str, int], bool], None, None]
"""Messages, the positions after them, and whether that is the end for now."""

_TIMEOUT_MS, _QUIET_SECONDS, _PAUSE_SECONDS = 30_000, 10, 0.2


def resume_topic(topic: KafkaTopic, stored: dict[str, int]) -> Lots:
    """Read for ever, but catch up with the end as it was at the start. The broker stores no offset."""
    from kafka import KafkaAdminClient, TopicPartition
    from kafka.errors import KafkaError

    from evenscore.core.kafka.reader import TopicReader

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
                    if not records:
                        consumer.end_offsets(
                            list(names), _TIMEOUT_MS
                        )  # A poll is silent about a lost broker.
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
    warnings.warn(f"{problem}.", EvenscoreWarning, stacklevel=2)
    return first


def resume_file(path: Path, positions: dict[str, int]) -> Lots:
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
