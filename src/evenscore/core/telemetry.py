"""A server's own log and its traces. Neither ever holds a feature's value or a group.

W3C trace context is always passed on, and OpenTelemetry spans are made on request.
"""

import logging
import os
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

import msgspec

from evenscore.core.errors import InputError, UpstreamError, as_written
from evenscore.core.extras import import_extra

TRACE_HEADERS = ("traceparent", "tracestate")

Attributes: TypeAlias = dict[str, str | int]

_PARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_STATE = re.compile(r"[ -~]{1,512}")

_headers: ContextVar[Mapping[str, str]] = ContextVar("trace_headers")
_provider: Any = None


def failure_place(error: BaseException) -> str:
    """Name an error's type and place. A library's message may quote a request, so that is left out."""
    return f"{type(error).__name__} at:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}"


def describe_failure(error: BaseException) -> str:
    """Give the message of an error that is addressed to users, and only the place of any other."""
    return as_written(error) if isinstance(error, InputError | UpstreamError) else failure_place(error)


class _TextFormatter(logging.Formatter):
    def formatException(self, ei: Any) -> str:  # noqa: N802
        return failure_place(ei[1])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        if parent := trace_headers().get("traceparent"):
            entry |= {"trace_id": parent[3:35], "span_id": parent[36:52]}
        if record.exc_info and (error := record.exc_info[1]):
            entry["error"] = failure_place(error)
        return msgspec.json.encode(entry).decode()


def configure_logging(*, json_logs: bool = False, quiet: bool = False) -> None:
    """Send the log to standard error, unless the program that called has handlers of its own."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if json_logs else _TextFormatter("%(asctime)s %(message)s", "%X"))
    logging.basicConfig(handlers=[handler], force=json_logs)
    logging.getLogger("evenscore").setLevel(logging.WARNING if quiet else logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # It logs every attempt to reconnect.
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # And this every retry of an upstream call.
    if json_logs:
        logging.captureWarnings(True)


def start_tracing(service: str) -> None:
    """Export spans over OTLP/HTTP, to where the usual ``OTEL_*`` variables say."""
    global _provider
    sdk = import_extra("opentelemetry.sdk.trace", extra="tracing")
    otlp = import_extra("opentelemetry.exporter.otlp.proto.http.trace_exporter", extra="tracing")
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or service})
    # Not the global provider, which belongs to the program around us.
    _provider = sdk.TracerProvider(resource=resource, shutdown_on_exit=False)
    _provider.add_span_processor(BatchSpanProcessor(otlp.OTLPSpanExporter(timeout=1)))


def stop_tracing() -> None:
    """Send the spans that are waiting, and make no more."""
    global _provider
    provider, _provider = _provider, None
    if provider:
        provider.shutdown()


def trace_headers() -> Mapping[str, str]:
    """Give the headers that carry the current trace into a call or a message. There may be none."""
    return _headers.get({})


@contextmanager
def span(
    name: str,
    kind: Literal["server", "client", "consumer", "producer", "internal"],
    headers: Mapping[str, str] | None = None,
) -> Iterator[Attributes]:
    """Do some work within the trace that ``headers`` carry, or else within the current one.

    It yields the span's attributes, to be filled with counts and names: never a feature's value or a
    group. Of an error only the type is kept, as ``error.type``, which also marks the span as failed.
    """
    context = trace_headers() if headers is None else _valid(headers)
    attributes: Attributes = {}
    recorded, context = _start_span(name, kind, context) if _provider else (None, context)
    token = _headers.set(context)
    try:
        yield attributes
    except Exception as error:
        attributes["error.type"] = type(error).__name__
        raise
    finally:
        _headers.reset(token)
        if recorded:
            _end_span(recorded, attributes)


def _valid(headers: Mapping[str, str]) -> dict[str, str]:
    """Keep a well-formed context. Baggage is never kept, since it may hold anything."""
    parent, state = (headers.get(name, "").strip() for name in TRACE_HEADERS)
    if not _PARENT.fullmatch(parent):
        return {}
    return {"traceparent": parent} | ({"tracestate": state} if _STATE.fullmatch(state) else {})


def _start_span(name: str, kind: str, parent: Mapping[str, str]) -> tuple[Any, dict[str, str]]:
    from opentelemetry.trace import SpanKind, set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator = TraceContextTextMapPropagator()
    started = _provider.get_tracer("evenscore").start_span(
        name, propagator.extract(parent), SpanKind[kind.upper()]
    )
    headers: dict[str, str] = {}
    propagator.inject(headers, set_span_in_context(started))
    return started, headers


def _end_span(recorded: Any, attributes: Attributes) -> None:
    from opentelemetry.trace import StatusCode

    recorded.set_attributes(attributes)
    if "error.type" in attributes:
        recorded.set_status(StatusCode.ERROR)
    recorded.end()
