"""What a source of events hands to the monitor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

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
    headers: Sequence[Sequence[tuple[str, bytes]]] = ()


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
