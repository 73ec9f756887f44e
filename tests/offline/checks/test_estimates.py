import numpy as np
import pytest

from evenscore.core.data.groups import Attribute, Groups
from evenscore.offline.checks.estimates import Statistic


def share(approved, people=None):
    return Statistic.sum_of(approved).share_of(Statistic.sum_of(np.ones(len(approved)), people))


@pytest.mark.parametrize("rate", [0.0, 0.3])
def test_copies_of_a_person_add_no_certainty(rate):
    approved = (np.random.default_rng(0).random(200) < rate).astype(float)
    once, copied = share(approved), share(approved.repeat(5), np.arange(200).repeat(5))
    assert (copied * 2 - copied).error == pytest.approx(np.sqrt(approved.var() / 200))
    assert copied.estimate(0.95).high == pytest.approx(once.estimate(0.95).high)


def test_people_follow_their_rows():
    people = np.arange(40).repeat(2)
    groups = Groups.of([Attribute("g", ("a", "b"), "a")], np.eye(2).repeat(40, 0), np.ones(80), people=people)
    assert groups.effective_sizes.tolist() == [20, 20]
    assert groups.take(np.array([0, 1, 79])).people.tolist() == [0, 0, 39]
