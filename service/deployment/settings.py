"""The service's settings, which reach BentoML's workers as ``EVENSCORE_*`` variables."""

import os
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from evenscore.core.errors import InputError

from .batch import MAX_ROWS
from .canaries import CANARY_SECONDS

_BUNDLES = "EVENSCORE_BUNDLES"


class ServiceSettings(Struct, frozen=True, kw_only=True, rename=lambda name: f"EVENSCORE_{name.upper()}"):
    """Each field is the option of ``evenscore serve`` with that name. ``token`` has only its variable.

    ``bundles`` takes the place of ``bundle`` when there are several. Its variable has commas between them.
    """

    bundle: str | None = None
    bundles: tuple[str, ...] = ()
    challenger: str | None = None
    watch: bool = False
    events: str | None = None
    spool: str | None = None
    spool_mb: Annotated[int, Meta(ge=1)] = 1024
    log: str | None = None
    log_groups: bool = False
    reason_codes: str | None = None
    upstream: str | None = None
    canary_seconds: Annotated[float, Meta(gt=0, le=86_400)] = CANARY_SECONDS
    shadow: bool = False
    allow_pickle: bool = False
    workers: Annotated[int, Meta(ge=1)] = 1
    max_rows: Annotated[int, Meta(ge=1)] = MAX_ROWS
    max_body_mb: Annotated[int, Meta(ge=1)] = 16
    max_concurrency: Annotated[int, Meta(ge=1)] = 256
    token: str | None = None
    json_logs: bool = False
    trace: bool = False

    @classmethod
    def from_environment(cls) -> "ServiceSettings":
        given: dict[str, Any] = {name: value.strip() for name, value in os.environ.items() if value.strip()}
        if several := given.get(_BUNDLES):
            given[_BUNDLES] = [one.strip() for one in several.split(",") if one.strip()]
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"A setting cannot be used. {error}.") from None

    def to_environment(self) -> dict[str, str]:
        values = msgspec.to_builtins(self) | {_BUNDLES: ",".join(self.bundles)}
        return {name: str(value) for name, value in values.items() if value is not None}
