"""The words and numbers, such as ``unknown`` or ``-9``, that stand for a missing value in a user's data."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import polars as pl

from evenscore.core.data.names import find_name, fold_value
from evenscore.core.data.tables.notation import Notation
from evenscore.core.errors import EvenscoreWarning, InputError, listing

_Codes: TypeAlias = str | float | Sequence[str | float]
MissingCodes: TypeAlias = _Codes | Mapping[str, _Codes]
"""Codes for every column, among which ``COLUMN=CODE`` is for one. Or a mapping from columns to codes."""


def codes_by_column(missing: MissingCodes, headers: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Give each column that has codes its own."""
    found: dict[str, list[str]] = {header: [] for header in headers}
    if isinstance(missing, Mapping):
        for name, codes in missing.items():
            if (header := find_name(name, headers)) is None:
                raise InputError(f"--missing names {name!r}, and the columns are {listing(headers)}.")
            found[header] += _texts(codes)
    else:
        for code in _texts(missing):
            name, _, own = code.partition("=")
            if own and (header := find_name(name, headers)):
                found[header].append(own)
                continue
            if own and name[:1].isalpha():
                message = f"There is no column {name!r}, so --missing {code!r} is taken as one word."
                warnings.warn(message, EvenscoreWarning, stacklevel=2)
            for every in found.values():
                every.append(code)
    return {header: tuple(codes) for header, codes in found.items() if codes}


def blank(column: pl.Series, codes: Sequence[str], notation: Notation | None = None) -> pl.Series:
    """Empty the cells that hold one of the codes, whatever the column's type and however a code is spelt."""
    if not codes or column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Null):
        return column
    words = pl.Series(codes, dtype=pl.String)
    if column.dtype.is_numeric():
        precision = column.dtype if column.dtype.is_float() else pl.Float64
        coded = column.cast(precision).is_in(_numbers(words, notation).drop_nulls().cast(precision).implode())
    else:
        texts = column.cast(pl.String)
        distinct = texts.drop_nulls().unique()
        folded = set(map(fold_value, codes))
        alike = pl.Series([fold_value(text) in folded for text in distinct], dtype=pl.Boolean)
        equal = _numbers(distinct, notation).is_in(_numbers(words, notation).drop_nulls().implode())
        coded = texts.is_in(distinct.filter(alike | equal.fill_null(False)).implode())
    return pl.select(pl.when(~coded).then(column)).to_series().alias(column.name)


def _texts(codes: _Codes) -> list[str]:
    several = codes if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
    return [str(code) for code in several]


def _numbers(texts: pl.Series, notation: Notation | None) -> pl.Series:
    """Read what is written with digits, in the file's notation or else with a decimal point."""
    numbers = (notation or Notation()).parse(texts).fill_null(Notation().parse(texts))
    return numbers.set(~texts.str.contains(r"\d"), None)
