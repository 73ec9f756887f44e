import json
import tarfile

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from lightgbm import LGBMClassifier
from scipy.stats import wasserstein_distance
from sklearn.metrics import roc_auc_score

import evenscore
from evenscore import InputError
from evenscore.cli.root import main
from support.decisions import decided, fitted_bundle, moment, with_ids, write_log
from support.needs import ROOT

COLUMNS = {"label": "default", "positive": 1, "group": "sex", "reference": "male", "favorable": "low"}


@pytest.fixture(scope="module")
def people():
    return with_ids(evenscore.lending(4000, seed=5, shift=0.3))


@pytest.fixture(scope="module")
def log(people, tmp_path_factory):
    """January, and then February, in which the first hundred people apply twice."""
    january = with_ids(evenscore.lending(1000, seed=6), "b")
    earlier = people[:100].with_columns(income=1.0)
    parts = (january, moment(1)), (earlier, moment(2, 1)), (people, moment(2))
    return write_log(tmp_path_factory.mktemp("log"), *(decided(fitted_bundle(), *part) for part in parts))


@pytest.fixture(scope="module")
def renewed(people):
    return evenscore.fit(people.drop("id"), like=fitted_bundle())


def declared(fit):
    return fit.facts.search.options


def retrained(*without):
    rows = evenscore.lending(3000, seed=8).to_pandas().astype({"occupation": "category"})
    features = rows.drop(columns=["sex", "default", *without])
    return LGBMClassifier(n_estimators=30, num_leaves=8, verbose=-1).fit(features, rows["default"])


def test_the_same_rows_give_the_same_bundle_though_some_trained_its_model(tmp_path):
    fitted_bundle().save(tmp_path / "first")

    again = evenscore.fit(evenscore.lending(8000), like=tmp_path / "first")

    assert again.bundle.manifest.id == fitted_bundle().manifest.id
    assert "same bundle" in again.report.findings[0].text


def test_a_file_s_codes_for_missing_values_are_remembered(tmp_path):
    rows = evenscore.lending(3000).with_columns(default=pl.when(pl.col("income") > 30_000).then("default"))
    rows.with_columns(pl.col("default").fill_null(9)).write_csv(tmp_path / "rows.csv")
    file = evenscore.TableFile(tmp_path / "rows.csv", missing={"default": [9]})
    first = evenscore.fit(file, model=retrained(), approval_rate=0.8, igd="off", **COLUMNS).bundle
    first.save(tmp_path / "first")

    assert evenscore.fit(file.path, like=tmp_path / "first").bundle.manifest.id == first.manifest.id


def test_the_comparison_is_that_of_both_bundles_own_decisions(people, renewed):
    found, female = renewed.facts.renewal, (people["sex"] == "female").to_numpy()
    was, now = (evenscore.score(bundle, people) for bundle in (fitted_bundle(), renewed.bundle))
    scores, approved = was["score"].to_numpy(), was["decision"].to_numpy()

    (ratio,), (w1,) = found.in_use.impact_ratios.values(), found.in_use.w1.values()
    assert ratio == pytest.approx(approved[female].mean() / approved[~female].mean())
    assert w1 == pytest.approx(wasserstein_distance(scores[female], scores[~female]))
    assert found.in_use.accuracy == pytest.approx(roc_auc_score(people["default"], scores))
    assert found.renewed.accuracy == pytest.approx(renewed.facts.after.auc)
    assert found.gained - found.lost == now["decision"].sum() - was["decision"].sum()
    # The new bundle is judged by its folds' corrections, which differ a little from the served one.
    assert found.changed == pytest.approx((now["decision"] != was["decision"]).mean(), abs=0.02)


def test_new_rows_keep_the_model_and_the_options_and_the_report_compares(renewed):
    old = fitted_bundle()

    assert renewed.bundle.manifest.model_hash == old.manifest.model_hash
    assert declared(renewed) == json.loads(old.evidence["search.json"])["options"]
    moved = {each.feature: each.renewed for each in renewed.facts.renewal.drivers if each.renewed}
    assert moved == {each.feature: (each.least, each.most) for each in renewed.facts.changes}
    assert "Against the bundle in use" in renewed.report.to_html()


def test_a_retrained_model_is_corrected_and_given_options_win(people):
    model, rows = retrained("loan_amount"), people.drop("id", "loan_amount")

    with pytest.warns(evenscore.EvenscoreWarning, match="does not compare .* 'loan_amount'"):
        fit = evenscore.fit(rows, like=fitted_bundle(), model=model, threshold=0.3, bias_cut=0.2)

    expected = model.predict_proba(rows.drop("sex", "default").to_pandas().astype({"occupation": "category"}))
    assert np.allclose(evenscore.score(fit.bundle, rows)["original_score"], expected[:, 1])
    assert declared(fit) == COLUMNS | {"igd": "off", "threshold": 0.3, "bias_cut": 0.2}


def test_rows_that_trained_the_model_in_use_do_not_flatter_it_beside_a_retrained_one():
    rows = evenscore.lending(4000, seed=2)
    first = evenscore.fit(rows, **COLUMNS)
    second = evenscore.fit(rows, like=first.bundle, model=retrained())
    unseen = rows[first.split.held_out]
    honest = roc_auc_score(unseen["default"], evenscore.score(first.bundle, unseen)["score"])
    assert second.facts.renewal.in_use.accuracy == pytest.approx(honest)


def test_a_log_with_its_late_files_gives_the_bundle_of_the_same_rows(log, people, renewed, tmp_path):
    fitted_bundle().save(tmp_path / "old")
    people.reverse().select("id", "sex").write_csv(tmp_path / "groups.csv")
    people.select("id", outcome="default").write_csv(tmp_path / "labels.csv")
    late = ["--groups", tmp_path / "groups.csv", "--labels", tmp_path / "labels.csv", "--since", "2025-02-01"]
    command = ["fit", log, "--like", tmp_path / "old", *late, "--out", tmp_path / "new"]

    result = CliRunner().invoke(main, list(map(str, command)))

    assert result.exit_code == 0, result.output
    assert "Against the bundle in use" in result.output
    assert evenscore.Bundle.load(tmp_path / "new").manifest.id == renewed.bundle.manifest.id


def test_a_renewal_without_outcomes_passes_its_label_on_to_the_next(log, people):
    between = evenscore.fit(log, like=fitted_bundle(), groups=people.select("id", "sex"))
    assert between.facts.after.auc is None
    assert evenscore.fit(people.drop("id"), like=between.bundle).facts.after.auc > 0.7


def test_a_renewal_that_changes_the_volume_says_how_to_hold_it(people, renewed):
    approved = evenscore.score(fitted_bundle(), people)["decision"].mean()
    [caution] = [each for each in renewed.report.findings if "changes the volume" in each.text]
    assert caution.caution
    assert f"--approval-rate {approved:.3f}" in caution.text


def test_a_log_that_has_its_groups_needs_no_other_file(people, tmp_path):
    log = write_log(tmp_path, decided(fitted_bundle(), people), groups=True)

    fit = evenscore.fit(log, like=fitted_bundle())

    assert fit.facts.after.rows == len(people)
    assert fit.facts.renewal.estimated


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no column 'sex'. Give a file"),
        ({"groups": {"id": ["z1"], "sex": ["male"]}}, "No id in .*groups.* 'z1'"),
        ({"groups": {"id": ["a1"], "gender": ["male"]}}, "has 'gender', and the fit needs 'sex'"),
        ({"since": "2031-01-01"}, "No decision is between"),
    ],
)
def test_a_mistake_with_a_log_is_refused_with_its_remedy(log, options, message):
    with pytest.raises(InputError, match=message):
        evenscore.fit(log, like=fitted_bundle(), **options)


def test_a_log_s_options_are_refused_for_other_data(people):
    with pytest.raises(InputError, match="is for a decision log"):
        evenscore.fit(people, like=fitted_bundle(), since="2025-01-01")


def test_a_released_bundle_is_renewed_with_its_target_and_gains_the_groups_baselines(tmp_path):
    fixtures = ROOT / "tests" / "released" / "fixtures"
    with tarfile.open(fixtures / "lightgbm.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")

    fit = evenscore.fit(fixtures / "holdout.csv", like=tmp_path)

    assert (declared(fit)["bias_cut"], declared(fit)["igd"]) == (0.2, "enforce")
    assert fit.bundle.manifest.reference.groups
    assert "income" in {each.feature for each in fit.facts.renewal.drivers if each.in_use}
