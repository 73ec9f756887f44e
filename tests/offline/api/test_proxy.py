import numpy as np
import pandas as pd
import polars as pl
import pytest

from evenscore import EvenscoreWarning, InputError
from evenscore.offline.api.proxy import proxy
from support import needs

NAMES = {"name": ["OBRIEN", "NUNEZ", "NULL", "RAJIV"], "a": [90, 20, 50, 0], "b": [10, 80, 50, 100]}
AREAS = {"zip": ["02134", "10002", "00601"], "b": [75, 25, 0], "a": [100, 200, 100]}
OBRIEN_IN_02134 = 0.1 * 0.75 / (0.1 * 0.75 + 0.9 * 0.25)

pytestmark = pytest.mark.filterwarnings("ignore:Only .* rows have")


def estimate(surname, area, **tables):
    tables = {"surname_table": NAMES, "zip_table": AREAS} | tables
    return proxy({"last": [surname], "home": [area]}, surname="last", zip="home", **tables)


@pytest.mark.parametrize("surname", ["O'Brien", " o brien, Jr.", "Ó’Brien III", "Obrien-Zzz", "Zzz-Obrien"])
@pytest.mark.parametrize("area", ["02134-1234", 2134, 21341234.0])
def test_spellings_give_the_worked_probability(surname, area):
    assert estimate(surname, area).select("p_b", "proxy_match").row(0) == (
        pytest.approx(OBRIEN_IN_02134),
        "surname and zip",
    )


@pytest.mark.parametrize(
    ("surname", "area", "share", "match"),
    [
        ("Núñez", "99999", 0.8, "surname only"),
        ("Null", None, 0.5, "surname only"),
        ("Rajiv", "00601", 1.0, "surname only"),
        ("NULL", "10002", 25 / 225, "zip only"),
        (None, "10002", 25 / 225, "zip only"),
        ("Zzz", "N/A", None, "none"),
    ],
)
def test_what_is_listed_is_used_alone_and_is_named(surname, area, share, match):
    assert estimate(surname, area).select("p_b", "proxy_match").row(0) == (pytest.approx(share), match)


def test_few_matches_are_a_warning():
    with pytest.warns(EvenscoreWarning, match="Only 0 of 1 rows have a surname"):
        estimate("Zzz", "02134")


@pytest.mark.parametrize(
    ("areas", "message"),
    [
        ({"zip": ["1", "2"], "a": [0.4, 0.9], "b": [0.6, 0.1]}, "holds shares"),
        ({"zip": ["1", "2"], "a": [4, 9], "c": [6, 1]}, "the same races"),
        ({"zip": ["01", "1"], "a": [4, 9], "b": [6, 1]}, "listed twice"),
        ({"zip": ["1", "2"], "a": [4, -9], "b": [6, 1]}, "below 0 in row 2"),
    ],
)
def test_a_table_that_would_mislead_is_refused(areas, message):
    with pytest.raises(InputError, match=message):
        estimate("Lee", "1", zip_table=areas)


def test_the_shipped_tables_give_what_surgeo_does():
    needs.module("surgeo")
    import surgeo

    model, random = surgeo.SurgeoModel(), np.random.default_rng(0)
    names = model._PROB_RACE_GIVEN_SURNAME.index
    names = pd.Series(
        random.choice(names[~names.str.contains("(?:JR|SR|III|IV)$")], 2000)
    )  # It cuts these off.
    areas = pd.Series(random.choice(model._PROB_GEO_GIVEN_RACE.index, 2000))
    races = ["white", "black", "api", "native", "multiple", "hispanic"]
    expected = model.get_probabilities(names, areas)[races].to_numpy()
    alone = surgeo.GeocodeModel().get_probabilities(areas)[races].to_numpy()
    people = pl.DataFrame({"last": [*names, *[None] * 2000], "home": [*areas, *areas]})
    found = proxy(people, surname="last", zip="home")
    shares, matched = (
        found.select("^p_.*$").to_numpy(),
        (found["proxy_match"][:2000] == "surname and zip").to_numpy(),
    )
    assert matched.tolist() == np.isfinite(expected).all(axis=1).tolist()
    assert shares[:2000][matched] == pytest.approx(expected[matched], abs=1e-12)
    assert shares[2000:] == pytest.approx(alone, abs=1e-9, nan_ok=True)


def test_a_text_files_numbers_come_back_as_numbers_and_its_codes_as_text(tmp_path):
    (path := tmp_path / "people.csv").write_text(
        "last;home;income;owns;age\nObrien;02134;1.234,5;yes;40\nNunez;10002;;no;\n"
    )
    found = proxy(path, surname="last", zip="home", surname_table=NAMES, zip_table=AREAS)
    assert found.row(0)[:5] == ("Obrien", "02134", 1234.5, "yes", 40)


def test_a_table_with_no_rows_is_refused():
    names, areas = {"name": ["LEE"], "a": [0.5], "b": [0.5]}, {"zip": [], "a": [], "b": []}
    with pytest.raises(InputError, match="`zip_table` has no rows"):
        proxy({"l": ["Lee"], "z": ["10001"]}, surname="l", zip="z", surname_table=names, zip_table=areas)
