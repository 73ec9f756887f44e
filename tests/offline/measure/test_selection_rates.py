import numpy as np
import polars as pl
import pytest
from scipy.stats import fisher_exact

from evenscore import EvenscoreWarning, InputError, audit
from evenscore.core.metrics.intervals import equal_rates_p_value
from support.processes import cli

# Sex, race, applicants and hires.
COUNTS = [
    ("m", "w", 400, 200),
    ("m", "b", 100, 30),
    ("f", "w", 300, 120),
    ("f", "b", 140, 28),
    ("f", "=n", 10, 9),
    (None, "w", 50, 5),
]
PEOPLE = pl.DataFrame(
    [
        (sex, race, "hired" if at < hired else "refused")
        for sex, race, count, hired in COUNTS
        for at in range(count)
    ],
    schema=["sex", "race", "outcome"],
    orient="row",
)
HIRES = {"decision": "outcome", "selected": "Hired", "group": ["sex", "race"], "against_highest": True}


def table_of(found):
    return found.selection_rates_frame().set_index(["attribute", "category"])


def test_the_table_of_recorded_decisions_is_the_hand_worked_one():
    table = table_of(audit(PEOPLE, min_share=0.02, **HIRES))
    expected = {
        ("sex", "m"): (500, 0.46, 1),
        ("sex", "f"): (450, 157 / 450, 157 / 450 / 0.46),
        ("sex", "Unknown"): (50, np.nan, np.nan),
        ("race", "w"): (750, 325 / 750, 1),
        ("race", "b"): (240, 58 / 240, 58 / 240 / (325 / 750)),
        ("race", "=n"): (10, 0.9, np.nan),
        ("sex × race", "f × b"): (140, 0.2, 0.4),
        ("sex × race", "m × =n"): (0, np.nan, np.nan),
        ("sex × race", "Unknown"): (50, np.nan, np.nan),
    }
    found = table.loc[list(expected), ["people", "selection_rate", "impact_ratio"]].to_numpy()
    assert found == pytest.approx(np.array(list(expected.values())), nan_ok=True)
    assert table.loc[[("sex", "f"), ("race", "w"), ("sex × race", "f × b")], "selected"].tolist() == [
        157,
        325,
        28,
    ]


def test_weights_change_the_rates_and_leave_no_count_of_the_selected():
    rows = PEOPLE.with_columns(survey=1 + (pl.col("outcome") == "hired"))
    men = table_of(audit(rows, weight="survey", **HIRES)).loc[("sex", "m")]
    assert (men["people"], men["selection_rate"]) == (500, pytest.approx(460 / 730))
    assert np.isnan(men["selected"])


def test_each_period_has_the_ratio_of_its_own_recorded_decisions():
    found = audit(PEOPLE, decision="outcome", selected="hired", group="sex", reference="m", period="race")
    ratios = found.periods_frame().set_index("period")["impact_ratio"]
    assert ratios["b"] == pytest.approx((28 / 140) / (30 / 100))
    assert "of each period's scores" not in found.report.to_html()


def test_a_category_that_is_a_code_is_named_with_its_attribute():
    coded = PEOPLE.with_columns(pl.col("sex").replace({"m": "1", "f": "2"}))
    assert "“sex: 2”" in audit(coded, **HIRES | {"group": "sex"}).report.headline


def hires(counts, *columns):
    rows = [(*names, int(at < hired)) for *names, count, hired in counts for at in range(count)]
    return pl.DataFrame(rows, schema=[*columns, "hired"], orient="row")


def cautions(found):
    return " ".join(each.text for each in found.report.findings if each.caution)


def test_a_small_category_is_in_the_ratios_unless_the_auditor_leaves_it_out():
    assert table_of(audit(PEOPLE, **HIRES)).loc[("race", "w"), "impact_ratio"] == pytest.approx(
        325 / 750 / 0.9
    )


@pytest.mark.parametrize("min_share", [0, 0.02])
def test_a_small_category_that_is_far_behind_is_named_even_if_it_is_left_out(min_share):
    rows = hires([("a", 6000, 2400), ("small", 100, 4)], "race")
    found = audit(rows, decision="hired", group="race", against_highest=True, min_share=min_share)
    assert "“small” is 0.100 times the highest" in found.report.headline
    assert "“small” (0.100" in cautions(found)


def test_a_few_lucky_people_do_not_hide_a_gap_between_large_categories():
    rows = hires([("a", 1000, 490), ("b", 1000, 343), ("lucky", 1, 1), ("few", 30, 15)], "race")
    found = audit(rows, decision="hired", group="race", against_highest=True)
    assert "“b” (0.700 times that of “a”)" in cautions(found)
    assert {each.reference for each in found.comparisons} == {"few"}


def test_each_job_has_its_own_table_and_no_gap_is_made_by_pooling():
    counts = [
        ("nurse", "f", 800, 80),
        ("nurse", "m", 200, 20),
        ("driver", "f", 200, 100),
        ("driver", "m", 800, 400),
    ]
    rows = hires([*counts, (None, "f", 3, 0)], "job", "sex")
    found = audit(rows, decision="hired", group="sex", against_highest=True, segment="job")
    table = found.selection_rates_frame().set_index(["segment", "category"])
    assert table.loc[[("nurse", "f"), ("driver", "f")], "selection_rate"].tolist() == [0.1, 0.5]
    assert set(table.impact_ratio.dropna()) == {1}
    assert not cautions(found)
    assert "People in no segment, and so in no table: 3." in [each.text for each in found.report.findings]


def test_a_gap_that_runs_through_many_small_jobs_is_found():
    counts = [(job, *each) for job in range(100) for each in (("f", 10, 2), ("m", 20, 8))]
    found = audit(
        hires(counts, "job", "sex"), decision="hired", group="sex", against_highest=True, segment="job"
    )
    assert [each.ratio for each in found.selection_rates.across_segments] == pytest.approx([0.5, 2])
    assert "clearly lower for “f” (0.50 times)" in cautions(found)


def test_among_hundreds_of_jobs_the_unfair_one_is_found_and_each_has_its_own_median():
    random = np.random.default_rng(0)
    job, sex = np.arange(300).repeat(120), random.choice(["f", "m"], 36_000)
    scores = random.normal(job - 3.0 * ((job == 77) & (sex == "f")))
    rows = {"job": job, "sex": sex, "score": scores}
    found = audit(rows, score="score", favorable="high", group="sex", against_highest=True, segment="job")
    table = found.selection_rates_frame().set_index(["segment", "category"])
    own = job == 5
    expected = (scores[own] > np.median(scores[own]))[sex[own] == "f"].mean()
    assert table.loc[("5", "f"), "scoring_rate"] == pytest.approx(expected)
    assert cautions(found).count("“f” in") + cautions(found).count("“m” in") == 1
    assert "“f” in “77”" in found.report.headline


def test_without_a_reference_the_highest_category_is_the_reference():
    found = audit(PEOPLE, min_share=0.02, **HIRES)
    assert {each.reference for each in found.comparisons} == {"m", "w", "m × w"}
    assert (
        found.report.headline == "The selection rate of “f × b” is 0.400 times the highest, that of “m × w”."
    )
    named = audit(PEOPLE, reference=["f", "b"], min_share=0.02, **HIRES)
    assert named.selection_rates == found.selection_rates
    assert all(title in named.report.to_html() for title in ("How large the bias is", "Selection rates and"))


@pytest.mark.parametrize("favorable", ["high", "low"])
@pytest.mark.parametrize("rows", [200, 201])
@pytest.mark.parametrize("values", [5, 10_000], ids=["ties", "no ties"])
def test_a_scoring_rate_is_the_share_beyond_the_median_of_everyone(favorable, rows, values):
    random = np.random.default_rng(rows)
    scores, sex = random.integers(values, size=rows), random.choice(["m", "f", ""], rows)
    found = audit(
        {"score": scores, "sex": sex}, score="score", group="sex", favorable=favorable, against_highest=True
    )
    better = scores > np.median(scores) if favorable == "high" else scores < np.median(scores)
    assert found.selection_rates.cut_off == np.median(scores)
    assert table_of(found).loc[("sex", "f"), "scoring_rate"] == pytest.approx(better[sex == "f"].mean())


def test_a_threshold_or_scores_of_0_and_1_give_selection_rates():
    rows = PEOPLE.with_columns(
        hired=(pl.col("outcome") == "hired").cast(int), points=(pl.col("outcome") == "hired") * 30 + 50
    )
    options = {"group": ["sex", "race"], "favorable": "high", "against_highest": True}
    expected = audit(PEOPLE, **HIRES).selection_rates.attributes
    assert audit(rows, score="hired", **options).selection_rates.attributes == expected
    assert audit(rows, score="points", threshold=60, **options).selection_rates.attributes == expected


@pytest.mark.parametrize("cells", [(3, 27, 15, 15), (10, 30, 400, 500), (0, 40, 12, 60)])
def test_the_test_of_equal_rates_is_close_to_fishers(cells):
    table = np.reshape(cells, (2, 2))
    found = equal_rates_p_value(table[:, 0] / table.sum(axis=1), table.sum(axis=1))
    assert 0.5 < found / fisher_exact(table).pvalue < 2.5


def test_a_category_that_means_unknown_is_counted_as_an_empty_cell_is():
    with pytest.warns(EvenscoreWarning, match="'Prefer not to say' are counted as unknown"):
        found = audit(PEOPLE.fill_null("Prefer not to say"), **HIRES)
    assert found.selection_rates == audit(PEOPLE, **HIRES).selection_rates
    assert any("Prefer not to say" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"selected": None}, "Say with `selected`"),
        ({"selected": "taken"}, "are 'hired', 'refused'"),
        ({"threshold": 0.5}, "not with `decision`"),
        ({"favorable": "low"}, "Leave out `favorable`"),
        ({"group_probabilities": "p"}, "known category"),
    ],
)
def test_options_that_would_mislead_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        audit(PEOPLE, **HIRES | change)


def test_the_command_writes_the_page_and_a_csv_that_runs_no_formula(tmp_path):
    PEOPLE.write_csv(data := tmp_path / "people.csv")
    command = [
        "audit",
        data,
        "--decision",
        "outcome",
        "--selected",
        "hired",
        "--group",
        "sex,race",
        "--against-highest",
        "--min-share=0.02",
    ]
    shown = cli(*command, "--csv", tmp_path / "table.csv", "--report", tmp_path / "table.html")
    assert "20.0%" in shown.stdout
    assert "W1" not in shown.stdout
    assert "race,'=n,10,9,0.9,,under 2% of people" in (tmp_path / "table.csv").read_text()
    page = (tmp_path / "table.html").read_text()
    assert all(text in page for text in ("independent auditor", "<dt>Selected</dt><dd>hired</dd>"))
    assert "would replace" in cli(*command, "--csv", data, status=2).stderr
