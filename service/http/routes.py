"""The HTTP routes: one Starlette application, which ``serve`` runs and a Bento mounts."""

import time
from collections.abc import Callable
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.types import Receive, Scope, Send

from evenscore.core.errors import InputError, UpstreamError, as_written
from evenscore.core.telemetry import span

from ..deployment.deployment import Deployment
from ..deployment.loaded import LoadedBundle
from ..deployment.metrics import Metrics
from ..protocols import WIRE_FORMATS
from ..protocols.open_inference import MODEL_PATHS, InferenceFormat
from ..protocols.wire_format import WireFormat
from .admission import Admission, error_response, json_response
from .openapi import DOCS_PAGE, LIVE_PATHS, READY_PATHS, describe_api

ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys(
    (HTTPException, InputError, UpstreamError), lambda _, error: error_response(error)
)

_DURATION_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Api(Starlette):
    """The routes of a deployment. ``/models/NAME`` before any path picks one of its bundles."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment, self.admission = deployment, Admission(deployment)
        routes = []
        for name, kind in WIRE_FORMATS.items():
            deployment.prepare(kind)
            endpoint = _ScoringEndpoint(name, kind, self.admission, deployment.metrics)
            routes += [Route(path, endpoint, methods=["POST"]) for path in kind.paths]
        metadata = self._describing(lambda loaded, name: loaded.derived(InferenceFormat).metadata(name))
        pages: dict[str, Callable[[Request], Any]] = {
            **dict.fromkeys(LIVE_PATHS, self._live),
            **dict.fromkeys(READY_PATHS, self._ready),
            **dict.fromkeys(MODEL_PATHS, metadata),
            "/v2": self._describing(lambda loaded, _: _server_metadata(loaded)),
            "/models": self._describing(lambda *_: {"models": self._listing()}),
            "/metrics": self._metrics,
            "/docs.json": self._describing(lambda loaded, _: loaded.derived(describe_api)),
            "/": lambda _: HTMLResponse(DOCS_PAGE),
        }
        routes += [Route(path, endpoint) for path, endpoint in pages.items()]
        by_name = Mount("/models/{bundle}", routes=routes)
        super().__init__(routes=[*routes, by_name], exception_handlers=ERROR_HANDLERS)

    @property
    def liveness_fault(self) -> str | None:
        return self.deployment.liveness_fault or self.admission.fault

    def readiness_fault(self, loaded: LoadedBundle | None = None) -> str | None:
        """Say why a bundle, or every bundle, cannot score now."""
        fault = (loaded or self.deployment).fault
        return as_written(fault) if fault else self.deployment.outputs.fault

    def _describing(self, describe: Callable[[LoadedBundle, str], Any]) -> Callable[[Request], Response]:
        """Make an endpoint that tells of a model, and so needs the token."""

        def endpoint(request: Request) -> Response:
            self.admission.authorize(request.headers)
            loaded = self.admission.bundle_for(request.scope)
            return json_response(describe(loaded, request.path_params.get("name", "")))

        return endpoint

    async def _live(self, _: Request) -> Response:
        if fault := self.liveness_fault:
            raise HTTPException(503, fault)
        return json_response({"live": True})

    async def _ready(self, request: Request) -> Response:
        if fault := self.readiness_fault(
            self.admission.bundle_for(request.scope) if request.path_params else None
        ):
            raise HTTPException(503, fault)
        return json_response({**request.path_params, "ready": True})

    def _metrics(self, _: Request) -> Response:
        return Response(self.deployment.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _listing(self) -> list[dict[str, Any]]:
        served = map(self.deployment.current, self.deployment.names)
        return [{"name": one.name, "bundle": one.manifest.id, "ready": one.fault is None} for one in served]


class _ScoringEndpoint:
    """Counts, times and traces the requests in one wire format."""

    def __init__(self, name: str, kind: type[WireFormat], admission: Admission, metrics: Metrics) -> None:
        self._name, self._kind, self._admission = name, kind, admission
        self._requests = metrics.counter("requests", "Scoring requests answered.", "route", "status")
        self._successes = self._requests.labels(name, "200")
        self._durations = metrics.histogram(
            "request_duration_seconds",
            "Time from a request's headers to its answer.",
            "route",
            buckets=_DURATION_BUCKETS,
        ).labels(name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        with span(f"POST {self._name}", "server", headers) as traced:
            response = await self._admission.respond(self._kind, scope, receive, headers, traced)
            traced["http.response.status_code"] = status = response.status_code
            if status >= 500:
                traced["error.type"] = str(status)
        (self._successes if status == 200 else self._requests.labels(self._name, str(status))).inc()
        self._durations.observe(time.perf_counter() - started)
        await response(scope, receive, send)


def _server_metadata(loaded: LoadedBundle) -> dict[str, Any]:
    return {"name": "evenscore", "version": loaded.manifest.id, "extensions": []}
