import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, tree
from sklearn.base import is_classifier

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import as_table
from evenscore.core.models.adapters.xgboost import from_xgboost
from evenscore.core.models.links import to_margin, to_score
from evenscore.core.models.registry import adapt_model
from evenscore.core.models.trees.model import TreeModel
from evenscore.core.models.trees.sklearn import from_sklearn
from support import needs

RANDOM = np.random.default_rng(0)
COMPLETE = np.column_stack([RANDOM.normal(size=(1500, 3)), RANDOM.integers(0, 6, 1500)])
GAPPY = np.where(RANDOM.random(COMPLETE.shape) < [0, 0.2, 0, 0.1], np.nan, COMPLETE)
AMOUNTS = np.exp(
    (COMPLETE[:, :3].sum(1) + COMPLETE[:, 3] % 2 + np.isnan(GAPPY[:, 1]) + RANDOM.normal(size=1500)) / 3
)
LABELS = AMOUNTS > 1.2
FEATURES = (Feature("a"), Feature("b"), Feature("c"), Feature("city", tuple("012345"), "number"))


class Wrapped(TreeModel):
    def __init__(self, predict, converted, link, features=FEATURES):
        self.predict, self.link, self.features = predict, link, features
        self.accelerate(converted)

    def native_margins(self, values, unseen=()):
        values = values.copy()
        values[values[:, 3] < 0, 3] = np.nan
        return to_margin(self.predict(values).astype(float), self.link)


def assert_matches(model, values, tolerance):
    rows = [values]
    for column in range(3):
        edges = model.thresholds(column)
        for beside in (np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)):
            rows.append(values[RANDOM.integers(len(values), size=len(edges))])
            rows[-1][:, column] = beside
    rows = np.concatenate(rows)
    scores = to_score(model.kernel.margins(rows), model.link)
    np.testing.assert_allclose(scores, model.predict(rows), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeClassifier(),
        tree.DecisionTreeRegressor(max_depth=4),
        ensemble.RandomForestClassifier(8, class_weight="balanced"),
        ensemble.RandomForestRegressor(8),
        ensemble.ExtraTreesClassifier(8, max_depth=7),
        ensemble.ExtraTreesRegressor(8),
        ensemble.GradientBoostingClassifier(n_estimators=10),
        ensemble.GradientBoostingClassifier(n_estimators=10, loss="exponential", init="zero"),
        ensemble.GradientBoostingClassifier(n_estimators=10, loss="exponential"),
        ensemble.GradientBoostingRegressor(n_estimators=10, loss="huber"),
        ensemble.HistGradientBoostingClassifier(max_iter=10, categorical_features=[3]),
        ensemble.HistGradientBoostingRegressor(max_iter=10, loss="poisson"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_trees_match(estimator):
    values = COMPLETE if type(estimator).__name__.startswith("Gradient") else GAPPY
    estimator.set_params(random_state=0).fit(values, LABELS if is_classifier(estimator) else AMOUNTS)
    if not is_classifier(estimator):
        assert_matches(
            Wrapped(estimator.predict, from_sklearn(estimator, FEATURES), "identity"), values, 1e-9
        )
        return
    for positive in (0, 1):
        converted = from_sklearn(estimator, FEATURES, positive=positive)
        model = Wrapped(lambda rows, at=positive: estimator.predict_proba(rows)[:, at], converted, "logit")
        assert_matches(model, values, 1e-9)


def test_histogram_boosting_keeps_its_own_order_of_categories():
    def frame(values):
        cities = pd.Categorical.from_codes(np.fmax(values[:, 3], -1).astype(int), list("zyxwvu"))
        return pd.DataFrame(values[:, :3], columns=list("abc")).assign(city=cities)

    features = (*FEATURES[:3], Feature("city", tuple("zyxwvu")))
    estimator = ensemble.HistGradientBoostingRegressor(max_iter=10)
    estimator.fit(frame(GAPPY)[GAPPY[:, 3] != 2], AMOUNTS[GAPPY[:, 3] != 2])
    converted = from_sklearn(estimator, features)
    assert_matches(
        Wrapped(lambda rows: estimator.predict(frame(rows)), converted, "identity", features), GAPPY, 1e-9
    )


@pytest.mark.parametrize("name", ["_preprocessor", "_predictors", "_baseline_prediction"])
def test_histogram_boosting_predicts_for_itself_if_a_private_attribute_has_moved(name, monkeypatch):
    frame = pd.DataFrame(
        {"a": COMPLETE[:, 0], "city": pd.Categorical(np.array(list("uvwxyz"))[COMPLETE[:, 3].astype(int)])}
    )
    kind = ensemble.HistGradientBoostingRegressor
    intact, moved = (kind(max_iter=10).fit(frame, AMOUNTS) for _ in range(2))
    own_predict = kind.predict
    monkeypatch.setattr(kind, "predict", lambda _, rows: own_predict(intact, rows))
    delattr(moved, name)
    model = adapt_model(moved, as_table(frame))
    scores = to_score(model.margins(as_table(frame).encode(model.features).values), model.link)
    assert model.kernel is None
    assert np.array_equal(scores, own_predict(intact, frame))


def test_a_model_that_refuses_missing_values_still_refuses_them():
    estimator = ensemble.GradientBoostingRegressor(n_estimators=3).fit(COMPLETE, AMOUNTS)
    model = Wrapped(estimator.predict, from_sklearn(estimator, FEATURES), "identity")
    assert model.kernel is not None
    with pytest.raises(ValueError, match="NaN"):
        model.margins(GAPPY)


def test_other_estimators_are_not_converted():
    line = linear_model.LinearRegression()
    for estimator in (line, ensemble.GradientBoostingRegressor(n_estimators=2, init=line)):
        assert from_sklearn(estimator.fit(COMPLETE, AMOUNTS), FEATURES) is None


def xgboost_model(options, *, positive=1):
    needs.module("xgboost")
    import xgboost

    def matrix(values, target=None):
        kinds = ["q", "q", "q", "q" if options.get("tree_method") == "exact" else "c"]
        return xgboost.DMatrix(values, target, feature_types=kinds, enable_categorical=True, nthread=1)

    def predict(values):
        scores = booster.predict(matrix(values))
        return scores if positive else 1 - scores

    binary = options["objective"] == "binary:logistic"
    booster = xgboost.train(options | {"nthread": 1}, matrix(GAPPY, LABELS if binary else AMOUNTS), 30)
    return Wrapped(predict, from_xgboost(booster, positive=positive), "logit" if binary else "identity")


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "binary:logistic"},
        {"objective": "binary:logistic", "booster": "dart", "rate_drop": 0.3, "max_cat_to_onehot": 10},
        {"objective": "reg:squarederror", "max_depth": 14},
        {"objective": "reg:squarederror", "tree_method": "exact", "gamma": 2},
        {"objective": "reg:absoluteerror", "grow_policy": "lossguide", "max_leaves": 20},
        {"objective": "count:poisson", "num_parallel_tree": 3, "subsample": 0.7},
    ],
    ids=str,
)
def test_xgboost_trees_match(options):
    assert_matches(xgboost_model(options), GAPPY, 1e-6)


def test_xgboost_scores_either_class():
    assert_matches(xgboost_model({"objective": "binary:logistic"}, positive=0), GAPPY, 1e-6)
