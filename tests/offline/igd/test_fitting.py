from dataclasses import replace

import msgspec
import numpy as np
import polars as pl
import pytest
from fairlearn.metrics import demographic_parity_ratio
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from evenscore.core.errors import EvenscoreWarning, InputError
from evenscore.core.igd.detector import Detector
from evenscore.core.policy.policy import Policy
from evenscore.offline.igd import IgdOptions, assess_igd, fit_igd
from evenscore.offline.igd.fitting import choose_tau
from evenscore.offline.inputs.synthetic import lending
from support.igd import Formula, applicants, flagging_bundle, prejudiced, rows_and_groups

pytestmark = pytest.mark.filterwarnings("ignore:IGD is in enforce mode")

FITTING, HELD_OUT = applicants(8000, seed=1), applicants(20_000, seed=2)


def fitted(scorer, fitting=FITTING, held_out=HELD_OUT, grouping=(), drivers=None, **options):
    """Return the scorer with a detector that has been through JSON, and its summary."""
    features = scorer.model.features
    data = rows_and_groups(fitting, features, *grouping)
    detector = fit_igd(scorer, *data, IgdOptions(**{"mode": "enforce"} | options), drivers=drivers)
    scorer = replace(scorer, detector=msgspec.json.decode(msgspec.json.encode(detector), type=Detector))
    return scorer, assess_igd(scorer, *rows_and_groups(held_out, features, *grouping))


@pytest.mark.parametrize("seed", range(20))
def test_tau_is_the_highest_that_gains_what_is_needed(seed):
    random = np.random.default_rng(seed)
    bias = random.integers(-3, 12, 200) / 10
    gains = np.sign(bias) * (random.random(200) < 0.3)
    needed = random.integers(1, gains[bias > 0].sum() + 1)
    enough = [level for level in np.unique(bias) if gains[bias >= level].sum() >= needed]
    assert np.array_equal(bias > choose_tau(bias, gains, needed), bias >= max(enough))


def test_there_is_no_tau_when_nothing_is_needed_or_nothing_can_be_gained():
    assert choose_tau(np.array([0.2]), np.array([1.0]), 0.0) is None
    assert choose_tau(np.array([0.2, -0.1]), np.array([0.0, -1.0]), 0.1) is None
    assert choose_tau(np.array([0.0]), np.array([0.0]), 0.1) is None


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_a_reachable_target_is_met_on_new_rows_without_going_to_the_ceiling(favorable):
    scorer, summary = fitted(prejudiced(favorable=favorable))
    (outcome,) = summary.outcomes
    assert (outcome.counterfactual, outcome.moved, outcome.status) == ("flip", ("sex",), "met")
    assert summary.target_met
    approval = norm.sf(1 / np.sqrt(5))
    assert outcome.impact_before == pytest.approx(approval / 0.5, abs=0.03)
    assert outcome.individual_bias_before == pytest.approx(0.5 - approval, abs=0.01)
    assert outcome.impact_ceiling == pytest.approx(1, abs=0.03)
    assert 0.8 <= outcome.impact_after < 0.9
    assert outcome.individual_bias_after == pytest.approx(
        outcome.individual_bias_before - outcome.override_rate
    )
    assert outcome.mean_bias_score > outcome.withdrawal_rate == 0
    assert outcome.detector_accuracy > 0.98

    decisions = scorer.score(rows_and_groups(HELD_OUT, scorer.model.features)[0]).decision
    ratio = demographic_parity_ratio(decisions, decisions, sensitive_features=HELD_OUT["sex"].to_numpy())
    assert outcome.impact_after == pytest.approx(ratio)


def test_a_model_that_never_sees_the_attribute_gets_a_transport():
    blind = replace(flagging_bundle().scorer, policy=Policy())
    scorer, summary = fitted(blind, lending(8000, 3), lending(8000, 4), drivers=[0, 1, 2])
    (outcome,) = summary.outcomes
    assert (outcome.counterfactual, outcome.moved) == (
        "transport",
        ("income", "occupation", "years_employed"),
    )
    assert outcome.impact_before < 0.8 <= outcome.impact_after
    assert outcome.individual_bias_after < outcome.individual_bias_before

    frame = lending(8000, 4)
    rows, groups = rows_and_groups(frame, scorer.model.features)
    labels = frame["default"].cast(float).to_numpy()
    decisions = scorer.score(rows, {"sex": frame["sex"].to_list()}).decision
    measured = assess_igd(scorer, rows, groups, labels=labels).balanced_accuracy_after
    assert measured == pytest.approx(balanced_accuracy_score(labels == 0, decisions))


def test_each_value_of_each_attribute_gets_its_own_rule():
    # Group b's ceiling is only 0.06 above the target, so it takes this many rows to leave a margin.
    samples = applicants(50_000, seed=1), applicants(50_000, seed=2)
    scorer, summary = fitted(prejudiced(b=-1.5), *samples, grouping=(["sex", "race"], ["male", "a"]))
    statuses = {outcome.group: outcome.status for outcome in summary.outcomes}
    assert statuses == {"female": "met", "b": "met", "c": "already met"}
    scores = scorer.score(rows_and_groups(HELD_OUT, scorer.model.features)[0])
    privileged = HELD_OUT.select((pl.col("sex") == "male") & (pl.col("race") != "b")).to_series()
    assert not scores.flagged[privileged].any()


def test_a_target_that_is_already_met_flags_no_one_and_says_so():
    _, summary = fitted(prejudiced(female=-0.2))
    (outcome,) = summary.outcomes
    assert (outcome.status, outcome.flag_rate, outcome.tau) == ("already met", 0, None)
    assert "already met" in outcome.statement
    assert f"ceiling {outcome.impact_ceiling:.3f}" in outcome.statement
    assert not summary.failed


@pytest.mark.parametrize(("mode", "failed"), [("audit", False), ("enforce", True)])
def test_a_target_out_of_reach_names_the_ceiling_and_fails_only_when_enforced(mode, failed):
    def disadvantaged(frame):
        return frame.with_columns(pl.col("merit") - 0.6 * (pl.col("sex") == "female"))

    _, summary = fitted(prejudiced(), disadvantaged(FITTING), disadvantaged(HELD_OUT), mode=mode)
    (outcome,) = summary.outcomes
    assert outcome.status == "out of reach"
    assert outcome.impact_ceiling == pytest.approx(norm.sf(1.2 / np.sqrt(5)) / 0.5, abs=0.03)
    assert outcome.impact_after == pytest.approx(outcome.impact_ceiling, abs=0.03)
    assert f"ceiling {outcome.impact_ceiling:.3f}" in outcome.statement
    assert summary.failed == failed


def test_a_group_that_is_favoured_is_left_alone():
    (outcome,) = fitted(prejudiced(female=1.5))[1].outcomes
    assert (outcome.status, outcome.flag_rate) == ("out of reach", 0)
    assert "favoured" in outcome.statement


@pytest.mark.parametrize(("fitting", "threshold"), [(FITTING.head(20), 0.5), (FITTING, 1.0)])
def test_too_few_rows_or_no_approvals_are_insufficient_data(fitting, threshold):
    _, summary = fitted(replace(prejudiced(), threshold=threshold), fitting)
    (outcome,) = summary.outcomes
    assert (outcome.status, outcome.impact_after) == ("insufficient data", None)
    assert not summary.target_met


def test_a_regressor_that_docks_everyone_the_same_has_the_whole_group_flagged():
    scorer = prejudiced(female=-1.1)
    scorer = replace(scorer, model=Formula(scorer.model.features, scorer.model.formula, "identity"))
    (outcome,) = fitted(scorer)[1].outcomes
    assert (outcome.status, outcome.flag_rate, outcome.individual_bias_after) == ("met", 1, 0)


def test_group_probabilities_are_enough_to_fit_and_to_judge():
    def guessed(frame):
        female = 0.1 + 0.8 * (pl.col("sex") == "female")
        return frame.with_columns(female=female, male=1 - female)

    scorer = replace(flagging_bundle().scorer, policy=Policy())
    options = {"group": (), "group_probabilities": ["female", "male"]}
    data = rows_and_groups(guessed(lending(6000, 3)), scorer.model.features, **options)
    detector = fit_igd(scorer, *data, IgdOptions(target=0.9), drivers=[0, 1, 2])
    (outcome,) = assess_igd(replace(scorer, detector=detector), *data).outcomes
    assert outcome.impact_before < 0.9 <= outcome.impact_after


def test_a_small_group_still_gets_an_accurate_detector():
    (outcome,) = fitted(prejudiced(female=-1.5), FITTING.head(120))[1].outcomes
    assert outcome.detector_accuracy > 0.97


def test_fewer_rows_to_be_judged_on_get_a_wider_margin():
    scorer = prejudiced()
    data = rows_and_groups(HELD_OUT, scorer.model.features)
    wide, narrow = (fit_igd(scorer, *data, IgdOptions(), judged_on=rows) for rows in (2000, None))
    assert wide.rules[0].tau < narrow.rules[0].tau


def test_a_weight_counts_as_that_many_rows():
    scorer = fitted(prejudiced())[0]
    frame = HELD_OUT.head(2000).with_columns(weight=1 + (pl.col("merit") > 0))
    repeated = pl.concat([frame, frame.filter(weight=2)])
    weighted = assess_igd(scorer, *rows_and_groups(frame, scorer.model.features, weight="weight"))
    expected = assess_igd(scorer, *rows_and_groups(repeated, scorer.model.features))
    assert weighted.outcomes[0].impact_after == pytest.approx(expected.outcomes[0].impact_after)


@pytest.mark.parametrize(
    "classifier",
    [
        RandomForestClassifier(10),
        HistGradientBoostingClassifier(max_iter=20),
        make_pipeline(StandardScaler(), SVC()),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_any_scikit_learn_classifier_can_be_the_detector(classifier):
    (outcome,) = fitted(prejudiced(), held_out=HELD_OUT.head(2000), classifier=classifier)[1].outcomes
    assert outcome.detector_accuracy > 0.9


def test_the_same_seed_gives_the_same_detector():
    assert fitted(prejudiced())[0].detector == fitted(prejudiced())[0].detector


def test_enforce_warns_and_needs_a_threshold_while_audit_does_without():
    scorer = prejudiced()
    data = rows_and_groups(FITTING, scorer.model.features)
    with pytest.warns(EvenscoreWarning, match="unlawful"):
        fit_igd(scorer, *data, IgdOptions(mode="enforce"))
    assert fit_igd(scorer, *data, IgdOptions(mode="off")) is None
    assert fit_igd(replace(scorer, threshold=None), *data, IgdOptions()) is None
    with pytest.raises(InputError, match="`threshold`"):
        fit_igd(replace(scorer, threshold=None), *data, IgdOptions(mode="enforce"))


class Homemade(LogisticRegression):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "on"}, "`igd`"),
        ({"target": 80}, "`impact_target`"),
        ({"target": float("nan")}, "`impact_target`"),
        ({"classifier": LogisticRegression}, "Give a classifier"),
        ({"classifier": LinearRegression()}, "Give a classifier"),
        ({"classifier": Homemade()}, "would run code"),
    ],
)
def test_bad_options_are_refused_before_any_fitting(options, message):
    with pytest.raises(InputError, match=message):
        IgdOptions(**options)
