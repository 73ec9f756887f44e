import numpy as np
import pytest
import shap

from support.shapley import shapley_values


def tangled(rows):
    return np.sin(rows[:, :3].prod(axis=1)) + rows.max(axis=1) + rows[:, -1]


def draw(features):
    random = np.random.default_rng(0)
    return random.normal(size=(6, features)), random.normal(size=(10, features))


@pytest.mark.parametrize("features", [2, 5, 8])
def test_exact_values_equal_the_shap_package_s(features):
    rows, background = draw(features)
    expected = shap.KernelExplainer(tangled, background).shap_values(rows, l1_reg=False, silent=True)
    assert shapley_values(tangled, rows, background) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("features", [1, 4, 12, 60])
def test_values_sum_to_the_output_whether_exact_or_sampled(features):
    rows, background = draw(features)
    totals = shapley_values(tangled, rows, background).sum(axis=1)
    assert totals == pytest.approx(tangled(rows) - tangled(background).mean(), abs=1e-10)


def test_sampled_values_are_exact_when_features_interact_only_in_pairs():
    def pairs(rows):
        return (rows[:, 1:] * rows[:, :-1]).sum(axis=1)

    rows, background = draw(10)
    exact = shapley_values(pairs, rows, background, coalitions=1024)
    assert shapley_values(pairs, rows, background, coalitions=40) == pytest.approx(exact, abs=1e-10)


def test_a_row_s_values_do_not_depend_on_its_batch():
    rows, background = draw(12)
    together = shapley_values(tangled, rows, background)
    np.testing.assert_array_equal(shapley_values(tangled, rows[2:3], background), together[2:3])
