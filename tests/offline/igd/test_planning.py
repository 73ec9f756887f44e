import numpy as np
import polars as pl
import pytest

from evenscore.core.data.schema import Feature
from evenscore.core.igd.counterfactuals import Flip
from evenscore.offline.igd.planning import group_pairs, plan_flip, plan_transport
from support.igd import applicants, rows_and_groups

FEATURES = (Feature("income"), Feature("job", tuple("abc")), Feature("children"), Feature("noise"))
SHARES = {"female": [0.6, 0.3, 0.1], "male": [0.2, 0.3, 0.5]}


@pytest.fixture(scope="module")
def transported():
    random, size = np.random.default_rng(0), 10_000
    frame = pl.concat(
        pl.DataFrame(
            {
                "income": random.normal(*spread, size),
                "job": random.choice(list("abc"), size, p=SHARES[sex]),
                "children": random.choice(3, size, p=SHARES[sex][::-1]),
                "noise": random.normal(size=size),
                "sex": sex,
            }
        )
        for sex, spread in [("female", (0, 1)), ("male", (1, 2))]
    )
    rows, groups = rows_and_groups(frame, FEATURES)
    scores = rows.values @ [1, 1, -1, 1]
    transport = plan_transport(FEATURES, rows.values, scores, next(group_pairs(groups)), [0, 1, 2])
    return transport, rows.values[:size], transport(rows.values[:size], scores[:size])


def test_transport_between_normal_distributions_is_the_known_straight_line(transported):
    _, own, moved = transported
    central = np.abs(own[:, 0]) < 1.5
    np.testing.assert_allclose(moved[central, 0], 1 + 2 * own[central, 0], atol=0.2)
    assert (np.diff(moved[own[:, 0].argsort(), 0]) >= 0).all()


def test_categories_and_tied_numbers_are_shared_out_to_match_the_reference_group(transported):
    _, own, moved = transported
    np.testing.assert_allclose(np.bincount(moved[:, 1].astype(int)) / len(own), SHARES["male"], atol=0.02)
    np.testing.assert_allclose(
        np.bincount(moved[:, 2].astype(int))[::-1] / len(own), SHARES["male"], atol=0.02
    )
    assert (moved[:, 1] >= own[:, 1]).mean() > 0.99


def test_other_features_missing_values_and_unseen_categories_stay(transported):
    transport, own, moved = transported
    assert np.array_equal(moved[:, 3], own[:, 3])
    odd = np.array([[np.nan, -1, np.nan, 0], [np.nan, np.nan, np.nan, 0]])
    assert np.array_equal(transport(odd, np.zeros(2)), odd, equal_nan=True)


def test_the_attribute_is_found_among_the_features_as_a_category_or_a_number():
    frame = applicants(100).with_columns(male=(pl.col("sex") == "male"))
    by_sex = next(group_pairs(rows_and_groups(frame, ())[1]))
    by_truth = next(group_pairs(rows_and_groups(frame, (), "male", "true")[1]))
    assert plan_flip([Feature("merit"), Feature("Sex", ("Male", "Female"))], by_sex) == Flip(1, 1.0, 0.0)
    assert plan_flip([Feature("male")], by_truth) == Flip(0, 0.0, 1.0)
    assert plan_flip([Feature("merit")], by_sex) is None


def test_intersections_get_no_rule_of_their_own():
    _, groups = rows_and_groups(applicants(500), (), ["sex", "race"], ["male", "a"], intersections=True)
    assert [contrast.group for contrast in group_pairs(groups)] == ["female", "b", "c"]
