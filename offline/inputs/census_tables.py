"""The tables that BISG needs: the user's own, or the 2010 Census tables that surgeo ships."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evenscore.core.arrays import Matrix
from evenscore.core.data.names import fold_name
from evenscore.core.data.tables import Table, as_table
from evenscore.core.errors import InputError, listing
from evenscore.core.extras import import_extra
from evenscore.offline.inputs.bisg import CensusTables, RaceTable, area_keys, surname_keys

_SHIPPED_RACES = ("white", "black", "api", "native", "multiple", "hispanic")


def read_census_tables(surname_table: Any = None, zip_table: Any = None) -> CensusTables:
    """Read the tables that are given, and take the others from the ``bisg`` extra."""
    names, areas = (None if each is None else as_table(each) for each in (surname_table, zip_table))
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
    flag = "--surname-table"
    return _lookup(surname_keys(table.texts(table.columns[0])), _amounts(table, races, flag), table, flag)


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
