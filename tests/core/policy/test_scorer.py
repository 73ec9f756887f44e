from dataclasses import replace

import msgspec
import numpy as np
import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.groups import Attribute
from evenscore.core.data.schema import Feature, Rows
from evenscore.core.igd.classifier import SCORE, Inputs, LinearClassifier, Ramp
from evenscore.core.igd.counterfactuals import Flip
from evenscore.core.igd.detector import Detector, Rule
from evenscore.core.metrics.decisions import decide
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.inputs.synthetic import lending
from support.igd import Formula, counted, flagging_bundle, rows_and_groups

FRAME = lending(600, seed=5)
SEXES = FRAME["sex"].to_list()
FEMALE = np.array(SEXES) == "female"
ALWAYS = LinearClassifier(Inputs((Ramp(SCORE, 0.0, 1.0),)), (0.0,), 1.0)


@pytest.fixture(scope="module")
def rows():
    return rows_and_groups(FRAME, flagging_bundle().model.features)[0]


def test_the_threshold_itself_belongs_to_the_negative_class():
    scores = np.array([0.4, 0.5, 0.6])
    assert decide(scores, 0.5, "high").tolist() == [False, False, True]
    assert decide(scores, 0.5, "low").tolist() == [True, True, False]


def test_the_original_score_is_the_identity_policys(rows):
    scorer = flagging_bundle().scorer
    scores = scorer.score(rows)
    assert np.array_equal(scores.score, scorer.mitigated(rows))
    assert np.array_equal(scores.original_score, replace(scorer, policy=Policy()).mitigated(rows))


def test_there_are_no_flags_without_a_detector_and_no_decisions_without_a_threshold(rows):
    scorer = replace(flagging_bundle().scorer, detector=None)
    assert scorer.score(rows).flagged is scorer.score(rows).decision_before is None
    assert replace(scorer, threshold=None).score(rows).decision is None


@pytest.mark.parametrize("groups", [None, {"sex": SEXES}])
def test_audit_flags_rows_but_changes_nothing_and_calls_the_model_once(rows, groups):
    scorer, calls = counted(flagging_bundle("audit").scorer)
    scores = scorer.score(rows, groups)
    assert len(calls) == 1
    assert scores.flagged.any()
    plain = replace(scorer, detector=None).score(rows)
    assert np.array_equal(scores.score, plain.score)
    assert np.array_equal(scores.decision, plain.decision)
    assert np.array_equal(scores.decision_before, plain.decision)


def test_a_row_is_flagged_unless_it_is_known_to_be_in_another_group(rows):
    scorer = flagging_bundle().scorer
    blind = scorer.score(rows).flagged
    assert blind[~FEMALE].any()
    assert np.array_equal(scorer.score(rows, {"sex": SEXES}).flagged, blind & FEMALE)


def test_enforce_gives_flagged_rows_their_counterfactuals_decision_and_leaves_the_rest(rows):
    scorer = flagging_bundle("enforce").scorer
    scores = scorer.score(rows, {"sex": SEXES})
    moved = Rows(scorer.detector.rules[0].counterfactual(rows.values, scores.score))
    expected = np.where(scores.flagged, scorer.mitigated(moved) <= 0.1, scores.score <= 0.1)
    assert np.array_equal(scores.decision, expected)
    assert np.array_equal(scores.score, scorer.mitigated(rows))
    assert np.array_equal(scores.flagged, flagging_bundle("audit").scorer.score(rows, {"sex": SEXES}).flagged)
    overridden = scores.decision != scores.decision_before
    assert overridden[FEMALE].any()
    assert not overridden[~FEMALE].any()


def test_only_flagged_rows_cost_a_second_model_call(rows):
    scorer, calls = counted(flagging_bundle("enforce").scorer)
    flagged = scorer.score(rows, {"sex": SEXES}).flagged
    assert calls[1:] == [flagged.sum()]
    calls.clear()
    scorer.score(rows.take(~flagged), {"sex": np.array(SEXES)[~flagged].tolist()})
    assert len(calls) == 1


@pytest.mark.parametrize(
    "groups", [None, {}, {"race": SEXES}, {"sex": [None] * len(SEXES)}, {"sex": ["unheard of"] * len(SEXES)}]
)
def test_enforce_decides_as_usual_when_the_group_is_not_known(rows, groups):
    scorer, calls = counted(flagging_bundle("enforce").scorer)
    scores = scorer.score(rows, groups)
    assert np.array_equal(scores.decision, scores.score <= 0.1)
    assert len(calls) == 1


def test_a_groups_spelling_does_not_matter(rows):
    scorer = flagging_bundle("enforce").scorer
    shouted = scorer.score(rows, {"sex": [f" {sex.upper()}" for sex in SEXES]})
    assert np.array_equal(shouted.decision, scorer.score(rows, {"sex": SEXES}).decision)
    assert not shouted.flagged[~FEMALE].any()


def test_a_row_gets_the_same_bits_alone_in_a_batch_and_after_reloading(rows, tmp_path):
    bundle = flagging_bundle("enforce")
    bundle.save(tmp_path / "bundle")
    reloaded = Bundle.load(tmp_path / "bundle").scorer
    batch = bundle.scorer.score(rows, {"sex": SEXES})
    alone = [reloaded.score(rows.take([row]), {"sex": [sex]}) for row, sex in enumerate(SEXES)]
    for name, values in vars(batch).items():
        assert np.array_equal(values, [getattr(scores, name)[0] for scores in alone]), name


def test_an_empty_batch_gets_empty_answers(rows):
    scores = flagging_bundle("enforce").scorer.score(rows.take(slice(0)), {"sex": []})
    assert {len(values) for values in vars(scores).values()} == {0}


def test_a_model_that_takes_the_attributes_needs_no_groups_and_the_best_counterfactual_wins():
    model = Formula((Feature("merit"), Feature("a"), Feature("b")), lambda x: x @ [1.0, 2.0, -0.25])
    rules = tuple(
        Rule(Attribute(name, ("0", "1"), "1"), "0", Flip(column, 0.0, 1.0), 0.0, ALWAYS)
        for column, name in [(1, "a"), (2, "b")]
    )
    scorer = Scorer(model, Policy(), "high", 0.5, Detector("enforce", rules=rules))
    scores = scorer.score(Rows(np.array([[-1.0, 0, 0], [-3, 0, 0], [-1.9, 1, 0], [-2, 1, 1]])))
    assert scores.flagged.tolist() == [True, True, True, False]
    assert scores.decision_before.tolist() == [False, False, True, False]
    assert scores.decision.tolist() == [True, False, False, False]


def test_the_mode_is_part_of_a_bundles_identity():
    manifest = flagging_bundle("audit").manifest
    assert manifest.id != flagging_bundle("enforce").manifest.id
    assert manifest.id == msgspec.json.decode(msgspec.json.encode(manifest), type=type(manifest)).id
