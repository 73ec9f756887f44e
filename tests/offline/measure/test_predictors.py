import numpy as np
import pytest
from scipy.stats import ks_2samp, wasserstein_distance

from evenscore.core.data.groups import Attribute, Groups
from evenscore.core.data.schema import Feature
from evenscore.offline.measure.predictors import predictor_biases

GROUPS = Groups.of([Attribute("g", ("a", "b"), "a")], np.eye(2).repeat(100, axis=0), np.ones(200))


def bias_of(reference, group, categories=None):
    column = np.concatenate([reference, group], dtype=float)
    return predictor_biases([Feature("x", categories)], column[:, None], GROUPS)[0]


def test_a_number_has_scipy_s_w1_and_kolmogorov_smirnov_distance():
    reference, group = np.random.default_rng(0).normal([[50], [45]], 10, (2, 100)).round()
    bias = bias_of(reference, group)
    assert bias.w1 == pytest.approx(wasserstein_distance(reference, group))
    assert bias.standardized_w1 == pytest.approx(bias.w1 / np.std([reference, group]))
    assert bias.separation == pytest.approx(ks_2samp(reference, group).statistic)


def test_a_category_has_its_total_variation_and_no_w1():
    bias = bias_of([0] * 50 + [2] * 50, [1] * 80 + [2] * 20, categories=("x", "y", "z"))
    assert (bias.w1, bias.separation) == (None, pytest.approx(0.8))


def test_a_difference_in_missing_values_alone_separates_the_groups():
    bias = bias_of([1] * 100, [1] * 60 + [np.nan] * 40)
    assert (bias.w1, bias.standardized_w1, bias.separation) == (0, 0, pytest.approx(0.4))
    assert bias_of([1] * 100, [np.nan] * 100).w1 is None
    assert bias_of([np.nan] * 100, [np.nan] * 100).separation == 0
