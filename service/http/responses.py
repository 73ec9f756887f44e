"""Answers in JSON, and errors as statuses."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import Response

from evenscore.core.errors import InputError, UpstreamError, UpstreamTimeoutError, as_written
from evenscore.core.telemetry.logs import failure_place

from ..deployment.batch import TooLargeError
from ..deployment.deployment import UnknownBundleError

_STATUSES = (
    (TooLargeError, 413),
    (UnknownBundleError, 404),
    (InputError, 400),
    (UpstreamTimeoutError, 504),
    (UpstreamError, 502),
)

_log = logging.getLogger(__name__)


class ErrorAnswer(msgspec.Struct):
    """Why a request was not answered."""

    error: str


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def error_response(error: Exception) -> Response:
    """Answer ``{"error": message}``, with the status that the kind of error calls for."""
    if isinstance(error, HTTPException):
        return json_response(ErrorAnswer(error.detail), error.status_code, error.headers)
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return json_response(ErrorAnswer(as_written(error)), status)
    _log.error("A request failed with %s", failure_place(error))
    return json_response(
        ErrorAnswer(f"Scoring failed with {type(error).__name__}. See the server's log."), 500
    )


def overloaded() -> HTTPException:
    return HTTPException(503, "The service is overloaded. Try again shortly.", {"Retry-After": "1"})
