import numpy as np
import pytest

from evenscore.core.metrics.intervals import impact_error


def test_the_standard_error_is_the_spread_of_simulated_ratios():
    random = np.random.default_rng(0)
    ratios = (random.binomial(500, 0.2, 20_000) / 500) / (random.binomial(2000, 0.4, 20_000) / 2000)
    assert impact_error(0.5, 0.4, 2000, 500) == pytest.approx(ratios.std(), rel=0.03)
