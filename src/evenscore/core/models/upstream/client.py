"""HTTP calls to a model server: pooled, retried, and bounded in time and size."""

import logging
import time
from dataclasses import dataclass

import urllib3
from urllib3.exceptions import HTTPError, MaxRetryError, ReadTimeoutError

from evenscore.core.errors import UpstreamError, UpstreamTimeoutError
from evenscore.core.models.upstream.endpoint import Endpoint, credentials
from evenscore.core.telemetry import span, trace_headers

MAX_ANSWER_BYTES = 64 << 20
_CONNECTIONS = 64

_queries: set[str] = set()


def _has_no_query(record: logging.LogRecord) -> bool:
    """Keep urllib3 from logging an upstream's URL whose query may hold a key."""
    return not any(query in record.getMessage() for query in tuple(_queries))


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes


class UnreachableError(UpstreamError):
    """No answer came, so nothing is known of what the server takes."""


class UpstreamClient:
    def __init__(self, endpoint: Endpoint) -> None:
        self._timeout = endpoint.timeout
        self._credentials = credentials()
        if query := urllib3.util.parse_url(endpoint.url).query:
            _queries.add(f"?{query}")
            for name in ("urllib3.connectionpool", "urllib3.util.retry"):
                logging.getLogger(name).addFilter(_has_no_query)
        retries = urllib3.Retry(
            total=endpoint.retries,
            redirect=False,
            allowed_methods=None,  # Scoring changes nothing, so a POST is safe to repeat.
            status_forcelist=(429, 502, 503, 504),
            backoff_factor=0.05,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        self._pool = urllib3.PoolManager(maxsize=_CONNECTIONS, timeout=endpoint.timeout, retries=retries)

    def call(
        self, method: str, url: str, body: bytes | None = None, media_type: str = "application/json"
    ) -> Reply:
        try:
            with span(f"{method} upstream", "client") as attributes:
                headers = {"Content-Type": media_type, **self._credentials, **trace_headers()}
                response = self._pool.request(
                    method, url, body=body, headers=headers, redirect=False, preload_content=False
                )
                attributes["http.response.status_code"] = response.status
                return Reply(response.status, self._read(response))
        except HTTPError as error:
            cause = error.reason if isinstance(error, MaxRetryError) else error
            if isinstance(cause, ReadTimeoutError) or isinstance(cause and cause.__cause__, TimeoutError):
                raise self._too_slow() from None
            raise UnreachableError(
                f"The upstream model cannot be reached: {cause}. Check --upstream."
            ) from None  # urllib3's own error quotes the URL's query.

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        """A socket's time-out starts anew with each byte, so a slow trickle needs a deadline too."""
        deadline, body = time.monotonic() + self._timeout, bytearray()
        try:
            while part := response.read1(1 << 20, decode_content=True):
                body += part
                if len(body) > MAX_ANSWER_BYTES:
                    raise UpstreamError(
                        f"The upstream's answer is over {MAX_ANSWER_BYTES >> 20} MB. Check --upstream."
                    )
                if time.monotonic() > deadline:
                    raise self._too_slow()
        except UpstreamError:
            response.close()
            raise
        finally:
            response.release_conn()
        return bytes(body)

    def _too_slow(self) -> UpstreamTimeoutError:
        return UpstreamTimeoutError(
            f"The upstream model did not answer within {self._timeout:g} s. "
            "Check it, or raise EVENSCORE_UPSTREAM_TIMEOUT."
        )
