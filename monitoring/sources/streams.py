"""Which streams the monitor reads, and from where."""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import KafkaTopic, parse_events_url
from evenscore.monitoring.sources.files import follow_files
from evenscore.monitoring.sources.polls import Poll, StreamName


@dataclass(frozen=True)
class Sources:
    """Files or topics, and never both."""

    files: Mapping[StreamName, Path]
    topics: Mapping[StreamName, KafkaTopic]
    consumer_group: str | None = None

    @classmethod
    def of(
        cls,
        events: str,
        *,
        group_events: str | None = None,
        label_events: str | None = None,
        consumer_group: str | None = None,
    ) -> "Sources":
        places: dict[StreamName, KafkaTopic | Path] = {"scores": parse_events_url(events)}
        if group_events:
            places["groups"] = parse_events_url(group_events, "--group-events")
        if label_events:
            places["labels"] = parse_events_url(label_events, "--label-events")
        files = {stream: place for stream, place in places.items() if isinstance(place, Path)}
        topics = {stream: place for stream, place in places.items() if isinstance(place, KafkaTopic)}

        if (files and topics) or len({frozenset(topic.servers) for topic in topics.values()}) > 1:
            raise InputError(
                "--events, --group-events and --label-events must all be files, or name the same brokers."
            )
        if len(set(places.values())) < len(places):
            raise InputError(
                "--events, --group-events and --label-events each need a topic or file of their own."
            )
        if files and consumer_group:
            raise InputError("--consumer-group is for Kafka, and --events is a file. Leave it out.")
        for path in files.values():
            if path.exists() and not path.is_file():
                raise InputError(
                    f"{path} is not a regular file. Give a JSON Lines file, as file:events.jsonl."
                )
        if topics:
            topics["scores"].client_settings()  # Refuses wrong TLS or SASL settings now, and not in a thread.
        return cls(files, topics, consumer_group)

    @property
    def streams(self) -> list[StreamName]:
        return [*self.files, *self.topics]

    def follow(self, *, lookback: float) -> Generator[Poll, None, None]:
        """Read files from their start, or topics from ``lookback`` seconds ago. A replay's is infinite."""
        if self.files:
            return follow_files(self.files, finished=lookback == math.inf)
        from evenscore.monitoring.sources.kafka import follow_topics  # The client is slow to import.

        return follow_topics(self.topics, lookback=lookback, consumer_group=self.consumer_group)
