import pytest
from msgspec.structs import replace

from evenscore import InputError
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.frontier import Candidate, Frontier, Outcome
from evenscore.offline.search.selection import choose
from evenscore.offline.search.target import Limit, Target

POINTS = [(0.70, 0.0), (0.78, 0.01), (0.76, 0.015), (0.82, 0.02), (0.86, 0.04), (0.90, 0.10)]


def frontier_for(target, *, failed=(), error=0.01, method="default", within_noise=False):
    """Make a frontier from each point's impact ratio and cost. Its W1 is the ratio's shortfall."""
    candidates = []
    for place, (ratio, cost) in enumerate(POINTS):
        limits = {
            Limit(
                "sex: f", "impact ratio", 0.7, ratio, target.min_impact_ratio or 0, error, "floor"
            ): target.min_impact_ratio,
            Limit("sex: f", "W1", 0.3, 1 - ratio, target.max_bias or 0, error): target.max_bias,
        }
        costs = [Limit("Gini", "loss of Gini", 0, cost, target.max_gini_loss or 1, 0.0, "expected cost")]
        outcome = Outcome(
            impact_ratio=ratio,
            **dict.fromkeys(["gap", "bias", "rank_bias"], 1 - ratio),
            **dict.fromkeys(["gini_loss", "expected_gini_loss", "loss", "departure"], cost),
            biases=(1 - ratio,),
            auc=None,
            gini=0.5,
            fairness_limits=tuple(limit for limit, asked in limits.items() if asked),
            cost_limits=tuple(costs),
            failed=("Calibration",) * (place in failed),
        )
        candidates.append(Candidate(outcome=outcome))
    empty = {"comparisons": (), "drivers": (), "parts": (), "constraints": Constraints(), "loss_name": ""}
    return Frontier(
        method=method, aim=target.unfairness, within_noise=within_noise, candidates=tuple(candidates), **empty
    )


@pytest.mark.parametrize(
    ("asked", "options", "index", "met"),
    [
        ({"max_gini_loss": 0.025}, {}, 3, True),
        ({"max_gini_loss": 0.025}, {"failed": [3]}, 1, True),
        ({"max_gini_loss": 0.025}, {"failed": [1, 2, 3]}, 0, False),
        ({"max_gini_loss": 0.025}, {"within_noise": True}, 0, True),
        ({"max_gini_loss": 0.001}, {}, 0, True),
        ({"min_impact_ratio": 0.8}, {}, 3, True),
        ({"min_impact_ratio": 0.8}, {"error": 0.02}, 4, True),
        ({"min_impact_ratio": 0.6}, {}, 0, True),
        ({"min_impact_ratio": 0.895}, {}, 5, False),
        ({"min_impact_ratio": 0.85, "max_gini_loss": 0.03}, {}, 3, False),
        ({"min_impact_ratio": 0.85}, {"failed": [4, 5]}, 3, False),
        ({"max_bias": 0.2}, {}, 3, True),
        ({"max_bias": 0.105}, {}, 5, True),
        ({"omega": 0.6}, {}, 4, True),
    ],
)
def test_the_best_candidate_that_passes_the_checks_is_chosen(asked, options, index, met):
    selection = choose(frontier_for(Target(**asked), **options), Target(**asked))
    assert (selection.index, selection.met) == (index, met)


@pytest.mark.parametrize(("gap", "index"), [(0.29, 0), (0.2, 1)])
def test_a_slight_gain_is_not_bought_with_a_lower_ratio_at_the_leading_cut_off(gap, index):
    target = Target(max_gini_loss=0.012)
    frontier = frontier_for(target)
    worse = Candidate(outcome=replace(frontier.candidates[1].outcome, gap=gap, impact_ratio=0.69))
    assert choose(replace(frontier, candidates=(frontier.original, worse)), target).index == index


def test_the_check_that_stands_in_the_way_is_named():
    target = Target(min_impact_ratio=0.85)
    assert "'calibration'" in choose(frontier_for(target, failed=[4, 5]), target).statement


def test_the_efficient_candidates_leave_out_the_beaten_and_the_failed():
    frontier = frontier_for(Target(max_bias=0.1), failed=[4])
    assert [frontier.candidates.index(each) for each in frontier.efficient()] == [0, 1, 3, 5]


@pytest.mark.parametrize(
    "asked",
    [
        {"bias_cut": 50},
        {"max_gini_loss": 2.5},
        {"max_bias": float("nan")},
        {"omega": 1, "max_gini_loss": 0.1},
    ],
)
def test_a_target_that_makes_no_sense_is_refused(asked):
    with pytest.raises(InputError, match=r"Give|Leave out"):
        Target(**asked)
