import json
import re
import time

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.stats import wasserstein_distance
from sklearn.metrics import roc_auc_score

import evenscore
from evenscore.cli.root import main
from evenscore.core.metrics.intervals import auc_error, drift
from evenscore.offline.history import decisions
from support.decisions import decided, fitted_bundle, moment, with_ids, write_log
from support.serving import variant

WOMAN = pl.col("sex") == "female"


@pytest.fixture(scope="module")
def bundle():
    return fitted_bundle()


@pytest.fixture(scope="module")
def people(bundle):
    """Three months, in the last of which women's incomes fall, with what the bundle makes of them."""
    rows = with_ids(evenscore.lending(12_000, seed=7)).with_columns(month=pl.int_range(12_000) // 4000 + 1)
    fallen = pl.when(WOMAN & (pl.col("month") == 3)).then(pl.col("income") * 0.4).otherwise("income")
    rows = rows.with_columns(income=fallen)
    return rows.hstack(evenscore.score(bundle, rows))


@pytest.fixture(scope="module")
def log(bundle, people, tmp_path_factory):
    months = [decided(bundle, part, moment(part["month"][0])) for part in people.partition_by("month")]
    return write_log(tmp_path_factory.mktemp("log"), *months)


@pytest.fixture(scope="module")
def found(log, people):
    late = people.sample(fraction=1, shuffle=True, seed=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decisions, "ROWS_AT_ONCE", 2500)  # So that the join takes several parts.
        return evenscore.history(log, groups=[late[:5000], late[5000:]], labels=late.select("id", "default"))


def said(result):
    return " ".join(finding.text for finding in result.report.findings)


def test_each_periods_figures_are_those_of_scipy_and_scikit_learn(found, people, bundle):
    assert [one.period for one in found.periods] == ["2025-01", "2025-02", "2025-03"]
    for one, rows in zip(found.periods, people.partition_by("month"), strict=True):
        women, men, (group,), own = rows.filter(WOMAN), rows.filter(~WOMAN), one.groups, one.performance
        assert (one.bundle, one.decisions, group.rows) == (bundle.manifest.id, 4000, len(women))
        assert group.w1.value == pytest.approx(wasserstein_distance(women["score"], men["score"]), abs=1e-5)
        assert group.impact_ratio.value == pytest.approx(women["decision"].mean() / men["decision"].mean())
        assert one.approved.value == pytest.approx(rows["decision"].mean())
        assert own.auc.value == pytest.approx(roc_auc_score(rows["default"], rows["score"]), abs=2e-4)
        assert own.mean_outcome.value == pytest.approx(rows["default"].mean())
        tenths = rows.sort("score").group_by(pl.int_range(4000) // 400).agg(pl.col("score", "default").mean())
        error = (tenths["score"] - tenths["default"]).abs().mean()
        assert own.calibration_error.value == pytest.approx(error, abs=2e-3)


def test_only_the_month_that_changed_is_beyond_the_baseline(found, bundle):
    (baseline,) = bundle.manifest.reference.baselines
    groups, periods = found.comparisons_frame(), found.periods_frame()
    assert groups.above_limit.tolist() == [False, False, True]
    assert set(zip(groups.baseline_w1, groups.limit, strict=True)) == {(baseline.w1, baseline.limit)}
    drifted = found.drift_frame().query("psi_low > 0.25")
    assert (set(drifted.period), set(drifted.name) - {"score"}) == ({"2025-03"}, {"income"})
    assert set(periods.baseline_auc) == {json.loads(bundle.evidence["report.json"])["after"]["auc"]}
    assert found.report.headline == "Bias was above its limit in 1 of 3 months."
    assert groups.cause.fillna("").tolist() == ["", "", "income"]
    assert re.search("2025-03: The gap for female widened .* income .* values fell for female", said(found))


def test_a_model_that_stops_predicting_is_found_and_one_that_holds_is_not(log, people):
    shuffled = pl.when(pl.col("month") == 2).then(pl.col("default").shuffle(0)).otherwise("default")
    result = evenscore.history(log, labels=people.select("id", default=shuffled), until="2025-02-28")
    verdicts = [(one.performance.auc_fell, one.performance.calibration_worse) for one in result.periods]
    assert verdicts == [(False, False), (True, True)]
    assert result.report.headline == "Bias is not measured, because the decisions have no groups."
    assert "AUC is below its baseline in 2025-02" in result.report.to_html()


def test_outcomes_of_the_approved_alone_or_too_young_are_said_to_be(log, people):
    known = people.filter(pl.col("decision") == 1, (pl.col("month") < 3) | (pl.int_range(12_000) % 3 == 0))
    result = evenscore.history(log, labels=known.select("id", "default"))
    assert [one.outcomes for one in result.periods] == ["approved only", "approved only", "too young"]
    first, _, last = result.periods
    assert (first.label_coverage.approved, first.label_coverage.refused) == (1, 0)
    assert (first.performance.baseline_auc, last.performance, last.bias.auc) == (None, None, None)
    assert "outcomes of 2025-03 are too young" in said(result)

    days = int(time.time() - moment(2, 20)) // 86_400
    stated = evenscore.history(log, labels=people.select("id", "default"), maturity=days)
    assert [one.outcomes for one in stated.periods] == ["known", "too young", "too young"]


def test_joins_are_counted_and_the_last_value_of_an_id_holds(log, people):
    known = people.filter(pl.col("decision") == 1).select("id", "sex")
    wrong = known[:100].with_columns(sex=pl.when(WOMAN).then(pl.lit("male")).otherwise(pl.lit("female")))
    strangers = pl.DataFrame({"id": ["x", "y", known["id"][0]], "sex": ["male", "MALE", None]})
    result = evenscore.history(log, period="year", groups=[wrong, known, strangers])
    (one,), (join,) = result.periods, result.joins
    assert (join.matched, join.unmatched, join.revised) == (len(known), 2, 100)
    assert (one.groups[0].rows, one.group_coverage.overall) == (len(known.filter(WOMAN)), len(known) / 12_000)
    assert "whether a group is known depends on the decision" in said(result)


def test_each_bundle_and_shadow_mode_stand_apart_and_a_repeated_id_counts_once(bundle, people, tmp_path):
    strict, rows = variant(bundle, threshold=0.05), people[:1000]
    batches = [decided(bundle, rows), decided(bundle, rows[:300]), decided(strict, rows.drop("id"))]
    log = write_log(tmp_path, *batches, decided(bundle, rows, mode="shadow"), groups=True)
    result, name = evenscore.history(log), bundle.manifest.id
    own = {one.served_by: one for one in result.periods}
    live, other, shadow = own[name], own[strict.manifest.id], own[f"{name} (shadow)"]
    assert (live.decisions, result.repeated_decisions, result.decisions_without_id) == (1000, 300, 1000)
    assert other.approved.value == pytest.approx((rows["score"] <= 0.05).mean())
    assert other.groups[0].w1.value == pytest.approx(live.groups[0].w1.value, abs=1e-5)
    original = [part["original_score"] for part in rows.partition_by("sex")]
    assert shadow.groups[0].w1.value == pytest.approx(wasserstein_distance(*original), abs=1e-4)
    assert (shadow.groups[0].limit, shadow.score_drift) == (None, None)
    assert shadow.bias.threshold == bundle.manifest.original_threshold


@pytest.mark.parametrize(
    "groups",
    [
        {"group_probabilities": ["p"], "reference": "not p"},
        {"group": ["sex"], "bands": {"age": [40]}, "reference": "male", "intersections": True},
    ],
)
def test_probabilities_bands_and_intersections_are_measured_as_the_audit_does(log, people, groups):
    rows = people.with_columns(p=0.15 + 0.7 * WOMAN.cast(pl.Float64), age=20 + pl.int_range(12_000) % 50)
    result = evenscore.history(log, period="quarter", groups=rows, **groups)
    audited = evenscore.audit(rows, score="score", favorable="low", **groups).bias.comparisons
    for ours, theirs in zip(result.periods[0].groups, audited, strict=True):
        assert (ours.group, ours.w1.value) == (theirs.group, pytest.approx(theirs.w1, abs=1e-5))
        linear = ours.linear_w1 and ours.linear_w1.value
        assert linear == pytest.approx(theirs.linear and theirs.linear.w1, abs=1e-4)
    assert ("linear</th>" in result.report.to_html()) == ("group_probabilities" in groups)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"id": ["1", "2"], "sex": ["male", "female"]}}, "like '1', and the log's look like 'a0'"),
        ({"groups": {"id": ["a1"], "race": ["x"]}}, "has 'race' and not 'sex'"),
        ({"groups": {"key": ["a1"], "sex": ["x"]}}, "no column 'id'"),
        ({"labels": {"id": ["a1", "a2"], "y": ["bad", "good"]}}, "Give as `positive`"),
        ({"labels": {"id": ["a1"], "y": ["good"]}}, "Give as `positive`"),
        ({"labels": {"id": ["a1"], "y": [1], "z": [1]}}, "Say with `label`"),
        ({"since": "2030-01-01"}, "runs from 2025-01-10 to 2025-03-10"),
        ({"since": "1/2/2025"}, "Write a day as"),
        ({"favorable": "high"}, "in the bundle .* it is low"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(log, options, message):
    with pytest.raises(evenscore.InputError, match=message):
        evenscore.history(log, **options)


def test_the_command_writes_a_page_in_which_users_text_stays_text(log, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people.select("id", sex=pl.when(WOMAN).then(pl.lit("<script>[b]")).otherwise("sex")).write_csv("g.csv")
    people.select("id", paid=pl.col("default").replace_strict({0: "repaid", 1: "lost"})).write_csv("y.csv")
    command = f"history {log} --groups g.csv --labels y.csv --positive lost --report r.html"
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 0, result.output
    assert "<script>[b]" in result.output
    assert "<script>" not in (tmp_path / "r.html").read_text()
    assert {one["outcomes"] for one in json.loads((tmp_path / "r.json").read_text())["periods"]} == {"known"}


def test_the_intervals_of_auc_and_drift_hold_the_truth():
    random, even, moved = np.random.default_rng(0), np.full(10, 0.1), np.linspace(0.04, 0.16, 10)
    samples = np.stack([random.multinomial(300, even, 400), random.multinomial(100, moved, 400)], axis=1)
    areas = [
        (positives @ (np.cumsum(negatives) - negatives / 2)) / 30_000 for negatives, positives in samples
    ]
    assert np.mean([auc_error(*each) for each in samples * 1.0]) == pytest.approx(np.std(areas), rel=0.1)
    for shares in (even, moved):
        truth = (shares - even) @ np.log(shares / even)
        bounds = [drift(counts * 1.0, even, 1.96) for counts in random.multinomial(1000, shares, 400)]
        assert np.mean([each.low <= truth <= each.high for each in bounds]) >= 0.93
