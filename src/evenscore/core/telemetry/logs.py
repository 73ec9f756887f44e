"""A server's own log, as text or as JSON lines."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

from evenscore.core.errors import InputError, UpstreamError, as_written
from evenscore.core.telemetry.tracing import trace_ids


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
            **trace_ids(),
        }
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
