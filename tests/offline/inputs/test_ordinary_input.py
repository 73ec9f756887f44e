"""Codes, unknowns, dates, signs and totals, as they come in ordinary exports."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import evenscore
from evenscore import InputError, TableFile
from evenscore.cli.root import main
from evenscore.core.data.names import is_named_like_protected, unknown_groups
from evenscore.core.data.tables import as_table, grids
from evenscore.core.data.tables.cells import find_code, iso_dates
from evenscore.core.models.links import to_score
from evenscore.core.models.registry import adapt_model
from evenscore.offline.history.decisions import keys_of

RANDOM = np.random.default_rng(0)
POINTS = RANDOM.normal(700, 45, 600).clip(550, 820).round()
ROWS = pd.DataFrame({"sex": RANDOM.choice(["f", "m"], 600), "points": POINTS, "rate": (900 - POINTS) / 1000})
AUDIT = {"score": "points", "group": "sex", "reference": "m", "favorable": "high"}


def written(tmp_path, text):
    (path := tmp_path / "rows.csv").write_text(text if isinstance(text, str) else text.to_csv(index=False))
    return path


@pytest.mark.parametrize(
    "codes", [[8888], [999], [-1], [0] * 3, [7777, 8888, 9999], [9001, 9002] * 3, [-99, 9999]]
)
def test_a_code_among_scores_is_found(codes):
    assert find_code(np.append(POINTS, codes)) in codes
    assert find_code(np.append(POINTS, codes), real=codes) is None


def test_real_extremes_are_no_codes():
    for _ in range(50):
        premiums = RANDOM.lognormal(6, 1.5, 500).round()
        ordinary = [
            premiums,
            np.minimum(premiums, 999),
            RANDOM.poisson(3, 500),
            RANDOM.normal(2, 1, 500).round(),
        ]
        assert [find_code(numbers * 1.0) for numbers in ordinary] == [None] * 4
    assert find_code(np.append(RANDOM.uniform(0.7, 0.9, 100), [0] * 9)) is None


def test_a_code_stops_an_audit_until_it_is_called_missing_or_real(tmp_path):
    path = written(tmp_path, ROWS.assign(points=np.where(np.arange(600) < 40, 8888, POINTS)))
    for options in ({}, {"score": "rate", "bands": {"points": [700]}}):
        with pytest.raises(InputError, match="is 8888 in 40 of the rows"):
            evenscore.audit(path, **AUDIT | options)
    with pytest.raises(InputError, match="a code for 'none', empty those cells"):  # A frame has no `missing`.
        evenscore.audit(pd.read_csv(path), **AUDIT)
    found = evenscore.audit(TableFile(path, missing=["points=8888"]), **AUDIT)
    assert found.comparisons[0].w1 == pytest.approx(evenscore.audit(ROWS[40:], **AUDIT).comparisons[0].w1)
    assert evenscore.audit(path, not_missing=8888, **AUDIT).excluded_rows == 0


@pytest.mark.parametrize("summary", ["sum", "mean"])
@pytest.mark.parametrize("block", [2 << 20, 2_000])
def test_totals_without_a_label_are_refused(summary, block, tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "_BLOCK_BYTES", block)
    totals = ROWS[["points", "rate"]].agg([summary]).round(4)
    with pytest.raises(InputError, match="ends with totals, in row 601"):
        as_table(written(tmp_path, pd.concat([ROWS, totals])))
    assert len(as_table(written(tmp_path, pd.concat([ROWS, totals / 2])))) == 601


def test_a_total_in_a_frames_score_column_is_refused():
    with pytest.raises(InputError, match="total of its rows in row 601"):
        evenscore.audit(pd.concat([ROWS, ROWS[["points"]].agg(["sum"])]), **AUDIT)


def test_what_means_unknown_and_what_is_a_group():
    unknown = [
        *(
            "Declined",
            "Decline To Self Identify",
            "I don't wish to answer",
            "Prefer not to say",
            "Refused",
            "?",
        ),
        *("Not Specified", "Undisclosed", "Race Not Available", "Information not provided by applicant"),
        *("(blank)", "No response", "Unknown/Other", "Not applicable", "Choose not to disclose", "UNK", "U"),
        *("Did not say", "Didn't identify", "No comment", "No selection", "-- Select --", "Left blank"),
        *("Not entered", "Not supplied", "Please select one", "Free Form Text Only"),
    ]
    groups = [
        *("F", "M", "X", "Not Hispanic or Latino", "Non-binary", "Other", "None", "Not listed", "Under 25"),
        *("I am not a protected veteran", "No, I don't have a disability", "Two or More Races", "Unmarried"),
        *("Do not identify as male or female", "No religion", "No disability"),
    ]
    assert unknown_groups(groups + unknown) == unknown


def test_na_in_a_file_of_groups_is_asked_about(tmp_path):
    path = written(tmp_path, ROWS.assign(sex=np.where(np.arange(600) < 50, "NA", ROWS.sex)))
    with pytest.raises(InputError, match="has 'NA'"):
        evenscore.audit(path, **AUDIT)
    assert evenscore.audit(TableFile(path, missing=["NA"]), **AUDIT).excluded_rows == 50
    assert len(evenscore.audit(TableFile(path, categorical=["sex"]), **AUDIT).comparisons) == 2


def test_prohibited_bases_are_known_by_name():
    bases = [
        "marital-status",
        "MaritalStatus",
        "AGE",
        "age_band",
        "applicant_age",
        "on_public_assistance",
        "DOB",
    ]
    others = ["account_age", "age_of_oldest_trade", "mortgage", "average", "trace", "car_color", "sussex"]
    assert list(filter(is_named_like_protected, bases + others)) == bases


@pytest.mark.parametrize(
    "form",
    [
        "%m/%d/%Y",
        "%d.%m.%y",
        "%Y%m%d",
        "%d%b%Y:%H:%M:%S",
        "%B %d, %Y",
        "%d-%b-%y",
        "%m/%d/%Y %I:%M %p",
        "%b-%y",
        "%A, %B %d, %Y",
        "%a %d %b %Y",
    ],
)
def test_dates_give_the_periods_that_iso_dates_do(form):
    days = pd.Series(pd.date_range("2023-11-01", periods=120).repeat(5))
    found, expected = (
        evenscore.audit(ROWS.assign(day=days.dt.strftime(each)), period="day", **AUDIT).periods_frame()
        for each in (form, "%Y-%m-%d")
    )
    assert found.equals(expected)


def test_quarters_names_and_dates_that_could_be_either():
    assert iso_dates(["Q4 2024", "2025Q1"], role="") == ["2024-Q4", "2025-Q1"]
    assert iso_dates(["4Q99", "Q1 '25", "25q2"], role="") == ["1999-Q4", "2025-Q1", "2025-Q2"]
    assert iso_dates(["H2 2024", "1H25"], role="") == ["2024-H2", "2025-H1"]
    assert iso_dates(["Month 1", "Monday"], role="") is None
    assert iso_dates(["45658"], role="") == ["2025-01-01"]
    assert iso_dates(["2024", "2025"], role="") is iso_dates(["wave 1"], role="") is None
    with pytest.raises(InputError, match="could be 2025-01-02 or 2025-02-01"):
        iso_dates(["01/01/2025", "01/02/2025"], role="")


@pytest.mark.parametrize("names", [("4Q24", "1Q25", "2Q25"), ("H2 2023", "H1 2024", "H2 2024")])
def test_quarters_and_halves_come_in_order_of_time(names):
    sizes = [100, 200, 300]
    found = evenscore.audit(ROWS.assign(when=np.repeat(names, sizes)), period="when", **AUDIT)
    assert [each.bias.rows for each in found.periods] == sizes


def test_an_id_saved_as_a_float_joins():
    keys = keys_of(as_table({"id": ["102001.0", "102001", "102001.5", "0102001"]}).texts("id"))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def test_money_and_percentages_are_numbers(tmp_path):
    table = as_table(written(tmp_path, 'a,b,c,d\n"$1,200.50",14.90%,$5,5%\n($30),5 %,€5,0.05\n'))
    assert (table.numbers("a").tolist(), table.numbers("b").tolist()) == ([1200.5, -30], [14.9, 5])
    for name, remedy in (("c", "one currency"), ("d", "`percent` points")):
        with pytest.raises(InputError, match=remedy):
            table.numbers(name)


@pytest.mark.parametrize(("scale", "percent"), [(100, "points"), (1, "fraction")])
def test_a_model_gets_percentages_on_its_own_scale(scale, percent, tmp_path):
    path = written(tmp_path, ROWS.assign(rate=ROWS.rate.map("{:.1%}".format)))
    rates, labels = (ROWS[["rate"]] * scale).round(6), RANDOM.random(600) < 2 * ROWS.rate
    trees, line = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1), LogisticRegression()
    with pytest.raises(InputError, match=r"15 or 0\.15"):
        adapt_model(line.fit(rates, labels), as_table(path))
    for native, file in ((trees.fit(rates, labels), path), (line, TableFile(path, percent=percent))):
        model = adapt_model(native, as_table(file))
        later = as_table(path).encode(model.features).values
        assert to_score(model.margins(later), "logit") == pytest.approx(native.predict_proba(rates)[:, 1])


SURNAMES = "name,a,b\nDO,10,90\nSORENSEN,20,80\nGARCIA,30,70\nJAMES,40,60\nMA,50,50\nRARE,(S),96\n"


def test_proxy_finds_surnames_and_passes_other_columns_through(tmp_path):
    names = {
        "Đỗ": 10,
        "SØRENSEN": 20,
        "Garcia, James": 30,
        "Garcia 3rd": 30,
        "Dr. James Garcia Jr. Ph.D.": 30,
    }
    names |= {
        "Garcia MD": 30,
        "Garcia DO": 30,
        "James Do": 10,
        "JAMES MA": 50,
        "Garcia (née James)": 30,
        "Rare": 4,
    }
    passed = {"zip": "01001", "a": "1.50", "b": "12E3", "c": "-9", "d": "NA", "e": "-5%", "f": "102001.0"}
    path = written(tmp_path, pd.DataFrame({"last": list(names), **passed}))
    (tmp_path / "names.csv").write_text(SURNAMES)
    (tmp_path / "areas.csv").write_text("zip,a,b\n01001,500,500\n")
    tables = ["--surname-table", tmp_path / "names.csv", "--zip-table", tmp_path / "areas.csv"]
    words = [
        "proxy",
        path,
        "--surname",
        "last",
        "--zip",
        "zip",
        "--missing",
        "-9",
        *tables,
        "--out",
        tmp_path / "out.csv",
    ]
    assert CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).exit_code == 0
    out = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert (100 * out.p_a.astype(float)).tolist() == pytest.approx(list(names.values()))
    assert out[list(passed)].drop_duplicates().to_dict("records") == [passed]


def test_a_backward_candidate_stops_compare():
    rows = ROWS.assign(repaid=RANDOM.random(600) > 3 * ROWS.rate)
    options = {"label": "repaid", "positive": True, "group": "sex", "reference": "m", "favorable": "high"}
    with pytest.raises(InputError, match="predicts the other class"):
        evenscore.compare(rows, {"points": "points", "rate": "rate"}, **options)
    assert evenscore.compare(rows, {"points": "points", "rate": "-rate"}, **options)
