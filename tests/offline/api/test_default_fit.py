"""What `fit` gives with no options beyond the columns, judged on fresh rows."""

from functools import cache

import lightgbm
import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import evenscore
from evenscore.core.policy.policy import Policy
from support import scorecards

pytestmark = pytest.mark.filterwarnings("ignore:The model holds code")

PAST, LOANS, FRESH = (evenscore.lending(count, seed) for seed, count in enumerate([8000, 8000, 50_000]))
FEATURES = [name for name in LOANS.columns if name not in ("sex", "default", "occupation")]
ASKED = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
FEMALE = (FRESH["sex"] == "female").to_numpy()


@cache
def booster(**settings):
    settings = {"objective": "binary", "num_leaves": 8, "verbose": -1, "min_data_in_leaf": 100} | settings
    return lightgbm.train(
        settings, lightgbm.Dataset(PAST[FEATURES].to_pandas(), PAST["default"].to_numpy()), 60
    )


def fit(data=LOANS, **options):
    return evenscore.fit(data, **{"model": booster(), "igd": "off", **ASKED, **options})


def scores(result, rows=FRESH):
    scored = evenscore.score(result.bundle, rows)
    return scored["original_score"].to_numpy(), scored["score"].to_numpy()


def best(scores, share=0.7):
    return scores <= np.quantile(scores, share)


def ratio(approved, group=FEMALE):
    return approved[group].mean() / approved[~group].mean()


def gini_lost(result):
    old, new = (roc_auc_score(FRESH["default"], each) - 0.5 for each in scores(result))
    return 1 - new / old


@pytest.fixture(scope="module")
def usual():
    return fit(threshold=0.3, tiers=[0.1, 0.5])


def test_it_is_fairer_within_its_gini_and_keeps_the_mean(usual):
    before, after = scores(usual)
    assert (usual.target_met, usual.checks_passed) == (True, True)
    assert ratio(best(after)) > ratio(best(before)) + 0.05
    assert 0.015 < gini_lost(usual) < 0.03
    assert after.mean() == pytest.approx(before.mean(), rel=0.02)
    assert usual.facts.chosen in usual.facts.frontier.efficient()


def test_the_bundle_keeps_both_sets_of_cut_offs_and_each_holds_its_share(usual):
    manifest, (before, after) = usual.bundle.manifest, scores(usual, LOANS)
    assert (manifest.original_threshold, manifest.original_tiers) == (0.3, (0.1, 0.5))
    for old, new in zip([0.3, 0.1, 0.5], [manifest.threshold, *manifest.tiers], strict=True):
        assert (after <= new).mean() == pytest.approx((before <= old).mean(), abs=0.001)


def test_the_before_figures_are_the_audits_and_every_row_reports_once(usual):
    audited = evenscore.audit(LOANS, model=booster(), threshold=0.3, **ASKED)
    assert usual.facts.before == audited.bias
    assert sorted(np.concatenate(usual.split.folds)) == list(usual.split.held_out) == list(range(len(LOANS)))
    assert usual.facts.cut_offs[0].changed_rows == pytest.approx(
        np.not_equal(*(best(each, usual.facts.cut_offs[0].share) for each in scores(usual, LOANS))).sum(),
        rel=0.15,
    )


def test_two_seeds_disagree_on_few_of_the_decisions_that_change(usual):
    before, first = map(best, scores(usual))
    second = best(scores(fit(threshold=0.3, tiers=[0.1, 0.5], seed=1))[1])
    assert (first != second).sum() < (first != before).sum() / 3


def test_no_row_judges_a_correction_that_it_helped_to_find():
    """The codes tell nothing of sex, but a search finds among so many some that suit its own few women."""
    points, names = np.random.default_rng(0).normal(size=12), [f"code{each}" for each in range(8)]

    def model(rows):
        codes = sum(points[rows[name].astype(str).str[1:].astype(int)] for name in names)
        return expit(codes / 2 + rows["x"].to_numpy())

    def people(count, seed):
        random = np.random.default_rng(seed)
        female = random.random(count) < 0.1
        codes = {name: np.char.add("c", random.integers(12, size=count).astype(str)) for name in names}
        sex = np.where(female, "female", "male")
        return pl.DataFrame({**codes, "x": random.normal(1.5 * female), "sex": sex}), female

    def gain(rows, female):
        before, after = (ratio(best(each), female) for each in scores(result, rows))
        return after - before

    seen = people(2400, 1)
    result = fit(seen[0], model=model, label=None, freeze="x", approval_rate=0.7, max_gini_loss=0.05)
    reported = result.facts.after.measured[0].impact_ratio - result.facts.before.measured[0].impact_ratio
    true = gain(*people(30_000, 2))
    assert abs(reported - true) < 0.5 * (gain(*seen) - true)


def test_a_person_stays_in_one_fold_and_never_both_trains_and_judges():
    rows = pl.concat([LOANS[:1000].with_row_index("person")] * 3)
    split = fit(rows, model=None, id="person", approval_rate=0.7).split
    people = [set(rows["person"][own]) for own in (split.training, *split.folds)]
    assert sum(map(len, people)) == len(set.union(*people)) == 1000


@pytest.mark.parametrize("weight", [1, 8])
def test_both_limits_bind_whatever_the_class_weights(weight):
    model = booster(scale_pos_weight=weight)
    assert 0.004 < gini_lost(fit(model=model, approval_rate=0.7, max_gini_loss=0.01)) < 0.014
    before, after = (
        logit(each)[:, None] for each in scores(fit(model=model, approval_rate=0.7, max_loss_increase=0.01))
    )
    line = LogisticRegression().fit(before, FRESH["default"])
    old, new = (log_loss(FRESH["default"], line.predict_proba(each)) for each in (before, after))
    assert 0.004 < new / old - 1 < 0.014


def test_a_poisson_model_keeps_most_of_its_lift_and_its_total_premium():
    def insured(loans, seed):
        random = np.random.default_rng(seed)
        years, rate = random.uniform(0.2, 1, len(loans)), booster().predict(loans[FEATURES].to_pandas())
        return loans.drop("default", "occupation").with_columns(
            years=years, claims=random.poisson(years * rate)
        )

    fresh = insured(FRESH, 1)
    result = fit(
        insured(evenscore.lending(20_000, 7), 0), model=None, label="claims", positive=None, exposure="years"
    )
    before, after = scores(result, fresh)
    flat, old, new = (
        mean_poisson_deviance(fresh["claims"] / fresh["years"], each, sample_weight=fresh["years"])
        for each in (np.full(len(fresh), before.mean()), before, after)
    )
    assert result.facts.changed
    assert result.checks_passed
    assert (flat - new) / (flat - old) > 0.85
    assert after @ fresh["years"].to_numpy() == pytest.approx(before @ fresh["years"].to_numpy(), rel=0.02)


def test_a_group_at_parity_is_not_harmed_and_a_favoured_one_is_not_pushed_down():
    def with_age(loans, seed):
        noise = np.random.default_rng(seed).normal(0, 0.5, len(loans))
        # The old earn more and owe more, so a correction that weakens income alone would hurt them.
        old = np.log(loans["income"] / 50_000) + 2.2 * (loans["debt_to_income"] - 0.3) + noise > 0.6
        rich = loans["late_payments"] + noise < 0
        return loans.with_columns(old=old, rich=rich)

    groups = {"group": ["sex", "old", "rich"], "reference": ["male", False, False]}
    result, fresh = fit(with_age(LOANS, 0), approval_rate=0.7, **groups), with_age(FRESH, 1)
    before, after = map(best, scores(result))
    old, rich = fresh["old"].to_numpy(), fresh["rich"].to_numpy()
    assert ratio(after) > ratio(before) + 0.01
    assert ratio(after, old) > min(ratio(before, old), 1) - 0.02
    assert ratio(after, rich) > ratio(before, rich) - 0.02 > 1.1


def test_the_headline_adds_the_group_that_gains_where_the_leading_one_is_beyond_reach():
    risk = booster().predict(LOANS[FEATURES].to_pandas())
    result = fit(
        LOANS.with_columns(band=np.where(risk > np.quantile(risk, 0.99), "far", "near")),
        group=["sex", "band"],
        reference=["male", "near"],
        approval_rate=0.5,
    )
    assert (
        "approval of “band: far” goes from 0.0% to 0.0%, that of “sex: female” from" in result.report.headline
    )
    assert "Little" not in result.report.headline


def test_a_favoured_group_is_brought_nearer_if_no_group_is_at_a_disadvantage():
    before, after = map(best, scores(fit(reference="female", approval_rate=0.7)))
    assert ratio(after) > ratio(before) + 0.05


def test_a_threshold_of_a_half_that_approves_nearly_everyone_does_not_lead_but_still_decides():
    result = fit(model=booster(scale_pos_weight=0.1))
    lead, decision = result.facts.cut_offs
    assert (lead.role, lead.share, decision.role) == ("suggested", 0.8, "threshold")
    assert result.bundle.manifest.threshold == decision.corrected
    assert evenscore.score(result.bundle, FRESH)["decision"].mean() == pytest.approx(decision.share, abs=0.01)
    assert any("--threshold" in each.text for each in result.report.findings)


@pytest.mark.parametrize("options", [{"threshold": 650}, {"approval_rate": 0.6}])
def test_a_scorecard_gets_a_line_and_its_points_and_ties_do_not_upset_the_volume(options):
    rows = LOANS.select(*scorecards.FEATURES, "sex")
    result = fit(rows, model=scorecards.scorecard, label=None, positive=None, favorable="high", **options)
    scored = evenscore.score(result.bundle, rows)
    assert result.facts.changed
    assert result.checks_passed
    assert len(result.points_frame()) > 15
    was = (scored["original_score"] > result.bundle.manifest.original_threshold).mean()
    assert scored["decision"].mean() == pytest.approx(was, abs=0.01)
    assert was == pytest.approx(options.get("approval_rate", was), abs=0.02)


def test_the_quantile_calibration_keeps_the_distribution_and_so_the_cut_offs():
    result = fit(threshold=0.3, calibration="quantile")
    assert result.facts.changed
    assert result.bundle.manifest.threshold == 0.3
    assert ks_2samp(*scores(result)).statistic < 0.01
    with pytest.raises(evenscore.InputError, match="calibration"):
        evenscore.export(result.bundle, "unwritten.txt")


def test_an_indicator_of_a_declared_attribute_is_never_a_driver():
    def model(rows):
        return expit(9 - np.log(rows["income"]) + 3 * rows["debt_to_income"] + 0.5 * rows["is_f"])

    rows = LOANS.select("income", "debt_to_income", "sex", is_f=(pl.col("sex") == "female").cast(int))
    result = fit(rows, model=model, label=None, approval_rate=0.7)
    assert result.facts.search.explanations[0].features[0].feature == "is_f"
    assert 2 not in {each.column for each in result.bundle.manifest.policy.effects}
    assert "is_f" not in {each.feature for each in result.facts.search.drivers}


def test_a_model_whose_groups_differ_only_by_chance_is_left_alone():
    result = fit(LOANS.with_columns(pl.col("sex").shuffle(0)))
    assert (result.target_met, result.checks_passed) == (True, True)
    assert result.bundle.manifest.policy == Policy()


def test_rows_from_another_time_are_checked_too_and_their_checks_count():
    assert fit(approval_rate=0.7, test=FRESH[:8000]).checks_passed
    boom = FRESH[:8000].with_columns(pl.col("income") * 3)
    result = fit(approval_rate=0.7, test=boom)
    assert not result.facts.validation.failed
    assert "Share approved" in [each.name for each in result.facts.test.validation.failed]
    assert not result.checks_passed


def test_rows_from_another_time_need_no_outcomes():
    result = fit(approval_rate=0.7, test=FRESH[:8000].drop("default"))
    assert result.checks_passed
    assert (result.facts.test.after.auc, result.facts.test.after.rows) == (None, 8000)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (LOANS, "`test` has the rows of the fit itself"),
        (FRESH[:40], "`test` has too few rows"),
        (FRESH[:500].drop("income"), "In the rows of `test`: .*'income'"),
    ],
)
def test_rows_that_cannot_test_a_fit_are_refused_by_name(test, message):
    with pytest.raises(evenscore.InputError, match=message):
        fit(test=test)


def test_a_reviewer_gets_the_folds_the_modest_alternative_and_what_the_change_tells(usual):
    facts, (before, after) = usual.facts, scores(usual)
    assert len(facts.folds) == 5
    assert 0 < max(facts.folds) < facts.cut_offs[0].changed
    modest = fit(threshold=0.3, tiers=[0.1, 0.5], shrink_only=True)
    assert facts.shrink_only.impact_ratio == pytest.approx(modest.facts.chosen.outcome.impact_ratio)
    [told] = facts.leakage
    assert told.change_auc == pytest.approx(roc_auc_score(FEMALE, before - after), abs=0.02)
    assert told.original_auc == pytest.approx(roc_auc_score(FEMALE, before), abs=0.02)


@pytest.mark.parametrize("depth", [3, 4])
@pytest.mark.parametrize("options", [{"threshold": 0.3}, {"approval_rate": 0.7}])
def test_with_few_distinct_scores_the_report_gives_what_the_bundle_does(depth, options):
    past, loans = (each.fill_null(0).to_pandas() for each in (PAST, LOANS))
    tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(past[FEATURES], past["default"])
    result = fit(loans, model=tree, **options)
    scored, women = evenscore.score(result.bundle, loans), (loans["sex"] == "female").to_numpy()
    was = scored["original_score"].to_numpy() <= result.bundle.manifest.original_threshold
    now = scored["decision"].to_numpy() == 1
    before, after = result.before_after_frame()["group_approval"]
    assert before == pytest.approx(was[women].mean())
    assert after == pytest.approx(now[women].mean(), abs=0.01)
    assert result.facts.cut_offs[0].changed == pytest.approx((was != now).mean(), abs=0.01)
    assert result.facts.changed == (was != now).any()


def test_a_share_that_ties_put_out_of_reach_is_said():
    stump = DecisionTreeClassifier(max_depth=1).fit(PAST[["debt_to_income"]].to_pandas(), PAST["default"])
    result = fit(model=stump, approval_rate=0.2)
    assert 0.3 < evenscore.score(result.bundle, LOANS)["decision"].mean() < 1
    assert any("the nearest share to 20.0% is" in each.text for each in result.report.findings)


@pytest.mark.parametrize(("threshold", "who"), [(0.9999, "everyone"), (0.0001, "no one")])
def test_a_threshold_outside_the_scores_is_refused(threshold, who):
    with pytest.raises(evenscore.InputError, match=f"approves {who}, as the scores run from"):
        fit(threshold=threshold)


def test_a_model_with_one_score_is_refused():
    with pytest.raises(evenscore.InputError, match=r"gives every row the score 0\.2,"):
        fit(model=lambda rows: np.full(len(rows), 0.2))
