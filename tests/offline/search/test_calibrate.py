import numpy as np
import pytest
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from evenscore.core.models.links import to_margin
from evenscore.offline.search import SearchSettings
from evenscore.offline.search.calibrate import fit_calibrator
from support.searching import lending_sample

KINDS = ["linear", "isotonic", "spline", "logistic"]


@pytest.fixture(scope="module")
def sample():
    return lending_sample()


@pytest.fixture(scope="module")
def margins(sample):
    return 0.5 * sample.margins + 1 + np.random.default_rng(0).normal(0, 0.2, len(sample))


def calibrator(margins, sample, kind, target):
    return fit_calibrator(margins, sample, SearchSettings(calibration=kind, calibrate_to=target))


def test_c4_is_least_squares_on_the_original_margins(sample, margins):
    line = calibrator(margins, sample, "linear", "model")
    expected = np.polyfit(margins, sample.margins, 1, w=sample.weights**0.5)
    np.testing.assert_allclose([line.slope, line.intercept], expected)


@pytest.mark.parametrize("kind", ["logistic", "linear"])
def test_c3_and_c4_onto_labels_are_logistic_regressions(sample, margins, kind):
    inputs = (expit(margins) if kind == "logistic" else margins)[:, None]
    regression = LogisticRegression(C=1e12, tol=1e-10).fit(
        inputs, sample.labels, sample.groups.sample_weights
    )
    scores = calibrator(margins, sample, kind, "labels")(margins, "logit")
    np.testing.assert_allclose(scores, regression.predict_proba(inputs)[:, 1], atol=1e-5)


def test_c4_ignores_the_stand_in_margins_of_a_forests_zeros(sample, margins):
    with_zeros = np.where(np.arange(len(margins)) % 10 == 0, to_margin(np.zeros(1), "logit"), margins)
    line, expected = (calibrator(each, sample, "linear", "model") for each in (with_zeros, margins))
    assert line.slope == pytest.approx(expected.slope, rel=0.01)


def test_c1_is_isotonic_regression(sample, margins):
    expected = IsotonicRegression().fit_transform(expit(margins), sample.labels, sample_weight=sample.weights)
    scores = calibrator(margins, sample, "isotonic", "labels")(margins, "logit")
    np.testing.assert_allclose(scores, expected, atol=1.1e-4)


@pytest.mark.parametrize("target", ["model", "labels"])
@pytest.mark.parametrize("kind", KINDS)
def test_calibrators_restore_the_loss_and_never_reverse_a_ranking(sample, margins, kind, target):
    fitted = calibrator(margins, sample, kind, target)
    assert (
        sample.loss(fitted(margins, "logit"))
        < sample.loss(sample.scores) + 0.03
        < sample.loss(expit(margins))
    )
    scores = fitted(np.linspace(-30, 30, 2001), "logit")
    assert (np.diff(scores) >= -1e-15).all()
    assert 0 <= scores[0] < scores[-1] <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_constant_margins_get_a_constant_score_near_the_mean(sample, kind):
    flat = np.full(len(sample), 0.3)
    scores = calibrator(flat, sample, kind, "labels")(flat, "logit")
    np.testing.assert_allclose(scores, sample.weights @ sample.labels)
