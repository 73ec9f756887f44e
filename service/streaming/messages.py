"""From request messages to a batch, and from its scores to a result for each message."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from evenscore.core.data.names import find_name
from evenscore.core.errors import InputError
from evenscore.core.kafka.avro import SchemaRegistry, is_avro
from evenscore.core.policy.scorer import Scores

from ..deployment.batch import Batch
from ..deployment.loaded import LoadedBundle
from ..protocols.avro import RESULT_SCHEMA
from ..protocols.json_body import parse_json
from ..protocols.native import RequestDecoder, answer

_SINGULAR = {
    "ids": "id",
    "scores": "score",
    "original_scores": "original_score",
    "decisions": "decision",
    "decisions_before": "decision_before",
    "flagged": "flagged",
}


class MessageFormat:
    """JSON, or with a registry, requests in Avro or JSON and results in Avro."""

    def __init__(self, registry: SchemaRegistry | None, results_topic: str) -> None:
        self._registry = registry
        self.encode: Callable[[Any], bytes] = msgspec.json.encode
        if registry:
            self.encode = registry.encoder(f"{results_topic}-value", RESULT_SCHEMA)

    def decode(self, record: Any) -> Any:
        value = record.value or b""
        if self._registry and is_avro(value, record.headers):
            return self._registry.decode(value, record.headers)
        try:
            return parse_json(value)
        except InputError:
            if is_avro(value, record.headers):
                raise InputError("The message looks like Avro. Give --schema-registry to read it.") from None
            raise


@dataclass(slots=True)
class Request:
    """One message, as a ``/v1/score`` body that has an id and an object of groups for each row."""

    record: Any
    rows: list[Any]
    ids: list[Any]
    groups: list[Any]
    is_bare_row: bool


def origin(record: Any) -> str:
    """Name a message by its place. It stands in for an id that the message lacks."""
    return f"{record.topic}-{record.partition}-{record.offset}"


class MessageBinder:
    """Reads requests for one bundle, and writes its results."""

    def __init__(self, loaded: LoadedBundle) -> None:
        manifest = loaded.manifest
        self._bundle_id, self._decoder = manifest.id, RequestDecoder(manifest)
        self._attributes = [attribute.name for attribute in manifest.attributes] or ["group"]
        self._has_feature_named_rows = find_name("rows", manifest.schema.names) is not None

    def request(self, record: Any, message: Any) -> Request:
        if not isinstance(message, dict):
            raise InputError('The message is not an object. Send one row, or {"rows": [{feature: value}]}.')
        if "rows" not in message or (self._has_feature_named_rows and not isinstance(message["rows"], list)):
            own = {name: message[name] for name in self._attributes if name in message}
            if "group" in message and not own and len(self._attributes) == 1:
                own = {self._attributes[0]: message["group"]}
            row_id = message.get("id")
            return Request(record, [message], [origin(record) if row_id is None else row_id], [own], True)

        rows = self._decoder.counted(message["rows"], "rows")
        ids, groups = self._decoder.ids_and_groups(message.get("ids"), message.get("groups"), len(rows))
        by_row = [{name: column[row] for name, column in (groups or {}).items()} for row in range(len(rows))]
        place = origin(record)
        return Request(record, rows, ids or [f"{place}-{row}" for row in range(len(rows))], by_row, False)

    def batch(self, requests: Sequence[Request]) -> Batch:
        rows = self._decoder.binder.records([row for request in requests for row in request.rows])
        ids = [text for request in requests for text in request.ids]
        groups = [entry for request in requests for entry in request.groups]
        return Batch(rows, *self._decoder.ids_and_groups(ids, groups if any(groups) else None, len(rows)))

    def results(self, requests: Sequence[Request], batch: Batch, scores: Scores) -> list[dict[str, Any]]:
        columns, start, results = {"ids": batch.ids, **answer(scores)}, 0, []
        singular = [(_SINGULAR[name], column) for name, column in columns.items()]
        for request in requests:
            if request.is_bare_row:
                result = {name: column[start] for name, column in singular}
            else:
                result = {name: column[start : start + len(request.rows)] for name, column in columns.items()}
            result["bundle"] = self._bundle_id
            results.append(result)
            start += len(request.rows)
        return results
