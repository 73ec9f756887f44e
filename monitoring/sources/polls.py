"""What a source of events hands to the monitor."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from evenscore.core.kafka.settings import Headers

StreamName: TypeAlias = Literal["scores", "groups", "labels"]


@dataclass(frozen=True)
class Delivery:
    """Messages, and when each reached the stream. ``backlog`` is what a file held when it was opened.

    ``headers`` has each Kafka message's, or is empty.
    """

    stream: StreamName
    messages: Sequence[bytes]
    arrivals: Sequence[float]
    backlog: bool = False
    headers: Sequence[Headers] = ()
    topic: str | None = None

    @classmethod
    def of_records(cls, stream: StreamName, records: Sequence[Any]) -> "Delivery":
        """Take one topic's Kafka records. One with no time, or a time to come, arrives now."""
        now = time.time()
        return cls(
            stream,
            [record.value or b"" for record in records],
            [stamp if 0 < (stamp := record.timestamp / 1000) < now else now for record in records],
            headers=[record.headers for record in records],
            topic=records[0].topic if records else None,
        )


@dataclass(frozen=True)
class ReadingState:
    """``ready`` means that all that was waiting at the start has been read. ``lag`` is in messages."""

    connected: bool = False
    ready: bool = False
    lag: int | None = None


@dataclass(frozen=True)
class Poll:
    """``start_over`` means that all that was read before is void, and will come again if it is ours."""

    progress: ReadingState
    deliveries: Sequence[Delivery] = ()
    start_over: bool = False
