import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from evenscore import InputError, audit, compare, fit, score

OPTIONS = {"group": "sex", "reference": "m", "favorable": "low", "label": "claims", "exposure": "years"}


@pytest.fixture(scope="module")
def policies():
    random = np.random.default_rng(0)
    female, years = random.random(3000) < 0.5, random.uniform(0.1, 1, 3000)
    power, mileage = random.normal(0.5 * female), random.normal(size=3000)
    rate = np.exp(0.3 * power + 0.2 * mileage - 1)
    columns = {"power": power, "mileage": mileage, "years": years, "claims": random.poisson(rate * years)}
    return pd.DataFrame(columns).assign(
        sex=np.where(female, "f", "m"), old=rate, new=rate * np.exp(-0.15 * power)
    )


def mean_premium(rows, score):
    return np.average(rows[score], weights=rows.years)


def words(report):
    return re.sub(r"<style>.*?</style>|<img[^>]*>", "", report.to_html(), flags=re.DOTALL).lower()


@pytest.mark.parametrize("power", [1, 1.5])
def test_the_loss_is_the_models_own_deviance_weighted_by_exposure(policies, power):
    features, rates = policies[["power", "mileage"]], policies.claims / policies.years
    model = TweedieRegressor(power=power, link="log", alpha=0).fit(features, rates, policies.years)
    found = audit(policies, model=model, **OPTIONS).bias
    expected = mean_tweedie_deviance(
        rates, model.predict(features), sample_weight=policies.years, power=power
    )
    assert found.loss == pytest.approx(expected)
    assert found.loss_name == ("Poisson deviance" if power == 1 else "Tweedie deviance")


def test_an_audit_says_who_pays_how_much_more_and_never_speaks_of_approving(policies):
    found = audit(policies.assign(year=np.arange(3000) % 2), score="old", period="year", **OPTIONS)
    women, men = (policies[policies.sex == sex] for sex in "fm")
    ratio = mean_premium(women, "old") / mean_premium(men, "old")
    row = found.prices_frame().set_index("group").loc["sex: f"]
    assert (row.premium, row.ratio) == pytest.approx((mean_premium(women, "old"), ratio))
    assert row.claims_ratio == pytest.approx(women.claims.sum() / (women.old @ women.years))
    assert found.report.headline == f"On average, “f” pays {ratio - 1:.1%} more than “m”."
    assert not re.findall(".{0,30}(?:approv(?!er)|impact ratio).{0,30}", words(found.report))


def test_compare_judges_prices_by_their_ratio_and_says_whose_change(policies):
    found = compare(policies, {"old": "old", "new": "new"}, **OPTIONS)
    women, men = (policies[policies.sex == sex] for sex in "fm")
    new = found.candidates[1]
    assert new.premium_ratio.value == pytest.approx(mean_premium(women, "new") / mean_premium(men, "new"))
    change = next(each.change for each in new.bias.prices if each.name == "sex: f")
    assert change.total.value == pytest.approx(mean_premium(women, "new") / mean_premium(women, "old") - 1)
    assert change.pay_less == pytest.approx((women.new < 0.95 * women.old).mean())
    assert not re.findall(".{0,30}(?:approv(?!er)|impact ratio).{0,30}", words(found.report))


def test_a_premium_of_nothing_is_refused(policies):
    with pytest.raises(InputError, match="above 0"):
        audit(policies, score="power", **OPTIONS)


def test_a_fit_and_its_bundles_audit_say_who_pays_more_or_less(policies):
    features = policies[["power", "mileage"]]
    model = TweedieRegressor(power=1, alpha=0).fit(features, policies.claims / policies.years, policies.years)
    fitted = fit(policies, model=model, bias_cut=0.2, **OPTIONS)
    found = audit(policies, bundle=fitted.bundle, label="claims", exposure="years")
    women = score(fitted.bundle, policies).to_pandas().assign(years=policies.years)[policies.sex == "f"]
    change = mean_premium(women, "score") / mean_premium(women, "original_score") - 1
    assert found.prices_frame().set_index("group").change["sex: f"] == pytest.approx(change)
    assert fitted.facts.after.prices[2].change.total.value == pytest.approx(change, abs=0.01)
    assert change < 0
    for report in fitted.report, found.report:
        assert not re.findall(".{0,30}(?:approv(?!er)|impact ratio).{0,30}", words(report))
