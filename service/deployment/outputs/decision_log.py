"""The decision log as an output."""

from pathlib import Path

from ..settings import ServiceSettings
from .output import Output, OutputMetrics
from .queued import QueuedOutput


def open_log(settings: ServiceSettings, metrics: OutputMetrics, lossless: bool) -> Output | None:
    if not settings.log:
        return None
    from .log_writer import LogWriter  # It loads Arrow, which a service without a log does not need.

    writer = LogWriter(Path(settings.log).expanduser(), metrics, groups=settings.log_groups)
    return QueuedOutput(writer, metrics, lossless=lossless)
