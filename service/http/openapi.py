"""The OpenAPI document, derived from the types that the wire formats decode and encode."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from evenscore.core.bundle.manifest import Manifest

from ..options import ServiceSettings
from ..protocols.native import NativeFormat
from ..protocols.open_inference import MODEL_PATHS
from ..protocols.table import WIRE_FORMATS
from .responses import ErrorAnswer

EXPLAIN_PATH = "/v1/explain"
LIVE_PATHS = ("/livez", "/healthz", "/v2/health/live")
READY_PATHS = ("/readyz", "/ping", "/health", "/v2/health/ready", *(f"{path}/ready" for path in MODEL_PATHS))

# BentoML's own page loads a tracker. This one uses only the Swagger UI files that BentoML serves.
DOCS_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>evenscore</title>
<link rel="icon" href="data:,"><link rel="stylesheet" href="static_content/swagger-ui.css">
<div id="api"></div><script src="static_content/swagger-ui-bundle.js" charset="utf-8"></script>
<script>SwaggerUIBundle({url: "docs.json", dom_id: "#api", validatorUrl: null})</script></html>
"""

_Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_ERRORS = {
    400: "The request cannot be used. The message names the row, counted from 0, and the column.",
    401: "The bearer token is absent or wrong.",
    404: "There is no such path or bundle.",
    408: "The request did not arrive in time.",
    413: "The body or the number of rows is over its limit.",
    415: "The body is compressed.",
    431: "The headers are over their limit.",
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


def describe_api(manifest: Manifest | None, settings: ServiceSettings) -> _Json:
    """Describe the service. A Bento is built without loading its bundle, and so without the features."""
    shape = manifest.schema.features if manifest else (), settings.max_rows
    posts = [
        (kind.paths, kind.summary, kind.media_type, kind.types(*shape)) for kind in WIRE_FORMATS.values()
    ]
    reasons = NativeFormat.explain_types(*shape)
    posts.insert(1, ((EXPLAIN_PATH,), "Give the main reasons against each row", "application/json", reasons))
    declared = [kind for *_, types in posts for kind in (types.request, types.answer)]
    schemas, components = msgspec.json.schema_components([*declared, ErrorAnswer], ref_template=_REFERENCE)

    paths: _Json = {}
    for number, (places, summary, media_type, types) in enumerate(posts):
        request, answer = schemas[2 * number : 2 * number + 2]
        body = {"required": True, "content": {media_type: {"schema": request, "example": types.example}}}
        responses = _responses({media_type: {"schema": answer}}, _ERRORS)
        operation = {"summary": summary, "tags": ["Scoring"], "requestBody": body, "responses": responses}
        paths |= {path: _item("post", path, operation) for path in places}
    for pages, summary, status in _GETS:
        for path in pages:
            responses = _responses(
                {"text/plain" if path == "/metrics" else "application/json": {}}, (404, status)
            )
            operation = {"summary": summary, "tags": ["Operation"], "responses": responses}
            paths[path] = _item("get", path, operation if status == 401 else operation | {"security": []})

    subject = f"Bundle {manifest.id}. A {manifest.schema.favorable} score is favourable. " if manifest else ""
    document: _Json = {
        "openapi": "3.1.0",
        "info": {
            "title": "evenscore",
            "version": manifest.id if manifest else "1",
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
