"""What a fit keeps besides directions: proxies' effects, calibration, the share approved and its target."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import wasserstein_distance

import evenscore
from evenscore import EvenscoreWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore:The model holds code")


def people(count, seed=0):
    """Women have less skill on record, and nearly every nurse is a woman."""
    random = np.random.default_rng(seed)
    woman = random.random(count) < 0.4
    nurse = random.random(count) < np.where(woman, 0.3, 0.003)
    rows = pd.DataFrame(
        {
            "skill": random.normal(-0.8 * woman),
            "luck": random.normal(size=count),
            "job": np.where(nurse, "nurse", random.choice(["cook", "clerk"], count)),
        }
    )
    return rows.assign(sex=np.where(woman, "f", "m"), y=random.random(count) < model(rows))


def model(rows):
    jobs = rows["job"].astype(object).map({"nurse": 0.3, "cook": -0.2, "clerk": 0.1}).to_numpy(float)
    return expit(rows["skill"].to_numpy() + rows["luck"].to_numpy() + jobs)


def fit(rows, model=model, **options):
    asked = {"label": "y", "positive": True, "favorable": "high", "group": "sex", "reference": "m"}
    return evenscore.fit(rows, model=model, igd="off", **asked | options)


def scores(result, rows):
    return evenscore.score(result.bundle, rows)["score"].to_numpy()


def w1(rows, scores):
    return wasserstein_distance(scores[rows["sex"] == "m"], scores[rows["sex"] == "f"])


ROWS, FRESH = people(4000), people(30_000, seed=99)


def nurses_bonus(score):
    rows = FRESH[:2000]
    return (logit(score(rows.assign(job="nurse"))) - logit(score(rows))).mean()


@pytest.mark.parametrize("calibration", ["linear", "spline"])
def test_a_close_proxys_effect_on_the_final_score_does_not_grow(calibration):
    result = fit(ROWS, bias_cut=0.5, calibration=calibration)
    assert "job = nurse" in [proxy.label for proxy in result.facts.frontier.constraints.proxies]
    assert abs(nurses_bonus(lambda rows: scores(result, rows))) <= 1.05 * nurses_bonus(model)


@pytest.mark.parametrize("seed", range(3))
def test_a_proxy_whose_effect_is_lost_in_the_rows_noise_gets_no_bonus(seed):
    def interacting(rows):
        luck = rows["luck"].to_numpy()
        return expit(rows["skill"].to_numpy() + luck + (rows["job"] == "nurse").to_numpy() * (luck - 0.05))

    result = fit(ROWS, interacting, seed=seed, label=None, positive=None)
    assert result.checks_passed
    assert abs(nurses_bonus(lambda rows: scores(result, rows))) <= abs(nurses_bonus(interacting)) + 0.02


def test_an_audit_checks_the_proxies_that_the_fit_found_and_not_those_of_its_own_rows():
    result = fit(ROWS)
    rows = FRESH[:4000].assign(
        job=lambda own: own["job"].mask((own["job"] == "cook") & (own["sex"] == "f"), "clerk")
    )
    found = evenscore.audit(rows, bundle=result.bundle, group="sex", reference="m")
    [proxies] = [each for each in found.validation.checks if each.name == "Close proxies"]
    assert [part.name for part in proxies.parts] == [
        each.label for each in result.facts.frontier.constraints.proxies
    ]


def test_without_the_guard_it_grows_and_the_guards_cost_is_known():
    result = fit(ROWS, bias_cut=0.5, amplify_proxies=True)
    chosen = result.facts.chosen.outcome
    assert nurses_bonus(lambda rows: scores(result, rows)) > 1.5 * nurses_bonus(model)
    assert result.facts.guarded.expected_gini_loss > chosen.expected_gini_loss
    assert result.checks_frame().set_index("check").result["Close proxies"] == "waived"
    assert result.checks_passed


def test_a_met_target_holds_on_fresh_rows_about_nine_times_in_ten_and_no_more_surely():
    women, ratios = (FRESH["sex"] == "f").to_numpy(), []
    for seed in range(1, 21):
        result = fit(people(1500, seed), min_impact_ratio=0.7)
        approved = scores(result, FRESH) > result.bundle.manifest.threshold
        assert result.target_met
        assert approved.mean() == pytest.approx((model(FRESH) > 0.5).mean(), abs=0.04)
        ratios.append(approved[women].mean() / approved[~women].mean())
    assert np.mean(np.array(ratios) >= 0.7) >= 0.85
    assert np.median(ratios) < 0.79


def test_selecting_an_impact_target_later_gives_what_fit_gives():
    options = {"approval_rate": 0.3}
    selected = evenscore.select(fit(ROWS, **options).bundle, ROWS, min_impact_ratio=0.7, igd="off")
    assert selected.bundle.manifest.id == fit(ROWS, min_impact_ratio=0.7, **options).bundle.manifest.id
    approved = scores(selected, FRESH) > selected.bundle.manifest.threshold
    assert approved.mean() == pytest.approx(0.3, abs=0.04)


def test_a_driver_with_hundreds_of_categories_is_corrected_and_shown_briefly():
    pay = np.random.default_rng(0).normal(size=400)

    def by_code(rows):
        return expit(pay[rows["code"].astype(str).str[1:].astype(int)] + rows["luck"].to_numpy())

    def coded(count, seed):
        random = np.random.default_rng(seed)
        codes = random.integers(400, size=count)
        rows = pd.DataFrame({"code": [f"c{code}" for code in codes], "luck": random.normal(size=count)})
        sex = np.where(random.random(count) < expit(-pay[codes]), "f", "m")
        return rows.assign(sex=sex, y=random.random(count) < by_code(rows))

    result, fresh = fit(coded(6000, 1), by_code, bias_cut=0.6), coded(10_000, 2)
    new, old = (pd.Series(each).rank(pct=True) for each in (scores(result, fresh), by_code(fresh)))
    assert w1(fresh, new) < 0.5 * w1(fresh, old)  # Ranks, which flattening would not change.
    [change] = [each for each in result.facts.changes if each.feature == "code"]
    assert len(change.values) == 25
    assert change.left_out > 300


def test_a_given_direction_that_the_model_breaks_is_warned_about():
    def wavy(rows):
        return expit(logit(model(rows)) + np.sin(3 * rows["luck"].to_numpy()))

    with pytest.warns(EvenscoreWarning, match="not monotone in 'luck'"):
        constraints = fit(ROWS[:2000], wavy, monotone={"Luck": "up"}).facts.frontier.constraints
    found = [(each.feature, each.way, each.source) for each in constraints.directions]
    assert found == [("skill", "up", "probed"), ("luck", "up", "given")]


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ({"skill": "down"}, "only ever goes the other way"),
        ({"skill": "higher"}, "up or down"),
        ({"job": "up"}, "categories have no order"),
        ({"pay": "up"}, "`monotone` names 'pay'"),
        ("skill=up", "Give True, False, or a dict"),
    ],
)
def test_a_direction_that_makes_no_sense_is_refused(monotone, message):
    with pytest.raises(InputError, match=message):
        fit(ROWS[:1000], monotone=monotone)
