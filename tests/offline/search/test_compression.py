from functools import partial
from itertools import islice

import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenscore.core.explain.dependence import individual_dependence
from evenscore.offline.search.compression import Compression
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.margins import Margins
from evenscore.offline.search.objectives import approval_gap, score_gap
from evenscore.offline.search.parts import effect_parts
from support.searching import lending_sample, task_for

INCOME, OCCUPATION, YEARS_EMPLOYED = DRIVERS = range(3)


def parts_of(sample, drivers=DRIVERS):
    return effect_parts(sample, sample.rows.values[:50], drivers, Constraints())


@pytest.mark.parametrize("column", [INCOME, OCCUPATION, YEARS_EMPLOYED])
def test_a_drivers_parts_add_up_to_its_centred_partial_dependence(column):
    sample = lending_sample()
    values = sample.rows.values[:300, column]
    parts = parts_of(sample, [column])
    total = Margins(sample, parts).added(np.ones(len(parts)))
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


@pytest.mark.parametrize(
    "settings", [{}, {"keep_calibration": True}, {"bounds": (0.5, 8), "monotone": False}]
)
@pytest.mark.parametrize(
    ("link", "criterion", "gap"),
    [
        ("logit", "equalized-odds", score_gap),
        ("identity", "parity", score_gap),
        ("log", "parity", score_gap),
        ("logit", "parity", partial(approval_gap, 0.7)),
    ],
)
def test_the_gradient_agrees_with_finite_differences(link, criterion, gap, settings):
    objective = Compression(task_for(lending_sample(link, criterion), DRIVERS, **settings), gap)
    list(islice(objective.path(), 2))  # This sets the penalties.
    point = np.random.default_rng(0).uniform(0.2, 0.6, len(objective.family.identity))
    point[1] = 0.01
    slopes = [
        (objective(point + step, 0.1)[0] - objective(point - step, 0.1)[0]) / 2e-7
        for step in 1e-7 * np.eye(len(point))
    ]
    np.testing.assert_allclose(objective(point, 0.1)[1], slopes, rtol=1e-3, atol=1e-4)


def test_the_standard_error_of_w1_is_the_bootstraps():
    sample, random = lending_sample(), np.random.default_rng(0)
    draws = [sample.take(rows).biases(sample.scores[rows]) for rows in random.integers(0, 3000, (200, 3000))]
    errors = np.linalg.norm(sample.bias_influences(sample.scores), axis=1)
    np.testing.assert_allclose(errors, np.std(draws, axis=0), rtol=0.15)


def test_thinning_keeps_the_weighted_population():
    sample = lending_sample()
    thinned = [sample.thinned(1000, seed=seed) for seed in range(30)]
    assert 950 < np.mean([len(each) for each in thinned]) < 1050
    totals = np.mean([each.groups.membership.sum(axis=0) for each in thinned], axis=0)
    np.testing.assert_allclose(totals, sample.groups.membership.sum(axis=0), rtol=0.03)
