import numpy as np
import ot
import pytest
from scipy.stats import wasserstein_distance

from evenscore.core.errors import InputError
from evenscore.core.metrics.wasserstein import score_bias


def sample(seed):
    """Draw scores with or without ties, and weights for groups that are apart or that share rows."""
    random = np.random.default_rng(seed)
    rows = random.integers(4, 400)
    scores = random.normal(size=rows).round(random.choice([0, 1, 12]))
    share = random.random(rows) if seed % 3 == 0 else np.arange(rows) % 2 * 1.0
    weights = random.exponential(size=rows) if seed % 2 else np.ones(rows)
    return scores, weights * share, weights * (1 - share)


@pytest.mark.parametrize("seed", range(30))
def test_w1_equals_scipy_and_pot_with_ties_and_weights(seed):
    scores, reference, group = sample(seed)
    w1 = score_bias(scores, reference, group, "high").w1
    assert w1 == pytest.approx(wasserstein_distance(scores, scores, reference, group), abs=1e-12)
    by_pot = ot.wasserstein_1d(scores, scores, reference / reference.sum(), group / group.sum())
    assert w1 == pytest.approx(by_pot, abs=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_parts_are_the_optimal_plan_s_moves_down_and_up(seed):
    scores, reference, group = sample(seed)
    plan = ot.emd_1d(scores, scores, reference / reference.sum(), group / group.sum())
    falls = scores[:, None] - scores
    bias = score_bias(scores, reference, group, "high")
    assert bias.positive == pytest.approx((plan * falls.clip(0)).sum(), abs=1e-12)
    assert bias.negative == pytest.approx((plan * (-falls).clip(0)).sum(), abs=1e-12)
    assert bias.net == pytest.approx(
        np.average(scores, weights=reference) - np.average(scores, weights=group)
    )


def test_the_favourable_direction_swaps_the_parts():
    high, low = (score_bias(*sample(1), favorable) for favorable in ("high", "low"))
    assert (high.positive, high.negative) == (low.negative, low.positive)
    assert high.positive != high.negative


def test_an_unknown_direction_is_refused():
    with pytest.raises(InputError, match="high or low"):
        score_bias(*sample(0), "up")
