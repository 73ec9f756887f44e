"""The service's settings, which reach BentoML's workers as ``EVENSCORE_*`` variables."""

import os
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from evenscore.core.errors import InputError

from .batch import MAX_ROWS
from .canaries import CANARY_SECONDS

_BUNDLES = "EVENSCORE_MORE_BUNDLES"


class ServiceSettings(Struct, frozen=True, kw_only=True, rename=lambda name: f"EVENSCORE_{name.upper()}"):
    """Each field is the option of ``evenscore serve`` with that name. ``token`` has only its variable.

    ``more_bundles`` are served beside ``bundle``, and their variable has commas between them.
    """

    bundle: str | None = None
    more_bundles: tuple[str, ...] = ()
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
    quiet: bool = False

    @property
    def bundles(self) -> list[str]:
        return [self.bundle or "bundle", *self.more_bundles]

    @classmethod
    def from_environment(cls) -> "ServiceSettings":
        given: dict[str, Any] = {name: value.strip() for name, value in os.environ.items() if value.strip()}
        if several := given.get(_BUNDLES):
            given[_BUNDLES] = [one.strip() for one in several.split(",") if one.strip()]
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"A setting cannot be used. {error}.") from None

    def changed(self, **options: Any) -> "ServiceSettings":
        """Replace some settings with a caller's, which are checked as the variables are."""
        given = msgspec.to_builtins(msgspec.structs.replace(self, **options), enc_hook=_plain)
        try:
            return msgspec.convert(given, ServiceSettings, strict=False)
        except msgspec.ValidationError as error:
            cause, _, field = str(error).partition(" - at `$.EVENSCORE_")
            flag = field.rstrip("`").lower().replace("_", "-")
            raise InputError(f"--{flag} cannot be used. {cause}.") from None

    def to_environment(self) -> dict[str, str]:
        values = msgspec.to_builtins(self) | {_BUNDLES: ",".join(self.more_bundles)}
        return {name: str(value) for name, value in values.items() if value is not None}


def _plain(value: Any) -> str:
    """Spell a path, a topic or a NumPy number as its variable would."""
    return str(value)
