import numpy as np
import polars as pl
import pytest

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.tables import as_table, grids
from evenscore.core.errors import EvenscoreWarning
from evenscore.offline.api.fit import fit
from evenscore.offline.api.score import score
from evenscore.offline.inputs.synthetic import lending
from support.igd import flagging_bundle
from support.lending import handmade_bundle
from support.processes import cli

DATA = lending(300, seed=5).with_columns(id=pl.int_range(300).cast(pl.String).str.zfill(4))


@pytest.fixture
def run(bundle_path, tmp_path, monkeypatch):
    """Score a CSV file of several chunks into the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(grids, "_BLOCK_BYTES", 4000)

    def run(frame, *options, out="out.csv", status=0, bundle=bundle_path):
        frame.write_csv("data.csv")
        return cli("score", bundle, "data.csv", "--out", out, *options, status=status).stderr

    return run


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.parquet", "out.jsonl"])
def test_each_format_holds_the_scorer_s_scores_in_order(run, bundle_path, out):
    run(DATA, "--keep", "ID", out=out)
    bundle, written = Bundle.load(bundle_path), as_table(out)
    expected = bundle.scorer.score(as_table(DATA).encode(bundle.manifest.schema.features))
    assert written.columns == ["id", "score", "original_score", "decision"]
    assert written.texts("id").to_list() == DATA["id"].to_list()
    for name in written.columns[1:]:
        np.testing.assert_array_equal(written.numbers(name), getattr(expected, name))


def test_python_scores_pandas_and_arrays_as_the_command_does(run, bundle_path):
    run(DATA)
    features = DATA.drop("sex", "default", "id").to_pandas()
    for data in (DATA.to_pandas(), features.to_numpy()):
        assert score(bundle_path, data).to_dicts() == pl.read_csv("out.csv").to_dicts()


def test_a_large_frame_is_scored_in_blocks_with_the_same_bits(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    bundle, people = flagging_bundle("enforce"), lending(20_000, seed=4)
    with pytest.warns(EvenscoreWarning, match="enforce mode"):
        scored = score(bundle, people)
    rows = as_table(people).encode(bundle.model.features)
    for name, column in vars(bundle.scorer.score(rows, {"sex": people["sex"].to_list()})).items():
        assert scored[name].to_list() == column.tolist()


def test_there_is_no_decision_without_a_threshold():
    assert score(handmade_bundle(threshold=None), DATA).columns == ["score", "original_score"]


@pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")
def test_igd_overrides_decisions_only_when_the_file_has_the_groups(run, tmp_path):
    options = {"label": "default", "positive": 1, "favorable": "low", "group": "sex", "reference": "male"}
    fit(lending(4000), bias_cut=0, drivers=2, igd="enforce", approval_rate=0.5, **options).bundle.save("igd")

    run(DATA, "--keep", "sex", bundle=tmp_path / "igd")
    changed = pl.read_csv("out.csv").filter(pl.col("decision") != pl.col("decision_before"))
    assert changed.select("sex", "flagged").unique().rows() == [("female", 1)]

    assert "no column 'sex'" in run(DATA.drop("sex"), bundle=tmp_path / "igd")
    written = pl.read_csv("out.csv")
    assert (written["decision"] == written["decision_before"]).all()


def test_reasons_name_features(run):
    run(DATA[:5], "--reasons", 2)
    written = pl.read_csv("out.csv")
    assert written.columns[-2:] == ["reason_1", "reason_2"]
    assert set() < set(written["reason_1"].drop_nulls()) <= set(DATA.columns)


def test_kept_text_is_never_a_formula(run):
    notes = ["=1+1", "@SUM(A1)", "+1-2", "-5", "plain", None]
    run(DATA[:6].with_columns(pl.Series("=note", notes)), "--keep", "=note")
    assert pl.read_csv("out.csv")["'=note"].to_list() == ["'=1+1", "'@SUM(A1)", "'+1-2", "-5", "plain", None]


def test_unseen_categories_are_counted_over_all_chunks(run):
    said = run(DATA.with_columns(pl.col("occupation").replace("retail", "shop")))
    count = (DATA["occupation"] == "retail").sum()
    assert said.count("Warning") == 1
    assert f"In {count} of the rows, 'occupation' has a category" in said


def test_a_late_error_names_its_row_and_leaves_the_old_output(run, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    said = run(DATA.with_columns(DATA["income"].cast(pl.String).scatter(289, "lots")), status=2)
    assert "'income' has 'lots' in row 290 (line 291)" in said
    assert (tmp_path / "out.csv").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "out.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "data.csv"], "would change the data"),
        (["--out", "out.xlsx"], ".csv, .tsv, .parquet, .jsonl"),
        (["--keep", "nobody"], "no column 'nobody' for --keep"),
        (["--keep", "score"], "--keep names 'score'"),
        (["--encoding", "martian"], "--encoding is 'martian'"),
        (["--separator", "::"], "--separator is '::'"),
    ],
)
def test_a_bad_option_is_named(run, options, message):
    assert message in run(DATA.with_columns(score=0), *options, status=2)
