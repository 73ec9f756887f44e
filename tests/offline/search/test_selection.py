import pytest
from msgspec.structs import replace

from evenscore.core.errors import InputError
from evenscore.offline.search.selection import Target, choose
from support.searching import handmade_frontier

POINTS = [
    (0.20, 1.00, 0.50, "original"),
    (0.15, 1.01, 0.60, "effects"),
    (0.12, 1.04, 0.62, "effects"),
    (0.10, 1.045, 0.70, "effects"),
    (0.11, 1.08, 0.85, "transforms"),
    (0.05, 1.20, 0.90, "effects"),
    (0.01, 1.00, 0.50, "flatten"),
]
FRONTIER = handmade_frontier(*POINTS)


def biases(candidates):
    return [candidate.outcome.bias for candidate in candidates]


def test_the_frontier_leaves_out_beaten_candidates_and_baselines():
    assert biases(FRONTIER.efficient()) == [0.20, 0.15, 0.12, 0.10, 0.05]
    assert FRONTIER.loss_at(0.175) == pytest.approx(1.005)
    assert FRONTIER.loss_at(0.04) is None


def test_a_candidate_that_is_only_lucky_in_the_labels_is_not_efficient():
    *others, lucky = handmade_frontier(*POINTS, (0.11, 0.99, 0.7, "transforms")).candidates
    lucky = replace(lucky, outcome=replace(lucky.outcome, departure=0.5))
    assert replace(FRONTIER, candidates=(*others, lucky)).efficient() == FRONTIER.efficient()


def test_the_papers_frontier_is_the_convex_envelope():
    assert biases(handmade_frontier(*POINTS, method="paper").efficient()) == [0.20, 0.15, 0.10, 0.05]


@pytest.mark.parametrize(
    ("target", "index"),
    [
        ({}, 3),
        ({"bias_cut": 0}, 0),
        ({"bias_cut": 0.3}, 2),
        ({"bias_cut": 0.5}, 3),
        ({"max_bias": 0.07}, 5),
        ({"max_bias": 0.3}, 0),
        ({"max_loss_increase": 0.02}, 1),
        ({"min_impact_ratio": 0.8}, 4),
        ({"min_impact_ratio": 0.8, "bias_cut": 0.5}, 5),
        ({"omega": 0}, 0),
        ({"omega": 1}, 3),
        ({"omega": 10}, 5),
    ],
)
def test_each_target_takes_the_best_candidate_that_meets_it(target, index):
    selection = choose(FRONTIER, Target(**target))
    assert (selection.index, selection.met) == (index, True)


def test_a_floor_on_impact_is_cleared_by_a_standard_error_where_it_can_be():
    candidates = tuple(
        replace(
            each, outcome=replace(each.outcome, sure_impact_ratio=each.outcome.decision_impact_ratio - 0.07)
        )
        for each in FRONTIER.candidates
    )
    frontier = replace(FRONTIER, candidates=candidates)
    assert choose(frontier, Target(min_impact_ratio=0.8)).index == 5
    barely = choose(frontier, Target(min_impact_ratio=0.84))
    assert (barely.index, barely.met) == (4, True)


@pytest.mark.parametrize(("departure", "index"), [(0.11, 2), (0.12, 1)])
def test_a_model_that_stays_calibrated_is_taken_if_it_costs_little_more(departure, index):
    frontier = handmade_frontier(POINTS[0], (0.1, 1.1, 0.7, "effects"), (0.1, 1 + departure, 0.7, "effects"))
    original, free, kept = frontier.candidates
    free = replace(free, outcome=replace(free.outcome, departure=0.1, calibrated=False))
    kept = replace(kept, outcome=replace(kept.outcome, departure=departure))
    selection = choose(replace(frontier, candidates=(original, free, kept)), Target(bias_cut=0.5))
    assert (selection.index, "stay calibrated" in selection.statement) == (index, index == 2)


def test_a_target_out_of_reach_names_the_closest_candidate():
    selection = choose(FRONTIER, Target(bias_cut=0.9))
    assert (selection.index, selection.met) == (5, False)
    assert "not met" in selection.statement
    assert "75% removed" in selection.statement


def test_the_closest_candidate_still_keeps_to_the_limit_on_loss():
    selection = choose(FRONTIER, Target(bias_cut=0.7, max_loss_increase=0.02))
    assert (selection.index, selection.met) == (1, False)


def test_a_cut_of_zero_keeps_the_model_even_when_another_has_less_loss():
    assert choose(handmade_frontier(POINTS[0], (0.1, 0.9, 0.7, "effects")), Target(bias_cut=0)).index == 0


@pytest.mark.parametrize(
    "frontier", [handmade_frontier(POINTS[0], POINTS[5]), handmade_frontier(*POINTS, within_noise=True)]
)
def test_no_fairer_alternative_is_a_result(frontier):
    selection = choose(frontier, Target())
    assert (selection.index, selection.met) == (0, True)
    assert selection.statement.startswith("No fairer alternative found")


@pytest.mark.parametrize(
    ("target", "option"),
    [
        ({"bias_cut": 50}, "`bias_cut`"),
        ({"max_loss_increase": -1}, "`max_loss_increase`"),
        ({"max_bias": float("nan")}, "`max_bias`"),
        ({"omega": 1, "bias_cut": 0.5}, "`omega`"),
    ],
)
def test_a_meaningless_target_is_refused(target, option):
    with pytest.raises(InputError, match=option):
        Target(**target)
