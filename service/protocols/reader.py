"""What the protocols share in making a batch: the limits on rows, and the reading of ids and groups."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.names import find_name
from evenscore.core.data.schema import Rows
from evenscore.core.errors import InputError, listing
from evenscore.core.policy.scorer import RowGroups

from ..deployment.batch import MAX_ROWS, Batch, TooLargeError
from .binding import Binder, as_text

MAX_TEXT_LENGTH = 256
"""For an id or a group's value, so that an event stays within what a broker accepts."""


class _ShortTexts(Struct, array_like=True):
    """In a struct, whose type msgspec studies only once."""

    cells: list[Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)] | None]


class BatchReader:
    """What the protocols' decoders share."""

    def __init__(self, manifest: Manifest, *, max_rows: int = MAX_ROWS) -> None:
        self.binder = Binder(manifest.schema.features)
        self._attributes = [attribute.name for attribute in manifest.attributes] or ["group"]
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
        if isinstance(groups, list) and _holds_objects(groups):
            groups = self._by_attribute(groups)
        elif isinstance(groups, list):
            if len(self._attributes) > 1:
                raise InputError(
                    f"The bundle has the attributes {listing(self._attributes)}, "
                    "so send 'groups' as [{attribute: value}], with one object for each row."
                )
            groups = {self._attributes[0]: groups}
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
        if key in self._attributes:
            return key
        name = find_name(key, self._attributes)
        if name is None:
            raise InputError(
                f"'groups' has a key that is none of the attributes {listing(self._attributes)}."
            )
        return name

    def _unseen_warnings(self, rows: Rows) -> list[str]:
        unseen = rows.values < 0
        return [
            f"Row {unseen[:, column].argmax()}, column {feature.name!r} is not a known category."
            for column, feature in enumerate(self.binder.features)
            if feature.categories is not None and unseen[:, column].any()
        ]


def _holds_objects(entries: list[Any]) -> bool:
    for entry in entries:
        if entry is not None:
            return isinstance(entry, dict)
    return False


def _texts(cells: Any, name: str, count: int) -> list[str | None]:
    if not isinstance(cells, list) or len(cells) != count:
        raise InputError(f"{name!r} must be a list with one entry for each row: {count:,} in all.")
    try:
        return msgspec.convert((cells,), _ShortTexts).cells
    except msgspec.ValidationError:
        pass
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict) or len(str(cell)) > MAX_TEXT_LENGTH:
            raise InputError(
                f"Row {row} of {name!r} must be a number, or text of at most {MAX_TEXT_LENGTH} characters."
            )
    return [as_text(cell) for cell in cells]
