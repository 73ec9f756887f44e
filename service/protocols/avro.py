"""The Avro schema of the stream's results."""

from typing import Any

_FIELDS = [
    ("id", "ids", "string"),
    ("score", "scores", "double"),
    ("original_score", "original_scores", "double"),
    ("decision", "decisions", "int"),
    ("decision_before", "decisions_before", "int"),
]


def _optional(name: str, kind: Any) -> dict[str, Any]:
    return {"name": name, "type": ["null", kind], "default": None}


def _list_of(kind: str) -> dict[str, str]:
    return {"type": "array", "items": kind}


RESULT_SCHEMA = {
    "type": "record",
    "name": "Result",
    "namespace": "evenscore",
    "doc": "The answer to one request: single values for one row, and lists for a request with rows.",
    "fields": [
        {"name": "bundle", "type": "string"},
        *(_optional(name, kind) for name, _, kind in _FIELDS),
        *(_optional(name, _list_of(kind)) for _, name, kind in _FIELDS),
        {"name": "flagged", "type": ["null", "boolean", _list_of("boolean")], "default": None},
    ],
}
"""It has the fields of the JSON results, and is the same for every bundle, so a reload never changes it."""
