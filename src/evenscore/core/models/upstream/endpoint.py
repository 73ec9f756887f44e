"""Where a remote model is, and how to call it."""

import os
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from evenscore.core.errors import InputError, UpstreamError, warn
from evenscore.core.models.model import Classes

ProtocolName = Literal["oip", "mlflow", "json"]

_PREFIX = "EVENSCORE_UPSTREAM_"
_HIDDEN_QUERY = "?..."


class RowsRefusedError(UpstreamError):
    """The upstream is running, and will not score some row of a batch. Sending it again will not help."""


class Endpoint(Struct, frozen=True, omit_defaults=True):
    """A model server's scoring route, to pass as ``model``.

    Credentials come from ``EVENSCORE_UPSTREAM_TOKEN``, and are never stored. Nor is the URL's query.

    Parameters
    ----------
    url : str
        The route that scores rows.
    protocol : {"oip", "mlflow", "json"}, optional
        What the server speaks. By default the URL's path tells.
    field : str, default "rows"
        The key of the rows in a plain JSON request.
    output : str, optional
        The output that holds the scores, where the answer has several.
    scored_class : {0, 1}, optional
        Which of two probabilities is the positive class's. By default it is the second.
    timeout : float, default 5.0
        Seconds for each attempt.
    retries : int, default 2
        Further attempts after a failed connection, a time-out, or status 429, 502, 503 or 504.
    batch_rows : int, default 1000
        The most rows in one call.
    budget : int, default 2000
        The most calls that an audit or a fit may make.

    Examples
    --------
    >>> evenscore.Endpoint("http://models:5000/invocations", timeout=20).timeout
    20
    """

    url: str
    protocol: ProtocolName | None = None
    field: str = "rows"
    output: str | None = None
    scored_class: Literal[0, 1] | Classes | None = None
    timeout: Annotated[float, Meta(gt=0)] = 5.0
    retries: Annotated[int, Meta(ge=0, le=10)] = 2
    batch_rows: Annotated[int, Meta(ge=1)] = 1000
    budget: Annotated[int, Meta(ge=1)] = 2000

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_http = False
        if "@" in self.url.partition("?")[0]:
            raise InputError(f"--upstream cannot hold credentials. Set {_PREFIX}TOKEN instead.")
        if not is_http:
            raise InputError(
                f"--upstream is {without_query(self.url)!r}. Give a scoring route's http:// or https:// URL."
            )

    def __repr__(self) -> str:
        return f"Endpoint({without_query(self.url)!r})"

    @classmethod
    def configured(cls, stored: dict[str, Any], **given: Any) -> "Endpoint":
        """Take each setting from the keywords, else ``EVENSCORE_UPSTREAM_*``, else what a bundle stored."""
        environment = {name: os.environ.get(_PREFIX + name.upper()) or None for name in cls.__struct_fields__}
        layers = (stored, environment, given)
        settings = {name: value for layer in layers for name, value in layer.items() if value is not None}
        try:
            endpoint = msgspec.convert(settings, cls, strict=False)
        except msgspec.ValidationError as error:
            cause = error.__cause__ or f"An upstream setting is wrong: {error}. Check {_PREFIX}*."
            raise InputError(str(cause)) from error
        if endpoint.url.endswith(_HIDDEN_QUERY):
            raise InputError(
                f"The bundle calls {endpoint.url}, and does not keep the query, which may hold a key. "
                f"Give the whole URL as --upstream or {_PREFIX}URL."
            )
        if "?" in stored.get("url", "").removesuffix(_HIDDEN_QUERY):
            warn(
                "This bundle holds the query of its upstream's URL. If that has a key in it, change the key "
                "and fit again."
            )
        return endpoint


def without_query(url: str) -> str:
    """Give a URL as it may be stored or shown. Some servers take their key in the query."""
    address, _, query = url.partition("?")
    return address + _HIDDEN_QUERY if query else address


def credentials() -> dict[str, str]:
    """Return the header that carries ``EVENSCORE_UPSTREAM_TOKEN``, if that is set."""
    if (token := os.environ.get(_PREFIX + "TOKEN")) is None:
        return {}
    if not (token := token.strip()):
        raise InputError(f"{_PREFIX}TOKEN is set but empty. Give it a value, or unset it.")
    header = os.environ.get(_PREFIX + "TOKEN_HEADER")
    return {header: token} if header else {"Authorization": f"Bearer {token}"}
