"""The service's settings, which reach BentoML's workers as ``EVENSCORE_*`` variables."""

import os
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from evenscore.core.errors import InputError

from .batch import MAX_ROWS
from .canaries import CANARY_SECONDS


class ServiceSettings(Struct, frozen=True, kw_only=True, rename=lambda name: f"EVENSCORE_{name.upper()}"):
    """Each field is the option of ``evenscore serve`` with that name. ``token`` has only its variable."""

    bundle: str | None = None
    events: str | None = None
    upstream: str | None = None
    canary_seconds: Annotated[float, Meta(gt=0, le=86_400)] = CANARY_SECONDS
    shadow: bool = False
    allow_pickle: bool = False
    workers: Annotated[int, Meta(ge=1)] = 1
    max_rows: Annotated[int, Meta(ge=1)] = MAX_ROWS
    max_body_mb: Annotated[int, Meta(ge=1)] = 16
    max_concurrency: Annotated[int, Meta(ge=1)] = 256
    token: str | None = None

    @classmethod
    def from_environment(cls) -> "ServiceSettings":
        given = {name: value.strip() for name, value in os.environ.items() if value.strip()}
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"A setting cannot be used. {error}.") from None

    def to_environment(self) -> dict[str, str]:
        return {name: str(value) for name, value in msgspec.to_builtins(self).items() if value is not None}
