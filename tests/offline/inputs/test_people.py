import numpy as np
import polars as pl
import pytest

import evenscore
from evenscore.core.errors import InputError

SEX = {"group": "sex", "reference": "m", "favorable": "low"}


def snapshots(seed=0, people=300, alike=0.99, name="applicant_id"):
    """Draw equal groups. A person has 1 to 8 rows, and ``alike`` is the correlation between them."""
    random = np.random.default_rng(seed)
    person = np.arange(people).repeat(random.integers(1, 9, people))
    risk = alike**0.5 * random.normal(size=people)[person] + (1 - alike) ** 0.5 * random.normal(
        size=len(person)
    )
    sex = random.choice(["f", "m"], people)[person]
    return pl.DataFrame({name: person, "p": 1 / (1 + np.exp(1 - risk)), "sex": sex})


def audit(rows, **options):
    return evenscore.audit(rows, score="p", **SEX | options)


@pytest.mark.parametrize("alike", [0, 0.9])
def test_equal_groups_are_called_biased_one_time_in_twenty_and_the_error_is_the_true_one(alike):
    found = [audit(snapshots(seed, 150, alike), threshold=0.3).comparisons[0] for seed in range(60)]
    assert sum(each.detected for each in found) <= 4
    assert sum(each.approvals_differ for each in found) <= 5
    ratios, errors = np.array(
        [(each.threshold_impact_ratio, each.threshold_impact_error) for each in found]
    ).T
    assert 0.85 < errors.mean() / ratios.std() < 1.35


def test_copies_of_every_row_change_no_figure():
    once = snapshots().unique("applicant_id", maintain_order=True)
    alone, copied = audit(once), audit(pl.concat([once] * 4))
    assert (alone.bias.people, copied.bias.people) == (None, 300)
    for field in ("w1", "high", "noise", "threshold_impact_error"):
        assert getattr(copied.comparisons[0], field) == pytest.approx(getattr(alone.comparisons[0], field))
    assert "1,200 rows are of 300 people, by “applicant_id”" in " ".join(
        f.text for f in copied.report.findings
    )


@pytest.mark.parametrize("name", ["id", "CustomerID", "Account No.", "candidate", "member-number"])
def test_an_id_column_is_found_by_its_name(name):
    assert audit(snapshots(name=name)).bias.id_column == name


def test_a_column_of_any_name_can_be_given_and_the_search_can_be_turned_off():
    assert audit(snapshots(name="who")).bias.people is None
    assert audit(snapshots(name="who"), id="WHO").bias.people == 300
    assert audit(snapshots(), id="none").bias.people is None
    with pytest.raises(InputError, match="whom"):
        audit(snapshots(), id="whom")


def test_jobs_and_codes_for_the_group_are_not_people():
    rows = snapshots(name="who").with_columns(job_id=pl.int_range(pl.len()) % 50, sex_id=pl.col("sex") == "f")
    assert audit(rows).bias.people is None


def test_rows_without_an_id_stand_alone_and_an_unknown_group_spans_nothing():
    row = pl.int_range(pl.len())
    rows = snapshots().with_columns(pl.when(row >= 50).then("applicant_id"), pl.when(row % 7 > 0).then("sex"))
    assert audit(rows).bias.people == 50 + rows["applicant_id"].drop_nulls().n_unique()


def test_ids_that_nearly_never_span_two_groups_need_a_choice():
    rows = snapshots()
    rows = pl.concat([rows, rows.filter(sex="f").head(1).with_columns(sex=pl.lit("m"))])
    with pytest.raises(InputError, match="If they stand for people"):
        audit(rows)
    assert audit(rows, id="applicant_id").bias.people == 300


def test_many_rows_of_a_few_people_are_insufficient_data():
    assert "people, and 30 are needed" in audit(pl.concat([snapshots(people=30)] * 10)).comparisons[0].reason


def test_only_rows_that_are_in_no_comparison_count_as_left_out():
    row = pl.int_range(pl.len())
    rows = (
        snapshots(name="who")
        .head(600)
        .with_columns(pl.when(row >= 100).then("sex"), old=pl.when(row % 2 == 0).then(row % 4 == 0))
    )
    assert audit(rows, group=["sex", "old"], reference=["m", False]).excluded_rows == 50


def test_copies_narrow_no_interval_of_a_comparison_or_of_the_tiers():
    once = evenscore.lending(800).with_row_index("customer_id").with_columns(p="debt_to_income")
    candidates, label = {"old": "p", "new": "card_utilization"}, {"label": "default", "positive": 1}

    def frames(rows):
        options = SEX | {"reference": "male"}
        compared = evenscore.compare(rows, candidates, **options, **label)
        tiers = audit(rows, **options, tiers=[rows["p"].median()]).tiers_frame()
        return compared.candidates_frame(), compared.comparisons_frame(), tiers

    for alone, copied in zip(frames(once), frames(pl.concat([once] * 4)), strict=True):
        bounds = alone.filter(regex="high$")
        assert bounds.size
        assert copied[bounds.columns].to_numpy() == pytest.approx(bounds.to_numpy(), abs=0.01, nan_ok=True)


def test_the_hiring_table_finds_no_gap_between_equal_groups_who_apply_for_many_jobs():
    def has_finding(seed):
        people = snapshots(seed, 200).unique("applicant_id", maintain_order=True)
        rows = people.join(pl.DataFrame({"job": range(8)}), how="cross")
        rates = audit(rows, reference=None, against_highest=True, segment="job").selection_rates
        return any(each.significant for each in (*rates.attributes[0].categories, *rates.across_segments))

    assert sum(map(has_finding, range(12))) <= 1
