import msgspec
import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from evenscore.core.bundle.reference import BINS, MISSING, UNSEEN, Reference, measure_reference
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.data.tables import as_table
from evenscore.core.models.model import Model
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer

RANDOM = np.random.default_rng(0)
IN_B = RANDOM.random(4000) < 0.5
VALUES = np.column_stack(
    [
        RANDOM.normal(size=4000) + IN_B,
        np.where(RANDOM.random(4000) < 0.95, 0, RANDOM.lognormal(size=4000)),
        RANDOM.integers(0, 100, 4000),
        np.full(4000, np.nan),
    ]
)


class Doubling(Model):
    link = "identity"
    features = (
        Feature("proxy"),
        Feature("rare"),
        Feature("town", tuple(map(str, range(100)))),
        Feature("empty"),
    )

    def margins(self, values, unseen=()):
        return 2 * values[:, 0]


@pytest.fixture(scope="module")
def reference():
    groups = read_groups(as_table({"g": np.where(IN_B, "b", "a")}), GroupSpec.of(group="g", reference="a"))
    return measure_reference(Scorer(Doubling(), Policy(), "high"), Rows(VALUES), groups, drivers=range(4))


def test_the_baseline_is_the_rows_w1_and_the_only_proxy_explains_it(reference):
    (baseline,) = reference.baselines
    w1 = wasserstein_distance(2 * VALUES[IN_B, 0], 2 * VALUES[~IN_B, 0])
    assert (baseline.w1, baseline.limit) == pytest.approx((w1, 1.25 * w1))
    assert baseline.explanations == pytest.approx((w1, 0, 0, 0), rel=0.08, abs=1e-9)


def test_a_regressor_s_range_leaves_room_on_both_sides(reference):
    low, high = reference.score_range
    assert low < 2 * VALUES[:, 0].min() - 1 < 2 * VALUES[:, 0].max() + 1 < high


def test_a_mostly_constant_driver_still_has_bins_for_its_tail(reference):
    assert np.count_nonzero(reference.drivers[1].shares) >= 10


def test_many_categories_share_the_last_bin_and_missing_differs_from_unseen(reference):
    bins = reference.drivers[2].bins
    assert bins(np.arange(100.0)).max() == BINS - 1
    assert bins(np.array([np.nan, -1, -7])).tolist() == [MISSING, UNSEEN, UNSEEN]


def test_a_driver_that_is_always_missing_leaves_no_nan_to_store(reference):
    assert reference.drivers[3].shares[MISSING] == 1
    assert msgspec.json.decode(msgspec.json.encode(reference), type=Reference) == reference


def test_a_limit_from_few_rows_is_seldom_below_the_true_bias():
    """Group b is shifted by 0.3, so the true W1 is 0.6."""
    random, limits = np.random.default_rng(1), []
    for _ in range(60):
        in_b, values = random.random(300) < 0.3, VALUES[:300].copy()
        values[:, 0] = random.normal(size=300) + 0.3 * in_b
        groups = read_groups(
            as_table({"g": np.where(in_b, "b", "a")}), GroupSpec.of(group="g", reference="a")
        )
        measured = measure_reference(Scorer(Doubling(), Policy(), "high"), Rows(values), groups, drivers=[])
        limits.append(measured.baselines[0].limit)
    assert min(limits) > 0.6
    assert np.median(limits) < 1.5
