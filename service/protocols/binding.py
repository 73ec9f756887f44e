"""Binding the rows of a request to a model's features by name, and the msgspec types of such rows.

Errors name the row and the column but never the value, so that they are safe to log.
"""

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple

from evenscore.core.data.names import MISSING_WORDS, TRUTH_WORDS, find_name, fold_name, fold_value
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.errors import InputError, listing

MAX_TEXT_LENGTH = 256
"""For an id or a group's value, so that an event stays within what a broker accepts."""

Scalar: TypeAlias = float | int | str | bool | None

_Text: TypeAlias = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
_Group: TypeAlias = _Text | int | float | bool | None

Ids: TypeAlias = Annotated[
    list[_Text | int | float], Meta(description="One for each row, by which the monitor and the log know it.")
]
SentGroups: TypeAlias = Annotated[
    list[_Group | dict[str, _Group]],
    Meta(description="Each row's protected group, or {attribute: group}. It never changes a score."),
]


class Binder:
    """Turns JSON values into ``Rows``, whether they come as objects, as lists or as columns."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = tuple(features)
        self._folded_names = [fold_name(feature.name) for feature in features]
        self._code_lookups = [_code_lookup(feature) for feature in features]
        self._missing_numbers = [
            (column, numbers)
            for column, feature in enumerate(features)
            if feature.categories is None and (numbers := _missing_numbers(feature))
        ]
        self._limited = [
            column for column, feature in enumerate(features) if feature.takes.whole or feature.takes.required
        ]

    def records(self, records: Sequence[Any]) -> Rows:
        """Bind rows that are objects. Each may spell and order its keys in its own way."""
        layouts: dict[tuple[str, ...], list[str]] = {}
        cells: list[Any] = []
        for row, record in enumerate(records):
            if not isinstance(record, dict):
                raise InputError(f"Row {row} is not an object. Send each row as {{feature: value}}.")
            keys = tuple(record)
            if keys not in layouts:
                layouts[keys] = [keys[place] for place in self.positions(keys, where=f"Row {row}")]
            cells += map(record.__getitem__, layouts[keys])
        return self.flat(cells)

    def typed(self, rows: Sequence[Any]) -> Rows:
        """Bind rows that were decoded as a ``row_type``."""
        if isinstance(rows[0], dict):
            return self.records(rows)
        cells: list[Any] = []
        for row in rows:
            cells += astuple(row)
        return self.flat(cells)

    def flat(self, cells: Sequence[Any]) -> Rows:
        """Bind one row's values after another's, in the order of the features."""
        width = len(self.features)
        return self.columns([cells[column::width] for column in range(width)])

    def table(self, names: Sequence[str] | None, rows: Sequence[Any]) -> Rows:
        """Bind rows that are lists. Without names, they hold exactly the features, in order."""
        width = len(self.features if names is None else names)
        for row, cells in enumerate(rows):
            if not isinstance(cells, list) or len(cells) != width:
                expected = names or [feature.name for feature in self.features]
                raise InputError(f"Row {row} must be a list of {width} values, for {listing(expected)}.")
        columns = list(zip(*rows, strict=True))
        return self.columns(columns if names is None else [columns[place] for place in self.positions(names)])

    def positions(self, names: Sequence[str], *, where: str = "The request") -> list[int]:
        """Find each feature among the names. Case and stray spaces do not matter, nor do other names."""
        alike: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            alike.setdefault(fold_name(name), []).append(place)
        positions, absent = [], []
        for feature, folded in zip(self.features, self._folded_names, strict=True):
            places = alike.get(folded, [])
            if len(places) > 1:
                try:
                    chosen = find_name(feature.name, [names[place] for place in places])
                except InputError as error:
                    raise InputError(f"{where}: {error}") from None
                places = [place for place in places if names[place] == chosen]
            if places and places[0] not in positions:
                positions.append(places[0])
            else:
                absent.append(feature.name)
        if absent:
            raise InputError(f"{where} has no column {listing(absent)}. Send null for a missing value.")
        return positions

    def columns(self, columns: Sequence[Sequence[Any]]) -> Rows:
        """Encode one column for each feature, in order. There must be at least one row."""
        pack = struct.Struct(f"{len(columns[0])}d").pack
        unseen: dict[str, int] = {}
        packed = []
        for feature, code_of, cells in zip(self.features, self._code_lookups, columns, strict=True):
            try:  # Plain numbers and known categories need no Python for each cell.
                packed.append(pack(*(cells if code_of is None else map(code_of, cells))))
            except (struct.error, KeyError, TypeError):
                packed.append(pack(*_encode_cells(feature, cells, unseen)))
        values = np.frombuffer(b"".join(packed)).reshape(len(packed), -1).T.copy()
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise _bad_cell(row, self.features[column], "is infinite. Send a finite number, or null")
        for column, numbers in self._missing_numbers:
            own = values[:, column]
            for number in numbers:
                own[own == number] = math.nan
        for column in self._limited:
            if fault := self.features[column].fault(values[:, column]):
                raise _bad_cell(fault[0], self.features[column], fault[1])
        return Rows(values, tuple(unseen))


def as_text(cell: Any) -> str | None:
    """Spell a JSON scalar as a table would: 7.0 is ``7``. Null and NaN are None."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | dict):
        raise TypeError("not a scalar")
    if cell is None or cell != cell:
        return None
    return str(cell).lower().removesuffix(".0")


def _code_lookup(feature: Feature) -> Callable[[Any], float] | None:
    if feature.categories is None:
        return None
    codes: dict[str | float | None, float] = {
        text: float(code) for code, text in enumerate(feature.categories)
    }
    if feature.category_type == "number":
        for code, text in enumerate(feature.categories):
            codes[int(text) if text.removeprefix("-").isdecimal() else float(text)] = float(code)
    if feature.category_type == "boolean":
        codes |= {text == "true": float(code) for code, text in enumerate(feature.categories)}
    blanked = {key: math.nan for key in codes if feature.missing and _is_missing_code(feature, str(key))}
    return (codes | blanked | {None: math.nan}).__getitem__


def _missing_numbers(feature: Feature) -> list[float]:
    return [number for code in feature.missing or () if (number := _as_number(code)) is not None]


def _as_number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def _is_missing_code(feature: Feature, text: str) -> bool:
    words = map(fold_value, feature.missing or ())
    return fold_value(text) in words or _as_number(text) in _missing_numbers(feature)


def _encode_cells(feature: Feature, cells: Iterable[Any], unseen: dict[str, int]) -> Iterable[float]:
    for row, cell in enumerate(cells):
        try:
            if feature.missing and _is_missing_code(feature, str(cell)):
                yield math.nan
            elif feature.categories is None:
                yield _number(cell)
            else:
                yield math.nan if (text := as_text(cell)) is None else feature.encode(text, unseen)
        except (TypeError, ValueError, OverflowError):
            kind = "a number, such as 1234.5" if feature.categories is None else "a single category"
            raise _bad_cell(row, feature, f"must be {kind}, or null") from None


def _number(cell: Any) -> float:
    if cell is None:
        return math.nan
    with suppress(ValueError):
        return float(cell)
    word = fold_value(cell)
    if word in MISSING_WORDS:
        return math.nan
    return float(TRUTH_WORDS.get(word, word))


def _bad_cell(row: int, feature: Feature, fault: str) -> InputError:
    return InputError(f"Row {row}, column {feature.name!r} {fault}.")


@lru_cache(maxsize=8)  # The formats share one type, and so one name in the document.
def row_type(features: tuple[Feature, ...]) -> Any:
    """Make the type of a row that has exactly the bundle's own names and categories."""
    if not all(msgspec.json.encode(feature.name) == f'"{feature.name}"'.encode() for feature in features):
        return dict[str, Scalar]  # No struct can have a name that JSON must escape.
    names = {f"feature_{column}": feature.name for column, feature in enumerate(features)}
    cells = list(zip(names, map(_cell_type, features), strict=True))
    return msgspec.defstruct("Row", cells, rename=names, forbid_unknown_fields=True, gc=False)


def rows_type(row: Any, max_rows: int) -> Any:
    return Annotated[list[row], Meta(min_length=1, max_length=max_rows)]


def example_row(features: Sequence[Feature]) -> dict[str, Any]:
    return {feature.name: feature.categories[0] if feature.categories else 1 for feature in features}


def _cell_type(feature: Feature) -> Any:
    if feature.categories is None:
        return float | str | bool | None
    known = Meta(description=f"Known categories: {', '.join(feature.categories)}.")
    if feature.categories and feature.category_type == "text":
        # A literal decodes to the string that it was declared with, which is neither copied nor hashed.
        return Annotated[Literal[feature.categories] | None, known]
    return Annotated[Scalar, known]
