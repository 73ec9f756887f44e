"""Where score events go: a Kafka topic, or a JSON Lines file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.errors import InputError
from evenscore.core.events.score_events import Scored, make_batches
from evenscore.core.kafka.settings import KafkaTopic, parse_events_url

from .producer import Message, TopicWriter


class Sink(Protocol):
    def write(self, requests: Sequence[Scored]) -> int:
        """Store the requests' events, and return how many rows were lost.

        Raises ``KafkaError`` or ``OSError`` if nothing was sent, so that trying again repeats nothing.
        """

    def close(self) -> None: ...


class KafkaSink:
    def __init__(self, topic: KafkaTopic, manifest: Manifest) -> None:
        self._writer, self._manifest = TopicWriter(topic), manifest

    def write(self, requests: Sequence[Scored]) -> int:
        batches = list(make_batches(self._manifest, requests, partitions=self._writer.partitions()))
        messages = [Message(msgspec.json.encode(batch), partition=partition) for partition, batch in batches]
        errors = self._writer.write(messages)
        return sum(len(batch) for (_, batch), error in zip(batches, errors, strict=True) if error)

    def close(self) -> None:
        self._writer.close()


class FileSink:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self._path, self._manifest = path, manifest
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
        except OSError as error:
            raise InputError(f"Cannot write events to {path}: {error.strerror}. Change --events.") from error

    def write(self, requests: Sequence[Scored]) -> int:
        lines = msgspec.json.Encoder().encode_lines(
            batch for _, batch in make_batches(self._manifest, requests)
        )
        # One append keeps several workers' lines whole, and opening each time follows a rotated file.
        with self._path.open("ab") as file:
            file.write(lines)
        return 0

    def close(self) -> None:
        pass


def open_sink(url: str, manifest: Manifest) -> Sink:
    """Check an events URL and its settings. No broker is contacted yet."""
    place = parse_events_url(url)
    return FileSink(place, manifest) if isinstance(place, Path) else KafkaSink(place, manifest)
