"""Bayesian Improved Surname Geocoding: P(race | surname, area) ∝ P(race | surname) · P(area | race).

The tables are the user's own, or those of the 2010 Census that surgeo ships.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix
from evenscore.core.data.names import MISSING_WORDS, fold_name
from evenscore.core.data.tables import Table, as_table
from evenscore.core.errors import InputError, listing
from evenscore.core.extras import import_extra

MATCHES = ("surname and zip", "surname only", "zip only", "none")

# What follows a surname. Do, Ma and Ba are surnames too, so such degrees need their points or their capitals.
_SUFFIX = (
    r"(\s+((?i:[js]n?r|junior|senior|i{2,3}|iv|vi{0,3}|\d\w*|esq|md|ph\.?\s?d|dds|dmd|dvm|jd|ll[bm]|mba|mph|msw"
    r"|[bm]sc?|cpa|cfa|cfp|rn|lpn|np|edd|psyd|pharmd|ret)\.?|([A-Za-z]+\.){1,}[A-Za-z]\.?|[A-Z]\.?))+$"
)
_CAPITAL_DEGREE = r"([a-z])\s+(DO|MA|BA|PA|PE)$"
_CENSUS_HEADERS = ("pctwhite", "pctblack", "pctapi", "pctaian", "pct2prace", "pcthispanic")
_ZIP_DIGITS = 5
_SHIPPED_RACES = ("white", "black", "api", "native", "multiple", "hispanic")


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
    return _in_ascii(surnames).str.to_uppercase().str.replace_all("[^A-Z]", "")


def _in_ascii(names: pl.Series) -> pl.Series:
    anyascii = import_extra("anyascii", extra="bisg").anyascii
    others = names.filter(names.str.contains(r"[^\x00-\x7f]")).unique()
    return names.replace({name: anyascii(name) for name in others})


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
    names = _in_ascii(surnames.set(missing.fill_null(False), None))
    names = names.str.replace_all(r"\(.*?\)|[,;].*", "").str.strip_chars()  # A first name, or a degree.
    names = names.str.replace(_SUFFIX, "").str.replace(_CAPITAL_DEGREE, "$1").str.replace(_SUFFIX, "")
    parts = (names, names.str.extract(r"^([^-]+)-"), names.str.extract(r"[-\s]([^-\s]+)$"))
    return list(map(surname_keys, parts))


def read_census_tables(surname_table: Any = None, zip_table: Any = None) -> CensusTables:
    """Read the tables that are given, and take the others from the ``bisg`` extra."""
    names, areas = (None if each is None else as_table(each) for each in (surname_table, zip_table))
    if names is not None and all(map(names.has, _CENSUS_HEADERS)):  # The Census's own file.
        kept = dict(zip(_SHIPPED_RACES, map(names.find, _CENSUS_HEADERS), strict=True))
        names = replace(names, frame=names.frame.select(names.columns[0], **kept))
    races = _SHIPPED_RACES if names is None or areas is None else tuple(map(fold_name, names.columns[1:]))
    return CensusTables(
        races,
        _shipped("race_given_surname") if names is None else _own_surnames(names, races),
        _shipped_areas() if areas is None else _own_areas(areas, races),
    )


def _shipped(name: str) -> RaceTable:
    folder = Path(import_extra("surgeo", extra="bisg").__file__).with_name("data")
    frame = pl.read_csv(folder / f"prob_{name}_2010.csv", infer_schema=False)
    return RaceTable(frame.to_series(), frame.select(_SHIPPED_RACES).cast(pl.Float64).fill_null(0).to_numpy())


def _shipped_areas() -> RaceTable:
    """Recover counts, in proportion, from the share of each race in an area and of each area in a race."""
    of_race = _shipped("zcta_given_race")
    of_area = _shipped("race_given_zcta").find(of_race.keys)
    # Each race's total over the area's, which any area that has them all gives.
    mixed = of_race.values.min(axis=1).argmax()
    totals = of_area[mixed] / of_race.values[mixed]
    return RaceTable(of_race.keys, of_race.values * totals)


def _own_surnames(table: Table, races: Sequence[str]) -> RaceTable:
    """Share what a surname's other races leave among those that the Census has suppressed, as ``(S)``."""
    flag = "--surname-table"
    shares = _amounts(replace(table, missing=dict.fromkeys(table.columns[1:], ("(S)",))), races, flag)
    suppressed = np.column_stack([table.texts(race).eq_missing("(S)").to_numpy() for race in races])
    left = np.maximum((100 if shares.max() > 1 else 1) - shares.sum(axis=1, keepdims=True), 0)
    shares += suppressed * left / np.maximum(suppressed.sum(axis=1, keepdims=True), 1)
    return _lookup(surname_keys(table.texts(table.columns[0])), shares, table, flag)


def _own_areas(table: Table, races: Sequence[str]) -> RaceTable:
    flag, codes = "--zip-table", table.texts(table.columns[0])
    counts = _amounts(table, races, flag)
    totals = counts.sum(axis=1)
    if counts.max() <= 1 or np.allclose(totals[totals > 0], 100, atol=0.5):
        raise InputError(f"{flag} holds shares. Give the number of people of each race in each area.")
    width = max(map(len, codes.drop_nulls()), default=0)
    return _lookup(area_keys(codes, width=width), counts, table, flag)


def _amounts(table: Table, races: Sequence[str], flag: str) -> Matrix:
    if sorted(map(fold_name, table.columns[1:])) != sorted(races) or len(races) < 2:
        raise InputError(
            f"{flag} has the columns {listing(table.columns)}. After the first, both tables need the same "
            f"races, two or more. The other has {listing(races)}."
        )
    if not len(table):
        raise InputError(f"{flag} has no rows. Give a row for each surname or area.")
    amounts: Matrix = np.nan_to_num(np.column_stack([table.numbers(race, role=flag) for race in races]))
    for row in np.flatnonzero((amounts < 0).any(axis=1))[:1].tolist():
        raise InputError(f"{flag} has a number below 0 in {table.place(row)}. Correct it, or leave it empty.")
    return amounts


def _lookup(keys: pl.Series, values: Matrix, table: Table, flag: str) -> RaceTable:
    for row in (keys.is_duplicated() | (keys.fill_null("") == "")).arg_true()[:1]:
        raise InputError(
            f"{flag} has {keys[row] or ''!r} in {table.place(row)}, which is empty or is listed twice. "
            "Give one row for each, with its name or code in the first column."
        )
    return RaceTable(keys, values)
