import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenscore.core.explain.dependence import individual_dependence
from evenscore.offline.search.compression import CompressionObjective
from evenscore.offline.search.margins import Margins
from evenscore.offline.search.parts import effect_parts
from support.searching import lending_sample

INCOME, OCCUPATION, YEARS_EMPLOYED = DRIVERS = range(3)


def parts_of(sample, drivers=DRIVERS):
    return effect_parts(sample.model, sample.rows.values, sample.rows.values[:50], drivers)


@pytest.mark.parametrize("column", [INCOME, OCCUPATION, YEARS_EMPLOYED])
def test_a_drivers_parts_add_up_to_its_centred_partial_dependence(column):
    sample = lending_sample()
    values = sample.rows.values[:300, column]
    total = Margins(sample, parts_of(sample, [column])).part_values.sum(axis=0)
    dependence = individual_dependence(sample.model, sample.rows.values[:50], column, values).mean(axis=1)
    assert np.ptp(dependence - total[:300]) < 1e-9
    assert abs(total.mean()) < 0.02


def test_bias_is_scipys_w1_averaged_over_the_segments():
    sample = lending_sample(criterion="equalized-odds")
    expected = [
        np.mean(
            [
                wasserstein_distance(
                    sample.scores, sample.scores, *(weights * (sample.labels == label) for weights in pair)
                )
                for label in (0, 1)
            ]
        )
        for pair in map(sample.groups.weights, sample.groups.comparisons)
    ]
    np.testing.assert_allclose(sample.biases(sample.scores), expected)
    assert sample.smooth_bias(sample.scores)[0] == pytest.approx(np.linalg.norm(expected, 4))


@pytest.mark.parametrize("calibrated", [True, False])
@pytest.mark.parametrize(
    ("link", "criterion"), [("logit", "equalized-odds"), ("identity", "parity"), ("log", "parity")]
)
def test_the_gradient_agrees_with_finite_differences(link, criterion, calibrated):
    sample = lending_sample(link, criterion)
    parts = parts_of(sample)
    objective = CompressionObjective(Margins(sample, parts).part_values, sample, calibrated=calibrated)
    point = np.random.default_rng(0).uniform(0, 2, len(parts))
    slopes = [
        (objective(point + step, 0.7)[0] - objective(point - step, 0.7)[0]) / 2e-7
        for step in 1e-7 * np.eye(len(parts))
    ]
    np.testing.assert_allclose(objective(point, 0.7)[1], slopes, atol=1e-6)


def test_thinning_keeps_the_weighted_population():
    sample = lending_sample()
    thinned = [sample.thinned(1000, seed=seed) for seed in range(30)]
    assert 950 < np.mean([len(each) for each in thinned]) < 1050
    totals = np.mean([each.groups.membership.sum(axis=0) for each in thinned], axis=0)
    np.testing.assert_allclose(totals, sample.groups.membership.sum(axis=0), rtol=0.03)
