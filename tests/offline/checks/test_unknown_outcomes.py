from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import wasserstein_distance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from evenscore import InputError, audit, compare, fit, lending
from evenscore.core.data.groups import Attribute, Groups
from evenscore.offline.checks.business import LoanTerms, business_cost
from evenscore.offline.checks.results import Imputed
from evenscore.offline.checks.unknown_outcomes import fill_labels

OPTIONS = {"group": "sex", "reference": "m", "favorable": "low", "label": "y", "positive": 1}
CUT_OFF = 0.25


@cache
def loans(rows=3000, seed=0):
    """The score is twice too sure of itself, so it is right only once it is calibrated."""
    random = np.random.default_rng(seed)
    female = random.random(rows) < 0.5
    odds = random.normal(0.6 * female - 1, 1.1)
    outcomes, risk = (random.random(rows) < expit(odds)).astype(float), expit(2 * odds)
    return {
        "sex": np.where(female, "f", "m"),
        "risk": risk,
        "fairer": expit(2 * (odds - 0.5 * female + random.normal(0, 0.4, rows))),
        "all": outcomes,
        "y": np.where(risk <= CUT_OFF, outcomes, np.nan),
    }


def expected_outcomes(rows):
    odds, known = logit(rows["risk"]), ~np.isnan(rows["y"])
    fitted = minimize(
        lambda b: log_loss(rows["y"][known], expit(b[0] + b[1] * odds[known])), [0, 0], tol=1e-10
    )
    return np.where(known, rows["y"], expit(fitted.x[0] + fitted.x[1] * odds))


def cost(rows, label="y"):
    size = len(rows["y"])
    membership = np.column_stack([rows["sex"] == "f", rows["sex"] == "m"]).astype(float)
    groups = Groups.of([Attribute("sex", ("f", "m"), "m")], membership, np.ones(size))
    terms = LoanTerms("amount", np.full(size, 1000.0))
    return business_cost(
        rows["risk"], rows["fairer"], rows[label], groups, "low", original_threshold=CUT_OFF, terms=terms
    )


def test_those_swapped_in_cost_what_the_calibrated_model_expects():
    rows = loans()
    expected, before = expected_outcomes(rows), rows["risk"] <= CUT_OFF
    after = rows["fairer"] <= np.sort(rows["fairer"])[before.sum() - 1]
    book = cost(rows).scenarios["equal approval"][0]
    assert book.amount_lost.difference.value == pytest.approx(
        1000 * expected @ (1.0 * after - before), rel=1e-3
    )
    assert book.swapped_in.bad_rate.value == pytest.approx(expected[after & ~before].mean(), rel=1e-3)
    figures = (
        book.bad_rate.before,
        book.swapped_out.bad_rate,
        book.bad_rate.after,
        book.amount_lost.difference,
    )
    assert [isinstance(each, Imputed) for each in figures] == [False, False, True, True]


def test_an_audit_estimates_auc_loss_and_equal_opportunity_and_marks_them():
    rows = loans()
    bad, risk = expected_outcomes(rows), rows["risk"]
    found = audit(rows, score="risk", criterion="equal-opportunity", **OPTIONS)
    twice = np.repeat([1, 0], len(risk)), np.tile(risk, 2)
    assert found.bias.auc == pytest.approx(roc_auc_score(*twice, sample_weight=np.r_[bad, 1 - bad]), abs=1e-4)
    assert found.bias.loss == pytest.approx(log_loss(*twice, sample_weight=np.r_[bad, 1 - bad]), abs=1e-3)
    good = [(1 - bad) * (rows["sex"] == sex) for sex in "fm"]
    assert found.comparisons[0].w1 == pytest.approx(wasserstein_distance(risk, risk, *good), abs=1e-3)
    page = found.report.to_html()
    assert f"AUC: ≈{found.bias.auc:.4f} ({found.bias.auc_range.low:.4f} to" in page
    assert f"move by ≈{found.comparisons[0].w1:.3g}" in page


def test_the_ranges_hold_the_truth_nine_times_in_ten():
    def figures(rows, label):
        book = cost(rows, label).scenarios["equal approval"][0]
        options = OPTIONS | {"label": label, "criterion": "equal-opportunity", "approval_rate": 0.6}
        other = compare(rows, {"risk": "risk", "fairer": "fairer"}, **options).candidates[1]
        costs = book.bad_rate.difference, book.amount_lost.difference, book.swapped_in.bad_rate
        return [*costs, other.auc, other.auc.difference, other.loss, other.bad_rate, other.groups[0].w1]

    held = [
        [
            each.low <= true.value <= each.high
            for each, true in zip(figures(rows, "y"), figures(rows, "all"), strict=True)
        ]
        for rows in (loans(1500, seed) for seed in range(40))
    ]
    assert np.mean(held, axis=0).min() >= 0.9


def test_a_rival_that_knows_more_is_not_judged_by_the_originals_opinion():
    random = np.random.default_rng(0)
    seen, unseen = random.normal(size=(2, 6000))
    outcomes = (random.random(6000) < expit(seen + unseen - 1)).astype(float)
    rows = {"old": expit(seen - 1), "new": expit(seen + unseen - 1), "sex": random.choice(["f", "m"], 6000)}
    new = compare(rows | {"y": np.where(seen < 0.3, outcomes, np.nan)}, {"a": "old", "b": "new"}, **OPTIONS)
    assert new.candidates[1].auc.value == pytest.approx(roc_auc_score(outcomes, rows["new"]), abs=0.015)
    assert new.candidates_frame().estimated[1] == "auc, loss, bad_rate"


def test_outcomes_that_are_missing_whatever_the_score_are_left_out_and_money_is_scaled_up():
    rows = loans() | {"y": np.where(np.arange(3000) % 2, loans()["all"], np.nan)}
    found = audit(rows, score="risk", **OPTIONS).bias
    assert found.auc == pytest.approx(roc_auc_score(rows["all"][1::2], rows["risk"][1::2]))
    assert (found.unknown_outcomes.treatment, found.auc_range) == ("left out", None)
    approved = rows["risk"] <= CUT_OFF
    lost = cost(rows).scenarios["equal approval"][0].amount_lost.before.value
    assert lost == pytest.approx(1000 * approved.sum() * np.nanmean(rows["y"][approved]))


def test_with_too_few_bad_outcomes_the_figures_are_withheld():
    rows = loans() | {"y": np.where(loans()["risk"] < 0.003, loans()["all"], np.nan)}
    assert 0 < np.nansum(rows["y"]) < 10
    found, book = audit(rows, score="risk", **OPTIONS), cost(rows).scenarios["equal approval"][0]
    assert (found.bias.auc, found.bias.loss, book.bad_rate, book.amount_lost) == (None,) * 4
    assert any("withheld" in each.text for each in found.report.findings if each.caution)
    assert "withheld" in compare(rows, {"a": "risk", "b": "fairer"}, **OPTIONS).report.headline
    with pytest.raises(InputError, match="too few to estimate"):
        audit(rows, score="risk", criterion="equal-opportunity", **OPTIONS)


def test_recorded_decisions_cannot_estimate_the_outcomes_of_the_refused():
    rows = loans()
    assert fill_labels(rows["y"], 1.0 * (rows["risk"] <= CUT_OFF), np.ones(3000)).withheld


def test_a_fit_estimates_its_cost_and_calibration_and_shows_no_auc_of_the_approved_alone():
    full = lending(4000, seed=1).to_pandas()
    features = ["debt_to_income", "card_utilization", "late_payments"]
    model = LogisticRegression().fit(full[features], full.default)
    risk = model.predict_proba(full[features])[:, 1]
    rows = full.assign(y=full.default.where(risk <= np.quantile(risk, 0.6)))
    fitted = fit(rows, model=model, approval_rate=0.6, igd="off", **OPTIONS | {"reference": "male"})

    tenth = risk.argsort().argsort() // 400
    residuals = expected_outcomes({"risk": risk, "y": rows.y.to_numpy()}) - risk
    error = fitted.facts.validation.calibration.estimated[0]
    assert error.value == pytest.approx(np.abs(np.bincount(tenth, residuals)).sum() / 4000, abs=1e-3)
    assert error.low <= np.abs(np.bincount(tenth, full.default - risk)).sum() / 4000 <= error.high
    costs = fitted.business_frame().query("scenario == 'equal approval' and group == 'All rows'")
    assert costs.set_index("figure").estimated[["approved", "bad_rate"]].tolist() == [False, True]
    known = rows.y.notna()
    assert f"{roc_auc_score(rows.y[known], risk[known]):.4f}" not in fitted.report.to_html()
