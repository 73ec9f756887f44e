"""The options of ``serve`` and ``stream``. ``core.options`` says how they work."""

import os
from dataclasses import replace
from typing import Any, Literal, Self

import msgspec

from evenscore.core.errors import InputError
from evenscore.core.options import REQUIRED, JsonLogsOption, Option, Options, PickleOption, comma_list, option


class OutputOptions(Options, heading="Score events and the decision log", environment=True):
    events: str | None = option(None, "Where score events go: kafka://host:port/topic or file:PATH.", "URL")
    spool: str | None = option(None, "Keep score events in this folder while the broker is away.", "FOLDER")
    spool_mb: int = option(1024, "The most that the spool holds, in megabytes.", low=1)
    log: str | None = option(None, "Keep every decision in this folder, as Parquet by day.", "FOLDER")
    log_groups: bool = option(False, "Keep the protected attribute in the decision log.")
    log_overflow: Literal["refuse", "drop"] = option(
        "refuse", "When the decision log cannot keep up: answer 503, or go on deciding and drop the rows."
    )
    trace: bool = option(False, "Send OpenTelemetry spans to OTEL_EXPORTER_OTLP_ENDPOINT.")


class DeploymentOptions(OutputOptions, PickleOption, heading="The model", environment=True):
    upstream: str | None = option(None, "Call this model server in place of the bundle's model.", "URL")
    canary_seconds: float = option(
        60.0, "How often to check that the upstream model is unchanged.", low=0.001, high=86_400
    )
    watch: bool = option(False, "Switch to the new bundle when its path changes, as on SIGHUP.")
    challenger: str | None = option(
        None, "Score the same rows with this bundle too, only to compare.", "BUNDLE"
    )


class LimitOptions(Options, heading="Capacity", environment=True):
    workers: int = option(1, "How many processes score.", low=1)
    max_rows: int = option(10_000, "The most rows in a request.", low=1)
    max_body_mb: int = option(16, "The largest request, in megabytes.", low=1)
    max_concurrency: int = option(
        256, "The most requests that a worker holds at once. The next gets 503.", low=1
    )


class ServiceSettings(DeploymentOptions, LimitOptions, JsonLogsOption, environment=True):
    """What a worker needs to know. A Bento reads it from ``EVENSCORE_*`` variables."""

    bundle: str | None = option(None, "The bundle's folder.", python_only=True)
    more_bundles: tuple[str, ...] = option((), "The bundles to serve beside it.", python_only=True)
    token: str | None = option(None, "Require this bearer token.", python_only=True)
    events_mb: int | None = option(None, "Begin a file of events again at this size.", python_only=True)
    shadow: bool = option(False, "Answer with the original scores, and record both.")
    reason_codes: str | None = option(
        None, "Give reasons as your own codes, from a table of feature, code and wording.", "FILE"
    )
    quiet: bool = option(False, "Print only warnings and errors.")

    @property
    def bundles(self) -> list[str]:
        return [self.bundle or "bundle", *self.more_bundles]

    @classmethod
    def from_environment(cls) -> Self:
        texts = [(each, os.environ.get(each.variable, "").strip()) for each in cls.declared().values()]
        return cls(**{each.name: _read(each, text, each.variable) for each, text in texts if text})

    def changed(self, **keywords: Any) -> Self:
        """Replace some settings with a caller's, which are read and checked as the variables are."""
        given = [(self.declared()[name], value) for name, value in keywords.items()]
        return replace(self, **{each.name: _read(each, value, each.flag) for each, value in given})


def _read(declared: Option, value: Any, source: str) -> Any:
    if isinstance(declared.default, tuple):
        return comma_list([value]) if isinstance(value, str) else tuple(map(str, value))
    try:
        value = msgspec.convert(None if value is None else str(value), declared.annotation, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{source} is {value!r}, which cannot be used. {error}.") from None
    replace(declared, flag=source).check(value)
    return value


class ServeOptions(ServiceSettings, environment=True):
    host: str = option("127.0.0.1", "The address to listen on. Use 0.0.0.0 in a container.", "ADDRESS")
    port: int = option(3000, "The port to listen on.", low=0, high=65_535)
    monitor: bool = option(False, "Run the monitor too. Without --events it reads a temporary file.")
    monitor_port: int = option(9464, "The port of that monitor.", low=1, high=65_535)


class StreamOptions(DeploymentOptions, environment=True):
    source: str = option(REQUIRED, "Requests: kafka://host:port/topic.", "URL", flag="--from")
    target: str = option(REQUIRED, "Results: kafka://host:port/topic.", "URL", flag="--to")
    dead_letter: str | None = option(
        None, "Where refused messages go. By default, the topic of requests plus .dead-letter.", "URL"
    )
    consumer_group: str | None = option(
        None, "What replicas share. By default, evenscore-stream- plus the topic of results.", "NAME"
    )
    batch_size: int = option(10_000, "The most messages in a micro-batch.", low=1, high=100_000)
    schema_registry: str | None = option(None, "Read Avro requests, and write results in Avro.", "URL")
    port: int | None = option(None, "Serve /livez, /readyz and /metrics on this port.", low=0, high=65_535)
    host: str = option("127.0.0.1", "The address that --port listens on.", "ADDRESS")
