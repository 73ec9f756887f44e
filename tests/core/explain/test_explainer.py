from dataclasses import replace

import numpy as np
import pytest
import shap
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBRegressor

from evenscore.core.data.schema import Feature, Rows
from evenscore.core.data.tables import as_table
from evenscore.core.explain import tree_shapley
from evenscore.core.explain.explainer import Explainer, measure_baseline
from evenscore.core.models.registry import adapt_model
from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import CategoryEffect, StepEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.core.policy.transforms import GlobalTransform
from support.boosters import adapted, encoded, people, train
from support.igd import Formula, counted
from support.shapley import shapley_values

FRAME, TARGET = people(300)
POLICY = Policy(
    (GlobalTransform(0, 0.5, 2.0),),
    (StepEffect(2, (2.0,), (-0.3, 0.2), 0.1), CategoryEffect(4, (0.1, 0.0, -0.4))),
    LinearCalibrator(1.2, 0.1),
)


def explainer(model, values, policy=None, weights=None):
    scorer = Scorer(model, policy or Policy(), "high")
    baseline = measure_baseline(scorer, Rows(values), np.ones(len(values)) if weights is None else weights)
    return Explainer(scorer, values[:0], baseline)


def by_every_coalition(model, policy, rows, population):
    def margins(values):
        added = sum(effect(values[:, effect.column]) for effect in policy.effects)
        return model.margins(policy.transform(values)) + added

    return shapley_values(margins, rows, population, coalitions=2 ** rows.shape[1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zero_as_missing": True},
        {"boosting": "rf", "bagging_freq": 1, "bagging_fraction": 0.7},
        {"min_gain_to_split": 1e9},
    ],
)
@pytest.mark.parametrize("remembered", [0, 10**6])
def test_trees_are_explained_exactly_against_all_weighted_rows(options, remembered, monkeypatch):
    monkeypatch.setattr(tree_shapley, "_MOST_REMEMBERED", remembered)
    monkeypatch.setattr(tree_shapley, "_COUNTED_BITS", 3)
    model = adapted(train(FRAME, TARGET, min_data_in_leaf=3, **options), FRAME)
    values, weights = encoded(model, FRAME)[:120], np.arange(120) % 3
    rows = values[:4].copy()
    rows[0, 6], rows[1, 0] = -1, np.nan
    corrected = explainer(model, values, POLICY, weights.astype(float))
    shadow = replace(corrected, scorer=replace(corrected.scorer, policy=Policy()))
    for each in (corrected, shadow):
        expected = by_every_coalition(model, each.scorer.policy, rows, values.repeat(weights, axis=0))
        np.testing.assert_allclose(each.contributions(Rows(rows, ("z",))).values, expected, atol=1e-12)


@pytest.mark.parametrize("estimator", [XGBRegressor(n_estimators=8), RandomForestClassifier(8, max_depth=6)])
def test_other_libraries_agree_with_shap_and_add_up_to_the_score(estimator):
    values = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32).astype(float)
    estimator.set_params(random_state=0).fit(values, values[:, 0] * values[:, 1] + values[:, 2] > 0)
    found = explainer(adapt_model(estimator, as_table(values)), values).contributions(Rows(values[:20]))
    predict = getattr(estimator, "predict_proba", estimator.predict)
    expected = shap.ExactExplainer(lambda x: predict(x).reshape(len(x), -1)[:, -1], values)(
        values[:20]
    ).values
    np.testing.assert_allclose(found.values * found.scale[:, None], expected, atol=1e-4)


def formula(width, margins):
    return Formula(tuple(Feature(f"x{column}") for column in range(width)), margins)


def test_an_additive_model_is_exact_at_a_row_for_each_feature():
    values, slopes = np.random.default_rng(0).gamma(2, size=(3000, 40)), np.linspace(-1, 1, 40)
    made = explainer(formula(40, lambda x: np.log(x) @ slopes), values)
    scorer, calls = counted(made.scorer)
    found = replace(made, scorer=scorer).contributions(Rows(values[:5]))

    terms = np.log(values) * slopes
    np.testing.assert_allclose(found.values, terms[:5] - terms.mean(axis=0), atol=1e-9)
    gaps = expit(terms[:5].sum(axis=1)) - expit(terms.sum(axis=1).mean())
    np.testing.assert_allclose(found.values.sum(axis=1) * found.scale, gaps, atol=1e-9)
    assert sum(calls) == 5 * 42


def test_a_model_with_interactions_is_close_to_exact_and_the_same_in_any_batch():
    values = np.random.default_rng(0).normal(size=(3000, 6))
    model = formula(6, lambda x: x[:, 0] * x[:, 1] + np.tanh(x[:, 2] + x[:, 3] - x[:, 4]) + 0.5 * x[:, 5])
    made = explainer(model, values)
    found = made.contributions(Rows(values[:20])).values
    assert abs(found - by_every_coalition(model, Policy(), values[:20], values)).mean() < 0.015
    assert np.array_equal(made.contributions(Rows(values[7:8])).values[0], found[7])


def test_a_baseline_is_not_used_for_another_policy():
    model = adapted(train(FRAME, TARGET), FRAME)
    values = encoded(model, FRAME)
    other = Explainer(Scorer(model, POLICY, "high"), values[:32], explainer(model, values).baseline)
    rows = Rows(values[:2])
    assert np.array_equal(
        other.contributions(rows).values, replace(other, baseline=None).contributions(rows).values
    )
