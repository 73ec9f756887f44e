import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

from evenscore.core.explain.dependence import individual_dependence
from evenscore.offline.search.compression import compress
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.objective import Objective
from evenscore.offline.search.parts import average_effect, cut_into_parts
from evenscore.offline.search.quadratic import nearest_point
from support.searching import lending_sample, task_for


@pytest.mark.parametrize("column", range(3))
def test_a_drivers_parts_add_up_to_its_centred_partial_dependence(column):
    sample = lending_sample()
    values, background = sample.rows.values[:, column], sample.rows.values[:50]
    effect = average_effect(sample, background, column, Constraints())
    total = sum(part(values) for part in cut_into_parts(effect, sample, Constraints()))
    dependence = individual_dependence(sample.model, background, column, values[:300]).mean(axis=1)
    assert np.ptp(dependence - total[:300]) < 0.01
    assert abs(total.mean()) < 0.02


@pytest.mark.parametrize(
    ("link", "criterion"), [("logit", "equalized-odds"), ("identity", "parity"), ("log", "parity")]
)
def test_the_derivatives_agree_with_finite_differences(link, criterion):
    objective = Objective(task_for(lending_sample(link, criterion), calibration="linear"))
    point = np.random.default_rng(0).uniform(0.5, 1.2, len(objective.identity))
    point[1] = 0.01
    state, steps = objective.state(point), 1e-6 * np.eye(len(point))
    ahead, behind = ([objective.state(point + side * step) for step in steps] for side in (1, -1))
    pairs = list(zip(ahead, behind, strict=True))
    np.testing.assert_allclose(state.gradient, [(a.loss - b.loss) / 2e-6 for a, b in pairs], atol=1e-5)
    slopes, flatness = np.array([(a.excesses - b.excesses) / 2e-6 for a, b in pairs]).T, -15
    np.testing.assert_allclose(
        np.delete(state.jacobian, flatness, 0), np.delete(slopes, flatness, 0), atol=2e-3
    )
    np.testing.assert_allclose(
        state.jacobian[flatness], slopes[flatness], atol=0.1
    )  # Its curvature is frozen.


@pytest.mark.parametrize("seed", range(5))
def test_the_nearest_point_of_a_polyhedron_is_slsqps(seed):
    random = np.random.default_rng(seed)
    sides = random.normal(size=(30, 8))
    needs = sides @ random.normal(size=8) - random.random(30)
    expected = minimize(lambda x: x @ x, np.zeros(8), constraints=LinearConstraint(sides, needs), tol=1e-12).x
    np.testing.assert_allclose(nearest_point(sides, needs, np.array([3, 4]))[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "most"), [({}, 2), ({"shrink_only": True}, 1), ({"bounds": (0.8, 2)}, 1.25)]
)
def test_no_effect_is_reversed_or_grows_beyond_the_bound_and_a_monotone_one_is_only_added(options, most):
    task = task_for(lending_sample(), **options)
    corrections = list(compress(task))
    factors = np.array([np.multiply(each.multipliers, each.scale) for each in corrections])
    assert factors.min() >= 0
    assert 0.95 * most <= factors.max() <= most + 1e-5
    of_income = [part.column == 0 for part in task.parts]
    assert np.array([each.multipliers for each in corrections])[:, of_income].min() >= 1
