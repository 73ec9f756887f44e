"""What a fit keeps besides directions: proxies' effects, calibration, the share approved and its target."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from scipy.special import expit, logit
from scipy.stats import wasserstein_distance

import evenscore
from evenscore import EvenscoreWarning, InputError
from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.tables import as_table
from evenscore.core.policy.scorer import Scorer
from evenscore.offline.search import Sample, evaluate
from evenscore.offline.search.selection import Target, choose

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
    return evenscore.fit(rows, model=model, igd="off", **asked, **options)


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


def test_without_the_guard_it_grows_and_the_guards_cost_is_known():
    result = fit(ROWS, bias_cut=0.5, amplify_proxies=True)
    chosen = result.facts.chosen.outcome
    assert nurses_bonus(lambda rows: scores(result, rows)) > 1.5 * nurses_bonus(model)
    assert result.facts.frontier.guarded_loss_at(chosen.bias) > chosen.loss


def test_on_request_the_fairest_model_stays_calibrated():
    def largest_gap(result):
        new = pd.Series(scores(result, FRESH))
        return (new - model(FRESH)).groupby(pd.qcut(new, 10), observed=True).mean().abs().max()

    kept, free = fit(ROWS, bias_cut=0.6, keep_calibration=True), fit(ROWS, omega=1)
    assert kept.target_met
    assert largest_gap(kept) < 0.02 < largest_gap(free)


def sample_of(rows, model):
    table = as_table(rows)
    groups = read_groups(table, GroupSpec.of(group="sex", reference="m"))
    return Sample(model, table.encode(model.features), groups, "high", rows["y"].to_numpy(float))


def test_a_met_target_holds_on_fresh_rows_nine_times_in_ten_at_the_original_share_approved():
    result = fit(ROWS, min_impact_ratio=0.7)
    searched, adapted = result.facts.frontier, result.bundle.model
    fresh, women, candidates = sample_of(FRESH, adapted), FRESH["sex"] == "f", searched.candidates[::3]

    def selected(frontier, **target):
        selection = choose(frontier, Target(**target))
        assert selection.met
        scorer = Scorer(adapted, frontier.policy(frontier.candidates[selection.index]), "high")
        return scorer.mitigated(fresh.rows), selection.threshold

    ratios, left = [], []
    for seed in range(1, 21):
        outcomes = evaluate(searched, candidates, sample_of(people(2000, seed), adapted))
        measured = [replace(each, outcome=own) for each, own in zip(candidates, outcomes, strict=True)]
        frontier = replace(searched, candidates=tuple(measured))
        approved = np.greater(*selected(frontier, min_impact_ratio=0.7))
        assert approved.mean() == pytest.approx((fresh.scores > 0.5).mean(), abs=0.04)
        ratios.append(approved[women].mean() / approved[~women].mean())
        left.append(fresh.bias(selected(frontier, bias_cut=0.4)[0]) / fresh.bias(fresh.scores))
    assert np.mean(np.array(ratios) >= 0.7) >= 0.9
    assert np.mean(np.array(left) <= 0.6) >= 0.9
    assert np.median(ratios) < 0.85


def test_selecting_an_impact_target_later_gives_what_fit_gives():
    options = {"approval_rate": 0.3}
    selected = evenscore.select(fit(ROWS, **options).bundle, ROWS, min_impact_ratio=0.7, igd="off")
    assert selected.bundle.manifest.id == fit(ROWS, min_impact_ratio=0.7, **options).bundle.manifest.id
    assert any(candidate.at_cut_off for candidate in selected.facts.frontier.candidates)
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
