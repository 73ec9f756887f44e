import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenscore.core.metrics.histogram import Binned
from evenscore.core.metrics.wasserstein import bias_on_support


def linear_histogram(grid, values, weights=1.0):
    return Binned.on(grid, values).histogram(weights)


@pytest.mark.parametrize("grid", [np.linspace(0, 1, 11), np.array([0, 0.01, 0.5, 1]), np.array([0.0, 1.0])])
def test_a_histogram_keeps_the_weight_and_the_mean(grid):
    values, weights = np.random.default_rng(0).random((2, 500))
    mass = linear_histogram(grid, values, weights)
    assert mass.sum() == pytest.approx(weights.sum())
    assert mass @ grid == pytest.approx(weights @ values)


def test_values_on_or_beyond_the_ends_go_to_the_ends():
    assert linear_histogram(np.arange(3.0), np.array([-5, 0, 1, 2, 9.0])).tolist() == [2, 1, 2]


def test_no_values_give_an_empty_histogram():
    assert linear_histogram(np.arange(3.0), np.empty(0)).tolist() == [0, 0, 0]


def test_w1_is_exact_when_the_distribution_functions_do_not_cross():
    reference = np.random.default_rng(0).random(1000)
    grid = np.linspace(0, 1, 9)
    masses = (linear_histogram(grid, scores) for scores in (reference, reference**2))
    exact = wasserstein_distance(reference, reference**2)
    assert bias_on_support(grid, *masses, "high").w1 == pytest.approx(exact, abs=1e-12)


def test_an_even_grid_gives_the_same_histogram_without_a_search():
    random, grid = np.random.default_rng(0), np.linspace(300, 850, 101)
    values = np.concatenate([random.uniform(250, 900, 1000), grid, [-1e308, 1e308]])
    weights = random.random(len(values))
    expected = linear_histogram(grid, values, weights)
    np.testing.assert_allclose(Binned.on(grid, values, even=True).histogram(weights), expected, atol=1e-10)
