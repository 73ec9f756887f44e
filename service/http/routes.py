"""The HTTP routes."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from evenscore.core.errors import as_written

from ..deployment.deployment import Deployment, UnknownBundleError
from ..deployment.loaded import LoadedBundle
from ..protocols.native import NativeFormat
from ..protocols.open_inference import MODEL_PATHS, InferenceFormat
from ..protocols.table import WIRE_FORMATS
from ..protocols.wire_format import WireFormat, WireRequest
from .gate import Gate, ScoringRoute, Work
from .openapi import DOCS_PAGE, EXPLAIN_PATH, LIVE_PATHS, READY_PATHS, describe_api
from .responses import error_response, json_response

BENTOML_PATHS = ("/schema.json", "/static_content/")
"""What BentoML's client and the documentation page ask for."""

_PREFIX = re.compile(r"/models/([^/]+)(/.*)")


class Shortcut(NamedTuple):
    """What a path comes to: its route, the bundle that it picks, and the model's name in it."""

    route: ScoringRoute
    bundle: str
    name: str


class Api:
    """The ASGI application of a deployment. ``/models/NAME`` before any path picks one of its bundles.

    ``bentoml`` answers the paths that are BentoML's own. ``shortcuts`` lists the usual scoring paths in full.
    """

    def __init__(
        self,
        deployment: Deployment,
        bentoml: ASGIApp | None = None,
        *,
        on_shutdown: Callable[[], None] | None = None,
    ) -> None:
        self.deployment, self._bentoml, self._on_shutdown = deployment, bentoml, on_shutdown
        self.gate = gate = Gate(deployment)
        scoring: dict[str, ScoringRoute] = {}
        for name, kind in WIRE_FORMATS.items():
            route = ScoringRoute(gate, name, self._scoring_by(kind), media_type=kind.media_type)
            scoring |= dict.fromkeys(kind.paths, route)
            deployment.prepare(kind)
        self.shortcuts = {} if deployment.settings.trace else _shortcuts(scoring, deployment.names)
        explain = ScoringRoute(gate, "explain", _explain, slow=True)
        metadata = self._described(lambda loaded, name: loaded.derived(InferenceFormat).metadata(name))
        gets: dict[str, Callable[[Request], Any]] = {
            **dict.fromkeys(LIVE_PATHS, self._live),
            **dict.fromkeys(READY_PATHS, self._ready),
            **dict.fromkeys(MODEL_PATHS, metadata),
            "/v2": self._described(lambda loaded, _: _server_metadata(loaded)),
            "/models": self._described(lambda *_: {"models": self._listing()}),
            "/metrics": self._metrics,
            "/docs.json": self._described(lambda loaded, _: loaded.derived(_specification)),
            "/": lambda _: HTMLResponse(DOCS_PAGE),
        }
        posts = scoring | {EXPLAIN_PATH: explain}
        self.routes = [Route(path, route.respond, methods=["POST"]) for path, route in posts.items()]
        self.routes += [Route(path, endpoint) for path, endpoint in gets.items()]
        refuse: Any = lambda _, error: error_response(error)  # noqa: E731
        self._app = Starlette(
            routes=self.routes,
            exception_handlers={HTTPException: refuse, UnknownBundleError: refuse},
            lifespan=self._lifespan,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._app
        if scope["type"] == "http":
            if (named := _PREFIX.fullmatch(scope["path"])) and named[1] in self.deployment.names:
                scope = {**scope, "bundle": named[1], "path": named[2]}
            elif named:
                app = error_response(HTTPException(404, "No bundle has that name. GET /models lists them."))
            if self._bentoml and scope["path"].startswith(BENTOML_PATHS):
                app = self._bentoml
        await app(scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[dict[str, Any]]:
        yield {"api": self}
        if self._on_shutdown:
            self._on_shutdown()

    def _scoring_by(self, kind: type[WireFormat]) -> Work:
        def work(loaded: LoadedBundle, request: WireRequest) -> Callable[[], bytes]:
            batch, encode = loaded.derived(kind).read(request)
            return lambda: encode(self.deployment.score(loaded, batch))

        return work

    async def _live(self, _: Request) -> Response:
        if fault := self.deployment.liveness_fault or self.gate.threads.fault:
            raise HTTPException(503, fault)
        return json_response({"live": True})

    async def _ready(self, request: Request) -> Response:
        is_of_one = "bundle" in request.scope or "name" in request.path_params
        if fault := (self.gate.bundle_for(request) if is_of_one else self.deployment).fault:
            raise HTTPException(503, as_written(fault))
        return json_response({**request.path_params, "ready": True})

    def _metrics(self, _: Request) -> Response:
        return Response(self.deployment.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _listing(self) -> list[dict[str, Any]]:
        served = map(self.deployment.current, self.deployment.names)
        return [{"name": one.name, "bundle": one.manifest.id, "ready": one.fault is None} for one in served]

    def _described(self, describe: Callable[[LoadedBundle, str], Any]) -> Callable[..., Awaitable[Response]]:
        """Make an endpoint that tells of a model, and so needs the token."""

        async def respond(request: Request) -> Response:
            self.gate.authorize(request.headers)
            return json_response(describe(self.gate.bundle_for(request), request.path_params.get("name", "")))

        return respond


def _shortcuts(routes: dict[str, ScoringRoute], names: list[str]) -> dict[bytes, Shortcut]:
    shortcuts = {}
    for path, route in routes.items():
        if "{" not in path:
            shortcuts[path] = Shortcut(route, names[0], "")
            shortcuts |= {f"/models/{name}{path}": Shortcut(route, name, "") for name in names}
        elif path.count("{") == 1:
            shortcuts |= {path.format(name=name): Shortcut(route, name, name) for name in names}
    return {quote(path).encode(): shortcut for path, shortcut in shortcuts.items()}


def _explain(loaded: LoadedBundle, request: WireRequest) -> Callable[[], bytes]:
    return loaded.derived(NativeFormat).read_explain(request.body)


def _specification(loaded: LoadedBundle) -> dict[str, Any]:
    return describe_api(loaded.manifest, loaded.settings)


def _server_metadata(loaded: LoadedBundle) -> dict[str, Any]:
    return {"name": "evenscore", "version": loaded.manifest.id, "extensions": []}
