"""Bayesian Improved Surname Geocoding: P(race | surname, area) ∝ P(race | surname) · P(area | race)."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix
from evenscore.core.data.names import MISSING_WORDS

MATCHES = ("surname and zip", "surname only", "zip only", "none")

_SUFFIX = r"[\s,]+(JR|SR|II|III|IV)\.?$"
_ZIP_DIGITS = 5


@dataclass(frozen=True)
class RaceTable:
    """A row of ``values`` for each of the distinct ``keys``, with a column for each race."""

    keys: pl.Series
    values: Matrix

    def find(self, *spellings: pl.Series) -> Matrix:
        """Give each person the row of their first spelling that is listed, or zeros."""
        rows = pl.int_range(len(self.keys), eager=True)
        found = pl.select(
            pl.coalesce(each.replace_strict(self.keys, rows, default=None) for each in spellings)
        )
        padded = np.vstack([self.values, np.zeros(self.values.shape[1])])
        values: Matrix = padded[found.to_series().fill_null(-1).to_numpy()]
        return values


@dataclass(frozen=True)
class CensusTables:
    """How many people of each race have each surname, in proportion, and live in each area."""

    races: tuple[str, ...]
    surnames: RaceTable
    areas: RaceTable

    def probabilities(self, surnames: pl.Series, areas: pl.Series) -> tuple[Matrix, pl.Series]:
        """Return each person's probability of each race, and which of ``MATCHES`` it rests on.

        Where only the surname or the area is listed, that alone is used. With neither, the row is NaN.
        """
        by_name = self.surnames.find(*_surname_spellings(surnames))
        by_area = self.areas.find(area_keys(areas, width=len(self.areas.keys[0])))
        totals = self.areas.values.sum(axis=0)
        both = by_name * by_area / np.where(totals > 0, totals, 1)
        evidence = [both, by_name, by_area]
        used = np.select([each.any(axis=1) for each in evidence], range(len(evidence)), len(evidence))
        odds = np.select([used[:, None] == place for place in range(len(evidence))], evidence, np.nan)
        return odds / odds.sum(axis=1, keepdims=True), pl.Series(MATCHES).gather(used)


def surname_keys(surnames: pl.Series) -> pl.Series:
    """Spell surnames as the Census does: in capitals, with no accent, space or punctuation."""
    return surnames.str.normalize("NFKD").str.to_uppercase().str.replace_all("[^A-Z]", "")


def area_keys(codes: pl.Series, *, width: int) -> pl.Series:
    """Restore the zeros that a spreadsheet drops, and cut a ZIP+4 to its ZIP code."""
    codes = codes.str.strip_suffix(".0").str.replace_all(r"[\s-]", "")
    if width == _ZIP_DIGITS:
        codes = codes.str.replace(r"^(\d{3,5})\d{4}$", "$1")
    return codes.str.zfill(width)


def _surname_spellings(surnames: pl.Series) -> list[pl.Series]:
    """List the ways to look a surname up: whole, by the part before a hyphen, and by its last word."""
    # "Null" and "Na" are surnames, and "NULL" and "NA" are how exports write that there is none.
    missing = surnames.str.to_lowercase().is_in(MISSING_WORDS) & ~surnames.str.contains("^[A-Z][a-z]+$")
    names = surnames.set(missing.fill_null(False), None).str.to_uppercase().str.replace(_SUFFIX, "")
    parts = (names, names.str.extract(r"^([^-]+)-"), names.str.extract(r"[-\s]([^-\s]+)$"))
    return list(map(surname_keys, parts))
