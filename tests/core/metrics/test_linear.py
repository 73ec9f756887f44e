import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.metrics.linear import linear_membership
from evenscore.offline.measure.measures import measure, measure_tally
from evenscore.offline.measure.tally import tally


def people(rows, seed=0, shift=0.8):
    """Draw calibrated probabilities of the groups a, b and c, a true group, and a score that follows it."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet([1.4, 0.4, 0.2], rows)
    truth = (random.random((rows, 1)) > shares.cumsum(axis=1)).sum(axis=1)
    scores = 1 / (1 + np.exp(1.5 - random.normal(np.array([0, shift, -1])[truth])))
    return dict(zip("abc", shares.T, strict=True)), truth, scores


def groups_of(columns, names="abc", **options):
    spec = GroupSpec.of(group_probabilities=list(names), **{"reference": "a"} | options)
    return read_groups(as_table(columns), spec)


@pytest.mark.parametrize("names", ["abc", "ab"], ids=["all groups", "one group left out"])
def test_the_linear_estimate_is_within_5_percent_of_the_truth_at_60_000_rows(names):
    columns, truth, scores = people(60_000)
    found = measure(scores, groups_of(columns, names), "low", approval_rate=0.5).comparisons[0]
    w1, approved = wasserstein_distance(scores[truth == 0], scores[truth == 1]), scores <= np.median(scores)
    assert found.linear.w1 == pytest.approx(w1, rel=0.05)
    assert found.linear.impact_ratio == pytest.approx(
        approved[truth == 1].mean() / approved[truth == 0].mean(), rel=0.05
    )
    assert found.high < found.linear.low < w1 < found.linear.high


def test_for_two_groups_it_is_the_weighted_estimate_over_the_dilution():
    columns, _, scores = people(2000)
    share = columns["b"]
    found = measure(scores, groups_of(columns, "b", reference="not b"), "low").comparisons[0]
    dilution = share.var() / (share.mean() * (1 - share.mean()))
    assert found.linear.w1 == pytest.approx(found.w1 / dilution)


def test_its_gap_in_means_is_that_of_weighted_least_squares():
    columns, _, scores = people(2000)
    weights = np.random.default_rng(1).random(2000)
    design, root = np.column_stack(list(columns.values())), np.sqrt(weights)
    means = np.linalg.lstsq(design * root[:, None], scores * root)[0]
    groups = groups_of(columns | {"w": weights}, weight="w")
    assert measure(scores, groups, "low").comparisons[0].linear.net == pytest.approx(means[1] - means[0])
    assert scores @ linear_membership(groups) / groups.membership.sum(axis=0) == pytest.approx(means)


def test_certain_probabilities_give_the_figures_of_known_groups():
    _, truth, scores = people(1000)
    found = measure(scores, groups_of(dict(zip("abc", np.eye(3)[truth].T, strict=True))), "low").comparisons[
        0
    ]
    assert (found.linear.w1, found.linear.group_size) == pytest.approx((found.w1, found.group_rows))
    assert (found.linear.low, found.linear.high) == pytest.approx((found.low, found.high), abs=0.002)


@pytest.mark.parametrize("shift", [0, 0.8])
def test_the_interval_covers_the_truth(shift):
    _, truth, scores = people(300_000, seed=99, shift=shift)
    w1 = wasserstein_distance(scores[truth == 0], scores[truth == 1]) if shift else 0
    samples = (people(2000, seed, shift) for seed in range(40))
    found = [
        measure(scores, groups_of(columns, "ab"), "low").comparisons[0].linear
        for columns, _, scores in samples
    ]
    assert sum(each.low <= w1 <= each.high for each in found) >= 36


@pytest.mark.parametrize("spread", [0, 0.01])
def test_probabilities_that_hardly_vary_give_no_linear_estimate(spread):
    random = np.random.default_rng(0)
    groups = groups_of({"b": 0.3 + spread * random.random(5000)}, "b", reference="not b")
    found = measure(random.random(5000), groups, "high").comparisons[0]
    assert (found.from_probabilities, found.linear) == (True, None)


def test_an_intersection_is_estimated_within_each_known_group():
    columns, _, scores = people(4000)
    male = np.arange(4000) % 2 == 0
    scores = scores + 0.2 * male
    options = {"group": "sex", "reference": ["m", "a"], "intersections": True}
    crossed = measure(scores, groups_of(columns | {"sex": np.where(male, "m", "f")}, "ab", **options), "low")
    found = {each.group: each for each in crossed.comparisons}
    alone = measure(scores[male], groups_of(columns, "ab").take(male), "low").comparisons[0]
    assert found["m × b"].linear.w1 == pytest.approx(alone.linear.w1)
    assert (found["f"].from_probabilities, found["f"].linear) == (False, None)


def test_tallies_of_parts_merge_into_the_estimate_of_the_whole():
    columns, _, scores = people(4000)
    columns["a"][:50] = np.nan
    groups, grid, first = groups_of(columns, "ab"), np.linspace(0, 1, 1001), np.arange(4000) < 1000
    one, other = (tally(scores[rows], groups.take(rows), grid=grid) for rows in (first, ~first))
    merged, whole = measure_tally(one + other, "low"), measure(scores, groups, "low")
    assert merged.comparisons[0].linear.w1 == pytest.approx(whole.comparisons[0].linear.w1, rel=1e-3)
