"""Features that move together keep their joint direction."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import evenscore
from evenscore import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The model holds code")


def borrowers(count, seed):
    random = np.random.default_rng(seed)
    minority = random.random(count) < 0.3
    income, burden = random.lognormal(11 - 0.3 * minority, 0.5), random.lognormal(-1.2 + 0.3 * minority, 0.4)
    rows = pd.DataFrame(
        {"debt": income * burden, "burden": burden, "age": random.normal(45 - 5 * minority, 10)}
    )
    rows = rows.assign(tenure=random.normal(size=count), group=np.where(minority, "b", "a"))
    return rows.assign(y=random.random(count) < risk(rows))


def risk(rows):
    own = (
        1.5 * np.log(rows["burden"]) - 0.6 * np.log(rows["debt"]) - 0.04 * rows["age"] + 0.7 * rows["tenure"]
    )
    return expit(8 + own).to_numpy()


ROWS, FRESH = borrowers(5000, 0), borrowers(4000, 1)
FEATURES = list(ROWS.columns[:4])
INDEBTED = FRESH.assign(debt=FRESH["debt"] * 1.4, burden=FRESH["burden"] * 1.4)


def fit(model=risk, **options):
    asked = {"label": "y", "positive": True, "favorable": "low", "group": "group", "reference": "a"}
    return evenscore.fit(ROWS, model=model, approval_rate=0.7, igd="off", **asked, **options)


def safer(result, moved):
    """Say which people a move makes safer: by the original model, and by the corrected one."""
    now, then = (evenscore.score(result.bundle, rows) for rows in (FRESH, moved))
    return [np.asarray(then[name] < now[name] - 1e-9) for name in ("original_score", "score")]


def trees():
    past = borrowers(20_000, 2)
    settings = {"objective": "binary", "monotone_constraints": [-1, 1, 0, 0], "num_leaves": 8, "verbose": -1}
    return lightgbm.train(settings, lightgbm.Dataset(past[FEATURES], past["y"]), 80)


@pytest.mark.parametrize("make", [lambda: risk, trees])
def test_more_debt_makes_no_one_safer_whom_it_did_not_before(make):
    result = fit(make(), max_gini_loss=0.05)
    before, after = safer(result, INDEBTED)
    assert not (after & ~before).any()
    assert result.checks_passed
    assert result.facts.after.measured[0].impact_ratio > result.facts.before.measured[0].impact_ratio + 0.04
    assert "debt with burden" in [part.name for part in result.facts.validation.checks[0].parts]


def test_without_that_it_does_and_the_check_shows_it_as_waived():
    result = fit(monotone=False, min_impact_ratio=0.95)
    assert safer(result, INDEBTED)[1].mean() > 0.2
    check = result.facts.validation.checks[0]
    assert (check.result, check.passed, result.checks_passed) == ("waived", False, True)


@pytest.mark.parametrize("linked", ["age,tenure", ["age", "tenure"], [("age", "tenure")]])
def test_a_link_that_the_data_does_not_show_can_be_declared(linked):
    result = fit(linked=linked, max_gini_loss=0.05)
    [given] = [each for each in result.facts.frontier.constraints.linked if each.given]
    assert (given.features, given.sign, given.offsetting) == (("age", "tenure"), 1, (2,))
    assert not safer(result, FRESH.assign(age=FRESH["age"] + 8, tenure=FRESH["tenure"] + 0.5))[1].any()


@pytest.mark.parametrize(("linked", "message"), [("debt", "two features"), ("debt,pay", "names 'pay'")])
def test_a_link_that_makes_no_sense_is_refused(linked, message):
    with pytest.raises(InputError, match=message):
        fit(linked=linked)
