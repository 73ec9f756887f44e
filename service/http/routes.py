"""The HTTP routes, as one Starlette application that ``serve`` runs and a Bento mounts, and their OpenAPI."""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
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
from .admission import Admission, ErrorAnswer, error_response, json_response

ERROR_HANDLERS: dict[Any, Any] = dict.fromkeys(
    (HTTPException, InputError, UpstreamError), lambda _, error: error_response(error)
)

_DURATION_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
LIVE_PATHS = ("/livez", "/healthz", "/v2/health/live")
READY_PATHS = ("/readyz", "/ping", "/health", "/v2/health/ready", *(f"{path}/ready" for path in MODEL_PATHS))

DOCS_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>evenscore</title><link rel="icon" href="data:,">
<style>body { font: 16px system-ui; max-width: 50em; margin: 2em auto } textarea { width: 100% }
pre { white-space: pre-wrap; overflow-wrap: anywhere } p { line-height: 2 }</style>
<h1>evenscore</h1><p id="about"></p>
<p><label>Token, if one is needed <input id="token" type="password" onchange="load()"></label><br>
<label>Route <select id="route" onchange="pick()"></select></label> <a href="docs.json">OpenAPI</a></p>
<textarea id="request" rows="16" aria-label="Request"></textarea>
<p><button onclick="send()">Send</button></p><pre id="answer"></pre>
<script>
let paths;
const call = (path, more) => fetch("." + path, {headers: {Authorization: "Bearer " + token.value}, ...more});
async function load() {
  const api = await (await call("/docs.json")).json();
  about.textContent = api.error ?? api.info.description;
  if (!(paths = api.paths)) return;
  const named = ([path, item]) => new Option(`${path}: ${(item.post ?? item.get).summary}`, path);
  route.replaceChildren(...Object.entries(paths).map(named));
  pick();
}
function pick() {
  const post = paths[route.value].post;
  request.hidden = !post;
  if (post) request.value = JSON.stringify(Object.values(post.requestBody.content)[0].example, null, 2);
}
async function send() {
  const path = route.value.replace("{name}", (await (await call("/models")).json()).models[0].name);
  const reply = await call(path, request.hidden ? {} : {method: "POST", body: request.value});
  answer.textContent = `${reply.status}\\n${await reply.text()}`;
}
load();
</script></html>
"""

_Json = dict[str, Any]

_SERVER = {"name": "evenscore", "extensions": []}
_REFERENCE = "#/components/schemas/{name}"
_ERRORS = {
    400: "The request cannot be used. The message names the row, counted from 0, and the column.",
    401: "The bearer token is absent or wrong.",
    404: "There is no such path or bundle.",
    408: "The request did not arrive in time.",
    413: "The body or the number of rows is over its limit.",
    415: "The body is compressed.",
    502: "The upstream model failed, or has changed.",
    503: "The service is overloaded, or not ready.",
    504: "The model did not answer in time.",
}
_GETS = (  # Paths, summary, and the status of a refusal. Those that do not give 401 need no token.
    (MODEL_PATHS, "Describe the inputs and outputs", 401),
    (["/v2"], "Describe the server", 401),
    (["/models"], "List the bundles. Each answers every path under /models/NAME", 401),
    (["/docs.json"], "Give this description", 401),
    (LIVE_PATHS, "Say that the process is alive", 503),
    (READY_PATHS, "Say whether rows can be scored", 503),
    (["/metrics"], "Give Prometheus metrics", 404),
)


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
            "/v2": self._describing(lambda loaded, _: _SERVER | {"version": loaded.manifest.id}),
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
        loaded = self.admission.bundle_for(request.scope) if request.path_params else None
        if fault := self.readiness_fault(loaded):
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


def describe_api(loaded: LoadedBundle) -> _Json:
    manifest, settings = loaded.manifest, loaded.settings
    shape = manifest.schema.features, settings.max_rows
    posts = {kind: kind.types(*shape) for kind in WIRE_FORMATS.values()}
    declared = [one for types in posts.values() for one in (types.request, types.answer)]
    schemas, components = msgspec.json.schema_components([*declared, ErrorAnswer], ref_template=_REFERENCE)

    paths: _Json = {}
    for (kind, types), request, answer in zip(posts.items(), schemas[::2], schemas[1::2], strict=False):
        media_type, summary = kind.media_type, kind.summary
        body = {"required": True, "content": {media_type: {"schema": request, "example": types.example}}}
        responses = _responses({media_type: {"schema": answer}}, _ERRORS)
        operation = {"summary": summary, "tags": ["Scoring"], "requestBody": body, "responses": responses}
        paths |= {path: _item("post", path, operation) for path in kind.paths}
    for pages, summary, status in _GETS:
        for path in pages:
            responses = _responses(
                {"text/plain" if path == "/metrics" else "application/json": {}}, (404, status)
            )
            operation = {"summary": summary, "tags": ["Operation"], "responses": responses}
            paths[path] = _item("get", path, operation if status == 401 else operation | {"security": []})

    subject = f"Bundle {manifest.id}. A {manifest.schema.favorable} score is favourable. "
    document: _Json = {
        "openapi": "3.1.0",
        "info": {
            "title": "evenscore",
            "version": manifest.id,
            "description": f"{subject}Limits: {settings.max_body_mb} MB and {settings.max_rows:,} rows.",
        },
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {"schemas": _lenient(components)},
    }
    if settings.token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return document


def _item(method: str, path: str, operation: _Json) -> _Json:
    names = re.findall(r"{(\w+)}", path)
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names
    ]
    return {method: operation | {"parameters": parameters}}


def _responses(content: _Json, statuses: Iterable[int]) -> _Json:
    error = {"application/json": {"schema": {"$ref": _REFERENCE.format(name=ErrorAnswer.__name__)}}}
    refusals = {str(status): {"description": _ERRORS[status], "content": error} for status in statuses}
    return {"200": {"description": "Done.", "content": content}, **refusals}


def _lenient(schema: Any) -> Any:
    """Allow other keys and other categories. The types refuse them, but a slower path then reads them."""
    if isinstance(schema, list):
        return list(map(_lenient, schema))
    if not isinstance(schema, dict):
        return schema
    if isinstance(choices := schema.get("enum"), list) and all(isinstance(one, str) for one in choices):
        return {"type": "string", "examples": choices}
    kept = ((key, part) for key, part in schema.items() if (key, part) != ("additionalProperties", False))
    return {key: _lenient(part) for key, part in kept}
