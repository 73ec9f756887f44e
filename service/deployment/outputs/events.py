"""Score events as an output."""

from collections.abc import Sequence
from itertools import groupby

from kafka.errors import KafkaError

from ..settings import ServiceSettings
from .output import Output, OutputMetrics, ScoredBatch
from .queued import QueuedOutput
from .sinks import open_sink


class EventWriter:
    def __init__(self, url: str, metrics: OutputMetrics) -> None:
        self._sink, self._metrics = open_sink(url, None), metrics  # type: ignore[arg-type]

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        for _, run in groupby(batches, lambda batch: batch.bundle.manifest.id):
            same = list(run)
            self._sink._manifest = same[0].bundle.manifest  # type: ignore[attr-defined]
            try:
                lost = self._sink.write([batch.scored for batch in same])
            except KafkaError as error:
                raise OSError(error) from error
            self._metrics.sent(sum(map(len, same)) - lost)
            self._metrics.dropped("broker", lost)

    def close(self) -> None:
        self._sink.close()


def open_events(settings: ServiceSettings, metrics: OutputMetrics, lossless: bool) -> Output | None:
    if not settings.events:
        return None
    return QueuedOutput(EventWriter(settings.events, metrics), metrics, lossless=lossless)
