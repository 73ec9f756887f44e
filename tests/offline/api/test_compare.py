import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from scipy.special import expit
from scipy.stats import rankdata, wasserstein_distance
from sklearn.metrics import log_loss, roc_auc_score

import evenscore
from evenscore.cli.offline import compare as command_line
from evenscore.core.errors import InputError
from evenscore.offline.api.compare import compare
from support.lending import handmade_bundle

COLUMNS = {"label": "bad", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}
CANDIDATES = {"current": "current", "fairer": "fairer", "worse": "worse"}


def applicants(rows, seed=0):
    random = np.random.default_rng(seed)
    female = random.random(rows) < 0.4
    risk = random.normal(0.8 * female - 1, 1.2)
    return pl.DataFrame(
        {
            "sex": np.where(female, "female", "male"),
            "bad": (random.random(rows) < expit(risk)).astype(int),
            "current": expit(risk),
            "fairer": expit(risk - 0.5 * female + random.normal(0, 0.6, rows)),
            "worse": expit(risk + female + random.normal(0, 1, rows)),
            "points": (600 - 40 * risk),
        }
    )


@pytest.fixture(scope="module")
def data():
    return applicants(4000)


def test_the_figures_agree_with_scipy_and_scikit_learn(data):
    found = compare(data, CANDIDATES, approval_rate=0.6, **COLUMNS)
    female, bad = (data["sex"] == "female").to_numpy(), data["bad"].to_numpy()
    for each in found.candidates:
        scores = data[each.name].to_numpy()
        ranks = rankdata(scores) / len(scores)
        approved = ranks <= 0.6
        assert (each.auc.value, each.loss.value) == pytest.approx(
            (roc_auc_score(bad, scores), log_loss(bad, scores))
        )
        assert each.rank_w1.value == pytest.approx(wasserstein_distance(ranks[female], ranks[~female]))
        assert each.impact_ratio.value == pytest.approx(approved[female].mean() / approved[~female].mean())
        assert each.bad_rate.value == pytest.approx(bad[approved].mean())
    first, second, _ = (each.groups[0].w1 for each in found.candidates)
    assert (first.difference, second.difference.value) == (None, pytest.approx(second.value - first.value))


def test_within_segments_the_differences_are_those_of_the_audits_figures(data):
    first, second, _ = compare(data, CANDIDATES, criterion="equalized-odds", **COLUMNS).candidates
    assert second.rank_w1.value == pytest.approx(second.bias.worst.rank_w1)
    assert second.groups[0].w1.difference.value == pytest.approx(second.bias.worst.w1 - first.bias.worst.w1)


def test_a_candidate_that_is_less_fair_and_less_accurate_is_dominated(data):
    found = compare(data, CANDIDATES | {"copy": "current"}, **COLUMNS)
    assert found.dominated == ("worse",)
    assert found.candidates[2].clearly_dominated_by == ("current", "fairer", "copy")
    assert found.report.headline == "Of 4 candidates, “worse” is dominated."
    assert found.candidates_frame().set_index("candidate").loc["copy", "auc_change_high"] == 0
    assert "worse" in found._repr_html_()


def test_with_group_probabilities_the_page_has_each_candidates_linear_estimate():
    rng = np.random.default_rng(0)
    chance = rng.beta(0.5, 0.5, 4000)
    member, noise = rng.random(4000) < chance, rng.normal(size=4000)
    data = {"b": chance, "wide": noise - 2 * member, "narrow": noise - member}
    groups = {"group_probabilities": "b", "reference": "not b", "favorable": "high"}
    found = evenscore.compare(data, {"wide": "wide", "narrow": "narrow"}, **groups)
    gaps = [each.bias.worst.linear.w1 for each in found.candidates]
    assert gaps == pytest.approx([2, 1], abs=0.15)
    assert all(f"<td>{gap:.4f}" in found.report.to_html() for gap in gaps)


def test_without_outcomes_nothing_is_dominated(data):
    found = compare(data, CANDIDATES, **COLUMNS | {"label": None, "positive": None})
    assert (found.dominated, found.candidates[0].auc) == ((), None)
    assert "fairness alone" in found.report.to_html()


def test_the_paired_intervals_are_as_wide_as_the_differences_vary():
    def differences(seed):
        found = compare(applicants(1500, seed), {"a": "current", "b": "fairer"}, approval_rate=0.6, **COLUMNS)
        each = found.candidates[1]
        figures = each.auc, each.loss, each.bad_rate, each.impact_ratio, each.rank_w1, each.groups[0].w1
        return [
            (one.difference.value, (one.difference.high - one.difference.value) / 1.96) for one in figures
        ]

    values, errors = np.transpose([differences(seed) for seed in range(60)])
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.25)


def test_a_column_that_runs_the_other_way_is_turned_or_refused(data):
    turned = compare(data, {"a": "current", "b": "-points"}, **COLUMNS).candidates[1]
    assert (turned.auc.difference.value, turned.impact_ratio.difference.value) == pytest.approx(
        (0, 0), abs=1e-9
    )
    assert (turned.loss, turned.groups[0].w1.difference) == (None, None)
    with pytest.raises(InputError, match="A minus sign before a column"):
        compare(data, {"a": "current", "b": "points"}, **COLUMNS)


def test_a_bundle_and_its_original_model_each_decide_at_their_own_threshold(bundle_path):
    rows, bundle = evenscore.lending(1500, seed=3), evenscore.Bundle.load(bundle_path)
    bundle = evenscore.Bundle(replace(bundle.manifest, threshold=0.4, original_threshold=0.3), bundle.model)
    scored, options = evenscore.score(bundle, rows), {"group": "sex", "reference": "male", "favorable": "low"}
    rows = rows.with_columns(scored["original_score"])
    old, new = compare(rows, {"old": "original_score", "new": bundle}, **options).candidates
    assert (old.bias.threshold, new.bias.threshold) == (0.3, 0.4)
    assert new.bias.approval_rate == pytest.approx((scored["original_score"] <= 0.3).mean())
    new = compare(rows, {"new": bundle, "old": "original_score"}, **options).candidates[0]
    assert new.bias.approval_rate == pytest.approx((scored["score"] <= 0.4).mean())


def test_a_row_that_one_candidate_cannot_score_is_left_out_for_all(data):
    holed = data.with_columns(fairer=pl.when(pl.int_range(pl.len()) >= 500).then("fairer"))
    found, whole = compare(holed, CANDIDATES, **COLUMNS), compare(data[500:], CANDIDATES, **COLUMNS)
    assert (found.unscored_rows, found.candidates) == (500, whole.candidates)


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({"a": "current"}, "from 2 to 50"),
        ({"a": "current", "b": "model.txt"}, "no bundle, model file or column"),
        ({"a": "current", "b": "bad"}, "another option also names"),
    ],
)
def test_candidates_that_cannot_be_used_are_refused(data, candidates, message):
    with pytest.raises(InputError, match=message):
        compare(data, candidates, **COLUMNS)


def test_the_command_takes_a_bundle_a_model_and_a_column_and_writes_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handmade_bundle().save("bundle")
    loans = evenscore.lending(2000, seed=3)
    loans.write_csv("loans.csv")
    command = "loans.csv --label default --positive 1 --group sex --reference male --favorable low"
    named = (
        "--candidate now=bundle/model.txt --candidate <b>fair=bundle --candidate rule=-income --report r.html"
    )
    result = CliRunner().invoke(command_line, f"{command} {named}")
    assert result.exit_code == 0, result.output
    assert "“rule” is dominated" in result.stdout
    now, fair, _ = json.loads((tmp_path / "r.json").read_bytes())["candidates"]
    served = evenscore.score("bundle", loans)
    assert now["auc"]["value"] == pytest.approx(roc_auc_score(loans["default"], served["original_score"]))
    assert fair["auc"]["value"] == pytest.approx(roc_auc_score(loans["default"], served["score"]))
    assert fair["bias"]["approval_rate"] == pytest.approx((served["original_score"] <= 0.5).mean())
    assert "<b>fair" not in (tmp_path / "r.html").read_text()
    assert (
        CliRunner().invoke(command_line, f"{command} --candidate a=income --candidate a=income").exit_code
        == 2
    )


def test_an_mlflow_folder_is_a_model_and_not_a_bundle(tmp_path):
    bundle, loans = handmade_bundle(), evenscore.lending(500, seed=3)
    bundle.model.save(tmp_path)
    (tmp_path / "MLmodel").write_text("flavors:\n  lightgbm:\n    data: model.txt\n")
    found = compare(loans, {"now": tmp_path, "fair": bundle}, **COLUMNS | {"label": "default"})
    own = evenscore.score(bundle, loans)["original_score"]
    assert found.candidates[0].auc.value == pytest.approx(roc_auc_score(loans["default"], own))


def test_a_candidate_with_no_impact_ratio_is_not_called_undominated(data):
    rows = data.with_columns(skewed=pl.col("current") / 2 + (pl.col("sex") == "male") / 2)
    found = compare(rows, {"now": "current", "skewed": "skewed"}, approval_rate=0.1, **COLUMNS)
    assert found.report.headline.startswith("Dominance cannot be judged for “skewed”")


def test_names_that_are_alike_as_text_are_refused(data):
    with pytest.raises(InputError, match="a name of its own"):
        compare(data, {1: "current", "1": "fairer"}, **COLUMNS)


def test_a_turned_column_is_given_no_squared_error():
    options = COLUMNS | {"label": "loan_amount", "positive": None}
    with pytest.raises(InputError, match=r"(?s)runs the other way.*'b'"):
        compare(evenscore.lending(200), {"a": "income", "b": "-income"}, **options)
