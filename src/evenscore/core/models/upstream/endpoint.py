"""Where a remote model is, and how to call it."""

import os
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from evenscore.core.errors import InputError, UpstreamError

_PREFIX = "EVENSCORE_UPSTREAM_"


class RowsRefusedError(UpstreamError):
    """The upstream is running, and will not score some row of a batch. Sending it again will not help."""


class Endpoint(Struct, frozen=True, omit_defaults=True):
    """A model server's scoring route. Credentials come from the environment, and are never stored.

    ``protocol`` is read from the URL's path unless given. ``field`` holds the rows in a plain JSON request,
    ``output`` names the scores in the answer, and ``scored_class`` picks one of two probabilities.
    ``timeout`` is in seconds for each attempt, and ``batch_rows`` is the most rows in one call.
    ``budget`` is the most calls that an audit or a fit may make.
    """

    url: str
    protocol: Literal["oip", "mlflow", "json"] | None = None
    field: str = "rows"
    output: str | None = None
    scored_class: Literal[0, 1] | None = None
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
                f"--upstream is {self.url!r}. Give the http:// or https:// URL of a scoring route."
            )

    @classmethod
    def configured(cls, stored: dict[str, Any], **given: Any) -> "Endpoint":
        """Take each setting from the keywords, else ``EVENSCORE_UPSTREAM_*``, else what a bundle stored."""
        environment = {name: os.environ.get(_PREFIX + name.upper()) or None for name in cls.__struct_fields__}
        layers = (stored, environment, given)
        settings = {name: value for layer in layers for name, value in layer.items() if value is not None}
        try:
            return msgspec.convert(settings, cls, strict=False)
        except msgspec.ValidationError as error:
            cause = error.__cause__ or f"An upstream setting is wrong: {error}. Check {_PREFIX}*."
            raise InputError(str(cause)) from error


def credentials() -> dict[str, str]:
    """Return the header that carries ``EVENSCORE_UPSTREAM_TOKEN``, if that is set."""
    if not (token := os.environ.get(_PREFIX + "TOKEN", "").strip()):
        return {}
    header = os.environ.get(_PREFIX + "TOKEN_HEADER")
    return {header: token} if header else {"Authorization": f"Bearer {token}"}
