"""The BentoML service. ``bentoml serve``, a built Bento and ``evenscore serve`` all run this."""

# mypy: allow-subclassing-any, allow-untyped-decorators

import gc
import logging
import os
from functools import cache
from typing import Any

import bentoml
import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send
from threadpoolctl import threadpool_limits

from .deployment.deployment import Deployment
from .deployment.settings import ServiceSettings
from .http.openapi import describe_api
from .http.routes import Api

os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")

_BENTOML_PATHS = ("/schema.json", "/static_content/")


@cache
def _api() -> Api:
    """Load the bundle that the settings name, or else the one in the Bento, or else ``./bundle``."""
    settings = ServiceSettings.from_environment()
    if settings.bundle is None and _service.bento and (models := _service.bento.info.all_models):
        stored = bentoml.models.get(models[0].tag)
        settings = msgspec.structs.replace(settings, bundle=stored.path_of("bundle"))
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # It logs every attempt to reconnect.
    # Workers share the cores. The model's library is yet to be loaded, and NumPy's BLAS is loaded already.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    threadpool_limits(1)
    return Api(Deployment(None, settings))


class _DirectService(bentoml.Service[Any]):
    """Answers ahead of BentoML's middleware and validation, which cost more than scoring and log values."""

    def to_asgi(self, is_main: bool = True) -> Any:
        routes: ASGIApp = _api().asgi()
        framework: Any = super().to_asgi(is_main)

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            is_ours = scope["type"] == "http" and not scope["path"].startswith(_BENTOML_PATHS)
            await (routes if is_ours else framework)(scope, receive, send)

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
        return _api().score(msgspec.json.encode({"rows": rows, "ids": ids, "groups": groups}))

    @bentoml.api(route="/v1/explain")
    def explain(
        self, rows: list[dict[str, Any]], reasons: int | None = None, groups: Any = None
    ) -> dict[str, Any]:
        """Score rows, and give the main reasons against each."""
        return _api().explain(msgspec.json.encode({"rows": rows, "reasons": reasons, "groups": groups}))

    @bentoml.on_startup
    def settle(self) -> None:
        gc.freeze()  # Otherwise each full collection walks every imported module, in the middle of a request.

    @bentoml.on_shutdown
    def drain(self) -> None:
        _api().deployment.close()
        _api.cache_clear()


_service: Any = Evenscore  # The decorator has made the class into a Service, which mypy cannot see.


def create_app() -> Any:
    """Make the ASGI application of one worker."""
    return _service.to_asgi()
