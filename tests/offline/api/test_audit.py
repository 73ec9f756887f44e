import json
import threading

import lightgbm
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from scipy.stats import wasserstein_distance

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.groups import Attribute
from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.offline.api.audit import audit
from evenscore.offline.api.score import score
from evenscore.offline.inputs.synthetic import lending

BY_SEX = {"group": "sex", "reference": "male", "favorable": "high"}
FEATURES = ["income", "noise", "club"]


@pytest.fixture(scope="module")
def people():
    """A string category is the only proxy for sex, though income matters more to the score."""
    random = np.random.default_rng(0)
    male = random.random(3000) < 0.6
    club = np.where(
        random.random(3000) < np.where(male, 0.8, 0.2), "golf", random.choice(["chess", "polo"], 3000)
    )
    frame = pd.DataFrame({"income": random.normal(size=3000), "noise": random.normal(size=3000)})
    frame["club"], frame["sex"] = pd.Categorical(club), np.where(male, "male", "female")
    frame["repaid"] = np.where(
        2 * frame.income + 1.5 * (club == "golf") + random.logistic(size=3000) > 1, "y", "n"
    )
    return frame


@pytest.fixture(scope="module")
def classifier(people):
    settings = {"n_estimators": 40, "num_leaves": 6, "verbose": -1, "n_jobs": 1}
    return lightgbm.LGBMClassifier(**settings).fit(people[FEATURES], people.repaid)


def w1_by_sex(scores, sexes):
    scores, male = np.asarray(scores), np.asarray(sexes) == "male"
    return wasserstein_distance(scores[male], scores[~male])


def test_a_model_and_its_column_of_scores_have_the_same_bias(people, classifier):
    scores = classifier.predict_proba(people[FEATURES])[:, 1]
    labelled = BY_SEX | {"label": "repaid", "positive": "y"}
    of_model = audit(people, model=classifier, **labelled)
    of_column = audit(people.assign(score=scores), score="score", features=FEATURES, **labelled)
    for result in (of_model, of_column):
        assert result.comparisons[0].w1 == pytest.approx(w1_by_sex(scores, people.sex), abs=1e-12)
        assert result.predictors[0].feature == "club"
    assert of_model.bias.auc == pytest.approx(of_column.bias.auc)
    assert of_column.explanations == ()


@pytest.mark.parametrize("explainer", ["pdp", "individual", "shapley", "bias-game"])
def test_a_string_category_that_is_the_only_proxy_ranks_first(people, classifier, explainer):
    result = audit(people, model=classifier, explainer=explainer, **BY_SEX)
    assert result.explanations[0].features[0].feature == "club"
    assert (result.drivers[0].feature, result.drivers[0].direction) == ("club", "positive")


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_a_function_is_explained_from_its_predictions_alone_even_if_it_cannot_be_stored(people):
    lock = threading.Lock()

    def rule(rows):
        with lock:
            return rows["income"] + 3 * (rows["club"] == "golf")

    result = audit(people, model=rule, drop="repaid", **BY_SEX)
    expected = 3 * w1_by_sex((people.club == "golf") * 1.0, people.sex)
    assert (result.drivers[0].feature, result.drivers[0].positive) == ("club", pytest.approx(expected))


def test_categories_that_the_model_has_not_seen_are_explained(people, classifier):
    renamed = people.assign(club=people.club.astype(str).replace("polo", "squash"))
    with pytest.warns(EvenscoreWarning, match="not seen"):
        assert audit(renamed, model=classifier, **BY_SEX).drivers[0].feature == "club"


def test_the_same_seed_gives_the_same_json(people, classifier):
    first, again, other = (audit(people, model=classifier, seed=seed, **BY_SEX) for seed in (1, 1, 2))
    assert first.to_json() == again.to_json()
    assert first.explanations != other.explanations


def test_a_bundle_brings_its_groups_and_is_measured_beside_its_model(bundle_path):
    rows = lending(1500, seed=3)
    scored = score(bundle_path, rows)
    result = audit(rows, bundle=bundle_path)
    assert result.bias.favorable == "low"
    assert result.bias.worst.w1 == pytest.approx(w1_by_sex(scored["score"], rows["sex"]))
    assert result.original.worst.w1 == pytest.approx(w1_by_sex(scored["original_score"], rows["sex"]))
    assert result.original.approval_rate == result.bias.approval_rate
    assert audit(rows, bundle=bundle_path, group="sex").bias == result.bias
    game = audit(rows, bundle=bundle_path, explainer="bias-game", explain_budget=50_000)
    assert sum(each.net for each in game.explanations[0].features) == pytest.approx(result.bias.worst.net)
    with pytest.raises(InputError, match="fitted with 'low'"):
        audit(rows, bundle=bundle_path, favorable="high")


def test_a_bundle_that_was_fitted_on_probabilities_brings_their_columns(bundle_path):
    rows = lending(500, seed=3).with_columns(p=np.random.default_rng(0).random(500))
    bundle = Bundle.load(bundle_path)
    attributes = (*bundle.manifest.attributes, Attribute("group", ("p", "not p"), "not p"))
    found = audit(rows, bundle=Bundle(replace(bundle.manifest, attributes=attributes), bundle.model))
    assert [(each.group, each.from_probabilities) for each in found.comparisons] == [
        ("female", False),
        ("p", True),
    ]


def test_a_bundle_gets_the_checks_of_a_fit_and_its_cost_in_money(bundle_path):
    rows = lending(1500, seed=3)
    scored = score(bundle_path, rows)
    found = audit(rows, bundle=bundle_path, label="default", positive=1, amount="loan_amount", tiers=[0.2])
    money = found.business_frame().set_index(["scenario", "figure"]).loc["as served", "amount_approved"]
    lent = [rows["loan_amount"].filter(scored[name] <= 0.5).sum() for name in ("original_score", "score")]
    assert money[["before", "after"]].iloc[0].tolist() == pytest.approx(lent)
    better = ((scored["original_score"] >= 0.2) & (scored["score"] < 0.2)).mean()
    assert found.validation.business.tier_moves[0].better.value == pytest.approx(better)
    assert found.validation.tally() in [each.text for each in found.report.findings]
    page = found.report.to_html()
    assert all(text in page for text in ("Price tiers", "Share approved"))
    with pytest.raises(InputError, match="`amount` goes with `bundle`"):
        audit(rows, score="income", amount="loan_amount", **BY_SEX)


def test_at_an_approval_rate_each_of_a_bundles_models_has_its_own_threshold(bundle_path):
    found = audit(lending(1500, seed=3), bundle=bundle_path, approval_rate=0.7)
    check = found.checks_frame().set_index("check").loc["Share approved"]
    assert [check["original"], check["corrected"]] == pytest.approx([0.7, 0.7], abs=0.002)


def test_a_bundles_model_is_measured_at_the_threshold_that_it_had_before_the_correction(bundle_path):
    rows, bundle = lending(1500, seed=3), Bundle.load(bundle_path)
    cut_offs = {"original_threshold": 0.3, "original_tiers": (0.1, 0.2), "tiers": (0.15, 0.25)}
    bundle = Bundle(replace(bundle.manifest, **cut_offs), bundle.model)
    found, scored = audit(rows, bundle=bundle), score(bundle, rows)
    best = [(scored["original_score"] < 0.1).mean(), (scored["score"] < 0.15).mean()]
    assert [each.groups[0].shares[0] for each in (found.original_tiers, found.tiers)] == pytest.approx(best)
    assert np.sum(found.validation.business.tier_moves[0].shares, axis=0)[0] == pytest.approx(best[1])
    approved = scored["original_score"] <= 0.3
    women, men = (approved.filter(rows["sex"] == sex).mean() for sex in ("female", "male"))
    assert found.original.worst.threshold_impact_ratio == pytest.approx(women / men)
    assert found.checks_frame().set_index("check").original["Share approved"] == pytest.approx(
        approved.mean()
    )


def test_a_bundles_cost_is_that_of_the_shortlists(bundle_path):
    rows = lending(1500, seed=3).to_pandas().assign(branch=np.arange(1500) % 50)
    found = audit(rows, bundle=bundle_path, shortlist=4, per="branch")
    ranks = score(bundle_path, rows).to_pandas()[["original_score", "score"]].groupby(rows.branch).rank()
    swapped_in = (ranks.score <= 4) & (ranks.original_score > 4)
    (books,) = found.validation.business.scenarios.values()
    assert books[0].swapped_in.share.value == pytest.approx(swapped_in.mean(), abs=0.002)
    assert found.original.approval_rate == pytest.approx(4 / 30)


def test_a_probe_finds_pairs_on_either_side_of_the_threshold_for_the_approval_rate(people, classifier):
    result = audit(people, model=classifier, probe=True, probe_budget=1000, approval_rate=0.3, **BY_SEX)
    pair = result.probe[0].pairs[0]
    assert (pair.score > result.bias.threshold) != (pair.counterfactual_score > result.bias.threshold)


@pytest.mark.parametrize(
    ("scale", "threshold", "doubt"),
    [(0, None, "the same score"), (1, 650, "every row alike")],
)
def test_doubtful_scores_get_a_warning(people, scale, threshold, doubt):
    rows = people.assign(s=scale * people.income)
    with pytest.warns(EvenscoreWarning, match=doubt):
        audit(rows, score="s", label="repaid", positive="y", threshold=threshold, **BY_SEX)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of `score`"),
        ({"score": "income", "model": "model.txt"}, "not `score` and `model` together"),
        ({"score": np.zeros(3)}, "name of a column"),
        ({"score": "income", "weight": np.ones(3000)}, "name of a column"),
        ({"score": "income", "group": np.array(["male", "female"] * 1500)}, "name of a column"),
        ({"score": "income", "label": pd.Series(["y", "n"])}, "name of a column"),
        ({"score": "club"}, "`score` needs a number"),
        ({"score": "sex"}, "another option also names"),
        ({"score": "huge"}, "in row 1. The limit"),
        ({"score": "income", "weight": "huge"}, "in row 1. Each row needs"),
        ({"score": "blank"}, "'blank' is empty"),
        ({"score": "income", "favorable": None}, "`favorable` high or"),
        ({"score": "income", "favorable": "up"}, "'high', 'low'"),
        ({"score": "income", "probe": True}, "goes with `model`"),
        ({"score": "income", "label": "repaid"}, "`positive`"),
        ({"score": "income", "threshold": 0, "approval_rate": 0.5}, "only one"),
        ({"score": "income", "weight": "zero"}, "nothing to measure"),
        ({"score": "income", "weight": "zero", "approval_rate": 0.5}, "nothing to measure"),
        ({"model": "model.txt", "features": "income"}, "`features` goes with `score`"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(people, options, message):
    with pytest.raises(InputError, match=message):
        audit(people.assign(blank=np.nan, zero=0, huge=1e300), **BY_SEX | options)


def test_a_booster_read_backwards_is_refused(people, classifier):
    with pytest.raises(InputError, match="predicts the other class"):
        audit(people, model=classifier.booster_, label="repaid", positive="n", **BY_SEX)


def test_the_report_says_how_the_rows_were_weighted(people):
    result = audit(people.assign(survey=2), score="income", weight="survey", **BY_SEX)
    assert result.to_dict()["declared"]["groups"]["weight"] == "survey"
    assert "weight: survey" in result.report.to_html()


def test_numpy_numbers_serve_as_options(people):
    options = {
        "threshold": np.quantile(people.income, 0.7),
        "confidence": np.float64(0.9),
        "seed": np.int64(1),
    }
    options |= {"segment": "club", "segment_weights": {"golf": np.float64(2)}, "min_group_size": np.int64(20)}
    facts = json.loads(audit(people, score="income", **options, **BY_SEX).report.to_json())
    assert facts["approval_rate"] == pytest.approx(0.3, abs=1e-3)


def test_results_give_data_frames_and_a_short_table_in_a_notebook(bundle_path):
    found = audit(lending(1500, seed=1), bundle=bundle_path, label="default", positive=1)
    (bias,), stages = found.comparisons, found.before_after_frame().set_index("stage")
    assert found.comparisons_frame().loc[0, ["group", "w1", "low"]].tolist() == ["female", bias.w1, bias.low]
    assert stages["w1"].to_dict() == {"before": found.original.worst.w1, "after": bias.w1}
    assert found.explanations_frame()["feature"][0] == found.explanations[0].features[0].feature
    assert "female" in found._repr_html_()
    assert len(found._repr_html_()) < 2000


def test_with_probabilities_the_report_leads_with_the_range_between_the_estimates():
    random = np.random.default_rng(0)
    share = random.beta(0.5, 1, 5000)
    rows = {"p": share, "score": random.normal(50 - 10 * (random.random(5000) < share), 5)}
    found = audit(rows, score="score", group_probabilities="p", reference="not p", favorable="high")
    (bias,) = found.to_dict()["comparisons"]
    assert f"between {bias['w1']:.2f} and {bias['linear']['w1']:.2f}" in found.report.findings[0].text
    assert found.comparisons_frame()["linear_w1"][0] == pytest.approx(10, rel=0.05)
    assert "there are two estimates" in found.report.to_html()
