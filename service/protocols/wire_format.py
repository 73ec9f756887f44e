"""What a wire format must do, and what all share: JSON as clients send it, the row limit, ids and groups."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeAlias

import msgspec
from msgspec import Meta, Struct

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.names import find_name, fold_name
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError, listing
from evenscore.core.policy.scorer import RowGroups, Scores

from ..deployment.loaded import MAX_ROWS, Batch, LoadedBundle, TooLargeError
from .binding import MAX_TEXT_LENGTH, Binder, as_text

MAX_NESTING = 16

_CONTAINERS = frozenset({list, dict})
_TOO_DEEP = f"The JSON is nested more than {MAX_NESTING} levels deep. Send flat rows."
Decide: TypeAlias = Callable[[Batch], Scores]
"""Scores a batch, records its decisions, and gives the scores to answer with."""


class _ShortTexts(Struct, array_like=True):
    """In a struct, whose type msgspec studies only once."""

    cells: list[Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)] | None]


class BatchReader:
    """Makes a ``Batch`` of a request's rows, ids and groups."""

    def __init__(self, manifest: Manifest, *, max_rows: int = MAX_ROWS) -> None:
        self.binder = Binder(manifest.schema.features)
        self.attributes = [attribute.name for attribute in manifest.attributes] or ["group"]
        self._max_rows = max_rows

    def counted(self, rows: Any, name: str) -> list[Any]:
        """Check that a field is a list of rows, of a length that is allowed."""
        if not isinstance(rows, list) or not rows:
            raise InputError(f"{name!r} must be a list of at least one row.")
        if len(rows) > self._max_rows:
            raise TooLargeError(
                f"The request has {len(rows):,} rows, and the limit is {self._max_rows:,}. Split it."
            )
        return rows

    def batch(self, rows: Rows, ids: Any = None, groups: Any = None, warnings: Sequence[str] = ()) -> Batch:
        """Join rows with their ids and groups, as JSON gave them."""
        if rows.unseen:
            warnings = [*warnings, *self._unseen_warnings(rows)]
        return Batch(rows, *self.ids_and_groups(ids, groups, len(rows)), tuple(warnings))

    def ids_and_groups(self, ids: Any, groups: Any, count: int) -> tuple[list[str] | None, RowGroups | None]:
        """Read the ids and the groups of this many rows. Either may be None."""
        if ids is not None:
            ids = _texts(ids, "ids", count)
            if not all(ids):
                row = [bool(text) for text in ids].index(False)
                raise InputError(f"Row {row} has an empty id. Give every row an id, or none.")
        return ids, None if groups is None else self._groups(groups, count)

    def _groups(self, groups: Any, count: int) -> RowGroups:
        first = next((one for one in groups if one is not None), None) if isinstance(groups, list) else None
        if isinstance(first, dict):
            groups = self._by_attribute(groups)
        elif isinstance(groups, list):
            if len(self.attributes) > 1:
                raise InputError(
                    f"The bundle has the attributes {listing(self.attributes)}, "
                    "so send 'groups' as [{attribute: value}], with one object for each row."
                )
            groups = {self.attributes[0]: groups}
        if not isinstance(groups, dict):
            raise InputError("'groups' must be a list with one entry for each row.")
        return {self._attribute(key): _texts(values, "groups", count) for key, values in groups.items()}

    def _by_attribute(self, entries: list[Any]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        attributes: dict[str, str] = {}
        for row, entry in enumerate(entries):
            if not isinstance(entry, dict | None):
                raise InputError(f"Row {row} of 'groups' must be an object like the others, or null.")
            for key, value in (entry or {}).items():
                if key not in attributes:
                    attributes[key] = self._attribute(key)
                    columns.setdefault(attributes[key], [None] * len(entries))
                columns[attributes[key]][row] = value
        return columns

    def _attribute(self, key: str) -> str:
        if name := key if key in self.attributes else find_name(key, self.attributes):
            return name
        raise InputError(f"'groups' has a key that is none of the attributes {listing(self.attributes)}.")

    def _unseen_warnings(self, rows: Rows) -> list[str]:
        unseen = rows.values < 0
        return [
            f"Row {unseen[:, column].argmax()}, column {feature.name!r} is not a known category."
            for column, feature in enumerate(self.binder.features)
            if feature.categories is not None and unseen[:, column].any()
        ]


def _texts(cells: Any, name: str, count: int) -> list[str | None]:
    if not isinstance(cells, list) or len(cells) != count:
        raise InputError(f"{name!r} must be a list with one entry for each row: {count:,} in all.")
    with suppress(msgspec.ValidationError):
        return msgspec.convert((cells,), _ShortTexts).cells
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict) or len(str(cell)) > MAX_TEXT_LENGTH:
            raise InputError(
                f"Row {row} of {name!r} must be a number, or text of at most {MAX_TEXT_LENGTH} characters."
            )
    return [as_text(cell) for cell in cells]


def parse_json(body: bytes | bytearray) -> Any:
    """Parse a body, allowing a byte-order mark and the ``NaN`` that Python and pandas write."""
    try:
        document = _parse(body)
    except json.JSONDecodeError as error:
        raise InputError(f"The body is not JSON. {error}.") from None
    except UnicodeError:
        raise InputError("The body is not Unicode text. Send JSON in UTF-8.") from None
    except ValueError:
        raise InputError("The body has a number with too many digits.") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    if body.count(b"{") + body.count(b"[") > MAX_NESTING:
        _check_nesting(document)
    return document


def _parse(body: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError):
        document = json.loads(body)
        msgspec.json.encode(document)  # Refuses half a surrogate pair, which no event could carry.
        return document


def _check_nesting(document: Any) -> None:
    level = [[document]]
    for _ in range(MAX_NESTING + 1):
        members = (inner.values() if isinstance(inner, dict) else inner for inner in level)
        nested = (group for group in members if not _CONTAINERS.isdisjoint(map(type, group)))
        level = [member for group in nested for member in group if type(member) in _CONTAINERS]
        if not level:
            return
    raise InputError(_TOO_DEEP)


def read_fields(document: Any, *, one_of: Collection[str], example: str) -> dict[str, Any]:
    """Return an object's fields under folded names, provided that it has one of the fields that matter."""
    sent = document if isinstance(document, dict) else {}
    fields = {fold_name(key): value for key, value in sent.items()}
    if len(fields) < len(sent):
        raise InputError("Two fields of the request differ only in case or spaces. Send one of them.")
    if all(fields.get(name) is None for name in one_of):
        raise InputError(f"The request has no {' or '.join(map(repr, one_of))}. Send {example}.")
    return fields


class WireRequest(Struct, frozen=True):
    """A request as it came. ``headers`` have lower-case names, and ``name`` is the model's in the path."""

    body: bytes | bytearray
    headers: Mapping[str, str] = {}
    name: str = ""


@dataclass(frozen=True)
class WireTypes:
    """The types that a format decodes and encodes, and a request that works, for the OpenAPI document."""

    request: Any
    answer: Any
    example: Any


class BundleAnswer(Struct, kw_only=True, omit_defaults=True):
    """What an answer says beside its scores."""

    bundle: str
    shadow: bool = False
    warnings: tuple[str, ...] = ()


class WireFormat(ABC):
    """One protocol, for one bundle. Listed in ``WIRE_FORMATS``, it gets limits, metrics and reloads."""

    summary: ClassVar[str]
    paths: ClassVar[tuple[str, ...]]
    """Where it is posted to. ``{name}`` picks among several bundles."""
    media_type: ClassVar[str] = "application/json"
    decides: ClassVar[bool] = True
    """False for a format that records no decision, and whose work is always done in a thread."""

    def __init__(self, loaded: LoadedBundle) -> None:
        self.loaded = loaded
        self.reader = BatchReader(loaded.manifest, max_rows=loaded.settings.max_rows)
        types = self.types(loaded.manifest.schema.features, loaded.settings.max_rows)
        self._decoder = msgspec.json.Decoder(types.request)

    @abstractmethod
    def answer(self, request: WireRequest, decide: Decide) -> bytes:
        """Read a batch, have it decided, and encode the scores. Raise ``InputError`` before deciding."""

    @classmethod
    def types(cls, features: Sequence[Feature], max_rows: int) -> WireTypes:
        """Describe the format. One that is not JSON can leave this as it is."""
        return WireTypes(Any, Any, None)

    def typed(self, body: bytes | bytearray) -> Any:
        """Decode a request of exactly the declared type, or give None. ``parse_json`` forgives more."""
        with suppress(msgspec.DecodeError, UnicodeError):
            return self._decoder.decode(body)
        return None

    def remarks(self, batch: Batch) -> dict[str, Any]:
        """Give the fields of a ``BundleAnswer``."""
        loaded = self.loaded
        return {"bundle": loaded.manifest.id, "shadow": loaded.settings.shadow, "warnings": batch.warnings}
