"""The table of outputs, and all that the settings ask for as one."""

import time
from collections.abc import Callable
from pathlib import Path

from prometheus_client import CollectorRegistry

from evenscore.core.errors import InputError
from evenscore.core.kafka.settings import parse_events_url

from ...options import ServiceSettings
from .output import Output, OutputMetrics, ScoredBatch
from .sinks import EventWriter, FileSink, KafkaSink, Sink, Spool, SpooledSink


def _open_events(settings: ServiceSettings, metrics: OutputMetrics, lossless: bool) -> Output | None:
    if not settings.events:
        if settings.spool:
            raise InputError("--spool keeps score events until they are sent, so give --events too.")
        return None
    place, limit_mb = parse_events_url(settings.events), settings.events_mb
    sink: Sink = FileSink(place, metrics, limit_mb) if isinstance(place, Path) else KafkaSink(place, metrics)
    if settings.spool:
        spool = Spool(Path(settings.spool), limit_bytes=settings.spool_mb * 2**20, sync=lossless)
        sink = SpooledSink(spool, sink, metrics)
    return Output(EventWriter(sink), metrics, lossless=lossless)


def _open_log(settings: ServiceSettings, metrics: OutputMetrics, lossless: bool) -> Output | None:
    if not settings.log:
        return None
    from .log_writer import LogWriter  # It loads Arrow, which a service without a log does not need.

    writer = LogWriter(Path(settings.log).expanduser(), metrics, groups=settings.log_groups, sync=lossless)
    return Output(writer, metrics, lossless=lossless, record=True, refuse=settings.log_overflow == "refuse")


OUTPUTS: dict[str, Callable[[ServiceSettings, OutputMetrics, bool], Output | None]] = {
    "events": _open_events,
    "log": _open_log,
}
"""By the name of its option and its metrics, what opens each output, or gives None if it is not wanted."""


class Outputs:
    """Every output that the settings ask for. One set serves a process, whatever bundles come and go.

    ``lossless`` is for a caller that flushes before it takes more work, as the stream does before it
    commits. Nothing is then dropped for want of room.
    """

    def __init__(
        self, settings: ServiceSettings, registry: CollectorRegistry, *, lossless: bool = False
    ) -> None:
        self._outputs: list[Output] = []
        try:
            for name, open_output in OUTPUTS.items():
                if output := open_output(settings, OutputMetrics(name, registry), lossless):
                    self._outputs.append(output)
        except BaseException:
            self.close(0)
            raise

    @property
    def alive(self) -> bool:
        return all(output.alive for output in self._outputs)

    @property
    def fault(self) -> str | None:
        """Say why no decision may be made now, if so. Ask before scoring, and for readiness."""
        if any(output.refusing for output in self._outputs):
            return "The decision log cannot keep up or cannot be written, so no decisions are made for now."
        return None

    @property
    def unwritten(self) -> int:
        """After ``close``, count the decisions that never reached the log. The process should then fail."""
        return sum(output.lost_at_shutdown for output in self._outputs if output.record)

    def put(self, batch: ScoredBatch) -> None:
        for output in self._outputs:
            output.put(batch)

    def flush(self, timeout: float) -> bool:
        deadline = self._hurry(timeout)
        return all(output.flush(max(deadline - time.monotonic(), 0)) for output in self._outputs)

    def close(self, timeout: float) -> None:
        deadline = self._hurry(timeout)
        for output in self._outputs:
            output.close(max(deadline - time.monotonic(), 0.1))

    def _hurry(self, timeout: float) -> float:
        """Set all outputs to work, so that they are waited for side by side, and return the deadline."""
        for output in self._outputs:
            output.flush(0)
        return time.monotonic() + timeout
