import lightgbm
import numpy as np
import pytest
from scipy.special import expit
from sklearn.inspection import partial_dependence as brute_force

from evenscore.core.data.tables import as_table
from evenscore.core.explain.dependence import draw_background, feature_cells, individual_dependence
from evenscore.core.models.registry import adapt_model
from support.formula import Formula

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.fixture(scope="module")
def trees():
    random = np.random.default_rng(0)
    values = random.normal(size=(1500, 3))
    labels = values[:, 0] * values[:, 1] + random.normal(size=1500) > 0
    values[::7, 0] = np.nan
    classifier = lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1).fit(values, labels)
    return classifier, adapt_model(classifier, as_table(values)), values


def test_partial_dependence_equals_scikit_learn_s(trees):
    classifier, model, values = trees
    grid = np.linspace(-2, 2, 9)
    expected = brute_force(classifier, values[:50], [1], custom_values={1: grid}, method="brute")["average"]
    scores = expit(individual_dependence(model, values[:50], 1, grid))
    assert scores.mean(axis=1) == pytest.approx(expected[0], abs=1e-12)


def test_a_tree_model_cannot_tell_a_value_from_its_cell_s_point(trees):
    _, model, values = trees
    cells = feature_cells(model, values[:, 0], 0)
    coarse = np.column_stack([cells.points[cells.index], values[:, 1:]])
    assert len(cells.points) < 260
    np.testing.assert_array_equal(model.margins(coarse), model.margins(values))


@pytest.mark.parametrize(
    "column", [[3, 1, np.nan, 3], [np.nan] * 3, [2, 2]], ids=["few", "missing", "constant"]
)
def test_few_values_are_kept_exactly(column):
    cells = feature_cells(Formula(None, 1), np.array(column, dtype=float), 0)
    np.testing.assert_array_equal(cells.points[cells.index], column)


def test_a_feature_that_is_mostly_zero_keeps_the_detail_of_the_rest():
    column = np.append(np.zeros(99_000), np.arange(1.0, 1001))
    cells = feature_cells(Formula(None, 1), column, 0)
    assert len(cells.points) <= 101
    assert np.abs(cells.points[cells.index] - column).max() <= 11


def test_a_background_follows_the_weights_and_takes_a_small_table_whole():
    values = np.arange(1000.0)[:, None] % 2
    assert draw_background(values, 1 + 2 * values[:, 0], 400, seed=0).mean() == pytest.approx(0.75, abs=0.04)
    few = np.arange(9.0)[:, None]
    assert sorted(draw_background(few, np.ones(9), 200, seed=0)[:, 0]) == list(range(9))
