"""One column's cells: how numbers are written, what stands for a missing value, and categories' codes."""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import product

import numpy as np
import polars as pl

from evenscore.core.arrays import Vector
from evenscore.core.data.names import (
    MISSING_WORDS,
    PANDAS_MISSING,
    TRUTH_WORDS,
    find_name,
    fold_value,
    several,
)
from evenscore.core.data.schema import Feature, Percent
from evenscore.core.errors import InputError, listing, warn

_WORDS = dict.fromkeys(MISSING_WORDS | {"none", "?", "."}, float("nan")) | TRUTH_WORDS
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DIGITS = r"[+-]?\d[\d.,\s'’]*"
_SIGNS = r"\s?[%\p{Sc}]\s?"

CODE = r"^(0\d+|\d{16,})$"
"""Digits that a number would not keep: leading zeros, or more of them than a float holds."""

AMOUNT = rf"^[(\-−]?\p{{Sc}}?\s?{_DIGITS}[%\p{{Sc}}]?\)?$"
"""A number with the signs of money or percent."""

QUANTITY = rf"^{_DIGITS}\s\p{{L}}+\.?$"
"""A number with a unit."""


_MANY_ROWS = 2_000
_CODE_DIGITS = re.compile(r"-?(9{2,}[0-9]|99|7{3,}|8{3,}|1{4,})|-(77|88)")
_FEWEST_VALUES, _VARIED_VALUES = 5, 20
_PARTS_OF_YEARS = (
    r"(?P<kind>[QH]) (?P<part>[1-4]) (?P<year>\d\d|\d{4})",
    r"(?P<part>[1-4]) (?P<kind>[QH]) (?P<year>\d\d|\d{4})",
    r"(?P<year>\d\d|\d{4}) (?P<kind>[QH]) (?P<part>[1-4])",
)
_DATE_EXTRAS = re.compile(
    r"(?i)(?<=\d)(st|nd|rd|th)\b|(?<=\bsep)t\b|^(mon|tue|wed|thu|fri|sat|sun)([a-z]*day|r?s?)\b"
)
# Of dates whose parts have one space between them, whatever divided them in the file.
_DATE_FORMS = (
    *("%Y %m %d", "%Y%m%d", "%Y %b %d", "%Y %m", "%Y%m", "%Y %b", "%m %Y", "%b %Y", "%B %Y", "%b %y"),
    *(
        f"{day} {year}"
        for day in ("%m %d", "%d %m", "%d %b", "%d %B", "%b %d", "%B %d")
        for year in ("%Y", "%y")
    ),
)
_MOST_BANDS = 20  # "36 months" is a category among this many values, and a number with its unit among more.


@dataclass(frozen=True)
class Notation:
    """A decimal mark, None when nothing settles it, and whether marks may also separate thousands."""

    decimal: str | None = "."
    thousands: bool = False

    @classmethod
    def shown_by(cls, cells: pl.Series, *, otherwise: "Notation") -> "Notation":
        """Take the notation from cells that can be read in only one way, such as ``0,5`` or ``1,234.5``."""
        cells = cells.str.strip_chars().str.replace(_SIGNS, "")
        telling = cells.filter(~cells.str.contains(_AMBIGUOUS))
        marks = [mark for mark in ".," if telling.str.contains(_pattern(mark, fraction="")).any()]
        if len(marks) == 1:
            return cls(marks[0], thousands=True)
        return cls() if marks else otherwise

    def parse(self, cells: pl.Series, percent: Percent | None = None) -> pl.Series:
        """Read text as numbers: NaN for a missing value, and null for what is not a number.

        Money in one currency is read, with ``(5)`` for −5. A percentage is read only given ``percent``.
        """
        if self.decimal == ".":
            numbers = cells.fill_null("nan").cast(pl.Float64, strict=False)
            if numbers.has_nulls():
                numbers = cells.str.strip_chars().fill_null("nan").cast(pl.Float64, strict=False)
            if not numbers.has_nulls():
                return numbers
        text = cells.fill_null("").str.normalize("NFKC").str.strip_chars().str.replace("−", "-")
        words = text.str.to_lowercase().replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
        numbers = self._plain(text).cast(pl.Float64, strict=False).fill_null(words)
        if not numbers.has_nulls() or not (amounts := text.str.contains(AMOUNT) & numbers.is_null()).any():
            return numbers
        signs = set(text.filter(amounts).str.extract(r"([%\p{Sc}])").drop_nulls().unique())
        if len(signs) > 1 or (signs == {"%"} and percent is None):
            return numbers
        bare = self._plain(text.str.replace(_SIGNS, "").str.replace(r"^\((.*)\)$", "-$1"))
        if percent == "fraction":  # Dividing by 100 would miss the float that 0.149 is read as.
            bare = (bare + "e-2").zip_with(text.str.contains("%", literal=True), bare)
        return bare.cast(pl.Float64, strict=False).zip_with(amounts, numbers)

    def _plain(self, text: pl.Series) -> pl.Series:
        if self.decimal is None:
            return text.set(text.str.contains(_AMBIGUOUS), None)
        if self.thousands:
            bare = text.str.replace_all(_thousands_marks(self.decimal), "")
            text = bare.zip_with(text.str.contains(_pattern(self.decimal, fraction="?")), text)
        return text.str.replace_many([",", "."], [".", ","]) if self.decimal == "," else text


def _thousands_marks(decimal: str) -> str:
    return "[. '’]" if decimal == "," else "[, '’]"


def _pattern(decimal: str, *, fraction: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}({_thousands_marks(decimal)}\d{{3}})+"
    return rf"^[+-]?({whole})([{decimal}]\d+){fraction}([eE][+-]?\d+)?$"


def is_scalar(kind: pl.DataType) -> bool:
    """Say whether each cell of this type is one number, text, truth value or time."""
    others = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null)
    return kind.is_numeric() or kind.is_temporal() or kind in others


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    return column.dt.to_string("iso") if column.dtype == pl.Duration else column.cast(pl.String)


def plain_ids(ids: pl.Series) -> pl.Series:
    """Write ``102001.0``, as pandas saves ids after a merge, as ``102001``."""
    return ids.cast(pl.String).str.replace(r"^(-?\d+)[.,]0+$", "$1")


def usual_spellings(texts: pl.Series, key: Callable[[str], Hashable]) -> dict[str, str]:
    """Map each text to the commonest one with the same key."""
    counts = texts.drop_nulls().alias("text").value_counts().sort("count", "text", descending=[True, False])
    usual: dict[Hashable, str] = {}
    return {text: usual.setdefault(key(text), text) for text in counts["text"]}


def mostly_numbers(texts: pl.Series, notation: Notation) -> bool:
    """Say whether a column is meant as numbers, so that any other cell in it is a mistake to report."""
    texts = texts.str.strip_chars()
    numbers = notation.parse(texts)
    present = numbers.is_not_nan().fill_null(True)
    if not present.any():
        return True
    texts, numbers = texts.filter(present), numbers.filter(present)
    if texts.str.contains(CODE).any():
        return False
    meant = (numbers.is_not_null() & texts.str.contains(r"\d")) | texts.str.contains(AMOUNT)
    if not meant.all() and texts.n_unique() > _MOST_BANDS:
        meant |= texts.str.contains(QUANTITY)
    return 2 * meant.sum() > len(texts)


def codes_by_column(missing: object, headers: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Read ``--missing``: a mapping from columns to codes, or codes for all, with ``COLUMN=CODE`` for one."""
    found: dict[str, list[str]] = {header: [] for header in headers}
    if isinstance(missing, Mapping):
        for name, codes in missing.items():
            if (header := find_name(name, headers)) is None:
                raise InputError(f"--missing names {name!r}, and the columns are {listing(headers)}.")
            found[header] += several(codes)
    else:
        for code in several(missing):
            name, _, own = code.partition("=")
            if own and (header := find_name(name, headers)):
                found[header].append(own)
                continue
            if own and name[:1].isalpha():
                warn(f"There is no column {name!r}, so --missing {code!r} is taken as one word.")
            for every in found.values():
                every.append(code)
    return {header: tuple(codes) for header, codes in found.items() if codes}


def blank(column: pl.Series, codes: Sequence[str], notation: Notation | None = None) -> pl.Series:
    """Empty the cells that hold one of the codes, whatever the column's type and however a code is spelt."""
    if not codes or column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration, pl.Null):
        return column
    numbers = _written_numbers(pl.Series(codes, dtype=pl.String), notation).drop_nulls()
    if column.dtype.is_numeric():
        precision = column.dtype if column.dtype.is_float() else pl.Float64
        coded = column.cast(precision).is_in(numbers.cast(precision).implode())
    else:
        texts = column.cast(pl.String)
        distinct = texts.drop_nulls().unique()
        folded = set(map(fold_value, codes))
        alike = pl.Series([fold_value(text) in folded for text in distinct], dtype=pl.Boolean)
        equal = _written_numbers(distinct, notation).is_in(numbers.implode())
        coded = texts.is_in(distinct.filter(alike | equal.fill_null(False)).implode())
    return pl.select(pl.when(~coded).then(column)).to_series().alias(column.name)


def _written_numbers(texts: pl.Series, notation: Notation | None) -> pl.Series:
    """Read what is written with digits, in the file's notation or else with a decimal point."""
    numbers = (notation or Notation()).parse(texts).fill_null(Notation().parse(texts))
    return numbers.set(~texts.str.contains(r"\d"), None)


def category_codes(
    column: pl.Series, feature: Feature, unseen: dict[str, int], notation: Notation | None
) -> Vector:
    """Give each cell its code, as ``Rows`` has them. Texts that are no category are added to ``unseen``."""

    def code(text: str) -> float:
        is_missing = notation and text in PANDAS_MISSING and feature.code(text) is None
        return np.nan if is_missing else float(feature.encode(text, unseen))

    is_coded = column.dtype in (pl.Categorical, pl.Enum) and len(column) >= _MANY_ROWS
    cells = column if is_coded or column.dtype.is_integer() else as_text(column)
    distinct = cells.drop_nulls().unique(maintain_order=True)
    texts = as_text(distinct)
    codes = list(map(code, _plain_numbers(texts, notation) if feature.category_type == "number" else texts))
    if is_coded:
        places = distinct.to_physical().to_numpy()
        lookup = np.full(int(places.max(initial=0)) + 2, np.nan)
        lookup[places] = codes
        own = cells.to_physical()
        return lookup.take((own.fill_null(len(lookup) - 1) if own.has_nulls() else own).to_numpy())
    if len(cells) < _MANY_ROWS:  # Starting a query costs more than this.
        return np.array(list(map(dict(zip(distinct, codes, strict=True)).get, cells)), np.float64)
    return cells.replace_strict(distinct, codes, default=None, return_dtype=pl.Float64).to_numpy()


def _plain_numbers(texts: pl.Series, notation: Notation | None) -> pl.Series:
    """Rewrite ``1,5`` and ``1.000`` as what they mean in their file."""
    if notation and notation.thousands:
        numbers = notation.parse(texts)
        texts = as_text(numbers).zip_with(texts.str.contains("[.,]") & numbers.is_not_null(), texts)
    return texts.str.replace(",", ".", literal=True)


def find_code(numbers: Vector, real: Collection[float] = (), *, any_digits: bool = True) -> float | None:
    """Find a number that seems to stand for "none", such as 8888 among credit scores, unless it is ``real``.

    It is among the five largest or smallest, and lies beyond a wide gap. With ``any_digits`` it need not look
    like a code, if it is a repeated whole number and the gap is wider than all the other numbers' range.
    """
    values, counts = np.unique(
        numbers[~np.isnan(numbers) & ~np.isin(numbers, list(real))], return_counts=True
    )
    for low, high in sorted(product(range(6), repeat=2), key=sum):
        rest = values[low : len(values) - high]
        if len(rest) < _FEWEST_VALUES or low + high + len(rest) != len(values):
            continue
        span = rest[-1] - rest[0]
        for at, edge in [(low - 1, rest[0])] * (low > 0) + [(-high, rest[-1])] * (high > 0):
            value, gap = float(values[at]), abs(values[at] - edge)
            is_repeated, is_far = counts[at] > 2, gap > span
            looks_like_code = _CODE_DIGITS.fullmatch(f"{value:.15g}") or (
                value in range(-9, 0) and edge >= 0 and (is_repeated or is_far)
            )
            if looks_like_code and gap > max(span / 5, 1.5 * np.diff(rest).max()):
                return value
            may_be_code = any_digits and value.is_integer() and max(abs(value), abs(edge)) > 1
            if may_be_code and is_repeated and is_far and len(rest) >= _VARIED_VALUES:
                return value
    return None


def iso_dates(texts: Sequence[str], *, role: str) -> list[str] | None:
    """Rewrite days as ``2025-01-31``, months as ``2025-01``, quarters as ``2025-Q1`` and halves alike.

    Gives None unless one way of writing dates fits all the texts, and refuses those that two ways fit.
    """
    tidied = [" ".join(re.findall(r"\d+|[^\W\d_]+", _DATE_EXTRAS.sub("", text))) for text in texts]
    parts = [
        found for text in tidied for form in _PARTS_OF_YEARS if (found := re.fullmatch(form, text.upper()))
    ]
    if len(parts) == len(texts):
        years = (datetime.strptime(each["year"], "%y" if len(each["year"]) == 2 else "%Y") for each in parts)
        return [f"{year:%Y}-{each['kind']}{each['part']}" for year, each in zip(years, parts, strict=True)]
    if all(re.fullmatch(r"[34]\d{4}", text) for text in texts):  # Excel's count of days, from 1982 to 2036.
        return [f"{datetime(1899, 12, 30) + timedelta(int(text)):%Y-%m-%d}" for text in texts]
    readings: set[tuple[str, ...]] = set()
    for form in _DATE_FORMS:
        with suppress(ValueError):
            dates = [datetime.strptime(text, form) for text in tidied]
            written = "%Y-%m-%d" if "%d" in form else "%Y-%m"
            is_whole = " " in form or all(len(text) == len(form) + 2 for text in tidied)
            if is_whole and all(
                1900 < date.year <= (datetime.now().year + 1 if "%y" in form else 2200) for date in dates
            ):
                readings.add(tuple(date.strftime(written) for date in dates))
    if len(readings) > 1:
        one, other, *_ = sorted(readings)
        text, *ways = next(each for each in zip(texts, one, other, strict=True) if each[1] != each[2])
        raise InputError(
            f"{role} has {text!r}, which could be {ways[0]} or {ways[1]}, and no other row settles it. "
            "Write every date as 2025-03-31, with the year first."
        )
    return list(readings.pop()) if readings else None
