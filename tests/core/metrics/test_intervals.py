import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, norm

from evenscore.core.data.groups import effective_size
from evenscore.core.metrics.intervals import w1_interval
from evenscore.core.metrics.wasserstein import bias_on_support

MARGINS = np.linspace(-12, 10, 221)
SUPPORT = expit(MARGINS)
SAMPLES = 300


def population(mean, deviation):
    density = norm.pdf(MARGINS, mean, deviation)
    return density / density.sum()


def samples(reference, group, sizes):
    random = np.random.default_rng(0)
    for _ in range(SAMPLES):
        yield random.multinomial(sizes[0], reference) * 1.0, random.multinomial(sizes[1], group) * 1.0


@pytest.mark.parametrize(
    ("reference", "group"),
    [((-2, 2.5), (-2, 2.5)), ((-1.6, 2.5), (-4, 2.3)), ((0, 1), (0, 1.6)), ((-4.5, 1.5), (-3.5, 1.5))],
    ids=["no bias", "large bias", "crossing", "skewed"],
)
def test_each_bound_is_wrong_no_more_often_than_its_level_allows(reference, group):
    truths, sizes = (population(*reference), population(*group)), (900, 100)
    truth = bias_on_support(SUPPORT, *truths, "high").w1
    low, high, _ = np.array([w1_interval(SUPPORT, *masses, *sizes) for masses in samples(*truths, sizes)]).T
    allowed = binom.ppf(0.99, SAMPLES, 0.025)
    assert (low > truth).sum() <= allowed
    assert (high < truth).sum() <= allowed


def test_a_clear_bias_gets_the_interval_of_a_difference_in_means():
    truths, size = (population(0, 1), population(-1, 1)), 5000
    variance = sum(truth @ SUPPORT**2 - (truth @ SUPPORT) ** 2 for truth in truths) / size
    low, high, _ = w1_interval(SUPPORT, *truths, size, size)
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(variance), rel=0.05)


def test_noise_is_the_average_w1_between_samples_of_one_population():
    truth, sizes = population(-2, 2.5), (900, 100)
    measured = [bias_on_support(SUPPORT, *masses, "high").w1 for masses in samples(truth, truth, sizes)]
    assert w1_interval(SUPPORT, truth, truth, *sizes).noise == pytest.approx(np.mean(measured), rel=0.08)


def test_bounds_scale_with_the_scores_and_widen_with_the_level():
    arguments = population(0, 1), population(-1, 1), 500, 200
    usual = w1_interval(SUPPORT, *arguments)
    assert w1_interval(300 + 550 * SUPPORT, *arguments) == pytest.approx(
        [550 * bound for bound in usual], rel=0.01
    )
    wide = w1_interval(SUPPORT, *arguments, level=0.99)
    assert wide.low < usual.low < usual.high < wide.high


def test_scores_without_spread_have_exact_bounds():
    assert w1_interval(np.array([0.3]), np.ones(1), np.ones(1), 50, 50) == (0, 0, 0)
    low, high, _ = w1_interval(np.array([0.0, 1.0]), np.array([1.0, 0]), np.array([0, 1.0]), 50, 50)
    assert low == pytest.approx(1) == high


def test_effective_size_counts_equal_weights_and_discounts_unequal_ones():
    assert effective_size(30 * 7, 30 * 7**2) == 30
    assert effective_size(100 + 29, 100**2 + 29) < 2
    assert effective_size(0, 0) == 0


@pytest.mark.parametrize("level", [0.5, 0.95, 0.99])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e50])
def test_measuring_only_the_largest_draws_gives_the_bounds_of_measuring_all(monkeypatch, level, scale):
    support, masses = scale * np.linspace(0, 1, 200), np.random.default_rng(0).random((2, 200)) ** 4
    screened = w1_interval(support, *masses, 5000, 800, level=level)
    monkeypatch.setattr("evenscore.core.metrics.intervals._SPARE_DRAWS", 10**6)
    assert screened.low > 0
    assert screened == pytest.approx(w1_interval(support, *masses, 5000, 800, level=level), rel=1e-3, abs=0)
