import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from evenscore.core.metrics.intervals import drift
from evenscore.core.metrics.performance import row_losses, score_auc


def test_auc_and_log_loss_are_scikit_learns_with_ties_and_weights():
    random = np.random.default_rng(0)
    scores, weights = random.integers(1, 10, 500) / 10, random.random(500)
    labels = 1.0 * (random.random(500) < scores)
    loss = np.average(row_losses(scores, labels, probabilities=True), weights=weights)
    assert score_auc(scores, labels, weights) == pytest.approx(
        roc_auc_score(labels, scores, sample_weight=weights)
    )
    assert loss == pytest.approx(log_loss(labels, scores, sample_weight=weights))


def test_one_class_has_no_auc():
    assert score_auc(np.arange(3.0), np.ones(3)) is None


def test_psi_of_a_worked_example():
    assert drift(np.array([75.0, 25.0]), [0.5, 0.5]).value == pytest.approx(0.25 * np.log(3))
