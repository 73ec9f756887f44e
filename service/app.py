"""The BentoML service, which ``bentoml serve`` and a built Bento run."""

# mypy: allow-untyped-decorators

import os
import sys
from pathlib import Path
from typing import Any

import bentoml
import msgspec
from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from evenscore.core.errors import InputError, as_written
from evenscore.core.kafka.settings import parse_events_url

from .http.routes import ERROR_HANDLERS
from .http.workers import check_token, start_api, stop_api
from .options import ServiceSettings
from .protocols.native import ExplainFormat, ScoreFormat
from .protocols.wire_format import WireFormat, WireRequest

os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")

_MODEL_TAG = Path(__file__).with_name("model-tag.txt")  # `evenscore package` writes it into a Bento.
_routes = Starlette(exception_handlers=ERROR_HANDLERS)


def _checked_settings() -> ServiceSettings:
    """Read the settings. BentoML works in the Bento's own folder, all of which ``bentoml export`` ships."""
    settings = ServiceSettings.from_environment()
    check_token(settings)
    events = parse_events_url(settings.events) if settings.events else None
    for name, place in {"LOG": settings.log, "SPOOL": settings.spool, "EVENTS": events}.items():
        folders = Path(place).expanduser().resolve().parents if isinstance(place, str | Path) else ()
        if any((folder / "bento.yaml").exists() for folder in folders):
            raise InputError(
                f"EVENSCORE_{name} would keep records inside the Bento. Give an absolute path outside it."
            )
    return settings


try:  # On import, so that a refusal stops `bentoml serve` itself, which would hide a ValueError.
    _WORKERS = _checked_settings().workers
except InputError as error:
    raise SystemExit(as_written(error)) from None


@bentoml.service(
    name="evenscore_sidecar",
    workers=_WORKERS,
    http={"host": "0.0.0.0" if "BENTOML_CONTAINERIZED" in os.environ else "127.0.0.1"},
    metrics={"enabled": False},
    logging={"access": {"enabled": False}},
    tracing={"excluded_urls": "/"},  # A span costs more than a score. EVENSCORE_TRACE gives our own.
)
@bentoml.asgi_app(_routes)
class Evenscore:
    """A model's scores, made fairer by an evenscore bundle."""

    def __init__(self) -> None:
        """Load the bundle that the settings name, or else the one in the Bento, or else ``./bundle``."""
        settings = _checked_settings()
        if settings.bundle is None and _MODEL_TAG.exists():
            stored = bentoml.models.get(_MODEL_TAG.read_text())
            settings = settings.changed(bundle=stored.path_of("bundle"))
        self._api = start_api(settings)
        _routes.routes[:] = self._api.routes
        # BentoML's server reads sockets in Python, and waits this long for a scoring thread after each read.
        sys.setswitchinterval(0.0002)

    @bentoml.api
    def score(
        self, rows: list[dict[str, Any]], ids: list[Any] | None = None, groups: Any = None
    ) -> dict[str, Any]:
        """Score rows. Ids and groups go to the monitor."""
        return self._call(ScoreFormat, rows=rows, ids=ids, groups=groups)

    @bentoml.api
    def explain(
        self, rows: list[dict[str, Any]], reasons: int | None = None, groups: Any = None
    ) -> dict[str, Any]:
        """Score rows, and give the main reasons against each."""
        return self._call(ExplainFormat, rows=rows, reasons=reasons, groups=groups)

    async def __is_alive__(self) -> bool:
        return self._api.liveness_fault is None

    async def __is_ready__(self) -> bool:
        return self._api.readiness_fault() is None

    @bentoml.on_shutdown
    def drain(self) -> None:
        stop_api(self._api)

    def _call(self, kind: type[WireFormat], **fields: Any) -> dict[str, Any]:
        """Answer a caller in this process."""
        deployment, request = self._api.deployment, WireRequest(msgspec.json.encode(fields))
        loaded = deployment.current()
        answer = loaded.derived(kind).answer(request, lambda batch: deployment.score(loaded, batch))
        return msgspec.json.decode(answer, type=dict)


class _VersionedPaths:
    """Sends BentoML's client to ``/v1``, which has the token and the limits, and logs no refused value."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") in ("/score", "/explain"):
            scope = {**scope, "path": f"/v1{scope['path']}"}
        await self._app(scope, receive, send)


Evenscore.add_asgi_middleware(_VersionedPaths)  # type: ignore[attr-defined]
