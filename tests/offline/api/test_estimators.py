import numpy as np
import polars as pl
import pytest
from fairlearn.metrics import demographic_parity_difference
from scipy.stats import wasserstein_distance
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.metrics import get_scorer

from evenscore import EvenscoreWarning, FairClassifier, FairRegressor, InputError, lending
from support import user_models
from support.user_models import FEATURES, NUMBERS

HOLDOUT, FRESH = (lending(6000, seed).to_pandas() for seed in (1, 2))


def w1(scores):
    return wasserstein_distance(scores[FRESH["sex"] == "male"], scores[FRESH["sex"] == "female"])


def outcomes(frame):
    return frame["default"].map({0: "kept up", 1: "lapsed"})


@pytest.fixture(scope="module")
def fair():
    frame, _ = user_models.training()
    model = user_models.pipeline().fit(frame[FEATURES], outcomes(frame))
    estimator = FairClassifier(model, favorable="low", reference="male", bias_cut=0.6)
    return estimator.fit(HOLDOUT[FEATURES], outcomes(HOLDOUT), sensitive_features=HOLDOUT["sex"])


def test_it_is_fairer_on_fresh_rows_by_scipys_and_fairlearns_measures(fair):
    rows = FRESH[FEATURES]
    assert w1(fair.predict_proba(rows)[:, 1]) < 0.6 * w1(fair.estimator.predict_proba(rows)[:, 1])
    after, before = (
        demographic_parity_difference(
            FRESH["default"], model.predict(rows) == "lapsed", sensitive_features=FRESH["sex"]
        )
        for model in (fair, fair.estimator)
    )
    assert after < before


def test_scikit_learn_takes_it_for_a_classifier(fair):
    assert is_classifier(fair)
    assert get_scorer("roc_auc")(fair, FRESH[FEATURES], outcomes(FRESH)) > 0.75


def test_a_clone_keeps_the_trained_model_and_fits_polars_to_the_same_scores(fair):
    twin = clone(fair)
    with pytest.raises(NotFittedError):
        twin.predict(FRESH)
    holdout = pl.from_pandas(HOLDOUT)
    twin.fit(holdout[FEATURES], outcomes(HOLDOUT).tolist(), sensitive_features=holdout[["sex"]])
    assert np.array_equal(twin.predict_proba(pl.from_pandas(FRESH)), fair.predict_proba(FRESH))


def test_a_missed_target_is_said(fair):
    stubborn = clone(fair).set_params(freeze=FEATURES[:-1], bias_cut=1)
    with pytest.warns(EvenscoreWarning):
        stubborn.fit(HOLDOUT[FEATURES], outcomes(HOLDOUT), sensitive_features=HOLDOUT["sex"])
    assert not stubborn.result_.target_met


def test_a_regressor_on_plain_arrays():
    rows, limit = HOLDOUT[NUMBERS].to_numpy(), HOLDOUT["income"] / 4 - 20_000 * HOLDOUT["debt_to_income"]
    model = LinearRegression().fit(rows, limit)
    fair = FairRegressor(model, favorable="high", reference="male", bias_cut=0.5)
    fair.fit(rows, limit, sensitive_features=HOLDOUT["sex"].to_numpy(), sample_weight=np.ones(len(rows)))
    fresh = FRESH[NUMBERS].to_numpy()
    assert w1(fair.predict(fresh)) < 0.7 * w1(model.predict(fresh))


def test_an_array_stands_for_the_frame_that_the_model_was_trained_on():
    rows, limit = HOLDOUT[NUMBERS][:1500], HOLDOUT["years_employed"][:1500].fillna(0)
    fair = FairRegressor(LinearRegression().fit(rows, limit), favorable="high", reference="male", bias_cut=0)
    fair.fit(rows.to_numpy(), limit, sensitive_features=HOLDOUT["sex"][:1500])
    assert list(fair.feature_names_in_) == NUMBERS
    assert fair.predict(rows.to_numpy()) == pytest.approx(fair.estimator.predict(rows))


def test_columns_of_other_lengths_are_refused(fair):
    with pytest.raises(InputError, match="6,000 rows"):
        clone(fair).fit(HOLDOUT[FEATURES], outcomes(HOLDOUT), sensitive_features=["male"])
