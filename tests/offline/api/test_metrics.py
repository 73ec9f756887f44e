import numpy as np
import pandas as pd
import pytest
import sklearn
from fairlearn.metrics import MetricFrame, demographic_parity_ratio
from scipy.stats import rankdata, wasserstein_distance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold, cross_val_score

from evenscore import EvenscoreWarning, InputError
from evenscore.offline.api.metrics import impact_ratio, measure_bias, rank_w1, w1_bias

RANDOM = np.random.default_rng(0)
TEAM = RANDOM.choice(["a", "b", "c"], 900)
SCORES = RANDOM.beta(2 + (TEAM == "b") - (TEAM == "c"), 2).round(2)
WEIGHTS = RANDOM.random(900)


def scipy_w1(values, first, second, weights=np.ones(900), rows=True):  # noqa: B008
    one, other = rows & (first == TEAM), rows & (second == TEAM)
    return wasserstein_distance(values[one], values[other], weights[one], weights[other])


def test_w1_is_scipys_for_the_furthest_pair_or_against_a_reference():
    options = {"sensitive_features": TEAM, "sample_weight": WEIGHTS}
    assert w1_bias(None, SCORES, **options) == pytest.approx(scipy_w1(SCORES, "b", "c", WEIGHTS))
    assert w1_bias(None, SCORES, reference="a", **options) == pytest.approx(
        scipy_w1(SCORES, "a", "c", WEIGHTS)
    )


def test_rank_w1_is_w1_of_the_percentiles():
    assert rank_w1(None, SCORES, sensitive_features=TEAM) == pytest.approx(
        scipy_w1(rankdata(SCORES) / 900, "b", "c")
    )


@pytest.mark.parametrize("scores", [SCORES, SCORES > 0.5], ids=["probabilities", "decisions"])
def test_the_impact_ratio_is_fairlearns(scores):
    options = {"sensitive_features": TEAM, "sample_weight": WEIGHTS}
    expected = demographic_parity_ratio(SCORES > 0.5, SCORES > 0.5, **options)
    assert impact_ratio(None, scores, favorable="high", **options) == pytest.approx(expected)


def test_the_plain_figures_agree_with_the_full_measurement():
    options = {"sensitive_features": pd.Series(TEAM, dtype="category"), "reference": "c"}
    decided = {"favorable": "low", "approval_rate": 0.3}
    worst = measure_bias(SCORES, **options, **decided).worst
    assert worst.low < w1_bias(None, SCORES, **options) == pytest.approx(worst.positive + worst.negative)
    assert impact_ratio(None, SCORES, **options, **decided) == pytest.approx(worst.impact_ratio)


def test_a_metric_frame_gives_the_bias_in_each_region():
    north = np.arange(900) < 400
    frame = MetricFrame(
        metrics=w1_bias,
        y_true=np.zeros(900),
        y_pred=SCORES,
        sensitive_features=np.where(north, "north", "south"),
        sample_params={"sensitive_features": TEAM, "sample_weight": WEIGHTS},
    )
    assert frame.by_group["north"] == pytest.approx(scipy_w1(SCORES, "b", "c", WEIGHTS, north))


def test_it_is_a_scikit_learn_scorer():
    features, labels, folds = SCORES[:, None], SCORES > WEIGHTS, KFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(w1_bias, response_method="predict_proba").set_score_request(
            sensitive_features=True
        )
        found = cross_val_score(
            LogisticRegression(),
            features,
            labels,
            scoring=scorer,
            cv=folds,
            params={"sensitive_features": TEAM},
        )
    scores = LogisticRegression().fit(features[450:], labels[450:]).predict_proba(features)[:, 1]
    assert found[0] == pytest.approx(scipy_w1(scores, "b", "c", rows=np.arange(900) < 450))


@pytest.mark.parametrize(
    "options",
    [
        {"sensitive_features": ["a"] * 900},
        {"sensitive_features": TEAM, "reference": "z"},
        {"sensitive_features": TEAM, "min_group_size": 500},
    ],
)
def test_nothing_to_compare_is_nan_with_a_warning_and_never_zero(options):
    with pytest.warns(EvenscoreWarning):
        assert np.isnan(w1_bias(None, SCORES, **options))


def test_rows_without_a_score_or_a_group_are_left_out():
    found = w1_bias(None, [*SCORES, np.nan, 9.0], sensitive_features=[*TEAM, "b", None])
    assert found == pytest.approx(scipy_w1(SCORES, "b", "c"))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (SCORES[:5], "lengths differ"),
        (np.ones((900, 2)), "give one column"),
        (600 * SCORES, "give `threshold` or"),
    ],
)
def test_bad_arrays_are_refused(scores, message):
    with pytest.raises(InputError, match=message):
        impact_ratio(None, scores, sensitive_features=TEAM, favorable="high")


def test_two_cut_offs_are_refused():
    options = {
        "sensitive_features": ["a", "b"] * 50,
        "favorable": "high",
        "threshold": 0.5,
        "approval_rate": 0.3,
    }
    with pytest.raises(InputError, match="Give only one"):
        impact_ratio(None, np.linspace(0, 1, 100), **options)
