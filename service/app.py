"""The BentoML service, which ``bentoml serve`` and a built Bento run."""

# mypy: allow-subclassing-any, allow-untyped-decorators

import gc
import os
from functools import cache
from typing import Any

import bentoml
import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.config import HTTP_PROTOCOLS

from .deployment.deployment import Deployment
from .http.direct import DirectConnection
from .http.openapi import describe_api
from .http.routes import Api
from .http.worker import start_deployment, stop_deployment
from .options import ServiceSettings
from .protocols.native import NativeFormat
from .protocols.wire_format import WireRequest

os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")


@cache
def _deployment() -> Deployment:
    """Load the bundle that the settings name, or else the one in the Bento, or else ``./bundle``."""
    settings = ServiceSettings.from_environment()
    if settings.bundle is None and _service.bento and (models := _service.bento.info.all_models):
        stored = bentoml.models.get(models[0].tag)
        settings = settings.changed(bundle=stored.path_of("bundle"))
    return start_deployment(settings)


class _DirectService(bentoml.Service[Any]):
    """Answers ahead of BentoML's middleware and validation, which cost more than scoring and log values."""

    def to_asgi(self, is_main: bool = True) -> Any:
        deployment = _deployment()
        framework: ASGIApp = super().to_asgi(is_main)
        api = Api(deployment, framework)
        if bentoml.server_context.service_type == "entry_service":
            # BentoML's worker starts uvicorn next, and has no option for the class of its connections.
            HTTP_PROTOCOLS["auto"] = f"{DirectConnection.__module__}:{DirectConnection.__name__}"

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                scope.get("state", {})["api"] = api
            await (api if scope["type"] == "http" else framework)(scope, receive, send)

        return app

    @property
    def openapi_spec(self) -> Any:
        return msgspec.json.decode(msgspec.json.encode(describe_api(None, ServiceSettings())))


@bentoml.service(
    name="evenscore_sidecar",
    service_class=_DirectService,
    workers=ServiceSettings.from_environment().workers,
    http={"host": "0.0.0.0" if "BENTOML_CONTAINERIZED" in os.environ else "127.0.0.1"},
    metrics={"enabled": False},
    logging={"access": {"enabled": False}},
)
class Evenscore:
    """A model's scores, made fairer by an evenscore bundle."""

    @bentoml.api(route="/v1/score")
    def score(
        self, rows: list[dict[str, Any]], ids: list[Any] | None = None, groups: Any = None
    ) -> dict[str, Any]:
        """Score rows. Ids and groups go to the monitor."""
        loaded = _deployment().current()
        request = WireRequest(msgspec.json.encode({"rows": rows, "ids": ids, "groups": groups}))
        batch, encode = loaded.derived(NativeFormat).read(request)
        return msgspec.json.decode(encode(_deployment().score(loaded, batch)), type=dict)

    @bentoml.api(route="/v1/explain")
    def explain(
        self, rows: list[dict[str, Any]], reasons: int | None = None, groups: Any = None
    ) -> dict[str, Any]:
        """Score rows, and give the main reasons against each."""
        body = msgspec.json.encode({"rows": rows, "reasons": reasons, "groups": groups})
        return msgspec.json.decode(
            _deployment().current().derived(NativeFormat).read_explain(body)(), type=dict
        )

    @bentoml.on_startup
    def settle(self) -> None:
        gc.freeze()  # BentoML's own objects too.

    @bentoml.on_shutdown
    def drain(self) -> None:
        stop_deployment(_deployment())
        _deployment.cache_clear()


_service: Any = Evenscore  # The decorator has made the class into a Service, which mypy cannot see.
