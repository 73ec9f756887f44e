"""evenscore's own protocol: ``{"rows": [{feature: value}], "ids"?, "groups"?}``."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta

from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.events import RESULT_KEYS
from evenscore.core.explain.reasons import DEFAULT_REASONS, Reason
from evenscore.core.policy.scorer import Scores

from ..deployment.loaded import Batch, LoadedBundle, TooLargeError, reason_finder
from .binding import Ids, SentGroups, example_row, row_type, rows_type
from .wire_format import BundleAnswer, Decide, WireFormat, WireRequest, WireTypes, parse_json, read_fields

MAX_EXPLAINED_ROWS = 100

_FIELDS = frozenset({"rows", "ids", "groups", "reasons"})
_Decisions: TypeAlias = Sequence[Annotated[int, Meta(ge=0, le=1)]]
_ReasonCount: TypeAlias = Annotated[int, Meta(ge=1)]


class ScoreAnswer(BundleAnswer, omit_defaults=True):
    """One entry for each row, in order."""

    scores: list[float]
    original_scores: Annotated[list[float], Meta(description="From the model as it was trained.")]
    decisions: Annotated[_Decisions, Meta(description="1 is favourable. Needs a threshold.")] = ()
    decisions_before: Annotated[_Decisions, Meta(description="What the threshold alone decides.")] = ()
    flagged: Annotated[Sequence[bool], Meta(description="Likely individual bias. Needs a detector.")] = ()


class ExplainAnswer(ScoreAnswer, kw_only=True):
    """The scores, and for each row the reasons against it, strongest first."""

    reasons: list[list[Reason]]


class ScoreFormat(WireFormat):
    summary = "Score rows"
    paths = ("/v1/score",)

    def answer(self, request: WireRequest, decide: Decide) -> bytes:
        if (typed := self.typed(request.body)) is None:
            batch = self._batch(_fields(request))
        else:
            batch = self.reader.batch(self.reader.binder.typed(typed.rows), typed.ids, typed.groups)
        return msgspec.json.encode(ScoreAnswer(**answer(decide(batch)), **self.remarks(batch)))

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        request = _request_type("ScoreRequest", features, max_rows)
        return WireTypes(request, ScoreAnswer, {"rows": [example_row(features)]})

    def _batch(self, fields: dict[str, Any]) -> Batch:
        rows = self.reader.binder.records(self.reader.counted(fields["rows"], "rows"))
        ignored = [name for name in fields if name not in _FIELDS]
        warnings = [f"These fields were ignored: {listing(ignored)}."] if ignored else []
        return self.reader.batch(rows, fields.get("ids"), fields.get("groups"), warnings)


class ExplainFormat(ScoreFormat):
    summary = "Give the main reasons against each row"
    paths = ("/v1/explain",)
    decides = False

    def __init__(self, loaded: LoadedBundle) -> None:
        super().__init__(loaded)
        self._finder = reason_finder(loaded)

    def answer(self, request: WireRequest, decide: Decide) -> bytes:
        fields = _fields(request)
        batch = self._batch(fields)
        if len(batch.rows) > MAX_EXPLAINED_ROWS:
            raise TooLargeError(f"At most {MAX_EXPLAINED_ROWS} rows are explained in one request. Split it.")
        try:
            count = msgspec.convert(fields.get("reasons"), _ReasonCount | None, strict=False)
        except msgspec.ValidationError:
            raise InputError("'reasons' must be a whole number, 1 or more.") from None
        scores = self.loaded.served(self.loaded.score(batch))
        reasons = self._finder.find(batch.rows, count or DEFAULT_REASONS)
        remarks: dict[str, Any] = self.remarks(batch) | {"warnings": (*batch.warnings, *reasons.warnings())}
        return msgspec.json.encode(ExplainAnswer(**answer(scores), reasons=reasons.by_row(), **remarks))

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        count = ("reasons", _ReasonCount, DEFAULT_REASONS)
        request = _request_type("ExplainRequest", features, min(max_rows, MAX_EXPLAINED_ROWS), count)
        return WireTypes(request, ExplainAnswer, {"rows": [example_row(features)]})


def answer(scores: Scores) -> dict[str, Any]:
    """List the results that the bundle gives. A decision is 1 when it is favourable."""
    return {
        RESULT_KEYS[name]: (column.view("u1") if name.startswith("decision") else column).tolist()
        for name, column in vars(scores).items()
        if column is not None
    }


def _fields(request: WireRequest) -> dict[str, Any]:
    return read_fields(parse_json(request.body), one_of=["rows"], example='{"rows": [{feature: value}]}')


def _request_type(name: str, features: Sequence[Feature], max_rows: int, *more: Any) -> Any:
    rows = rows_type(row_type(tuple(features)), max_rows)
    fields: list[Any] = [("rows", rows), ("ids", Ids | None, None), ("groups", SentGroups | None, None)]
    return msgspec.defstruct(name, [*fields, *more], forbid_unknown_fields=True)
