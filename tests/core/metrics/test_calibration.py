import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from evenscore.core.metrics.performance import calibration_change, reliability


def outcomes(rows, seed):
    random = np.random.default_rng(seed)
    scores = random.random(rows)
    return scores, (random.random(rows) < scores).astype(float), np.ones(rows)


def test_the_bins_agree_with_scikit_learn_and_skip_unlabelled_rows():
    scores, labels, weights = outcomes(1100, 0)
    labels[1000:] = np.nan
    found = reliability(scores, labels, weights)
    observed, means = calibration_curve(labels[:1000], scores[:1000], n_bins=10, strategy="quantile")
    assert found.outcomes == pytest.approx(observed, abs=0.011)  # An edge may move by one row.
    assert found.scores == pytest.approx(means, abs=0.002)


def test_a_weight_counts_as_repeated_rows():
    scores, labels, _ = outcomes(300, 1)
    counts = np.random.default_rng(1).integers(0, 4, 300)
    repeated = reliability(scores.repeat(counts), labels.repeat(counts), np.ones(counts.sum()))
    assert reliability(scores, labels, counts.astype(float)).error == pytest.approx(repeated.error)


def test_the_change_is_the_difference_of_the_errors_and_its_standard_error_covers_its_spread():
    def bent(scores):
        return scores**1.5, scores**3

    scores, labels, weights = outcomes(2000, 0)
    before, after = (reliability(each, labels, weights).error for each in bent(scores))
    assert calibration_change(*bent(scores), labels, weights)[0] == pytest.approx(after - before)

    samples = [outcomes(2000, seed) for seed in range(200)]
    rises, errors = np.transpose([calibration_change(*bent(each[0]), *each[1:]) for each in samples])
    assert rises.std() < errors.mean() < 3 * rises.std()


def test_another_calibrated_score_is_seldom_worse_beyond_noise():
    def worse(scores, labels, weights):
        rise, error = calibration_change(scores, np.where(scores < 0.5, 0.25, scores), labels, weights)
        return rise > 2 * error

    assert sum(worse(*outcomes(1000, seed)) for seed in range(200)) <= 8
