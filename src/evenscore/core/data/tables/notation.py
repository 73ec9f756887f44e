"""How numbers are written in text."""

from dataclasses import dataclass

import polars as pl

from evenscore.core.data.names import MISSING_WORDS, TRUTH_WORDS

_WORDS = dict.fromkeys(MISSING_WORDS | {"none", "?", "."}, float("nan")) | TRUTH_WORDS
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DIGITS = r"[+-]?\d[\d.,\s'’]*"

CODE = r"^(0\d+|\d{16,})$"
"""Digits that a number would not keep: leading zeros, or more of them than a float holds."""

AMOUNT = rf"^[(\-−]?\p{{Sc}}?\s?{_DIGITS}[%\p{{Sc}})]?$"
"""A number with the signs of money or percent."""

QUANTITY = rf"^{_DIGITS}\s\p{{L}}+\.?$"
"""A number with a unit."""


@dataclass(frozen=True)
class Notation:
    """A decimal mark, None when nothing settles it, and whether marks may also separate thousands."""

    decimal: str | None = "."
    thousands: bool = False

    @classmethod
    def shown_by(cls, cells: pl.Series, *, otherwise: "Notation") -> "Notation":
        """Take the notation from cells that can be read in only one way, such as ``0,5`` or ``1,234.5``."""
        cells = cells.str.strip_chars()
        telling = cells.filter(~cells.str.contains(_AMBIGUOUS))
        marks = [mark for mark in ".," if telling.str.contains(_pattern(mark, fraction="")).any()]
        if len(marks) == 1:
            return cls(marks[0], thousands=True)
        return cls() if marks else otherwise

    def parse(self, cells: pl.Series) -> pl.Series:
        """Read text as numbers: NaN for a missing value, and null for what is not a number."""
        if self.decimal == ".":
            numbers = cells.fill_null("nan").cast(pl.Float64, strict=False)
            if numbers.has_nulls():
                numbers = cells.str.strip_chars().fill_null("nan").cast(pl.Float64, strict=False)
            if not numbers.has_nulls():
                return numbers
        text = cells.fill_null("").str.normalize("NFKC").str.strip_chars().str.replace("−", "-")
        words = text.str.to_lowercase().replace_strict(_WORDS, default=None, return_dtype=pl.Float64)
        return self._plain(text).cast(pl.Float64, strict=False).fill_null(words)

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
