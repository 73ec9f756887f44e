"""The decision log as an output."""

from pathlib import Path

from ...options import ServiceSettings
from .output import Output, OutputMetrics, ScoredBatch
from .queued import QueuedOutput


class _DecisionQueue(QueuedOutput):
    def put(self, batch: ScoredBatch) -> None:
        if batch.mode != "challenger":  # A challenger decides nothing, and must not crowd out what does.
            super().put(batch)


def open_log(settings: ServiceSettings, metrics: OutputMetrics, lossless: bool) -> Output | None:
    if not settings.log:
        return None
    from .log_writer import LogWriter  # It loads Arrow, which a service without a log does not need.

    writer = LogWriter(Path(settings.log).expanduser(), metrics, groups=settings.log_groups)
    return _DecisionQueue(writer, metrics, lossless=lossless, required=True)
