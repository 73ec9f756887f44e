import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from evenscore.core.policy.calibrators import IsotonicCalibrator, LinearCalibrator
from evenscore.core.policy.effects import CategoryEffect, CurveEffect, StepEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import GlobalTransform
from evenscore.offline.inputs.synthetic import lending
from support.scorecards import FEATURES, check_named, default_risk, scorecard, validated

LOANS = lending(3000).select(*FEATURES, "sex")
UNDER_50K = float(np.nextafter(50_000, 0))


def test_a_correction_that_keeps_everything_passes():
    policy = Policy(effects=(StepEffect(0, (UNDER_50K,), (2.0, -2.0)),))
    found = validated(LOANS, scorecard, policy, favorable="high")
    assert [check.result for check in found.checks[:2]] == ["pass", "pass"]
    assert found.adjusted == ("income",)
    assert (found.tally(), found.cautions()) == ("All 5 checks passed.", [])


@pytest.mark.parametrize("edges", [(UNDER_50K,), (60_000.0, 60_000.5)])
def test_a_reversal_is_found_however_narrow(edges):
    policy = Policy(effects=(StepEffect(0, edges, (0.0, -16.0, 0.0)[: len(edges) + 1]),))
    check = check_named(validated(LOANS, scorecard, policy, favorable="high"), "Monotone directions")
    assert (check.passed, check.original, check.corrected) == (False, 0, 1)
    assert {part.name: part.passed for part in check.parts} == {
        "income": False,
        "years_employed": True,
        "debt_to_income": True,
    }
    assert "'income'" in check.detail


def test_only_the_rows_whose_own_slope_is_too_flat_count_as_reversed():
    def model(rows):
        return rows["income"] * np.where(rows["debt_to_income"] > 0.28, 1.0, 3.0)

    data = LOANS.select("income", "debt_to_income", "sex")
    policy = Policy(effects=(CurveEffect(0, (0.0, 1e6), (0.0, -2e6)),))
    check = check_named(validated(data, model, policy, favorable="high"), "Monotone directions")
    assert check.corrected == pytest.approx((data["debt_to_income"] > 0.28).mean(), abs=0.1)


@pytest.mark.parametrize(
    ("policy", "steps"),
    [
        (Policy(effects=(StepEffect(0, (40_000.0, 60_000.0), (0.0, 1.0, 2.0)),)), 2),
        (Policy(transforms=(GlobalTransform(0, 45_000.0, 1.3),)), 3),
    ],
)
def test_steps_inside_a_scorecards_bins_are_counted(policy, steps):
    found = validated(LOANS, scorecard, policy, favorable="high")
    check = check_named(found, "Scorecard steps")
    assert (check.passed, check.original, check.corrected) == (False, 0, steps)
    assert found.cautions()[0].startswith("Failed check: scorecard steps.")


@pytest.fixture(scope="module")
def households():
    random = np.random.default_rng(0)
    female = random.random(4000) < 0.4
    role = np.where(random.random(4000) < 0.3, np.where(female, "wife", "husband"), "single")
    return pl.DataFrame(
        {"role": role, "x": random.normal(size=4000), "sex": np.where(female, "female", "male")}
    )


def married(rows):
    return expit(rows["x"] + 1.0 * (rows["role"] == "wife") - 0.5 * (rows["role"] == "husband"))


@pytest.mark.parametrize(
    ("policy", "factor"),
    [
        (Policy(effects=(CategoryEffect(0, (-0.5, 0.0, 1.0)),)), 2.0),
        (Policy(calibrator=LinearCalibrator(1.3)), 1.3),
        (Policy(effects=(CategoryEffect(0, (0.25, 0.0, -0.5)),), calibrator=LinearCalibrator(1.3)), 0.65),
    ],
)
def test_a_proxys_effect_is_measured_on_the_final_score(households, policy, factor):
    check = check_named(validated(households, married, policy), "Close proxies")
    wife = next(part for part in check.parts if part.name == "role = wife")
    centred = 1 - (households["role"] == "wife").mean() + 0.5 * (households["role"] == "husband").mean()
    assert (wife.original, wife.corrected) == pytest.approx((centred, factor * centred))
    assert check.passed == wife.passed == (factor < 1)


def test_a_proxy_that_grows_through_a_curved_calibrator_is_caught(households):
    policy = Policy(calibrator=IsotonicCalibrator((0.0, 0.3, 0.7, 1.0), (0.0, 0.15, 0.85, 1.0)))
    assert check_named(validated(households, married, policy), "Close proxies").passed is False


@pytest.fixture(scope="module")
def calibrated():
    data = lending(20_000).select(*FEATURES, "sex")
    return data.with_columns(default=np.random.default_rng(7).random(20_000) < default_risk(data.to_pandas()))


def test_worse_calibration_fails_and_names_the_worst_tenth(calibrated):
    found = validated(calibrated, default_risk, Policy(calibrator=LinearCalibrator(0.6, -0.6)))
    check, after = check_named(found, "Calibration"), found.calibration.after
    assert check.passed is False
    assert (
        f"{after.scores[-1]:.3g} on average, and their mean outcome is {after.outcomes[-1]:.3g}"
        in check.detail
    )
    assert [each.worse for each in found.calibration.groups] == [True, True]
    assert "Calibration is worse within 'sex: female', 'sex: male'" in " ".join(found.cautions())


def test_a_change_within_noise_passes_and_a_move_in_approvals_does_not(calibrated):
    slight = validated(calibrated, default_risk, Policy(calibrator=LinearCalibrator(1, 0.005)), threshold=0.3)
    assert not slight.cautions()
    looser = validated(calibrated, default_risk, Policy(calibrator=LinearCalibrator(1, -0.5)), threshold=0.3)
    check, risks = check_named(looser, "Share approved"), default_risk(calibrated.to_pandas())
    assert (check.passed, check.original) == (False, pytest.approx((risks <= 0.3).mean()))
    assert f"from {check.original:.1%} to {check.corrected:.1%}" in check.detail


def test_points_are_not_held_to_outcomes_of_yes_and_no(calibrated):
    found = validated(calibrated[:2000], scorecard, favorable="high")
    assert found.calibration is None
    assert check_named(found, "Calibration").measure == "mean distance from the original's scores"
