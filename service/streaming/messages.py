"""Scoring a micro-batch of request messages, whatever each holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import time
from typing import Any

import msgspec

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.names import find_name
from evenscore.core.errors import InputError
from evenscore.core.events.score_events import Scored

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


@dataclass(slots=True)
class _Request:
    """One message, in the form of a ``/v1/score`` body that has ids and an object of groups for each row."""

    position: int
    rows: list[Any]
    ids: list[Any]
    groups: list[Any]
    is_bare_row: bool


@dataclass
class ScoredMessages:
    """By position in the micro-batch, each message's result or the reason why it has none."""

    results: dict[int, bytes] = field(default_factory=dict)
    refusals: dict[int, str] = field(default_factory=dict)
    scored: list[Scored] = field(default_factory=list)


class MessageScorer:
    def __init__(self, bundle: Bundle) -> None:
        self._scorer, self._bundle_id = bundle.scorer, bundle.manifest.id
        self._decoder = RequestDecoder(bundle.manifest)
        self._attributes = [attribute.name for attribute in bundle.manifest.attributes] or ["group"]
        self._has_feature_named_rows = find_name("rows", bundle.manifest.schema.names) is not None

    def score(self, values: Sequence[bytes | None], origins: Sequence[str]) -> ScoredMessages:
        """Score messages together. ``origins`` name them, and stand in for ids that they lack."""
        outcomes, requests = ScoredMessages(), []
        for position, (value, origin) in enumerate(zip(values, origins, strict=True)):
            try:
                requests.append(self._read(position, value, origin))
            except InputError as error:
                outcomes.refusals[position] = str(error)
        self._score(requests, outcomes)
        return outcomes

    def _read(self, position: int, value: bytes | None, origin: str) -> _Request:
        message = parse_json(value or b"")
        if not isinstance(message, dict):
            raise InputError('The message is not an object. Send one row, or {"rows": [{feature: value}]}.')
        if "rows" not in message or (self._has_feature_named_rows and not isinstance(message["rows"], list)):
            own = {name: message[name] for name in self._attributes if name in message}
            if "group" in message and not own and len(self._attributes) == 1:
                own = {self._attributes[0]: message["group"]}
            row_id = message.get("id")
            return _Request(position, [message], [origin if row_id is None else row_id], [own], True)

        rows = self._decoder.counted(message["rows"], "rows")
        ids, groups = self._decoder.ids_and_groups(message.get("ids"), message.get("groups"), len(rows))
        by_row = [{name: column[row] for name, column in (groups or {}).items()} for row in range(len(rows))]
        return _Request(position, rows, ids or [f"{origin}-{row}" for row in range(len(rows))], by_row, False)

    def _score(self, requests: list[_Request], outcomes: ScoredMessages) -> None:
        """Score requests in one call. If that is refused, halve them until the bad ones stand alone."""
        if not requests:
            return
        fields = {
            name: [item for request in requests for item in getattr(request, name)]
            for name in ("rows", "ids", "groups")
        }
        try:
            batch = self._decoder.read(fields)
            scores = self._scorer.score(batch.rows, batch.groups)
        except InputError as error:
            if len(requests) == 1:
                outcomes.refusals[requests[0].position] = str(error)
            else:
                self._score(requests[: len(requests) // 2], outcomes)
                self._score(requests[len(requests) // 2 :], outcomes)
            return

        outcomes.scored.append(Scored(time(), batch.rows, scores, batch.ids, batch.groups))
        columns, start = {"ids": batch.ids, **answer(scores)}, 0
        singular = [(_SINGULAR[name], column) for name, column in columns.items()]
        for request in requests:
            if request.is_bare_row:
                result = {name: column[start] for name, column in singular}
            else:
                result = {name: column[start : start + len(request.rows)] for name, column in columns.items()}
            result["bundle"] = self._bundle_id
            outcomes.results[request.position] = msgspec.json.encode(result)
            start += len(request.rows)
