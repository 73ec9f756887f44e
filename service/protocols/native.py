"""evenscore's own protocol: ``{"rows": [{feature: value}], "ids"?, "groups"?}``."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta
from msgspec.structs import astuple

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError, listing
from evenscore.core.policy.scorer import Scores

from ..deployment.batch import MAX_ROWS, Batch
from .json_body import parse_json, read_fields
from .reader import BatchReader

DEFAULT_REASONS = 4

_Scalar: TypeAlias = float | int | str | bool | None
_FIELDS = frozenset({"rows", "ids", "groups", "reasons"})


class RequestDecoder(BatchReader):
    def __init__(self, manifest: Manifest, *, max_rows: int = MAX_ROWS) -> None:
        super().__init__(manifest, max_rows=max_rows)
        self._exact = _exact_decoder(manifest.schema.features)

    def decode(self, body: bytes) -> Batch:
        """Read a request. One with just the bundle's own names and categories takes a faster path."""
        request = None
        if self._exact:
            with suppress(msgspec.DecodeError, UnicodeError):
                request = self._exact.decode(body)
        if request is None:
            return self.read(request_fields(body))
        cells: list[Any] = []
        for row in self.counted(request.rows, "rows"):
            cells += astuple(row)
        return self.batch(self.binder.flat(cells), request.ids, request.groups)

    def read(self, fields: dict[str, Any]) -> Batch:
        """Read a request that is parsed already."""
        rows = self.binder.records(self.counted(fields["rows"], "rows"))
        ignored = [name for name in fields if name not in _FIELDS]
        warnings = [f"These fields were ignored: {listing(ignored)}."] if ignored else []
        return self.batch(rows, fields.get("ids"), fields.get("groups"), warnings)


def request_fields(body: bytes) -> dict[str, Any]:
    return read_fields(parse_json(body), one_of=["rows"], example='{"rows": [{feature: value}]}')


def reason_count(fields: dict[str, Any]) -> int:
    """Read how many reasons a request to explain asks for."""
    try:
        count = msgspec.convert(fields.get("reasons"), Annotated[int, Meta(ge=1)] | None, strict=False)
    except msgspec.ValidationError:
        raise InputError("'reasons' must be a whole number, 1 or more.") from None
    return count or DEFAULT_REASONS


def answer(scores: Scores) -> dict[str, Any]:
    """List the results that the bundle gives. A decision is 1 when it is favourable."""
    fields = {"scores": scores.score.tolist(), "original_scores": scores.original_score.tolist()}
    if scores.decision is not None:
        fields["decisions"] = scores.decision.view("u1").tolist()
    if scores.decision_before is not None:
        fields["decisions_before"] = scores.decision_before.view("u1").tolist()
    if scores.flagged is not None:
        fields["flagged"] = scores.flagged.tolist()
    return fields


def _exact_decoder(features: Sequence[Feature]) -> msgspec.json.Decoder[Any] | None:
    """Make a decoder that builds no dictionaries. msgspec has none for names that JSON must escape."""
    if any(msgspec.json.encode(feature.name) != f'"{feature.name}"'.encode() for feature in features):
        return None
    names = {f"feature_{column}": feature.name for column, feature in enumerate(features)}
    cells = list(zip(names, map(_cell_type, features), strict=True))
    row: Any = msgspec.defstruct("Row", cells, rename=names, forbid_unknown_fields=True, gc=False)
    fields: list[Any] = [
        ("rows", list[row]),
        *((name, list[_Scalar] | None, None) for name in ("ids", "groups")),
    ]
    return msgspec.json.Decoder(msgspec.defstruct("Request", fields, forbid_unknown_fields=True))


def _cell_type(feature: Feature) -> Any:
    if feature.categories is None:
        return float | str | bool | None
    if feature.categories and feature.category_type == "text":
        # A literal decodes to the string that it was declared with, which is neither copied nor hashed.
        return Literal[feature.categories] | None
    return _Scalar
