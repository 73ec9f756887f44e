"""Tiers, shortlists and changed decisions."""

import numpy as np
import pandas as pd
import pytest

from evenscore import InputError, audit, compare

GROUPS = {"group": "sex", "reference": "m", "favorable": "high"}


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    sex, job = random.choice(["f", "m"], 3000), random.integers(200, size=3000)
    merit = random.normal(size=3000)
    return pd.DataFrame(
        {
            "sex": sex,
            "job": job,
            "points": (650 + 50 * merit - 25 * (sex == "f")).round(),
            "rank": merit - 0.5 * (sex == "f") + job,
            "fairer": merit + job,
            "half": np.where(job < 100, "early", "late"),
        }
    )


def ratio(selected, people):
    return selected[people.sex == "f"].mean() / selected[people.sex == "m"].mean()


def listed(people, score):
    return people.groupby("job")[score].rank(ascending=False) <= 3


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_each_cut_off_has_its_ratio_and_each_group_its_share_of_each_tier(people, favorable):
    found = audit(people, score="points", tiers=[680, 620], **GROUPS | {"favorable": favorable})
    women = found.tiers_frame().query("group == 'sex: f'").set_index("tier")
    points = people.points[people.sex == "f"]
    shares = {
        "under 620": points < 620,
        "620 to under 680": points.between(620, 679),
        "680 and over": points >= 680,
    }
    assert women.share.to_dict() == pytest.approx({name: own.mean() for name, own in shares.items()})
    for cut_off in 620, 680:
        passed = people.points >= cut_off if favorable == "high" else people.points < cut_off
        row = women.set_index("cut_off").loc[cut_off]
        assert row.impact_ratio == pytest.approx(ratio(passed, people))
        rates, sizes = passed.groupby(people.sex).mean(), people.sex.value_counts()
        katz = row.impact_ratio * np.exp(
            1.96 * np.sqrt(((1 - rates) / rates / sizes).sum()) * np.array([-1, 1])
        )
        assert [row.impact_ratio_low, row.impact_ratio_high] == pytest.approx(katz, rel=0.01)
    assert "The impact ratio at each cut-off" in found.report.to_html()


def test_tiers_in_other_units_than_the_score_are_pointed_out(people):
    found = audit(people, score="points", tiers=[0.2], **GROUPS)
    assert any("Every score falls in one tier" in each.text for each in found.report.findings)


def test_the_impact_ratio_is_that_of_the_shortlists(people):
    found = audit(people, score="rank", shortlist=3, per="job", period="half", against_highest=True, **GROUPS)
    chosen, early = listed(people, "rank"), people.half == "early"
    assert found.to_dict()["comparisons"][0]["impact_ratio"] == pytest.approx(ratio(chosen, people))
    assert found.bias.approval_rate == pytest.approx(chosen.mean())
    assert found.periods_frame().impact_ratio[0] == pytest.approx(ratio(chosen[early], people[early]))
    assert found.selection_rates_frame().selected[:2].tolist() == chosen.groupby(people.sex).sum().tolist()
    assert found.report.headline == "The shortlists favour “m” over “f”."


def test_a_tie_shares_the_last_places_and_a_row_with_no_score_takes_none():
    rows = {"sex": list("mmfffm"), "job": list("aaaaab"), "score": [1, 2, 2, 2, None, 9]}
    options = GROUPS | {"favorable": "low", "min_group_size": 2}
    found = audit(rows, score="score", shortlist=2, per="job", **options).comparisons[0]
    assert (found.group_approval, found.reference_approval) == pytest.approx((1 / 3, (2 + 1 / 3) / 3))


def test_compare_gives_each_candidates_shortlists_and_counts_the_changes(people):
    found = compare(people, {"old": "rank", "new": "fairer"}, shortlist=3, per="job", **GROUPS)
    old, new = listed(people, "rank"), listed(people, "fairer")
    assert found.candidates_frame().impact_ratio.tolist() == pytest.approx(
        [ratio(old, people), ratio(new, people)]
    )
    changed, women = found.candidates[1].changed, found.candidates[1].groups[0].changed
    assert (changed.gained, changed.lost) == ((new & ~old).sum(), (old & ~new).sum())
    assert changed.share.value == pytest.approx((old != new).mean())
    assert women.gained == (new & ~old & (people.sex == "f")).sum()


def test_compare_counts_the_decisions_that_change_at_one_cut_off(people):
    found = compare(people, {"old": "rank", "new": "fairer"}, approval_rate=0.4, **GROUPS)
    old, new = (people[name].rank(ascending=False) <= 1200 for name in ("rank", "fairer"))
    assert found.candidates_frame().gained[1] == (new & ~old).sum() > 0
    assert f"changes {(old != new).sum()} decisions" in found.report.to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shortlist": 3}, "go together"),
        ({"per": "job"}, "go together"),
        ({"shortlist": 0, "per": "job"}, "is 0"),
        ({"shortlist": 3, "per": "job", "threshold": 1}, "only one"),
        ({"shortlist": 3, "per": "fairer"}, "everyone would be selected"),
        ({"shortlist": 3, "per": "gaps"}, "empty in row"),
    ],
)
def test_a_shortlist_that_is_not_clear_is_refused(people, options, message):
    with pytest.raises(InputError, match=message):
        audit(people.assign(gaps=people.job.where(people.job > 0)), score="rank", **GROUPS, **options)
