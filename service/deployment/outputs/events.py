"""Score events as an output."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from evenscore.core.errors import InputError
from evenscore.core.events.score_events import pack

from ...options import ServiceSettings
from .output import Output, OutputMetrics, ScoredBatch
from .queued import QueuedOutput
from .sinks import Sink, open_sink


class EventWriter:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._queued: Sequence[ScoredBatch] = ()

    def write(self, batches: Sequence[ScoredBatch]) -> None:
        if batches is not self._queued:
            self._queued = batches
            by_bundle: dict[tuple[str, bool], list[ScoredBatch]] = defaultdict(list)
            for batch in batches:
                by_bundle[batch.bundle.manifest.id, batch.mode == "challenger"].append(batch)
            packed = [
                pack(same[0].bundle.manifest, [batch.scored for batch in same], challenger=challenger)
                for (_, challenger), same in by_bundle.items()
            ]
            self._sink.queue(chain.from_iterable(packed))
        self._sink.flush()
        self._queued = ()

    def close(self) -> None:
        self._sink.close()


def open_events(settings: ServiceSettings, metrics: OutputMetrics, lossless: bool) -> Output | None:
    metrics.declare("too_large", "spool_damaged")
    if not settings.events:
        if settings.spool:
            raise InputError("--spool keeps score events until they are sent, so give --events too.")
        return None
    sink = open_sink(settings.events, metrics)
    if settings.spool:
        from .spool import Spool, SpooledSink

        spool = Spool(Path(settings.spool), limit_bytes=settings.spool_mb * 2**20, sync=lossless)
        sink = SpooledSink(spool, sink, metrics)
    return QueuedOutput(EventWriter(sink), metrics, lossless=lossless)
