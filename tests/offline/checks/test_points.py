import io
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import evenscore
from evenscore.core.policy.calibrators import IsotonicCalibrator, LinearCalibrator
from evenscore.core.policy.effects import CurveEffect, StepEffect
from evenscore.core.policy.policy import Policy
from evenscore.core.policy.transforms import GlobalTransform
from evenscore.offline.checks.frames import points_csv
from support import needs
from support.scorecards import FEATURES, scorecard, validated

LOANS = evenscore.lending(4000)
FRESH = evenscore.lending(2000, seed=1).to_pandas()
GROUPS = {"group": "sex", "reference": "male", "bias_cut": 0.4, "igd": "off"}


@pytest.fixture(scope="module")
def card():
    needs.module("optbinning")
    from optbinning import BinningProcess, Scorecard

    bins = BinningProcess(FEATURES, categorical_variables=["occupation"], max_n_prebins=8)
    scale = {"pdo": 20, "odds": 50, "scorecard_points": 600}
    card = Scorecard(bins, LogisticRegression(), scaling_method="pdo_odds", scaling_method_params=scale)
    return card.fit(FRESH[FEATURES], FRESH["default"])


def totals(csv, rows):
    """Score rows from the file alone, as a decision engine would."""
    table = pd.read_csv(io.BytesIO(csv)).fillna({"low": -np.inf, "high": np.inf})
    total, lines = np.zeros(len(rows)), np.zeros(len(rows))
    for line in table.itertuples():
        values = rows.get(line.feature)
        if line.kind == "range":
            applies = values.between(line.low, line.high, inclusive=line.closed)
            total += np.where(applies, getattr(line, "per_unit", 0) * values, 0)
        elif line.kind == "other":
            applies = values.notna() & ~values.isin(table.bin[table.feature == line.feature])
        else:
            applies = (
                True
                if line.kind == "base"
                else values.isna()
                if line.kind == "missing"
                else values == line.bin
            )
        total, lines = total + applies * line.points, lines + applies
    assert (lines == table.feature.nunique(dropna=False)).all()
    return np.asarray(total)


def test_the_table_has_the_scorecards_own_bins_and_points():
    policy = Policy(effects=(StepEffect(3, (0.3,), (-5.0, 5.0)),), calibrator=LinearCalibrator(0.5, 300))
    rows = validated(LOANS.select(*FEATURES, "sex"), scorecard, policy, favorable="high").points.rows
    original = {(row.feature, row.bin): row.original_points for row in rows if row.bin != "missing"}
    assert original[("", "everyone")] == 560
    assert [(name, points) for (feature, name), points in original.items() if feature == "income"] == [
        ("under 35,000", 0),
        ("35,000 to under 50,000", 15),
        ("50,000 to under 75,000", 30),
        ("75,000 and over", 50),
    ]
    debts = [row for row in rows if row.feature == "debt_to_income" and row.kind == "range"]
    assert [row.bin for row in debts] == [
        "0.15 and under",
        "over 0.15 to 0.3",
        "over 0.3 to 0.45",
        "over 0.45",
    ]
    assert np.diff([row.points for row in debts]) == pytest.approx([-12.5, -7.5, -10])


@pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")
def test_a_scorecards_file_reproduces_the_served_score_at_its_edges_too():
    fitted = evenscore.fit(LOANS.select(*FEATURES, "sex"), model=scorecard, favorable="high", **GROUPS)
    rows = FRESH[FEATURES].copy()
    rows.loc[:2, "income"], rows.loc[3:5, "debt_to_income"] = [35_000, 50_000, 75_000], [0.15, 0.3, 0.45]
    rows.loc[6, "occupation"] = "pilot"
    served = evenscore.score(fitted.bundle, rows)
    assert np.abs(served["score"] - served["original_score"]).max() > 1
    assert totals(fitted.bundle.evidence["points.csv"], rows) == pytest.approx(served["score"], abs=1e-9)
    assert len(fitted.points_frame()) == len(fitted.facts.validation.points.rows)


@pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")
@pytest.mark.parametrize(
    "model",
    [LGBMClassifier(max_depth=1, n_estimators=60, verbose=-1), LogisticRegression(solver="newton-cholesky")],
)
def test_stumps_and_a_linear_model_have_a_table_too(model):
    names = ["income", "debt_to_income", "late_payments"]
    model.fit(FRESH[names], FRESH["default"])
    fitted = evenscore.fit(LOANS, model=model, label="default", positive=1, favorable="low", **GROUPS)
    served = evenscore.score(fitted.bundle, FRESH)["score"]
    assert expit(totals(fitted.bundle.evidence["points.csv"], FRESH)) == pytest.approx(served, abs=1e-8)


@pytest.mark.filterwarnings("ignore")
def test_an_optbinning_scorecard_keeps_its_bins(card):
    data = LOANS.select(*FEATURES, "sex").head(2000)
    fitted = evenscore.fit(data, model=card.score, favorable="high", **GROUPS)
    served = evenscore.score(fitted.bundle, FRESH)
    assert np.abs(served["score"] - served["original_score"]).max() > 1
    assert totals(fitted.bundle.evidence["points.csv"], FRESH) == pytest.approx(served["score"], abs=1e-9)
    assert [check.result for check in fitted.facts.validation.checks[:2]] == ["pass", "pass"]
    ranges = fitted.points_frame().query("kind == 'range' and feature == 'debt_to_income'")
    splits = card.binning_process_.get_binned_variable("debt_to_income").splits
    assert (ranges.low.tolist()[1:], set(ranges.closed[1:])) == (splits.tolist(), {"left"})
    theirs = card.table().query("Variable == 'debt_to_income'").Points[: len(ranges)]
    assert np.diff(ranges.original_points) == pytest.approx(np.diff(theirs))


@pytest.mark.filterwarnings("ignore")
def test_an_optbinning_scorecards_probability_has_a_table_in_log_odds(card):
    table = validated(LOANS.select(*FEATURES, "sex").head(1000), card).points
    assert expit(totals(points_csv(table), FRESH)) == pytest.approx(card.predict_proba(FRESH)[:, 1], abs=1e-9)


def test_a_straight_line_is_not_probed_beyond_the_rows():
    def limited(rows):
        assert rows["income"].dropna().between(LOANS["income"].min(), LOANS["income"].max()).all()
        return rows["income"] / 100 + 3 * rows["late_payments"]

    policy = Policy(effects=(CurveEffect(0, (0.0, 50_000.0), (0.0, -100.0)),))
    table = validated(LOANS.select("income", "late_payments", "sex"), limited, policy).points
    slopes = [row.per_unit for row in table.rows if row.feature == "income" and row.kind == "range"]
    assert slopes == pytest.approx([0.01, 0.008, 0.01])


def test_a_transform_moves_the_edges():
    policy = Policy(transforms=(GlobalTransform(0, 50_000.0, 2.0),))
    rows = validated(LOANS.select(*FEATURES, "sex"), scorecard, policy, favorable="high").points.rows
    lines = [row for row in rows if row.feature == "income" and row.kind == "range"]
    highs = [row.high for row, above in pairwise(lines) if above.points != row.points]
    assert highs == pytest.approx([20_000, 50_000, 100_000])


@pytest.mark.parametrize(
    ("model", "policy"),
    [
        (lambda rows: rows["income"] * rows["debt_to_income"], Policy()),
        (lambda rows: np.log(np.abs(rows["income"]) + 1) + rows["debt_to_income"], Policy()),
        (lambda rows: rows["income"], Policy(calibrator=IsotonicCalibrator((0.0, 1e5), (0.0, 5.0)))),
    ],
)
def test_there_is_no_table_unless_it_is_exact(model, policy):
    assert validated(LOANS.select("income", "debt_to_income", "sex"), model, policy).points is None


def test_a_category_that_looks_like_a_formula_stays_text():
    data = LOANS.select("sex", "income", job="=" + pl.col("occupation"))
    found = validated(data, lambda rows: rows["income"] + 9.0 * (rows["job"] == "=care"))
    assert b",'=care," in points_csv(found.points)


@pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")
@pytest.mark.parametrize("code", [999, 0])
def test_a_special_code_has_a_line_of_its_own(code):
    def card(rows):
        months = np.where(
            rows["months"] == code, 45, np.array([0, 10, 30])[np.digitize(rows["months"], [12, 60])]
        )
        return scorecard(rows) + months

    random, women = np.random.default_rng(0), LOANS["sex"].to_numpy() == "female"
    months = np.where(
        random.random(len(LOANS)) < 0.4 - 0.25 * women, code, random.integers(1, 300, len(LOANS))
    )
    fitted = evenscore.fit(
        LOANS.select(*FEATURES, "sex").with_columns(months=months), model=card, favorable="high", **GROUPS
    )
    assert fitted.target_met
    assert f"exactly {code}" in fitted.points_frame()["bin"].tolist()
    rows = FRESH[FEATURES].iloc[[0] * 5].assign(months=code + np.array([-1, 1, 0, -500, 500]))
    served = evenscore.score(fitted.bundle, rows)["score"].to_numpy()
    assert totals(fitted.bundle.evidence["points.csv"], rows) == pytest.approx(served, abs=1e-9)
    assert served[0] == pytest.approx(served[1], abs=1e-9)
