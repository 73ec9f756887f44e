import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from evenscore.core.models.links import to_margin
from evenscore.core.policy.calibrators import LinearCalibrator, SplineCalibrator
from evenscore.offline.search.calibrate import fit_calibrator
from support.searching import lending_sample

KINDS = ["auto", "linear", "isotonic", "spline", "logistic"]


@pytest.fixture(scope="module")
def sample():
    return lending_sample()


@pytest.fixture(scope="module")
def margins(sample):
    return 0.5 * sample.margins + 1 + np.random.default_rng(0).normal(0, 0.2, len(sample))


@pytest.mark.parametrize("kind", ["logistic", "linear"])
def test_c3_and_c4_onto_labels_are_logistic_regressions(sample, margins, kind):
    inputs = (expit(margins) if kind == "logistic" else margins)[:, None]
    weights = sample.groups.sample_weights
    regression = LogisticRegression(C=1e12, tol=1e-10).fit(inputs, sample.labels, weights)
    scores = fit_calibrator(margins, sample, kind, "labels")(margins, "logit")
    np.testing.assert_allclose(scores, regression.predict_proba(inputs)[:, 1], atol=1e-5)


def test_the_line_of_a_rate_is_a_poisson_regression_on_the_original_scores(margins):
    sample = lending_sample("log")
    regression = PoissonRegressor(alpha=0, tol=1e-10).fit(margins[:, None], sample.scores, sample.weights)
    line = fit_calibrator(margins, sample, "linear")
    assert (line.slope, line.intercept) == pytest.approx((regression.coef_[0], regression.intercept_), 1e-4)


def test_the_line_ignores_the_stand_in_margins_of_a_forests_zeros(sample, margins):
    with_zeros = np.where(np.arange(len(margins)) % 10 == 0, to_margin(np.zeros(1), "logit"), margins)
    line, expected = (fit_calibrator(each, sample, "linear") for each in (with_zeros, margins))
    assert line.slope == pytest.approx(expected.slope, rel=0.01)


def test_c1_is_isotonic_regression(sample, margins):
    expected = IsotonicRegression().fit_transform(expit(margins), sample.labels, sample_weight=sample.weights)
    scores = fit_calibrator(margins, sample, "isotonic", "labels")(margins, "logit")
    np.testing.assert_allclose(scores, expected, atol=1.1e-4)


def test_auto_takes_a_line_where_that_is_enough_and_otherwise_a_spline_that_undoes_the_bend(sample):
    assert isinstance(fit_calibrator(sample.margins / 2 + 1, sample, "auto"), LinearCalibrator)
    bent = np.exp(sample.margins / 2)
    spline = fit_calibrator(bent, sample, "auto")
    assert isinstance(spline, SplineCalibrator)
    assert np.abs(spline(bent, "logit") - sample.scores).mean() < 0.003


def test_the_quantile_map_gives_the_originals_distribution_and_keeps_every_rank(sample, margins):
    scores = fit_calibrator(margins, sample, "quantile")(margins, "logit")
    assert ks_2samp(scores, sample.scores).statistic < 0.015  # The rows' weights are left out here.
    assert np.array_equal(scores.argsort(), margins.argsort())


@pytest.mark.parametrize("onto", ["model", "labels"])
@pytest.mark.parametrize("kind", KINDS)
def test_calibrators_keep_the_mean_and_never_reverse_a_ranking(sample, margins, kind, onto):
    fitted, targets = (
        fit_calibrator(margins, sample, kind, onto),
        {"model": sample.scores, "labels": sample.labels},
    )
    assert sample.weights @ fitted(margins, "logit") == pytest.approx(
        sample.weights @ targets[onto], rel=0.01
    )
    scores = fitted(np.linspace(-30, 30, 2001), "logit")
    assert (np.diff(scores) >= -1e-15).all()
    assert 0 <= scores[0] < scores[-1] <= 1


@pytest.mark.parametrize("kind", KINDS)
def test_constant_margins_get_a_constant_score_near_the_mean(sample, kind):
    flat = np.full(len(sample), 0.3)
    scores = fit_calibrator(flat, sample, kind, "labels")(flat, "logit")
    np.testing.assert_allclose(scores, sample.weights @ sample.labels)


def test_margins_that_are_merely_stretched_do_not_count_as_saturated(sample):
    stretched = 50 * np.tanh(sample.margins / 3)
    scores = fit_calibrator(stretched, sample, "spline", scale=0.06)(stretched, "logit")
    assert np.abs(scores - sample.scores).mean() < 0.005
