"""The OpenAPI description of every route, with one bundle's features."""

import re
from typing import Any

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Feature

from ..deployment.loaded import MAX_EXPLAINED_ROWS
from ..deployment.settings import ServiceSettings
from ..protocols.native import DEFAULT_REASONS
from ..protocols.reader import MAX_TEXT_LENGTH

MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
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

_TEXT, _NUMBER, _INTEGER, _BOOLEAN = ({"type": kind} for kind in ("string", "number", "integer", "boolean"))
_ERRORS = {
    400: "The request cannot be used. The message names the row, counted from 0, and the column.",
    401: "The bearer token is absent or wrong.",
    404: "There is no such path.",
    408: "The body did not arrive in time.",
    413: "The body or the number of rows is over its limit.",
    415: "The body is compressed.",
    502: "The upstream model failed, or has changed.",
    503: "The service is overloaded, or not ready.",
    504: "The upstream model did not answer in time.",
}


def describe_api(manifest: Manifest | None, settings: ServiceSettings) -> _Json:
    """Describe the service. A Bento is built without loading its bundle, and so without the features."""
    features = manifest.schema.features if manifest else ()
    example = {feature.name: feature.categories[0] if feature.categories else 1 for feature in features}
    subject = f"Bundle {manifest.id}. A {manifest.schema.favorable} score is favourable. " if manifest else ""
    specification: _Json = {
        "openapi": "3.0.3",
        "info": {
            "title": "evenscore",
            "version": manifest.id if manifest else "1",
            "description": f"{subject}Limits: {settings.max_body_mb} MB and {settings.max_rows:,} rows.",
        },
        "servers": [{"url": "."}],
        "paths": {
            path: {method: _with_parameters(path, operation)}
            for method, path, operation in _operations(example)
        },
        "components": {"schemas": _schemas(features, settings.max_rows)},
    }
    if settings.token:
        specification["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        specification["security"] = [{"token": []}]
    return specification


def _operations(row: _Json) -> list[tuple[str, str, _Json]]:
    tensors = [
        {
            "name": name,
            "shape": [1],
            "datatype": "BYTES" if isinstance(value, str) else "FP64",
            "data": [value],
        }
        for name, value in row.items()
    ]
    score = _post("Score rows", "ScoreRequest", "Scores", {"rows": [row]})
    explain = _post("Give the main reasons against each row", "ExplainRequest", "Reasons", {"rows": [row]})
    invoke = _post(
        "Score rows as an MLflow server", "Invocation", "Predictions", {"dataframe_records": [row]}
    )
    infer = _post("Score rows, under any model name", "InferenceRequest", "Inference", {"inputs": tensors})
    inference, health = {"tags": ["Open Inference Protocol"]}, {"tags": ["Operation"], "security": []}
    return [
        ("post", "/v1/score", score | {"tags": ["Scoring"]}),
        ("post", "/v1/explain", explain | {"tags": ["Scoring"]}),
        ("post", "/invocations", invoke | {"tags": ["Scoring"]}),
        *(("post", f"{path}/infer", infer | inference) for path in MODEL_PATHS),
        *(("get", path, _get("Describe the inputs and outputs", 401) | inference) for path in MODEL_PATHS),
        ("get", "/v2", _get("Describe the server", 401) | inference),
        *(("get", path, _get("Say that the process is alive") | health) for path in LIVE_PATHS),
        *(("get", path, _get("Say whether rows can be scored", 503) | health) for path in READY_PATHS),
        ("get", "/metrics", _get("Give Prometheus metrics", media_type="text/plain") | health),
        ("get", "/docs.json", _get("Give this description", 401) | {"tags": ["Operation"]}),
    ]


def _post(summary: str, request: str, response: str, example: _Json) -> _Json:
    body = {"application/json": {"schema": _named(request), "example": example}}
    success = {"description": "Done.", "content": {"application/json": {"schema": _named(response)}}}
    return {
        "summary": summary,
        "requestBody": {"required": True, "content": body},
        "responses": {"200": success, **_errors(*_ERRORS)},
    }


def _get(summary: str, *statuses: int, media_type: str = "application/json") -> _Json:
    success = {"description": "Done.", "content": {media_type: {}}}
    return {"summary": summary, "responses": {"200": success, **_errors(404, *statuses)}}


def _errors(*statuses: int) -> _Json:
    content = {"application/json": {"schema": _named("Error")}}
    return {str(status): {"description": _ERRORS[status], "content": content} for status in statuses}


def _with_parameters(path: str, operation: _Json) -> _Json:
    names = re.findall(r"{(\w+)}", path)
    parameters = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in names]
    return operation | {"parameters": parameters}


def _schemas(features: tuple[Feature, ...], max_rows: int) -> _Json:
    short_text = _TEXT | {"maxLength": MAX_TEXT_LENGTH}
    group = short_text | {"nullable": True}
    rows = _list(_named("Row"), minItems=1, maxItems=max_rows)
    recorded = {
        "ids": _list({"anyOf": [short_text, _NUMBER]}, description="One for each row, for the monitor."),
        "groups": _list(
            {"anyOf": [group, {"type": "object", "additionalProperties": group}]},
            description="Each row's protected group, or {attribute: group}. It never changes a score.",
        ),
    }
    decisions = _list(_INTEGER | {"enum": [0, 1]}, description="1 is favourable.")
    remarks = {"bundle": _TEXT, "shadow": _BOOLEAN, "warnings": _list(_TEXT)}
    scores = {
        "scores": _list(_NUMBER),
        "original_scores": _list(_NUMBER, description="From the model as it was trained."),
        "decisions": decisions,
        "decisions_before": decisions | {"description": "What the threshold alone decides."},
        "flagged": _list(_BOOLEAN, description="Likely individual bias."),
        **remarks,
    }
    reason = _object({"feature": _TEXT, "value": {}, "contribution": _NUMBER}, "feature", "contribution")
    tensor = {"name": _TEXT, "shape": _list(_INTEGER), "datatype": _TEXT, "data": _list({})}
    tensors = _list(_object(tensor, *tensor))
    split = _object(
        {"columns": _list(_TEXT), "data": _list(_list({}), minItems=1, maxItems=max_rows)}, "data"
    )
    unnamed = {"anyOf": [_list({}), {"type": "object"}]}
    return {
        "Row": _object(
            {feature.name: _feature(feature) for feature in features}, *(f.name for f in features)
        ),
        "ScoreRequest": _object({"rows": rows, **recorded}, "rows"),
        "Scores": _object(scores, "scores", "original_scores", "bundle"),
        "ExplainRequest": _object(
            {
                "rows": rows | {"maxItems": min(max_rows, MAX_EXPLAINED_ROWS)},
                "groups": recorded["groups"],
                "reasons": _INTEGER | {"minimum": 1, "default": DEFAULT_REASONS},
            },
            "rows",
        ),
        "Reasons": _object(scores | {"reasons": _list(_list(reason))}, "scores", "reasons"),
        "Invocation": _object(
            {
                "dataframe_records": rows,
                "dataframe_split": split,
                "instances": unnamed,
                "inputs": unnamed,
                "params": _object(recorded),
            }
        ),
        "Predictions": _object({"predictions": _list(_NUMBER), **remarks}, "predictions"),
        "InferenceRequest": _object(
            {"id": _TEXT, "inputs": tensors, "outputs": _list(_object({"name": _TEXT}, "name"))}, "inputs"
        ),
        "Inference": _object(
            {"model_name": _TEXT, "model_version": _TEXT, "id": _TEXT, "outputs": tensors},
            "model_name",
            "outputs",
        ),
        "Error": _object({"error": _TEXT}, "error"),
    }


def _feature(feature: Feature) -> _Json:
    if feature.categories is None:
        return _NUMBER | {"nullable": True}
    known = ", ".join(feature.categories)
    return _TEXT | {"nullable": True, "description": f"Known categories: {known}."}


def _named(schema: str) -> _Json:
    return {"$ref": f"#/components/schemas/{schema}"}


def _list(items: _Json, **details: Any) -> _Json:
    return {"type": "array", "items": items, **details}


def _object(properties: _Json, *required: str) -> _Json:
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})
