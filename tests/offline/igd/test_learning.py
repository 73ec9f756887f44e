import numpy as np
from sklearn.linear_model import LogisticRegression

from evenscore.offline.igd.learning import logistic_regression


def test_logistic_regression_agrees_with_scikit_learns():
    random = np.random.default_rng(0)
    design, weights = random.random((2000, 6)), random.uniform(0.2, 5, 2000)
    labels = design @ [9, -4, 0, 1, 2, 0] + random.logistic(size=2000) > 7
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(design, labels, weights)
    found = logistic_regression(design, labels, weights)
    np.testing.assert_allclose(found, [*expected.coef_[0], *expected.intercept_], atol=0.01)
