"""evenscore's own protocol: ``{"rows": [{feature: value}], "ids"?, "groups"?}``."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
import orjson
from msgspec import Meta, Struct
from numpy.typing import NDArray

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.explain.reasons import DEFAULT_REASONS, Reason
from evenscore.core.policy.scorer import Scores

from ..deployment.batch import MAX_ROWS, Batch
from ..deployment.loaded import MAX_EXPLAINED_ROWS, LoadedBundle
from .json_body import parse_json, read_fields
from .reader import BatchReader
from .row_scanner import RowScanner
from .row_types import Ids, SentGroups, bind_typed, example_row, row_type, rows_type
from .wire_format import BundleAnswer, WireFormat, WireRequest, WireTypes

_FIELDS = frozenset({"rows", "ids", "groups", "reasons"})
_ROWS_KEY = b'"rows"'
_SCANNED = secrets.randbits(62)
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


class _Remainder(Struct, forbid_unknown_fields=True):
    """A request in which ``_SCANNED`` stands for the rows, which proves that they were the request's own."""

    rows: int
    ids: Ids | None = None
    groups: SentGroups | None = None


_decode_remainder = msgspec.json.Decoder(_Remainder).decode


class RequestDecoder(BatchReader):
    def __init__(self, manifest: Manifest, *, max_rows: int = MAX_ROWS) -> None:
        super().__init__(manifest, max_rows=max_rows)
        features = manifest.schema.features
        self._typed = msgspec.json.Decoder(_request_type("ScoreRequest", features, max_rows))
        self._scanner = RowScanner(features, max_rows) if RowScanner.suits(features) else None

    def decode(self, body: bytes) -> Batch:
        """Read a request. One with just the bundle's own names and categories takes a faster path."""
        if batch := self._scan(body):
            return batch
        request = None
        with suppress(msgspec.DecodeError, UnicodeError):
            request = self._typed.decode(body)
        if request is None:
            return self.read(request_fields(body))
        return self.batch(bind_typed(self.binder, request.rows), request.ids, request.groups)

    def warm(self) -> None:
        """Load the scanner's machine code, so that no request waits for it."""
        self._scan(b'{"rows": []}')

    def read(self, fields: dict[str, Any]) -> Batch:
        """Read a request that is parsed already."""
        rows = self.binder.records(self.counted(fields["rows"], "rows"))
        ignored = [name for name in fields if name not in _FIELDS]
        warnings = [f"These fields were ignored: {listing(ignored)}."] if ignored else []
        return self.batch(rows, fields.get("ids"), fields.get("groups"), warnings)

    def _scan(self, body: bytes) -> Batch | None:
        start = body.find(_ROWS_KEY) + len(_ROWS_KEY)
        if not (self._scanner and start > len(_ROWS_KEY) and (scanned := self._scanner.scan(body, start))):
            return None
        values, end = scanned
        try:
            rest = _decode_remainder(b"%s:%d %s" % (body[:start], _SCANNED, body[end:]))
        except (msgspec.DecodeError, UnicodeError):
            return None
        return self.batch(self.binder.rows(values), rest.ids, rest.groups) if rest.rows == _SCANNED else None


class NativeFormat(WireFormat):
    summary = "Score rows"
    paths = ("/v1/score",)

    def __init__(self, loaded: LoadedBundle) -> None:
        super().__init__(loaded)
        self.decoder = RequestDecoder(loaded.manifest, max_rows=loaded.settings.max_rows)
        self.decoder.warm()

    def read(self, request: WireRequest) -> tuple[Batch, Callable[[Scores], bytes]]:
        batch = self.decoder.decode(request.body)
        return batch, lambda scores: msgspec.json.encode(
            ScoreAnswer(**answer(scores, _as_json), **self.remarks(batch))
        )

    def read_explain(self, body: bytes) -> Callable[[], bytes]:
        """Read a request for reasons, and give what answers it. Nothing is decided or recorded."""
        fields = request_fields(body)
        batch, count = self.decoder.read(fields), _reason_count(fields)

        def explain() -> bytes:
            scores, reasons = self.loaded.explain(batch, count)
            remarks = self.remarks(batch)
            remarks["warnings"] = (*batch.warnings, *reasons.warnings())
            return msgspec.json.encode(ExplainAnswer(**answer(scores), reasons=reasons.by_row(), **remarks))

        return explain

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        request = _request_type("ScoreRequest", features, max_rows)
        return WireTypes(request, ScoreAnswer, {"rows": [example_row(features)]})

    @classmethod
    def explain_types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        count = ("reasons", _ReasonCount, DEFAULT_REASONS)
        request = _request_type("ExplainRequest", features, min(max_rows, MAX_EXPLAINED_ROWS), count)
        return WireTypes(request, ExplainAnswer, {"rows": [example_row(features)]})


def request_fields(body: bytes) -> dict[str, Any]:
    return read_fields(parse_json(body), one_of=["rows"], example='{"rows": [{feature: value}]}')


def answer(scores: Scores, listed: Callable[[NDArray[Any]], Any] = np.ndarray.tolist) -> dict[str, Any]:
    """List the results that the bundle gives. A decision is 1 when it is favourable."""
    fields = {
        "scores": listed(np.asarray(scores.score, float)),
        "original_scores": listed(np.asarray(scores.original_score, float)),
    }
    if scores.decision is not None:
        fields["decisions"] = listed(scores.decision.view("u1"))
    if scores.decision_before is not None:
        fields["decisions_before"] = listed(scores.decision_before.view("u1"))
    if scores.flagged is not None:
        fields["flagged"] = listed(scores.flagged)
    return fields


def _as_json(cells: NDArray[Any]) -> msgspec.Raw:
    """Write an array with no Python object for any cell, which msgspec cannot do."""
    return msgspec.Raw(orjson.dumps(np.ascontiguousarray(cells), option=orjson.OPT_SERIALIZE_NUMPY))


def _reason_count(fields: dict[str, Any]) -> int:
    try:
        count = msgspec.convert(fields.get("reasons"), _ReasonCount | None, strict=False)
    except msgspec.ValidationError:
        raise InputError("'reasons' must be a whole number, 1 or more.") from None
    return count or DEFAULT_REASONS


def _request_type(name: str, features: Sequence[Feature], max_rows: int, *more: Any) -> Any:
    rows = rows_type(row_type(tuple(features)), max_rows)
    fields: list[Any] = [
        ("rows", rows),
        ("ids", Ids | None, None),
        ("groups", SentGroups | None, None),
        *more,
    ]
    return msgspec.defstruct(name, fields, forbid_unknown_fields=True)
