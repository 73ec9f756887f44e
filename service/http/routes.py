"""The HTTP routes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from ..deployment.batch import Batch
from ..deployment.deployment import Deployment
from ..protocols import mlflow, native, open_inference
from .gate import Endpoint, Gate, error_response, json_response
from .openapi import DOCS_PAGE, LIVE_PATHS, MODEL_PATHS, READY_PATHS, describe_api


class Api:
    """A deployment's operations, each from a request to its answer."""

    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self._loaded = deployment.current()
        self._manifest = self._loaded.manifest
        self._decoder = native.RequestDecoder(self._manifest, max_rows=deployment.settings.max_rows)
        self._model = open_inference.InferenceModel(self._manifest, self._loaded.results)
        self._gate = Gate(deployment)

    def asgi(self) -> Starlette:
        gate = self._gate
        infer = gate.endpoint("infer", self._infer)
        posts = {
            "/v1/score": gate.endpoint("score", lambda _, body: self.score(body)),
            "/v1/explain": gate.endpoint("explain", lambda _, body: self.explain(body), slow=True),
            "/invocations": gate.endpoint("invocations", self._invoke),
            **{f"{path}/infer": infer for path in MODEL_PATHS},
        }
        metadata = self._described(lambda request: self._model.metadata(request.path_params["name"]))
        gets: dict[str, Callable[[Request], Any]] = {
            **dict.fromkeys(LIVE_PATHS, self._live),
            **dict.fromkeys(READY_PATHS, self._ready),
            **dict.fromkeys(MODEL_PATHS, metadata),
            "/v2": self._described(lambda _: self._server_metadata),
            "/metrics": self._metrics,
            "/docs.json": self._described(lambda _: self._specification),
            "/": lambda _: HTMLResponse(DOCS_PAGE),
        }
        routes = [Route(path, endpoint, methods=["POST"]) for path, endpoint in posts.items()]
        routes += [Route(path, endpoint) for path, endpoint in gets.items()]
        return Starlette(
            routes=routes, exception_handlers={HTTPException: lambda _, error: error_response(error)}
        )

    def score(self, body: bytes) -> dict[str, Any]:
        batch = self._decoder.decode(body)
        return native.answer(self.deployment.score(self._loaded, batch)) | self._remarks(batch)

    def explain(self, body: bytes) -> dict[str, Any]:
        fields = native.request_fields(body)
        batch = self._decoder.read(fields)
        scores, reasons = self._loaded.explain(batch, native.reason_count(fields))
        return native.answer(scores) | {"reasons": reasons} | self._remarks(batch)

    def _invoke(self, request: Request, body: bytes) -> dict[str, Any]:
        is_csv = request.headers.get("content-type", "").startswith("text/csv")
        batch = (mlflow.read_csv if is_csv else mlflow.read_json)(self._decoder, body)
        return {"predictions": self.deployment.score(self._loaded, batch).score.tolist()} | self._remarks(
            batch
        )

    def _infer(self, request: Request, body: bytes) -> dict[str, Any]:
        inference = open_inference.parse_request(body, request.headers.get(open_inference.JSON_LENGTH_HEADER))
        self._model.wanted(inference)  # A request that will be refused must leave no event.
        batch = open_inference.read_batch(self._decoder, inference)
        return self._model.answer(
            request.path_params["name"], inference, batch, self.deployment.score(self._loaded, batch)
        )

    def _remarks(self, batch: Batch) -> dict[str, Any]:
        remarks: dict[str, Any] = {"bundle": self._manifest.id}
        if self.deployment.settings.shadow:
            remarks["shadow"] = True
        if batch.warnings:
            remarks["warnings"] = batch.warnings
        return remarks

    async def _live(self, _: Request) -> Response:
        return json_response({"live": True})

    async def _ready(self, request: Request) -> Response:
        if fault := self.deployment.fault:
            raise HTTPException(503, str(fault))
        return json_response({**request.path_params, "ready": True})

    def _metrics(self, _: Request) -> Response:
        return Response(self.deployment.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def _described(self, describe: Callable[[Request], Any]) -> Endpoint:
        """Make an endpoint that tells of the model, and so needs the token."""

        async def respond(request: Request) -> Response:
            self._gate.authorize(request)
            return json_response(describe(request))

        return respond

    @cached_property
    def _specification(self) -> dict[str, Any]:
        return describe_api(self._manifest, self.deployment.settings)

    @property
    def _server_metadata(self) -> dict[str, Any]:
        return {"name": "evenscore", "version": self._manifest.id, "extensions": []}
