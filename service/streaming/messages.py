"""From request messages to a batch, and from its scores to a result or a dead letter for each message."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import astuple

from evenscore.core.data.names import find_name
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.events import RESULT_KEYS
from evenscore.core.kafka.avro import SchemaRegistry, is_avro
from evenscore.core.kafka.reader import Record
from evenscore.core.kafka.settings import Headers
from evenscore.core.policy.scorer import RowGroups, Scores

from ..deployment.loaded import Batch, LoadedBundle
from ..deployment.outputs.producer import Message
from ..protocols.binding import row_type
from ..protocols.native import answer
from ..protocols.wire_format import BatchReader, parse_json

_IdsAndGroups: TypeAlias = tuple[list[Any], dict[str, list[Any]]]

_PLURALS = {"id": "ids", **RESULT_KEYS}  # From a key of a result for one row, to that for several rows.
_KINDS = {"id": "string", "score": "double", "original_score": "double"}
_KINDS |= {"decision": "int", "decision_before": "int"}
_AVRO_TYPES: dict[str, list[Any]] = {
    **{key: [kind] for key, kind in _KINDS.items()},
    **{_PLURALS[key]: [{"type": "array", "items": kind}] for key, kind in _KINDS.items()},
    "flagged": ["boolean", {"type": "array", "items": "boolean"}],
}
RESULT_SCHEMA = {
    "type": "record",
    "name": "Result",
    "namespace": "evenscore",
    "doc": "The answer to one request: single values for one row, and lists for a request with rows.",
    "fields": [
        {"name": "bundle", "type": "string"},
        *({"name": name, "type": ["null", *kinds], "default": None} for name, kinds in _AVRO_TYPES.items()),
    ],
}
"""It is the same for every bundle, so a reload never changes it."""


class MessageFormat:
    """JSON, or with a registry, requests in Avro or JSON and results in Avro."""

    def __init__(self, registry: SchemaRegistry | None, results_topic: str) -> None:
        self._registry = registry
        self.encode: Callable[[Struct], bytes] = msgspec.json.Encoder().encode
        if registry:
            as_avro = registry.encoder(f"{results_topic}-value", RESULT_SCHEMA)
            self.encode = lambda result: as_avro(msgspec.structs.asdict(result))

    def decode(self, record: Record) -> Any:
        if not record.is_readable:
            raise InputError(
                "This message, or an earlier one in its batch, has a header whose name is not UTF-8."
            )
        value = record.value or b""
        if self._registry and is_avro(value, record.headers):
            return self._registry.decode(value, record.headers, record.topic)
        try:
            return parse_json(value)
        except InputError:
            if is_avro(value, record.headers):
                raise InputError("The message looks like Avro. Give --schema-registry to read it.") from None
            raise


class Request(Struct, gc=False):
    """One message. A bare row still holds its own id and groups, which are taken out a column at a time."""

    record: Record
    rows: Sequence[Any]
    is_bare_row: bool = True
    ids: Sequence[str] = ()
    groups: RowGroups | None = None


def origin(record: Record) -> str:
    """Name a message by its place. It stands in for an id that the message lacks."""
    return f"{record.topic}-{record.partition}-{record.offset}"


DeadLetterReason = Literal["unreadable", "invalid", "upstream", "too_large", "error"]

_EXPLANATION_BYTES, _SHORT_EXPLANATION_BYTES = 1000, 400
_NOTES = ("evenscore-error", "evenscore-origin", "evenscore-reason", "evenscore-omitted")


class DeadLetter(NamedTuple):
    record: Record
    reason: DeadLetterReason
    explanation: str

    def whole(self) -> Message:
        """Keep the message as it came. Notes from an earlier refusal give way to these."""
        own = [header for header in self.record.headers if header[0] not in _NOTES]
        headers = [*own, *self._notes(_EXPLANATION_BYTES)]
        return Message(self.record.value or b"", self.record.key, headers, about=self)

    def stub(self) -> Message:
        """Say only where the message is. This is always a small message, which a topic must take."""
        omitted = ("evenscore-omitted", b"%d" % len(self.record.value or b""))
        return Message(b"", None, [*self._notes(_SHORT_EXPLANATION_BYTES), omitted])

    def _notes(self, most_bytes: int) -> Headers:
        explanation = self.explanation.encode(errors="replace")[:most_bytes].decode(errors="ignore")
        notes = (explanation, origin(self.record), self.reason)
        return [(name, note.encode()) for name, note in zip(_NOTES, notes, strict=False)]


class BareRowType:
    """Reads the usual message, one row with the bundle's own names and categories, with no dict in between.

    It has a field for each feature, and for each of the ``other`` keys, which are ``UNSET`` if absent.
    """

    def __init__(self, features: Sequence[Feature], other: Sequence[str]) -> None:
        self.keys = list(dict.fromkeys([*(feature.name for feature in features), *other]))
        optional = [
            (f"other_{place}", Any, msgspec.field(name=key, default=UNSET))
            for place, key in enumerate(self.keys[len(features) :])
        ]
        row = msgspec.defstruct(
            "BareRow",
            [*optional, ("rows", None, None)],  # So that a list of rows is declined at once.
            bases=(row_type(tuple(features)),),
            forbid_unknown_fields=False,
            omit_defaults=True,
        )
        self.decode = msgspec.json.Decoder(row).decode

    @staticmethod
    def suits(features: Sequence[Feature], other: Sequence[str]) -> bool:
        names = [feature.name for feature in features]
        is_plain = all(msgspec.json.encode(key) == f'"{key}"'.encode() for key in [*names, *other])
        return is_plain and "id" not in names and "rows" not in [*names, *other]

    def columns(self, rows: Sequence[Struct]) -> dict[str, list[Any]]:
        cells = list(chain.from_iterable(map(astuple, rows)))
        return {key: cells[place :: len(self.keys) + 1] for place, key in enumerate(self.keys)}


class MessageBinder:
    """Reads requests for one bundle, and writes its results."""

    def __init__(self, loaded: LoadedBundle) -> None:
        manifest = loaded.manifest
        self._reader, self._names = BatchReader(manifest), manifest.schema.names
        self._attributes = self._reader.attributes
        self._has_feature_named_rows = find_name("rows", self._names) is not None
        features, other = manifest.schema.features, ["id", "group", *self._attributes]
        self._bare_row = BareRowType(features, other) if BareRowType.suits(features, other) else None
        keys, bundle = ["id", *loaded.results], ("bundle", str, manifest.id)
        self._plural_keys = [_PLURALS[key] for key in keys]
        self._row_result, self._rows_result = (
            msgspec.defstruct("Result", [*names, bundle], gc=False) for names in (keys, self._plural_keys)
        )

    def usual_request(self, record: Record) -> Request | None:
        """Read the usual kind of message quickly. Any other, good or bad, is left to ``request``."""
        try:
            return Request(record, (self._bare_row.decode(record.value or b""),)) if self._bare_row else None
        except (ValueError, RecursionError):
            return None

    def request(self, record: Record, message: Any) -> Request:
        if type(message) is not dict:
            raise InputError('The message is not an object. Send one row, or {"rows": [{feature: value}]}.')
        if "rows" not in message or (self._has_feature_named_rows and not isinstance(message["rows"], list)):
            return Request(record, (message,))
        rows, place = self._reader.counted(message["rows"], "rows"), origin(record)
        ids, groups = self._reader.ids_and_groups(message.get("ids"), message.get("groups"), len(rows))
        return Request(record, rows, False, ids or [f"{place}-{row}" for row in range(len(rows))], groups)

    def batch(self, requests: Sequence[Request]) -> Batch:
        rows = list(chain.from_iterable(map(attrgetter("rows"), requests)))
        if self._bare_row and all(issubclass(kind, Struct) for kind in set(map(type, rows))):
            columns = self._bare_row.columns(rows)
            bound = self._reader.binder.columns([columns[name] for name in self._names])
            ids, groups = self._own_ids_and_groups(requests, columns.__getitem__)
        else:
            rows = [msgspec.to_builtins(row) if isinstance(row, Struct) else row for row in rows]
            bound, (ids, groups) = self._reader.binder.records(rows), self._ids_and_groups(requests, rows)
        known = {name: column for name, column in groups.items() if column.count(None) < len(column)}
        return Batch(bound, *self._reader.ids_and_groups(ids, known or None, len(rows)))

    def results(self, requests: Sequence[Request], batch: Batch, scores: Scores) -> list[Struct]:
        by_key = {"ids": batch.ids, **answer(scores)}
        columns, start = [by_key[key] for key in self._plural_keys], 0
        results: list[Struct] = []
        for are_bare_rows, run in _runs(requests):
            if are_bare_rows:
                results += map(self._row_result, *[column[start : start + len(run)] for column in columns])
                start += len(run)
                continue
            for request in run:
                end = start + len(request.rows)
                results.append(self._rows_result(*[column[start:end] for column in columns]))
                start = end
        return results

    def _ids_and_groups(self, requests: Sequence[Request], rows: list[Any]) -> _IdsAndGroups:
        ids: list[Any] = []
        groups: dict[str, list[Any]] = {name: [] for name in self._attributes}
        for are_bare_rows, run in _runs(requests):
            if are_bare_rows:
                column = partial(_column, rows[len(ids) : len(ids) + len(run)])
                parts: list[Any] = [self._own_ids_and_groups(run, column)]
            else:
                parts = [(request.ids, request.groups or {}) for request in run]
            for own_ids, own_groups in parts:
                ids += own_ids
                for name, cells in groups.items():
                    cells += own_groups.get(name) or [None] * len(own_ids)
        return ids, groups

    def _own_ids_and_groups(
        self, bare_rows: Sequence[Request], column: Callable[[str], list[Any]]
    ) -> _IdsAndGroups:
        ids = [
            origin(request.record) if given is None or given is UNSET else given
            for request, given in zip(bare_rows, column("id"), strict=True)
        ]
        otherwise = column("group") if len(self._attributes) == 1 else [None] * len(ids)
        return ids, {
            name: [
                own if own is not UNSET else None if other is UNSET else other
                for own, other in zip(column(name), otherwise, strict=True)
            ]
            for name in self._attributes
        }


def _column(rows: Sequence[dict[str, Any]], key: str) -> list[Any]:
    return [row.get(key, UNSET) for row in rows]


def _runs(requests: Sequence[Request]) -> Iterator[tuple[bool, list[Request]]]:
    return ((kind, list(run)) for kind, run in groupby(requests, attrgetter("is_bare_row")))
