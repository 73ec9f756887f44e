"""The OpenAPI document, derived from the types that the wire formats decode and encode."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from ..deployment.loaded import LoadedBundle
from ..protocols import WIRE_FORMATS
from ..protocols.open_inference import MODEL_PATHS
from .admission import ErrorAnswer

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


def describe_api(loaded: LoadedBundle) -> _Json:
    manifest, settings = loaded.manifest, loaded.settings
    shape = manifest.schema.features, settings.max_rows
    posts = [
        (kind.paths, kind.summary, kind.media_type, kind.types(*shape)) for kind in WIRE_FORMATS.values()
    ]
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
