"""Estimating race and ethnicity, for lenders who may not record them."""

from typing import Any

import polars as pl

from evenscore.core.data.names import column_name
from evenscore.core.data.tables import Table, as_table
from evenscore.core.data.tables.cells import CODE
from evenscore.core.errors import InputError, listing, warn
from evenscore.core.options import takes
from evenscore.offline.inputs.bisg import read_census_tables
from evenscore.offline.options import ProxyOptions

MATCH_COLUMN = "proxy_match"

_USUAL_MATCHES = 0.75
_NO_PLAIN_NUMBER = rf"{CODE}|^\D*$|^\+|[\p{{Sc}}(]|^\d+[eE]\d+$"


@takes(ProxyOptions)
def proxy(data: Any, **keywords: Any) -> pl.DataFrame:
    """Estimate each person's race and ethnicity from their surname and ZIP code, by BISG.

    The rows come back with a probability for each race, such as ``p_black``, and with ``proxy_match``:
    "surname and zip", "surname only", "zip only", or "none", for which the probabilities are empty.
    They are for measuring gaps between groups, and do not say what any one person is.

    Parameters
    ----------
    data : path, TableFile, data frame or dict of columns
        The people.

    Examples
    --------
    >>> names = {"name": ["LEE", "SMITH"], "a": [0.5, 0.9], "b": [0.5, 0.1]}
    >>> areas = {"zip": ["10001", "10002"], "a": [100, 300], "b": [75, 25]}
    >>> people = {"last": ["Lee"], "home": ["10001"]}
    >>> found = evenscore.proxy(people, surname="last", zip="home", surname_table=names, zip_table=areas)
    >>> found["p_b"].to_list()
    [0.75]
    """
    return with_races(data, ProxyOptions.of(keywords), as_text=False)


def with_races(data: Any, options: ProxyOptions, *, as_text: bool) -> pl.DataFrame:
    """Add the probabilities. ``as_text`` keeps a text file's cells as written, and its decimal mark."""
    table = as_table(data)
    surnames = table.texts(str(column_name(options.surname, role="surname")), role="--surname")
    areas = table.texts(str(column_name(options.zip, role="zip")), role="--zip")
    tables = read_census_tables(options.surname_table, options.zip_table)
    names = [f"p_{race}" for race in tables.races]
    if taken := list(filter(table.has, [*names, MATCH_COLUMN])):
        raise InputError(f"The data already has the columns {listing(taken)}. Remove or rename them.")
    probabilities, matches = tables.probabilities(surnames, areas)
    for word in ("surname", "zip"):
        if (count := matches.str.contains(word).sum()) < _USUAL_MATCHES * len(table):
            warn(f"Only {count:,} of {len(table):,} rows have a {word} that the table lists. Check --{word}.")
    found = pl.DataFrame(probabilities, schema=names, orient="row").fill_nan(None)
    if as_text and table.notation and table.notation.decimal == ",":
        found = found.select(pl.all().cast(pl.String).str.replace(".", ",", literal=True))
    given = table.frame if as_text else [_typed(table, name) for name in table.columns]
    return pl.DataFrame([*given, *found, matches.alias(MATCH_COLUMN)])


def _typed(table: Table, name: str) -> pl.Series:
    """Give a text file's numbers as numbers, unless they may be codes or have signs."""
    texts = table.frame[name]
    if table.notation is None:
        return texts
    numbers = table.notation.parse(texts)
    written = texts.filter(numbers.is_not_nan())
    if numbers.has_nulls() or written.is_empty() or written.str.contains(_NO_PLAIN_NUMBER).any():
        return texts
    numbers = numbers.fill_nan(None).alias(name)
    return numbers.cast(pl.Int64) if written.str.contains(r"^-?\d+$").all() else numbers
