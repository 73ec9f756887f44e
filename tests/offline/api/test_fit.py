import json

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit
from scipy.stats import wasserstein_distance
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

import evenscore
from evenscore import EvenscoreWarning, InputError
from evenscore.core.data.schema import Feature
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy
from support import needs, user_models

LOANS = evenscore.lending(10_000)
FEW = LOANS[:3000]
ASKED = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}


def fit(data=FEW, **options):
    return evenscore.fit(data, **{**ASKED, "igd": "off", **options})


def scores_of(result, data):
    return evenscore.score(result.bundle, data)


def w1(data, scores):
    female, scores = (data["sex"] == "female").to_numpy(), np.asarray(scores)
    return wasserstein_distance(scores[female], scores[~female])


def share_left(result, data):
    scored = scores_of(result, data)
    return w1(data, scored["score"]) / w1(data, scored["original_score"])


def adjusted(result):
    return {change.feature for change in result.facts.changes}


@pytest.fixture(scope="module")
def halved():
    return fit(LOANS, bias_cut=0.5)


@pytest.fixture(scope="module")
def fresh():
    return evenscore.lending(30_000, seed=1)


def test_a_cut_of_a_half_leaves_somewhat_under_half_the_bias_in_new_rows(halved, fresh):
    assert halved.target_met
    assert 0.3 < share_left(halved, fresh) <= 0.5
    assert {"income", "occupation"} <= adjusted(halved)
    assert "sex" not in halved.bundle.manifest.schema.names


def test_select_gives_what_fit_would_have_for_another_target(halved, fresh):
    milder = evenscore.select(halved.bundle, LOANS, bias_cut=np.float64(0.2))
    assert milder.bundle.manifest.id == fit(LOANS, bias_cut=0.2, igd="audit").bundle.manifest.id
    assert 0.65 < share_left(milder, fresh) <= 0.8
    assert json.loads(halved.bundle.evidence["split.json"])["held_out"] == milder.split.held_out.tolist()
    with pytest.raises(InputError, match="not the rows that the bundle was fitted on"):
        evenscore.select(halved.bundle, LOANS.reverse())


def test_a_cut_of_zero_keeps_the_model_unchanged(halved):
    assert evenscore.select(halved.bundle, LOANS, bias_cut=0).bundle.manifest.policy == Policy()


def test_frozen_features_keep_their_effect_and_nothing_is_amplified():
    result = fit(bias_cut=0.3, freeze="Income", shrink_only=True)
    assert "occupation" in adjusted(result)
    assert "income" not in adjusted(result)
    assert result.facts.amplified == ()


def test_amplified_features_are_those_whose_effect_grew(halved):
    assert halved.facts.amplified
    for change in halved.facts.changes:
        assert change.amplified or np.ptp(change.after) <= 1.03 * np.ptp(change.before)


def test_the_protected_column_is_never_a_driver_and_a_given_model_needs_no_labels():
    def with_sex(frame):
        return frame.with_columns(sex=(pl.col("sex") == "female").cast(int)).drop("occupation", "default")

    training = evenscore.lending(2000, seed=2)
    labels = training["default"].to_numpy() | (
        with_sex(training)["sex"].to_numpy() & (np.arange(2000) % 3 == 0)
    )
    model = LGBMClassifier(n_estimators=30, verbose=-1).fit(with_sex(training).to_pandas(), labels)
    with pytest.warns(EvenscoreWarning, match="sex"):
        result = fit(with_sex(FEW), model=model, label=None, reference=0, bias_cut=0.2)
    assert result.facts.search.explanations[0].features[0].feature == "sex"
    assert "sex" not in {driver.feature for driver in result.facts.search.drivers}
    assert result.target_met
    assert len(result.split.training) == 0


def test_a_regression_is_made_fairer_and_decides_nothing(fresh):
    def with_limit(frame):
        noise = np.random.default_rng(0).normal(0, 4000, len(frame))
        limit = 0.2 * pl.col("income") + 20_000 * (1 - pl.col("debt_to_income")) + noise
        return frame.with_columns(limit=limit).drop("default")

    result = fit(with_limit(LOANS), label="limit", positive=None, favorable="high", bias_cut=0.5)
    assert 0.3 < share_left(result, fresh) <= 0.5
    assert result.bundle.manifest.threshold is None


def test_equal_opportunity_is_measured_among_those_who_repay(fresh):
    result = fit(LOANS, criterion="equal-opportunity", bias_cut=0.6)
    assert share_left(result, fresh.filter(default=0)) <= 0.4
    assert not set(result.split.training) & set(result.split.search)


def test_group_probabilities_and_weights_stand_in_for_the_group(fresh):
    random = np.random.default_rng(0)
    evidence = np.where(LOANS["sex"] == "female", 1, -1) + random.normal(0, 0.6, len(LOANS))
    data = LOANS.with_columns(female=expit(2 * evidence / 0.36), weight=random.uniform(1, 3, len(LOANS)))
    options = {"group": (), "group_probabilities": "female", "reference": "not female", "weight": "weight"}
    assert 0.25 < share_left(fit(data.drop("sex"), bias_cut=0.5, **options), fresh) <= 0.5


def test_the_limit_holds_for_every_intersection_and_a_tiny_group_is_named():
    area = np.where(
        LOANS["card_utilization"] + np.random.default_rng(0).normal(0, 1, len(LOANS)) > 0.5, "a", "b"
    )
    area[:40] = "c"
    groups = {"group": ["sex", "area"], "reference": ["male", "b"], "intersections": True}
    facts = fit(LOANS.with_columns(area=area), max_bias=0.07, **groups).facts
    assert len(facts.frontier.comparisons) == 5
    assert max(facts.chosen.outcome.biases) <= 0.07 < facts.frontier.original.outcome.bias
    assert any("Insufficient data to search for 'area: c'" in note for note in facts.notes)


def test_a_remote_model_is_asked_for_few_rows(fresh):
    class Counting(Model):
        features, link, remote, asked = (Feature("income"), Feature("debt_to_income")), "logit", True, 0

        def margins(self, values, unseen=()):
            self.asked += len(values)
            return 9 - np.log(values[:, 0]) + 5 * values[:, 1]

        def save(self, folder):
            return evenscore.core.models.model.StoredModel("remote", self.link)

    model = Counting()
    result = fit(LOANS, model=model, bias_cut=0.5, explain_budget=10_000)
    assert model.asked < 8 * len(LOANS)
    assert share_left(result, fresh) <= 0.5


def test_a_thousand_rows_give_a_model_that_claims_no_more_than_they_show():
    options = {"label": "credit_risk", "positive": "good", "favorable": "high"}
    facts = fit(needs.data_set("german"), drop=["personal_status_sex", "age_group"], **options).facts
    assert facts.target_met
    assert facts.after.loss < 1.1 * facts.before.loss < 0.65
    assert facts.checks_passed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": None}, "Give `model`, or give `label`"),
        ({"positive": None}, "Say with `positive`"),
        ({"label": "sex", "positive": "male"}, "both the label and a group"),
        ({"favorable": "up"}, "`favorable`"),
        ({"freeze": ["salary"]}, "`freeze` names 'salary'"),
        ({"drop": [name for name in FEW.columns if name != "occupation"], "search": "paper"}, "numeric"),
        ({"drop": FEW.columns}, "No column is left"),
        ({"search": "best"}, "`search` is 'best'"),
        ({"transform": "local", "bounds": (0.3, 2)}, "above 0.31"),
        ({"threshold": 50}, "`threshold` is 50"),
        ({"threshold": 0.5, "approval_rate": 0.5}, "Give only one"),
        ({"seed": -1}, "`seed`"),
        ({"data": FEW[:120]}, "insufficient data.*each needs 30"),
        ({"label": "loan_amount", "positive": None, "min_impact_ratio": 0.8}, "Give `threshold`"),
        ({"label": "loan_amount", "positive": None, "calibration": "logistic"}, "is for probabilities"),
        ({"label": "loan_amount", "positive": None, "igd": "enforce"}, "needs `threshold`"),
    ],
)
def test_a_request_that_cannot_be_carried_out_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


def test_a_forests_certain_mistakes_do_not_decide_the_loss():
    frame, labels = user_models.training()
    forest = RandomForestClassifier(10, random_state=0).fit(frame[user_models.NUMBERS], labels)
    result = fit(evenscore.lending(6000, seed=2), model=forest, approval_rate=0.7, max_loss_increase=0.01)
    fresh = evenscore.lending(30_000, seed=1)
    scored = scores_of(result, fresh)
    before, after = (roc_auc_score(fresh["default"], scored[name]) for name in ("original_score", "score"))
    assert result.facts.changed
    assert after > before - 0.015


@pytest.mark.filterwarnings("ignore:In .* has a category that the model has not seen")
def test_a_bundles_background_holds_no_code_of_an_unseen_category():
    frame, labels = user_models.training()
    known = frame["occupation"] != "care"
    model = LGBMClassifier(n_estimators=10, verbose=-1).fit(
        user_models.categorised(frame[known]), labels[known]
    )
    occupations = fit(model=model).bundle.manifest.background_values[:, 1]
    assert np.isnan(occupations).any()
    assert not (occupations < 0).any()


@pytest.mark.filterwarnings("ignore:The model holds code")
def test_a_scorecards_points_are_not_flattened_towards_the_labels():
    def points(rows):
        return 500 + 300 * rows["debt_to_income"] - rows["income"] / 1000

    result = fit(model=points, bias_cut=0.3)
    assert result.facts.chosen.outcome.bias > 0.4 * result.facts.frontier.original.outcome.bias
    scored = scores_of(result, FEW)
    assert scored["score"].mean() == pytest.approx(scored["original_score"].mean(), rel=0.001)
    with pytest.raises(InputError, match="needs `label`"):
        fit(FEW.drop("default"), model=points, label=None, positive=None, max_loss_increase=0.1)
