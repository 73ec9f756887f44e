from itertools import permutations

import numpy as np
import pytest
import shap
from scipy.special import expit
from scipy.stats import wasserstein_distance

from evenscore.core.data.groups import Attribute, Groups
from evenscore.core.data.schema import Feature
from evenscore.core.data.segments import Segment
from evenscore.core.errors import InputError
from evenscore.core.metrics.wasserstein import score_bias
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.offline.measure.explanations import explain
from support.formula import Formula
from support.shapley import shapley_values

METHODS = ["pdp", "individual", "shapley", "bias-game"]


def population(rows, shifts, seed=0):
    """Draw normal features with mean zero, in which the reference group is ahead by ``shifts``."""
    reference = np.arange(rows) % 2 == 0
    noise = np.random.default_rng(seed).normal(size=(rows // 4, len(shifts)))
    values = np.concatenate([noise, -noise]).repeat(2, axis=0) + np.outer(reference - 0.5, shifts)
    membership = np.column_stack([reference, ~reference]) * 1.0
    return values, Groups.of([Attribute("g", ("a", "b"), "a")], membership, np.ones(rows))


def by_column(model, values, groups, favorable="high", **options):
    (explanation,) = explain(model, values, groups, favorable, **options)
    return sorted(explanation.features, key=lambda feature: feature.column)


def totals(*arguments, **options):
    return [feature.total for feature in by_column(*arguments, **options)]


def w1(outputs):
    return wasserstein_distance(outputs[::2], outputs[1::2])


class TestClosedFormsOfTheAppendix:
    """With at most 200 rows all are background, and with few values each is a cell, so these hold exactly."""

    values, groups = population(200, [1, 0.5, 0.8])
    values = values.round(1)

    def test_a_product_of_two_functions(self):
        model = Formula(lambda x1, x2, _: np.exp(x1) * (x2 + 0.3), 3)
        first, second = np.exp(self.values[:, 0]), self.values[:, 1] + 0.3
        averaged = [abs(second.mean()) * w1(first), first.mean() * w1(second), 0]
        individual = [abs(second).mean() * w1(first), first.mean() * w1(second), 0]
        assert totals(model, self.values, self.groups) == pytest.approx(averaged)
        assert totals(model, self.values, self.groups, method="individual") == pytest.approx(individual)

    def test_an_interaction_that_partial_dependence_misses(self):
        model = Formula(lambda x1, x2, x3: 0.2 * x1 - 5 * x2 + 10 * x2 * (x3 > 0), 3)
        values = self.values + np.sign(population(200, [1, 0.5, 0.8])[0]) / 100
        x1, x2, x3 = values.T
        individual = [0.2 * w1(x1), 5 * w1(x2), 10 * abs(x2).mean() * w1((x3 > 0) * 1.0)]
        assert totals(model, values, self.groups) == pytest.approx([0.2 * w1(x1), 0, 0], abs=1e-9)
        assert totals(model, values, self.groups, method="individual") == pytest.approx(individual)

    @pytest.mark.parametrize("method", ["pdp", "individual", "shapley"])
    def test_an_additive_model_gives_each_term_s_own_bias(self, method):
        model = Formula(lambda x1, x2, x3: x1**3 - 2 * x2 + abs(x3), 3)
        x1, x2, x3 = self.values.T
        expected = [w1(x1**3), 2 * w1(x2), w1(abs(x3))]
        assert totals(model, self.values, self.groups, method=method) == pytest.approx(expected)

    def test_shapley_values_split_an_interaction_and_individual_explanations_do_not(self):
        values, groups = population(4000, [0, 1, 1])
        model = Formula(lambda x1, x2, x3: x1 * x2 + x3, 3)
        individual = totals(model, values, groups, method="individual", budget=1_000_000)
        assert individual == pytest.approx([0, abs(values[:, 0]).mean(), 1], abs=0.02)

        values, groups = population(400, [0, 1, 1])
        half = w1(values[:, 0] * values[:, 1]) / 2
        shapley = totals(model, values, groups, method="shapley", budget=2_000_000)
        assert shapley == pytest.approx([half, half, 1], abs=0.01)


def test_shapley_explanations_are_the_bias_of_the_shap_package_s_values():
    values, groups = population(80, [1, -0.5, 0.8, 0])
    model = Formula(lambda x1, x2, x3, x4: x1 * x2 + x3 - x3 * x4, 4, link="logit")
    attributions = shap.KernelExplainer(lambda rows: expit(model.margins(rows)), values).shap_values(
        values, l1_reg=False, silent=True
    )
    expected = [w1(column) for column in attributions.T]
    assert totals(model, values, groups, method="shapley", budget=400_000) == pytest.approx(expected)


def test_the_bias_game_equals_its_definition_over_every_order():
    values, groups = population(80, [1, -0.7, 0.3])
    model = Formula(lambda x1, x2, x3: x1 * x3 + x2 + x1**2, 3)

    def worth(coalition):
        inside = np.isin(range(3), coalition)
        outputs = np.array([model.margins(np.where(inside, row, values)).mean() for row in values])
        bias = score_bias(outputs, *groups.membership.T, "high")
        return np.array([bias.positive, bias.negative])

    shares = np.zeros((3, 2))
    for order in permutations(range(3)):
        for turn, player in enumerate(order):
            shares[player] += (worth(order[: turn + 1]) - worth(order[:turn])) / 6

    features = by_column(model, values, groups, method="bias-game", budget=400_000)
    for feature, (positive, negative) in zip(features, shares, strict=True):
        flows = feature.flows
        assert flows.raises_positive - flows.lowers_positive == pytest.approx(positive)
        assert flows.raises_negative - flows.lowers_negative == pytest.approx(negative)
        assert feature.positive == pytest.approx(max(positive, 0) + max(-negative, 0))
        assert feature.error == 0


def test_sampled_flows_add_up_to_the_bias_of_all_rows_and_state_an_error():
    values, groups = population(6000, np.linspace(-0.6, 0.8, 12))
    model = Formula(lambda *columns: sum(columns) + columns[0] * columns[11], 12, link="logit")
    bias = score_bias(expit(model.margins(values)), *groups.membership.T, "low")
    features = by_column(model, values, groups, "low", method="bias-game", budget=200_000)
    flows = [feature.flows for feature in features]
    assert sum(flow.raises_positive - flow.lowers_positive for flow in flows) == pytest.approx(bias.positive)
    assert sum(flow.raises_negative - flow.lowers_negative for flow in flows) == pytest.approx(bias.negative)
    assert sum(feature.net for feature in features) == pytest.approx(bias.net)
    assert all(feature.error > 0 for feature in features)


@pytest.mark.parametrize("method", ["shapley", "bias-game"])
def test_the_stated_error_is_about_how_much_estimates_vary_with_the_seed(method):
    values, groups = population(3000, np.linspace(-1, 1.5, 10))
    values += np.random.default_rng(1).normal(size=values.shape)
    model = Formula(lambda *x: np.max(x, axis=0) + x[0] * x[5] * x[9] / 4 + x[3], 10)
    runs = [by_column(model, values, groups, method=method, budget=150_000, seed=seed) for seed in range(10)]
    spread = np.std([[feature.net for feature in run] for run in runs], axis=0, ddof=1)
    stated = np.mean([[feature.error for feature in run] for run in runs], axis=0)
    assert 0.4 < np.linalg.norm(spread) / np.linalg.norm(stated) < 1.3


def test_attributions_of_a_thousand_trees_sum_to_the_output():
    values, groups = population(400, [1, -0.5, 0.3])
    labels = (np.random.default_rng(1).random(400) < expit(values.sum(axis=1))) * 1.0
    features = tuple(map(Feature, "abc"))
    model = LightGBMModel.train(features, values, labels, link="logit", num_iterations=1000, num_leaves=4)
    scores = expit(model.margins(values))
    shares = shapley_values(model.margins, values[:20], values[20:40]).sum(axis=1)
    assert shares == pytest.approx(model.margins(values[:20]) - model.margins(values[20:40]).mean(), abs=1e-9)
    net = sum(feature.net for feature in by_column(model, values, groups, method="bias-game"))
    assert net == pytest.approx(scores[::2].mean() - scores[1::2].mean(), abs=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_signs_follow_the_favourable_direction(method):
    values, groups = population(400, [1, -0.5])
    for favorable, sign in (("high", 1), ("low", -1)):
        nets = [each.net for each in by_column(Formula(np.add, 2), values, groups, favorable, method=method)]
        assert nets == pytest.approx([sign, -0.5 * sign], abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_a_feature_has_no_bias_within_segments_that_it_defines(method):
    values, groups = population(400, [1, 0])
    values[:, 0] = values[:, 0] > 0
    segments = [Segment(str(level), values[:, 0] == level, 0.5) for level in (0, 1)]
    model = Formula(lambda x1, _: x1, 2)
    assert totals(model, values, groups, method=method)[0] > 0.2
    assert totals(model, values, groups, method=method, segments=segments) == pytest.approx([0, 0], abs=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_a_sample_of_rows_speaks_for_a_small_weighted_group(method):
    values, _ = population(20_000, [0, 0])
    random = np.random.default_rng(1)
    small, weights = random.random(20_000) < 0.02, np.where(values[:, 0] > 0, 3.0, 1.0)
    values[small, 0] -= 1
    membership = np.column_stack([~small, small]) * weights[:, None]
    groups = Groups.of([Attribute("g", ("a", "b"), "a")], membership, weights)
    expected = score_bias(values[:, 0], *membership.T, "high").w1
    found = totals(Formula(lambda x1, _: x1, 2), values, groups, method=method)
    assert found == pytest.approx([expected, 0], abs=0.02)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("budget", [15_000, 200_000])
def test_the_model_gets_no_more_rows_than_the_budget_and_in_few_calls(method, budget):
    values, groups = population(2000, [0.1] * 9 + [2])
    model = Formula(lambda *columns: sum(columns), 10)
    (explanation,) = explain(model, values, groups, "high", method=method, budget=budget)
    assert explanation.features[0].feature == "x10"
    assert model.rows <= budget
    assert model.calls <= 10


@pytest.mark.parametrize("method", METHODS)
def test_too_small_a_budget_is_refused_before_any_call(method):
    model = Formula(np.add, 2)
    with pytest.raises(InputError, match="`explain_budget` is 50, and"):
        explain(model, *population(400, [1, 0]), "high", method=method, budget=50)
    assert model.calls == 0


def test_a_group_with_too_few_rows_is_not_explained():
    assert explain(Formula(np.add, 2), *population(40, [1, 0]), "high") == ()
