import os
import shutil
import subprocess

import polars as pl
import pytest

import evenscore
from support.processes import EVENSCORE, cli

ASKED = [
    "--label",
    "default",
    "--positive",
    "1",
    "--favorable",
    "low",
    "--group",
    "sex",
    "--reference",
    "male",
]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "loans.csv"
    evenscore.lending(4000).write_csv(path)
    return path


@pytest.fixture(scope="module")
def fitted(data):
    out = data.with_name("bundle")
    return out, cli("fit", data, *ASKED, "--bias-cut", 0.5, "--approval-rate", 0.7, "--out", out)


def test_fit_shows_progress_and_leads_with_what_changes_for_people(fitted):
    out, result = fitted
    assert "Searching" in result.stderr
    for text in ["With 70% approved as before", "AUC", "decisions", "checks passed"]:
        assert text in result.stdout
    assert {"report.html", "report.json", "search.json", "split.json"} <= set(contents(out))


def test_the_bundle_approves_the_share_that_was_asked_for(fitted):
    decisions = evenscore.score(fitted[0], evenscore.lending(10_000, seed=1))["decision"]
    assert decisions.mean() == pytest.approx(0.7, abs=0.04)


def test_the_same_seed_gives_the_same_bytes_in_another_process_and_select_gives_what_fit_does(
    data, fitted, tmp_path
):
    parquet, out = tmp_path / "loans.parquet", tmp_path / "bundle"
    pl.read_csv(data).write_parquet(parquet)
    command = [
        *EVENSCORE,
        "fit",
        parquet,
        *ASKED,
        "--max-bias",
        "0.08",
        "--approval-rate",
        "0.7",
        "--out",
        out,
    ]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert contents(out) != contents(fitted[0])
    cli("select", out, data, "--bias-cut", 0.5, "--out", out)
    for name in "manifest.json", "search.json", "split.json":  # A report also says which command made it.
        assert contents(out)[name] == contents(fitted[0])[name]


def test_a_missed_target_exits_3_and_puts_the_closest_model_beside_an_existing_bundle(data, fitted, tmp_path):
    out = shutil.copytree(fitted[0], tmp_path / "bundle")
    result = cli("select", out, data, "--bias-cut", 1, "--out", out, status=3)
    assert "The target was not met" in result.stdout
    assert contents(out) == contents(fitted[0])
    assert evenscore.Bundle.load(tmp_path / "bundle-closest").manifest.provenance["target_met"] is False


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows, ["--drop", "salary"], "no column 'salary' for --drop"),
        (lambda rows: rows.drop("default"), [], "no column 'default' for --label"),
        (lambda rows: rows.with_columns(pl.col("sex").str.slice(0, 1)), [], "Its groups are 'f', 'm'"),
        (lambda rows: rows.filter(sex="male"), [], "only one group"),
        (lambda rows: rows.with_columns(default=1), [], "is always '1'"),
        (lambda rows: rows.clear(), [], "no rows"),
        (lambda rows: rows, ["--bias-cut", 50], "--bias-cut is 50"),
        (lambda rows: rows, ["--bounds", 2], "--bounds"),
    ],
)
def test_bad_input_exits_2_and_leaves_an_existing_bundle(fitted, tmp_path, change, options, message):
    out = shutil.copytree(fitted[0], tmp_path / "bundle")
    change(evenscore.lending(1000)).write_csv(tmp_path / "bad.csv")
    assert message in cli("fit", tmp_path / "bad.csv", *ASKED, *options, "--out", out, status=2).stderr
    assert contents(out) == contents(fitted[0])


def test_a_folder_of_other_files_is_refused_before_any_work(data):
    result = cli("fit", data, *ASKED, "--out", data.parent, status=2)
    assert "left as it is" in result.stderr
    assert "Reading the data" not in result.stderr


def test_select_refuses_a_damaged_bundle_and_one_without_a_search(data, fitted, bundle_path, tmp_path):
    out = shutil.copytree(fitted[0], tmp_path / "bundle")
    (out / "search.json").write_text("{}")
    assert "damaged" in cli("select", out, data, "--out", tmp_path / "new", status=2).stderr
    assert "holds no search" in cli("select", bundle_path, data, "--out", tmp_path / "new", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--monotone", "income"], "'income' is not of the form COL=up"),
        (["--monotone", "income=down", "--no-monotone"], "contradict"),
        (["--monotone", "income=Down,salary=up"], "--monotone names 'salary'"),
        (["--search", "best"], "Choose from"),
    ],
)
def test_a_mistaken_option_of_the_search_is_refused(data, tmp_path, flags, message):
    assert message in cli("fit", data, *ASKED, *flags, "--out", tmp_path / "bundle", status=2).stderr


def test_a_failed_check_exits_3_leaves_the_bundle_and_does_not_say_serve(data, fitted, tmp_path):
    out, later = shutil.copytree(fitted[0], tmp_path / "bundle"), tmp_path / "later.csv"
    evenscore.lending(4000, seed=1).with_columns(pl.col("income") * 3).write_csv(later)
    result = cli("fit", data, *ASKED, "--approval-rate", 0.7, "--test", later, "--out", out, status=3)
    assert contents(out) == contents(fitted[0])
    assert "serve" not in result.stdout + result.stderr
