import numpy as np
import pytest
import skops.io
from sklearn.preprocessing import FunctionTransformer

from evenscore.core.errors import InputError
from evenscore.core.igd.classifier import (
    SCORE,
    Indicators,
    Inputs,
    LinearClassifier,
    Ramp,
    StoredClassifier,
    prepare_classifier,
)

INPUTS = Inputs(
    (Ramp(SCORE, 0.2, 0.6), Ramp(0, -1.0, 0.0), Ramp(0, 0.0, 2.0), Ramp(2, -0.5, 0.5)), (Indicators(1, 3),)
)


def test_inputs_are_clipped_ramps_and_indicators_with_zeros_for_the_missing_and_the_unseen():
    values = np.array([[1.0, 2, 9], [np.nan, -1, 0], [-5, np.nan, np.nan]])
    expected = [[0.5, 1, 0.5, 1, 0, 0, 1], [1, 0, 0, 0.5, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0]]
    np.testing.assert_allclose(INPUTS(values, np.array([0.4, 0.9, 0.1])), expected)


@pytest.mark.parametrize("seed", range(5))
def test_the_kernel_fires_where_inputs_times_weights_are_positive(seed):
    random = np.random.default_rng(seed)
    values, scores, weights = random.normal(size=(500, 3)), random.random(500), random.normal(size=7)
    values[:, 1] = random.integers(-2, 5, 500)
    values[random.random(values.shape) < 0.1] = np.nan
    totals = INPUTS(values, scores) @ weights
    cut = totals.mean()
    fired = prepare_classifier(LinearClassifier(INPUTS, tuple(weights), -cut))(values, scores)
    assert np.array_equal(fired, np.flatnonzero(totals > cut))


def test_a_stored_classifier_that_would_run_other_code_is_not_loaded():
    content = skops.io.dumps(FunctionTransformer(print))
    with pytest.raises(InputError, match=r"would run code: 'builtins\.print'"):
        prepare_classifier(StoredClassifier(INPUTS, content))
