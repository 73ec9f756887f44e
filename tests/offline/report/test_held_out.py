import numpy as np
import pytest

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.offline.measure.measures import measure
from evenscore.offline.report.held_out import HeldOut, group_changes


def groups_of(teams, weights=None):
    table = as_table({"team": list(teams), "weight": np.ones(len(teams)) if weights is None else weights})
    return read_groups(table, GroupSpec.of(group="team", reference="a", weight="weight", min_group_size=2))


def changes(held_out, favorable):
    reports = (
        measure(each, held_out.groups, favorable) for each in (held_out.original_scores, held_out.scores)
    )
    return {each.group: each for each in group_changes(held_out, *reports)}


@pytest.mark.parametrize(("favorable", "gained", "lost"), [("high", 0.5, 0.2), ("low", 0.2, 0.5)])
def test_gains_and_losses_are_weighted_shares_of_each_group(favorable, gained, lost):
    groups = groups_of("aabbb", np.array([1, 1, 5, 2, 3.0]))
    held_out = HeldOut(np.array([0.9, 0.1, 0.4, 0.6, 0.3]), np.array([0.8, 0.2, 0.6, 0.4, 0.3]), groups)
    a, b = changes(held_out, favorable).values()
    assert (a.gained, a.lost, a.mean_outcome) == (0, 0, None)
    assert (b.gained, b.lost) == pytest.approx((gained, lost))
    assert b.approved_after - b.approved_before == pytest.approx(gained - lost)


def test_without_a_threshold_the_best_half_is_approved():
    scores = np.array([40.0, 30, 20, 10])
    found = changes(HeldOut(scores, 100 * scores[[0, 2, 1, 3]], groups_of("aabb")), "high")
    assert (found["a"].lost, found["b"].gained) == (0.5, 0.5)
