from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import rankdata, wasserstein_distance
from sklearn.metrics import roc_auc_score

from evenscore.offline.measure.measures import measure
from evenscore.offline.search.cut_offs import Aim, CutOff
from evenscore.offline.search.outcomes import Evaluator
from evenscore.offline.search.target import Target
from support.searching import lending_sample

TARGET = Target(bias_cut=0.3, min_impact_ratio=0.8, max_gini_loss=0.02, max_loss_increase=0.02)
CUT_OFFS, AIM = [CutOff("threshold", True, 0.3, 0.7)], Aim((0.7,), (1.0,), False)


def altered(sample):
    return expit(sample.margins + 0.8 * np.log(sample.rows.values[:, 0] / 50_000))


def test_w1_is_scipys_averaged_over_the_segments():
    sample = lending_sample(criterion="equalized-odds")
    scores = altered(sample)
    expected = [
        np.mean(
            [
                wasserstein_distance(scores, scores, *(own * (sample.labels == y) for own in pair))
                for y in (0, 1)
            ]
        )
        for pair in map(sample.groups.weights, sample.groups.comparisons)
    ]
    np.testing.assert_allclose(Evaluator(sample, CUT_OFFS, TARGET).outcome(scores, AIM).biases, expected)


def test_the_figures_agree_with_the_audit_and_scikit_learn():
    sample = lending_sample()
    scores = altered(sample)
    outcome = Evaluator(sample, CUT_OFFS, TARGET).outcome(scores, AIM)
    report = measure(scores, sample.groups, "low", approval_rate=0.7)
    assert outcome.rank_bias == pytest.approx(max(each.rank_w1 for each in report.measured))
    assert outcome.impact_ratio == pytest.approx(min(each.impact_ratio for each in report.measured))
    old, new = (
        roc_auc_score(sample.labels, own, sample_weight=sample.weights) for own in (sample.scores, scores)
    )
    assert (outcome.auc, outcome.gini) == pytest.approx((new, 2 * new - 1))
    assert outcome.gini_loss == pytest.approx(1 - (new - 0.5) / (old - 0.5))


def test_the_gini_of_a_quantity_is_its_lorenz_area_over_the_best_possible():
    sample = lending_sample("log")
    claims = np.random.default_rng(0).poisson(3 * sample.scores).astype(float)
    groups = replace(sample.groups, sample_weights=np.ones(len(claims)))
    sample = replace(sample, labels=claims, groups=groups)
    areas = [np.cov(claims, rankdata(own))[0, 1] for own in (sample.scores, claims)]
    assert Evaluator(sample, CUT_OFFS, TARGET).outcome(sample.scores, AIM).gini == pytest.approx(
        np.divide(*areas)
    )


def test_every_limits_standard_error_is_the_bootstraps():
    sample, random = lending_sample(), np.random.default_rng(0)
    scores = altered(sample)
    draws = [
        [each.excess for each in Evaluator(sample.take(rows), CUT_OFFS, TARGET).limits(scores[rows])]
        for rows in random.integers(0, 3000, (150, 3000))
    ]
    limits = Evaluator(sample, CUT_OFFS, TARGET).limits(scores)
    seen = [each.kind != "expected cost" for each in limits]  # The others also move with the labels' line.
    errors = np.array([each.error for each in limits])
    np.testing.assert_allclose(errors[seen], np.std(draws, axis=0)[seen], rtol=0.25)


def test_thinning_keeps_the_weighted_population():
    sample = lending_sample()
    thinned = [sample.thinned(1000, seed=seed) for seed in range(30)]
    assert 950 < np.mean([len(each) for each in thinned]) < 1050
    totals = np.mean([each.groups.membership.sum(axis=0) for each in thinned], axis=0)
    np.testing.assert_allclose(totals, sample.groups.membership.sum(axis=0), rtol=0.03)
