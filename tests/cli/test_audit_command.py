import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.stats import wasserstein_distance

from evenscore.cli import main
from evenscore.offline.inputs.synthetic import lending
from support.needs import data_set

SCORES = ["--score", "score", "--favorable", "high"]
BY_G = [*SCORES, "--group", "g", "--reference", "a"]


def run(*arguments):
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], env={"COLUMNS": "120"})


def write(path, **columns):
    frame = pl.DataFrame(columns)
    (frame.write_parquet if path.suffix == ".parquet" else frame.write_csv)(path)
    return path


@pytest.fixture
def scores(tmp_path):
    groups = ["a"] * 100 + ["[red]b, c"] * 100 + ["tiny"] * 2
    values = np.concatenate([np.linspace(0.3, 0.9, 100), np.linspace(0.1, 0.7, 100), [0.5, 0.5]])
    return write(tmp_path / "scores.csv", score=values, g=groups, h=["x", "y"] * 101)


def test_json_has_the_comparisons_and_nothing_else_is_printed(scores):
    facts = json.loads(run(scores, *BY_G, "--json").stdout)
    measured, tiny = facts["comparisons"]
    assert (measured["group"], measured["reference"], measured["status"]) == ("[red]b, c", "a", "measured")
    assert [measured[part] for part in ("w1", "positive", "negative")] == pytest.approx([0.2, 0.2, 0])
    assert (tiny["status"], tiny["w1"]) == ("insufficient data", None)
    assert facts["excluded_rows"] == 0


def test_the_summary_opens_with_the_finding_and_shows_users_text_as_it_is(scores):
    result = run(scores, *BY_G)
    assert result.exit_code == 0
    assert result.stdout.startswith("The scores favour “a” over “[red]b, c”.")
    for shown in (
        "  [red]b, c ",
        "0.200",
        "95% interval",
        "W1 of ranks",
        "Impact ratio",
        "insufficient data",
    ):
        assert shown in result.stdout


def test_escape_codes_in_a_group_s_name_do_not_reach_the_terminal(tmp_path):
    rows = write(tmp_path / "rows.csv", score=[0.9, 0.1] * 50, g=["a", "b\x1b[2Jc"] * 50)
    shown = run(rows, *BY_G).stdout
    assert "b [2Jc" in shown
    assert "\x1b" not in shown


def test_an_empty_group_is_one_excluded_row_from_csv_and_parquet_alike(tmp_path):
    columns = {"score": [0.9, 0.7, 0.2, 0.4, 0.5], "g": ["a", "a", "b", "b", ""]}
    paths = [write(tmp_path / name, **columns) for name in ("rows.csv", "rows.parquet")]
    from_csv, from_parquet = (run(path, *BY_G, "--min-group-size", 2, "--json").stdout for path in paths)
    assert from_csv == from_parquet
    assert json.loads(from_csv)["excluded_rows"] == 1
    assert json.loads(from_csv)["comparisons"][0]["w1"] == pytest.approx(0.5)
    assert "1 row" in run(paths[0], *BY_G).stdout


@pytest.mark.parametrize(
    ("arguments", "references"),
    [
        (["--reference", "a,x", "--group", "g,h"], {"a", "x"}),
        (["--group", "g", "--reference", "[red]b, c"], {"[red]b, c"}),
        (
            ["--group", "g", "--group", "h", "--reference", "[red]b, c", "--reference", "y"],
            {"[red]b, c", "y"},
        ),
    ],
)
def test_references_are_split_at_commas_only_when_too_few_are_given(scores, arguments, references):
    comparisons = json.loads(run(scores, *SCORES, *arguments, "--json").stdout)["comparisons"]
    assert {comparison["reference"] for comparison in comparisons} == references


def test_options_come_from_a_config_file(scores, tmp_path):
    config = tmp_path / "audit.toml"
    config.write_text('group = ["g", "h"]\nreference = "a,x"\nintersections = true\n')
    comparisons = json.loads(run(scores, *SCORES, "--config", config, "--json").stdout)["comparisons"]
    assert {comparison["reference"] for comparison in comparisons} == {"a", "x", "a × x"}


def test_a_model_s_summary_names_its_drivers_and_the_report_has_the_same_facts(bundle_path, tmp_path):
    rows = write(tmp_path / "rows.csv", **lending(1500, seed=2).to_dict())
    options = [
        "--group",
        "sex",
        "--reference",
        "male",
        "--favorable",
        "low",
        "--probe",
        "--probe-budget",
        500,
    ]
    result = run(rows, "--model", bundle_path / "model.txt", *options, "--report", tmp_path / "audit.html")
    assert result.exit_code == 0, result.output
    assert "Drivers for sex: female" in result.stdout
    assert "Changes that reverse a decision" in result.stdout
    leading = json.loads((tmp_path / "audit.json").read_text())["drivers"][0]["feature"]
    assert leading in result.stdout
    assert leading in (tmp_path / "audit.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--group", "g", "--reference", "z"], "Its groups are '[red]b, c', 'a', 'tiny'"),
        (["--group", "score", "--reference", "0.3"], "--group-probabilities"),
        (["--group", "nope", "--reference", "a"], "no column 'nope' for --group"),
        (["--group", "g", "--reference", "a", "--segment-weights", "x"], "north=2,south=1"),
        (["--group", "g", "--reference", "a", "--report", "scores.csv"], "ends in .html"),
    ],
)
def test_bad_input_has_status_2_and_names_the_cause(scores, arguments, message):
    frame = pl.read_csv(scores).with_columns(other=pl.col("score"))
    frame.write_csv(scores)
    result = run(scores, "--score", "other", "--favorable", "high", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_report_s_json_never_replaces_the_model(scores, tmp_path):
    model = tmp_path / "model.json"
    model.write_text("precious")
    result = run(scores, *BY_G[2:], "--model", model, "--report", tmp_path / "model.html")
    assert result.exit_code == 2
    assert "would replace" in result.stderr
    assert model.read_text() == "precious"


def test_compas_deciles_favour_caucasians_by_scipy_s_distance():
    path = data_set("compas")
    options = ["--group", "race", "--reference", "Caucasian", "--favorable", "low", "--json"]
    found = json.loads(run(path, "--score", "decile_score", *options).stdout)["comparisons"][0]
    deciles = dict(pl.read_csv(path).group_by("race").agg("decile_score").iter_rows())
    assert found["group"] == "African-American"
    assert found["positive"] == pytest.approx(
        wasserstein_distance(deciles["Caucasian"], deciles[found["group"]])
    )


def test_an_audit_of_scores_starts_without_the_libraries_for_models_and_plots(scores):
    command = [sys.executable, "-X", "importtime", "-m", "evenscore", "audit", scores, *BY_G]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "polars" in imported
    assert not imported & {"lightgbm", "matplotlib", "numba", "pandas", "sklearn"}


def test_a_report_does_not_replace_a_file_of_a_bundle(scores, bundle_path, tmp_path):
    bundle = shutil.copytree(bundle_path, tmp_path / "bundle")
    result = run(scores, *BY_G, "--report", bundle / "manifest.html")
    assert (result.exit_code, "damage its bundle" in result.stderr) == (2, True)
    assert (bundle / "manifest.json").read_bytes() == (bundle_path / "manifest.json").read_bytes()
