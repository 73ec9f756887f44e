"""One local cluster, with two executor processes, serves every test."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import psutil
import pytest
from msgspec.structs import replace
from pandas.testing import assert_frame_equal
from scipy.stats import wasserstein_distance

from evenscore.core.bundle.bundle import Bundle
from evenscore.core.data.group_spec import GroupSpec
from evenscore.core.errors import InputError
from evenscore.core.metrics.figures import FIGURES, Figure
from evenscore.offline.api.audit import audit
from evenscore.offline.api.fit import fit
from evenscore.offline.api.score import score
from evenscore.offline.inputs.columns import Columns
from evenscore.offline.inputs.synthetic import lending
from support import needs
from support.column_types import typed_frame, uncorrected_bundle
from support.processes import cli, eventually

ROWS = 20_000
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SEX = {"group": "sex", "reference": "male"}


@pytest.fixture(scope="module")
def spark():
    from evenscore.offline.spark import start_session

    needs.module("pyspark")
    needs.program("java")
    session = start_session(
        "local-cluster[2,1,1024]",
        {
            "spark.sql.shuffle.partitions": "2",
            "spark.ui.showConsoleProgress": "false",
            "spark.locality.wait": "0",
            "spark.task.maxFailures": "2",
            "spark.sql.codegen.wholeStage": "false",
            "spark.driver.extraJavaOptions": QUICK_START,
            "spark.executor.extraJavaOptions": QUICK_START,
        },
    )
    yield session
    session.stop()


@pytest.fixture(scope="module")
def people(bundle_path):
    random = np.random.default_rng(0)
    rows = lending(ROWS, seed=3).with_row_index("id").cast({"id": pl.Int64})
    return rows.with_columns(
        risk=score(bundle_path, rows)["original_score"].scatter([5], None),
        day=np.datetime64("2025-01-01") + np.arange(ROWS) % 90,
        weight=random.gamma(2, size=ROWS),
        likely=((rows["sex"] == "female").to_numpy() + random.random(ROWS)) / 2,
        sex=rows["sex"].scatter([0, 1], ["MALE ", None]),
    )


@pytest.fixture(scope="module")
def folder(people, tmp_path_factory):
    """Write files that grow, since Spark reads the largest first. The first has one row, so one group."""
    folder = tmp_path_factory.mktemp("people")
    for number, (start, stop) in enumerate([(0, 1), (1, 5000), (5000, ROWS)]):
        people[start:stop].write_parquet(folder / f"part-{number}.parquet")
    return folder


@pytest.fixture(scope="module")
def frame(spark, folder):
    return spark.read.parquet(str(folder))


def assert_agree(found, exact):
    assert (found.rows, found.excluded_rows) == (exact.rows, exact.excluded_rows)
    assert (found.auc, found.loss) == pytest.approx((exact.auc, exact.loss), abs=1e-4)
    for ours, theirs in zip(found.comparisons, exact.comparisons, strict=True):
        assert (ours.group, ours.reference, ours.group_rows) == (
            theirs.group,
            theirs.reference,
            theirs.group_rows,
        )
        for name in ("w1", "positive", "negative", "low", "high", "rank_w1", "threshold_impact_ratio"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=1e-4), name
        assert ours.figures == pytest.approx(theirs.figures, abs=1e-3)
        for name in ("w1", "low", "high", "impact_ratio") if theirs.linear else ():
            assert getattr(ours.linear, name) == pytest.approx(getattr(theirs.linear, name), abs=1e-3), name


def test_the_command_scores_files_in_order_as_one_machine_does(spark, folder, people, bundle_path, tmp_path):
    cli("score", bundle_path, folder, "--spark", "local", "--keep", "id", "--out", tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out" / "*.parquet").equals(score(bundle_path, people, keep="id"))
    again = cli("score", bundle_path, folder, "--spark", "local", "--out", tmp_path / "out", status=2)
    assert "exists" in again.stderr


@pytest.mark.filterwarnings("ignore::evenscore.EvenscoreWarning")
def test_each_column_reaches_the_model_in_the_type_that_it_was_trained_on(spark):
    def model(rows):
        spelt = rows["codes"].astype(str).str.len() + rows["digits"].str.len() + ~rows["bool"]
        return rows["float"] + spelt + rows["ordered"].cat.codes + rows["day"].dt.dayofweek

    names = ["float", "codes", "digits", "bool", "ordered", "day"]
    bundle, later = uncorrected_bundle(model, typed_frame(names, 120, 0)), typed_frame(names, 40, 1)
    rows = pl.from_pandas(later.astype({"ordered": str, "codes": float})).cast({"day": pl.Date})
    scored = score(bundle, spark.createDataFrame(rows.to_arrow())).toArrow()
    assert scored["original_score"].to_numpy() == pytest.approx(model(later))


def test_the_command_audits_with_weights_as_scipy_does(spark, folder, people):
    options = ["--score", "risk", "--group", "sex", "--reference", "male", "--favorable", "low", "--json"]
    printed = json.loads(cli("audit", folder, *options, "--weight", "weight", "--spark", "local").stdout)
    known = people.drop_nulls(["sex", "risk"])
    women, men = known.filter(pl.col("sex") == "female"), known.filter(pl.col("sex") != "female")
    expected = wasserstein_distance(women["risk"], men["risk"], women["weight"], men["weight"])
    assert printed["comparisons"][0]["w1"] == pytest.approx(expected, abs=1e-4)
    assert printed["excluded_rows"] == 2


@pytest.mark.parametrize(
    "options",
    [
        {"group_probabilities": "likely", "reference": "not likely", "weight": "weight"},
        SEX | {"label": "default", "positive": 1, "criterion": "equalized-odds"},
        SEX | {"segment": "occupation"},
    ],
    ids=["probabilities", "equalized odds", "segments"],
)
def test_an_audit_agrees_with_the_exact_one(frame, people, options, monkeypatch):
    def mean_score(reference, group, favorable):
        return float(np.average(group.support, weights=group.scores))

    monkeypatch.setitem(FIGURES, "mean_score", Figure("A figure that was added", mean_score))
    found, exact = (audit(data, score="risk", favorable="low", **options) for data in (frame, people))
    assert_agree(found.bias, exact.bias)
    assert found.comparisons[0].figures["mean_score"] == pytest.approx(exact.comparisons[0].group_mean)
    assert bool(found.comparisons[0].linear) == ("group_probabilities" in options)


@pytest.mark.parametrize(
    "options",
    [{"decision": "default", "selected": 0, "period": "day"}, {"score": "late_payments", "favorable": "low"}],
    ids=["decisions by period", "tied scores"],
)
def test_selection_rates_bands_and_periods_are_the_exact_ones(frame, people, options):
    options = options | {"group": "sex", "bands": {"years_employed": [5]}, "against_highest": True}
    found, exact = (audit(data, **options) for data in (frame, people))
    assert_frame_equal(found.selection_rates_frame(), exact.selection_rates_frame())
    assert len(found.periods) == 3 * ("period" in options)
    for ours, theirs in zip(found.periods, exact.periods, strict=True):
        assert ours.period == theirs.period
        assert_agree(ours.bias, theirs.bias)


def test_an_executor_s_refusal_reaches_the_user_and_leaves_no_output(spark, people, bundle_path, tmp_path):
    people[:10].with_columns(income=pl.lit("lots")).write_parquet(tmp_path / "bad.parquet")
    out = tmp_path / "out"
    result = cli("score", bundle_path, tmp_path / "bad.parquet", "--spark", "local", "--out", out, status=2)
    assert "'income' has 'lots'" in result.stderr
    assert not out.exists()


def test_a_code_among_the_scores_stops_an_audit(spark, people):
    points = (850 - 500 * people["risk"]).round().scatter(range(100, ROWS, 100), 8888)
    frame = spark.createDataFrame(people.select("sex", points=points).to_arrow())
    with pytest.raises(InputError, match=r"is 8888 in 199 of the rows.*'none', empty those cells"):
        audit(frame, score="points", favorable="high", **SEX)


def test_an_unknown_reference_lists_the_groups(frame):
    with pytest.raises(InputError, match="'female', 'male'"):
        audit(frame, score="risk", group="sex", reference="other", favorable="low")


def test_a_sample_keeps_small_strata_whole_and_weighs_what_the_frame_does(frame, people, monkeypatch):
    from evenscore.offline.spark import fit as spark_fit

    monkeypatch.setattr(spark_fit, "SAMPLE_ROWS", 4000)
    columns = Columns(
        label="default",
        positive="1",
        favorable="low",
        groups=GroupSpec.of(**SEX),
        criterion="parity",
        segment=None,
        segment_weights=None,
    )
    sample, weighted = spark_fit.draw_sample(frame, columns, seed=0)
    weights = sample.numbers(weighted.groups.weight)
    assert len(sample) == pytest.approx(4000, rel=0.1)
    assert {0, 1} <= set(sample.numbers("id"))
    assert np.average(sample.numbers("default"), weights=weights) == pytest.approx(people["default"].mean())


def test_a_bundle_gets_the_checks_of_one_machine_each_score_at_its_own_cut_off(
    frame, people, bundle_path, monkeypatch
):
    stored = Bundle.load(bundle_path)
    manifest = replace(stored.manifest, threshold=0.12, original_threshold=0.2)
    options = {"bundle": Bundle(manifest, stored.model, stored.evidence), "label": "default", "positive": 1}
    monkeypatch.setattr(sys.modules[audit.__module__], "SPARK_SAMPLE", 8000)
    found, exact = (audit(data, **options) for data in (frame, people))
    assert (found.original.threshold, found.bias.threshold) == (0.2, 0.12)
    assert_agree(found.original, exact.original)
    assert found.checks_frame()["result"].tolist() == exact.checks_frame()["result"].tolist()
    assert any(f"a sample of {found.sampled_rows:,}" in each.text for each in found.report.findings)


def test_people_are_counted_across_partitions(spark, people):
    once = people[:2000].select("risk", "sex", applicant_id=pl.when(pl.col("id") >= 10).then("id"))
    rows = pl.concat([once] * 3)
    frame = spark.createDataFrame(rows.to_arrow()).repartition(3)
    found, exact = (audit(data, score="risk", favorable="low", **SEX).bias for data in (frame, rows))
    assert (found.people, found.id_column) == (exact.people, exact.id_column) == (2020, "applicant_id")
    assert_agree(found, exact)


@pytest.mark.parametrize("option", [{"tiers": [0.1]}, {"shortlist": 3, "per": "day"}, {"exposure": "weight"}])
def test_options_that_need_all_the_rows_at_once_are_refused(frame, option):
    with pytest.raises(InputError, match="stay on Spark"):
        audit(frame, score="risk", favorable="low", **SEX, **option)


def test_a_fit_on_a_sample_is_checked_on_all_rows(frame, people, bundle_path, monkeypatch):
    monkeypatch.setattr("evenscore.offline.spark.fit.SAMPLE_ROWS", 8000)
    model = Bundle.load(bundle_path).model
    result = fit(
        frame, model=model, label="default", positive=1, favorable="low", bias_cut=0.5, igd="off", **SEX
    )
    exact = audit(people, bundle=result.bundle, label="default", positive=1)
    assert_agree(result.all_rows.bias, exact.bias)
    assert_agree(result.all_rows.original, exact.original)
    assert exact.bias.worst.w1 < 0.65 * exact.original.worst.w1


@pytest.mark.filterwarnings("error::evenscore.EvenscoreWarning")  # Such as that the function is pickled.
def test_each_worker_loads_the_model_once(frame, tmp_path):
    calls = []

    def model(rows):
        if "SPARK_REUSE_WORKER" in os.environ:
            calls.append(len(rows))  # Each load has a copy of this list.
            with (tmp_path / f"calls-{os.getpid()}").open("a") as log:
                log.write(f"{len(calls)}\n")
        return 1 / (1 + rows["income"] / 50_000)

    audit(frame.select("income", "sex").repartition(6), model=model, favorable="low", **SEX)
    counts = [list(map(int, log.read_text().split())) for log in tmp_path.glob("calls-*")]
    assert all(count == list(range(1, len(count) + 1)) for count in counts)
    assert max(map(len, counts)) > 1


def test_an_audit_survives_an_executor_killed_in_mid_job(frame, people, tmp_path):
    def model(rows):
        if "SPARK_REUSE_WORKER" in os.environ and not (tmp_path / "killed").exists():
            (tmp_path / f"busy-{os.getpid()}").touch()
            while not (tmp_path / "killed").exists():
                time.sleep(0.05)
        return 1 / (1 + rows["income"] / 50_000)

    options = {"model": model, "favorable": "low", **SEX}
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(audit, frame.select("income", "sex"), **options)
        try:
            busy = eventually(lambda: next(tmp_path.glob("busy-*"), None))
            worker = psutil.Process(int(busy.name.removeprefix("busy-")))
            executor = next(parent for parent in worker.parents() if parent.name() == "java")
            assert "org.apache.spark.executor.CoarseGrainedExecutorBackend" in executor.cmdline()
            assert executor in psutil.Process().children(recursive=True)
            executor.kill()
        finally:
            (tmp_path / "killed").touch()
    assert_agree(job.result().bias, audit(people.select("income", "sex"), **options).bias)
