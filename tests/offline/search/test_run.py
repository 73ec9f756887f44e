import msgspec
import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from evenscore.core.policy.scorer import Scorer
from evenscore.offline.search import DecisionRule, SearchSettings, search
from evenscore.offline.search.frontier import Frontier
from support.searching import lending_sample

SHORT = {"method": "paper", "prior": 12, "steps": 3, "omegas": (0.0, 1.0)}


@pytest.fixture(scope="module")
def selection():
    return lending_sample().take(np.arange(2000, 3000))


def searched(selection, rule=None, **settings):
    sample = lending_sample().take(np.arange(2000))
    return search(sample, selection, drivers=[1, 0, 2, 3], settings=SearchSettings(**settings), rule=rule)


@pytest.fixture(scope="module")
def frontier(selection):
    return searched(selection)


def served(frontier, candidate, sample):
    return Scorer(sample.model, frontier.policy(candidate), "low").mitigated(sample.rows)


def assert_outcomes_are_the_scorers(frontier, sample):
    stored = msgspec.json.decode(msgspec.json.encode(frontier), type=Frontier)
    for candidate in stored.candidates:
        scores = served(stored, candidate, sample)
        assert sample.biases(scores) == pytest.approx(candidate.outcome.biases, abs=1e-12)
        assert sample.loss(scores) == pytest.approx(candidate.outcome.loss, abs=1e-12)


def test_every_candidate_has_the_outcome_that_the_scorer_gives(frontier, selection):
    families = {candidate.family for candidate in frontier.candidates}
    assert families == {"original", "effects", "transforms", "flatten", "neutralize"}
    assert_outcomes_are_the_scorers(frontier, selection)


@pytest.mark.parametrize(
    "settings",
    [
        {"transform": "global", "focal_point": "mean", "calibration": "isotonic"},
        {"transform": "local", "focal_point": "ks", "calibration": "spline", "calibrate_to": "labels"},
        {"focal_point": "searched", "calibration": "logistic"},
        {"calibration": "none", "thresholdout": True},
    ],
)
def test_algorithm_1_keeps_every_trial_with_any_transform_and_calibrator(selection, settings):
    frontier = searched(selection, **SHORT, **settings)
    assert [trial.omega for trial in frontier.baseline("transforms")] == [None] * 12 + [0] * 3 + [1] * 3
    assert not frontier.baseline("effects")
    assert_outcomes_are_the_scorers(frontier, selection)


def test_outcomes_agree_with_the_audit_and_scikit_learn(frontier, selection):
    candidate = frontier.baseline("effects")[30]
    outcome, scores = candidate.outcome, served(frontier, candidate, selection)
    report = selection.measure(scores, threshold=0.5, approval_rate=frontier.original.outcome.approval_rate)
    assert outcome.bias == pytest.approx(report.worst.w1)
    assert outcome.rank_bias == pytest.approx(max(bias.rank_w1 for bias in report.measured))
    assert outcome.impact_ratio == pytest.approx(min(bias.impact_ratio for bias in report.measured))
    assert outcome.decision_impact_ratio == pytest.approx(
        min(b.threshold_impact_ratio for b in report.measured)
    )
    assert outcome.auc == pytest.approx(
        roc_auc_score(selection.labels, scores, sample_weight=selection.weights)
    )
    assert outcome.loss == pytest.approx(log_loss(selection.labels, scores, sample_weight=selection.weights))


def test_the_search_helps_every_group_and_beats_both_baselines(frontier):
    original = frontier.original.outcome
    halved = next(each.outcome for each in frontier.efficient() if each.outcome.bias <= original.bias / 2)
    assert all(new < old for new, old in zip(halved.biases, original.biases, strict=True))
    assert halved.rank_bias < 0.7 * original.rank_bias
    for family in ("flatten", "neutralize"):
        assert halved.loss < frontier.loss_at(halved.bias, family)


def test_the_path_is_dense_enough_not_to_overshoot_a_target(frontier):
    biases = [each.outcome.bias for each in [frontier.original, *frontier.baseline("effects")]]
    assert np.diff(np.sort(biases)).max() < 0.03 * biases[0]


def test_flattening_changes_no_rank(frontier):
    for candidate in frontier.baseline("flatten"):
        assert candidate.outcome.bias < frontier.original.outcome.bias
        assert candidate.outcome.rank_bias == pytest.approx(frontier.original.outcome.rank_bias)


@pytest.mark.parametrize(("settings", "most"), [({"shrink_only": True}, 1), ({"bounds": (0.5, 8)}, 2)])
def test_no_effect_is_reversed_or_amplified_beyond_the_bound(selection, settings, most):
    frontier = searched(selection, **settings)
    multipliers = np.array([each.multipliers for each in frontier.baseline("effects")])
    assert (multipliers.min(), multipliers.max()) == (0, most)
    for candidate in frontier.baseline("transforms"):
        assert min(min(each.below, each.above) for each in candidate.transforms) >= 1 / most


def test_each_candidate_gets_the_threshold_that_holds_the_approval_rate(selection):
    frontier = searched(selection, DecisionRule(approval_rate=0.6), **SHORT)
    for candidate in frontier.baseline("transforms"):
        approved = served(frontier, candidate, selection) <= candidate.outcome.threshold
        assert selection.weights @ approved == pytest.approx(0.6, abs=0.01)
