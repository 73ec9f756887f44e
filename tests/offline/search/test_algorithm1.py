import numpy as np
import pytest
from scipy.stats import ks_2samp

from evenscore.offline.options import FitOptions
from evenscore.offline.search.paper.algorithm1 import Thresholdout, minimize_over_omegas
from evenscore.offline.search.paper.transforms import PUBLISHED, TransformSpace, focal_points
from support.searching import lending_sample, task_for


def test_the_papers_settings_are_the_defaults_of_its_method():
    assert (PUBLISHED.prior, PUBLISHED.steps) == (400, 50)
    assert FitOptions(favorable="low", search="paper").compression_bounds == (0.5, 2)
    assert PUBLISHED.omegas == pytest.approx([2 * step / 20 for step in range(21)])


def test_each_omega_continues_from_the_prior_towards_its_own_optimum():
    def loss_and_bias(point):
        return point[0] ** 2, (1 - point[0]) ** 2

    trials = list(minimize_over_omegas(loss_and_bias, [(0, 1)], prior=40, steps=10, omegas=[0.25, 4], seed=0))
    assert [trial.omega for trial in trials] == [None] * 40 + [0.25] * 10 + [4] * 10
    for omega in (0.25, 4):
        points = [trial.point[0] for trial in trials if trial.omega == omega]
        assert np.median(points) == pytest.approx(omega / (1 + omega), abs=0.1)


def test_thresholdout_shows_the_holdout_only_on_disagreement_and_within_its_budget():
    guard = Thresholdout(threshold=0.1, noise=0.001, budget=2, seed=0)
    assert [guard.answer(0.5, 0.52) for _ in range(100)] == [0.5] * 100
    first, second, third = (guard.answer(0.5, 0.9) for _ in range(3))
    assert first != second
    assert [first, second, third] == pytest.approx([0.9, 0.9, 0.5], abs=0.02)


def test_focal_points_are_the_mean_the_median_and_the_ks_point():
    sample = lending_sample()
    years, weights = sample.rows.values[:, 2], sample.weights
    present = ~np.isnan(years)
    assert focal_points(sample, 2, "mean") == pytest.approx(
        np.average(years[present], weights=weights[present])
    )
    assert focal_points(sample, 2, "median") == pytest.approx(np.nanmedian(years), abs=0.2)

    income, (female, male) = sample.rows.values[:, 0], sample.groups.membership[:, :2].T > 0
    (point,) = focal_points(sample, 0, "ks")
    gap = (income[female] <= point).mean() - (income[male] <= point).mean()
    assert gap == pytest.approx(ks_2samp(income[female], income[male]).statistic, abs=0.01)


@pytest.mark.parametrize(("transform", "dimensions"), [("global", 2), ("asymmetric", 3), ("local", 3)])
def test_a_searched_focal_point_moves_between_the_drivers_quantiles(transform, dimensions):
    sample = lending_sample()
    space = TransformSpace(task_for(sample, transform=transform, focal_point="searched"), [0], PUBLISHED)
    assert space.dimensions == dimensions
    ends = [space.transforms(np.full(dimensions, share))[0].focal_point for share in (0.0, 1.0)]
    assert ends == pytest.approx(np.quantile(sample.rows.values[:, 0], [0.05, 0.95]), rel=0.03)
