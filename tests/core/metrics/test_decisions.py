import numpy as np
import pytest

from evenscore.core.metrics.decisions import approval_chances, approval_rates, decide, threshold_for


def test_a_score_at_the_threshold_is_in_the_negative_class():
    scores = np.array([0.4, 0.5, 0.6])
    assert decide(scores, 0.5, "high").tolist() == [False, False, True]
    assert decide(scores, 0.5, "low").tolist() == [True, True, False]


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_the_threshold_approves_the_share_asked_for(favorable):
    scores = np.arange(100.0)
    assert decide(scores, threshold_for(0.25, scores, np.ones(100), favorable), favorable).sum() == 25


def test_rows_that_tie_at_the_cut_off_share_the_places_left():
    assert approval_chances(np.array([3.0, 2, 2, 1]), np.ones(4), 0.5, "high").tolist() == [1, 0.5, 0.5, 0]


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_rows_and_histograms_give_the_same_approval_rate(favorable):
    random = np.random.default_rng(0)
    scores, weights, member = random.integers(8, size=300), random.random(300), random.random(300) < 0.3
    chances = approval_chances(scores, weights, 0.37, favorable)
    rate = approval_rates(
        np.bincount(scores, weights * member), np.bincount(scores, weights), 0.37, favorable
    )
    assert np.average(chances, weights=weights) == pytest.approx(0.37)
    assert np.average(chances, weights=weights * member) == pytest.approx(rate)
