import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from evenscore.core.data.groups import Attribute, Groups
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.offline.checks.business import LoanTerms, business_cost


def cost(
    original,
    corrected,
    bad,
    female,
    threshold,
    *,
    favorable="high",
    weights=None,
    terms=None,
    corrected_tiers=(),
):
    weights = np.ones(len(bad)) if weights is None else np.array(weights, float)
    membership = np.column_stack([female, np.logical_not(female)]) * weights[:, None]
    groups = Groups.of([Attribute("sex", ("f", "m"), "m")], membership, weights, min_group_size=1)
    labels = np.array(bad, float) if favorable == "low" else 1 - np.array(bad, float)
    return business_cost(
        np.array(original, float),
        np.array(corrected, float),
        labels,
        groups,
        favorable,
        original_threshold=threshold,
        threshold=threshold,
        terms=terms,
        corrected_tiers=corrected_tiers,
    )


# The original approves the first four. The corrected order is a, e, c, f, b, d, g, h, and it approves five.
#            a   b   c   d   e   f   g   h
ORIGINAL = np.array([80, 70, 60, 55, 45, 40, 30, 20])
CORRECTED = np.array([80, 52, 65, 48, 70, 60, 30, 20])
BAD = [0, 0, 0, 1, 0, 1, 1, 1]
FEMALE = [0, 0, 1, 0, 1, 1, 0, 1]
AMOUNTS = np.array([10.0, 20, 30, 40, 50, 60, 70, 80])


def values(change):
    return change.before.value, change.after.value


@pytest.mark.parametrize("sign", [1, -1])
def test_a_hand_worked_book(sign):
    terms = LoanTerms("amount", AMOUNTS, tuple(sorted([sign * 42.0, sign * 62.0])))
    favorable = "high" if sign > 0 else "low"
    found = cost(sign * ORIGINAL, sign * CORRECTED, BAD, FEMALE, sign * 50, favorable=favorable, terms=terms)
    served, equal, safe = (books[0] for books in found.scenarios.values())
    assert (values(served.approved), values(served.bad_rate)) == ((4 / 8, 5 / 8), (1 / 4, 1 / 5))
    assert (values(equal.approved), values(equal.bad_rate)) == ((4 / 8, 4 / 8), (1 / 4, 1 / 4))
    assert (equal.swapped_in.share.value, equal.swapped_in.bad_rate.value) == (2 / 8, 1 / 2)
    assert (served.swapped_out.share.value, served.swapped_out.bad_rate.value) == (1 / 8, 1)
    assert (values(equal.amount_approved), values(equal.amount_lost)) == ((100, 150), (40, 60))
    assert values(safe.approved) == (4 / 8, 4 / 8)

    women = found.scenarios["equal approval"][1]
    assert (women.name, values(women.approved), values(women.amount_lost)) == (
        "sex: f",
        (1 / 4, 3 / 4),
        (0, 60),
    )
    assert women.swapped_out.bad_rate is None
    assert np.multiply(found.tier_moves[0].shares, 8).tolist() == [[1, 1, 0], [2, 1, 0], [0, 1, 2]]
    assert [(each.better.value, each.worse.value) for each in found.tier_moves] == [
        (3 / 8, 1 / 8),
        (3 / 4, 0),
        (0, 1 / 4),
    ]
    assert found.tiers[0] == ("62 and over" if sign > 0 else "under -62")


@pytest.mark.parametrize(
    ("bad", "approved"),
    [
        ([0, 0, 0, 1, 0, 0, 1, 1], 6 + 2 / 3),  # With two thirds of g: 5/3 bad of 20/3.
        ([0, 0, 0, 1, 1, 1, 1, 1], 1 + 1 / 3),  # With a third of e: 1/3 bad of 4/3.
    ],
)
def test_the_cut_off_moves_until_the_bad_rate_is_the_originals(bad, approved):
    book = cost(ORIGINAL, CORRECTED, bad, FEMALE, 50).scenarios["equal bad rate"][0]
    assert (book.approved.after.value, book.bad_rate.after.value) == pytest.approx((approved / 8, 1 / 4))


def test_the_corrected_score_may_have_tiers_of_its_own():
    found = cost(
        ORIGINAL,
        CORRECTED / 100,
        BAD,
        FEMALE,
        None,
        terms=LoanTerms(tiers=(42, 62)),
        corrected_tiers=(0.52, 0.7),
    )
    moves = np.multiply(found.tier_moves[0].shares, 8)
    assert found.corrected_tiers == (0.52, 0.7)
    assert moves.sum(axis=0).tolist() == moves.sum(axis=1).tolist() == [2, 3, 3]


def test_a_share_has_wilsons_interval():
    book = cost(ORIGINAL, CORRECTED, BAD, FEMALE, 50).scenarios["as served"][0]
    for estimate, count, among in (book.approved.after, 5, 8), (book.swapped_out.bad_rate, 1, 1):
        assert (estimate.low, estimate.high) == pytest.approx(
            binomtest(count, among).proportion_ci(method="wilson")
        )


def test_weights_count_as_repeats_and_ties_are_shared():
    counts, tied = [2, 1, 3, 1, 1, 2, 1, 1], CORRECTED // 20 * 20
    weighted = cost(ORIGINAL, tied, BAD, FEMALE, 50, weights=counts)
    repeated = cost(*(np.repeat(each, counts) for each in (ORIGINAL, tied, BAD, FEMALE)), 50)
    for name, books in weighted.scenarios.items():
        for one, other in zip(books, repeated.scenarios[name], strict=True):
            assert values(one.bad_rate) == pytest.approx(values(other.bad_rate))
    assert weighted.scenarios["equal approval"][0].approved.difference.value == pytest.approx(0, abs=1e-8)


def test_the_same_scores_cost_nothing():
    for books in cost(ORIGINAL, ORIGINAL, BAD, FEMALE, 50).scenarios.values():
        assert (books[0].swapped_in.share.value, books[0].swapped_out.share.value) == (0, 0)


def test_rows_without_an_outcome_count_as_approved_and_not_in_the_bad_rate():
    found = cost(ORIGINAL, CORRECTED, [np.nan, *BAD[1:]], FEMALE, 50)
    book = found.scenarios["as served"][0]
    assert (found.unknown_outcomes.rows, book.approved.before.value, book.bad_rate.before.value) == (
        1,
        1 / 2,
        1 / 3,
    )


def test_a_model_that_never_reaches_the_bad_rate_has_no_such_scenario():
    assert "equal bad rate" not in cost(ORIGINAL, -ORIGINAL, BAD, FEMALE, 50).scenarios


@pytest.mark.parametrize("threshold", [0.0, None])
def test_the_paired_intervals_cover_the_truth(threshold):
    def figures(rows, seed):
        random = np.random.default_rng(seed)
        female = random.random(rows) < 0.4
        merit, amounts = random.normal(0.6 - 0.7 * female), random.lognormal(0, 0.4, rows)
        bad, corrected = (
            random.random(rows) < expit(-0.5 - 1.5 * merit),
            merit + random.normal(0.5 * female, 0.5),
        )
        found = cost(merit, corrected, bad, female, threshold, terms=LoanTerms("amount", amounts / rows))
        equal, safe = found.scenarios["equal approval"], found.scenarios["equal bad rate"]
        changes = (
            equal[0].bad_rate,
            equal[1].approved,
            equal[0].amount_lost,
            safe[0].approved,
            safe[1].bad_rate,
        )
        return [*(each.difference for each in changes), equal[0].swapped_in.share, safe[0].swapped_out.share]

    truth = [each.value for each in figures(300_000, 1000)]
    covered = np.mean(
        [
            [each.low <= true <= each.high for each, true in zip(figures(2500, seed), truth, strict=True)]
            for seed in range(120)
        ],
        axis=0,
    )
    assert covered.min() >= 0.88
    assert covered.mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(
    ("amount", "tiers", "message"),
    [
        ("debt", (), "is -1 in row 2"),
        ("sum", (), "no column"),
        (None, ["AAA"], "list of numbers"),
        (None, [np.inf], "finite"),
    ],
)
def test_amounts_and_tiers_that_cannot_be_used_are_refused(amount, tiers, message):
    with pytest.raises(InputError, match=message):
        LoanTerms.read(as_table({"debt": [1.0, -1.0]}), amount, tiers)
