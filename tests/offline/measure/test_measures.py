import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import rankdata, wasserstein_distance
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score

from evenscore.core.data.group_spec import GroupSpec, read_groups
from evenscore.core.data.segments import Segment
from evenscore.core.data.tables import as_table
from evenscore.core.errors import InputError
from evenscore.core.metrics.decisions import threshold_for
from evenscore.offline.measure.measures import measure, measure_tally
from evenscore.offline.measure.tally import tally

ROWS = 3000
RANDOM = np.random.default_rng(0)
NAMES = RANDOM.choice(["a", "b", "c"], ROWS, p=[0.6, 0.3, 0.1])
A, B = NAMES == "a", NAMES == "b"
SCORES = expit(RANDOM.normal(-0.5 * B, 1 + B)).round(2).clip(0.01, 0.99)
LABELS = (RANDOM.random(ROWS) < SCORES) * 1.0
WEIGHTS = RANDOM.uniform(0.2, 3, ROWS)
SEGMENTS = (Segment("yes", LABELS == 1, 0.75), Segment("no", LABELS == 0, 0.25))


def groups_of(names=NAMES, **columns):
    spec = GroupSpec.of(group="g", reference="a", weight="w" if columns else None)
    return read_groups(as_table({"g": names, **columns}), spec)


def distance(values, rows=slice(None)):
    return wasserstein_distance(values[rows], values[rows], (WEIGHTS * A)[rows], (WEIGHTS * B)[rows])


def test_weighted_figures_equal_scipy_s_and_scikit_learn_s():
    report = measure(SCORES, groups_of(w=WEIGHTS), "high", labels=LABELS)
    bias = report.comparisons[0]
    assert [each.group for each in report.measured] == ["b", "c"]
    assert (bias.group_rows, bias.reference_rows) == (B.sum(), A.sum())
    assert bias.w1 == pytest.approx(distance(SCORES), abs=1e-12)
    assert bias.net == pytest.approx(bias.reference_mean - bias.group_mean)
    assert bias.noise < bias.low < bias.w1 < bias.high
    assert not report.comparisons[1].detected
    assert report.auc == pytest.approx(roc_auc_score(LABELS, SCORES, sample_weight=WEIGHTS))
    assert report.loss == pytest.approx(log_loss(LABELS, SCORES, sample_weight=WEIGHTS))


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_ranks_impact_and_mean_difference_follow_their_definitions(favorable):
    report = measure(SCORES, groups_of(), favorable)
    bias, ranks = report.comparisons[0], rankdata(SCORES) / ROWS
    approved, sign = (SCORES > 0.5, 1) if favorable == "high" else (SCORES <= 0.5, -1)
    assert bias.rank_w1 == pytest.approx(wasserstein_distance(ranks[A], ranks[B]))
    assert report.approval_rate == pytest.approx(approved.mean())
    assert bias.impact_ratio == pytest.approx(approved[B].mean() / approved[A].mean())
    assert bias.threshold_impact_ratio == pytest.approx(bias.impact_ratio)
    deviation = np.sqrt((SCORES[A].var() + SCORES[B].var()) / 2)
    assert bias.standardized_mean_difference == pytest.approx(
        sign * (SCORES[A].mean() - SCORES[B].mean()) / deviation
    )


def test_bunching_the_scores_lowers_w1_and_nothing_that_is_shown_beside_it():
    before, after = (
        measure(scores, groups_of(), "high", labels=LABELS, approval_rate=0.3)
        for scores in (SCORES, SCORES / 10)
    )
    assert after.worst.w1 == pytest.approx(before.worst.w1 / 10)
    assert after.auc == pytest.approx(before.auc)
    assert after.worst.rank_w1 == pytest.approx(before.worst.rank_w1)
    assert after.worst.impact_ratio == pytest.approx(before.worst.impact_ratio)


@pytest.mark.parametrize("favorable", ["high", "low"])
def test_both_curves_enclose_the_positive_and_the_negative_bias(favorable):
    bias = measure(SCORES, groups_of(), favorable).comparisons[0]
    curves = bias.curves
    for points, heights in (
        (curves.thresholds, curves.classifier_bias),
        (curves.quantiles, curves.quantile_bias),
    ):
        areas = [np.trapezoid(np.maximum(sign * np.array(heights), 0), points) for sign in (1, -1)]
        assert areas == pytest.approx([bias.positive, bias.negative], abs=0.002)


def test_impact_across_cut_offs_is_the_impact_at_each_rate():
    curves = measure(SCORES, groups_of(), "low").comparisons[0].curves
    at_rate = measure(SCORES, groups_of(), "low", approval_rate=curves.approval_rates[3]).comparisons[0]
    assert curves.impact_ratios[3] == pytest.approx(at_rate.impact_ratio)


def test_segments_give_the_weighted_sum_of_their_distances():
    bias = measure(SCORES, groups_of(w=WEIGHTS), "high", segments=SEGMENTS).comparisons[0]
    distances = [distance(SCORES, segment.mask) for segment in SEGMENTS]
    assert [part.w1 for part in bias.segments] == pytest.approx(distances, abs=1e-12)
    assert bias.w1 == pytest.approx(0.75 * distances[0] + 0.25 * distances[1], abs=1e-12)


def test_a_thousand_rows_against_two_is_insufficient_data():
    report = measure(SCORES[:1002], groups_of(["a"] * 1000 + ["b"] * 2), "high")
    assert report.comparisons[0].w1 is None
    assert report.comparisons[0].reason == "'b' has 2 rows, and 30 are needed."
    assert report.worst is None


def test_a_thin_or_empty_segment_is_insufficient_data():
    for mask in (np.arange(ROWS) < 60, np.zeros(ROWS, dtype=bool)):
        report = measure(SCORES, groups_of(), "high", segments=[Segment("few", mask, 1)])
        assert "in the segment 'few'" in report.comparisons[0].reason


def test_rows_without_a_score_are_counted_and_left_out():
    kept = np.arange(ROWS) >= 5
    report = measure(np.where(kept, SCORES, np.nan), groups_of(w=WEIGHTS), "high")
    assert (report.rows, report.excluded_rows) == (ROWS, 5)
    assert report.comparisons[0].w1 == pytest.approx(distance(SCORES, kept))


def test_quantities_have_a_squared_error_and_no_threshold():
    scores = 1e9 + 500 * SCORES
    labels = scores + RANDOM.normal(size=ROWS)
    report = measure(scores, groups_of(), "high", labels=labels)
    assert (report.threshold, report.approval_rate, report.auc) == (None, 0.5, None)
    assert report.loss == pytest.approx(mean_squared_error(labels, scores))


def test_equal_scores_have_no_bias_and_no_standardised_difference():
    bias = measure(np.full(ROWS, 0.3), groups_of(), "high").comparisons[0]
    assert (bias.w1, bias.impact_ratio, bias.standardized_mean_difference) == (0, 1, None)


def test_merged_histograms_give_what_the_rows_give():
    groups, grid = groups_of(w=WEIGHTS), np.linspace(0, 1, 101)
    first, second, third = (
        tally(
            SCORES[rows],
            groups.take(rows),
            labels=LABELS[rows],
            segments=[segment.take(rows) for segment in SEGMENTS],
            grid=grid,
        )
        for rows in np.split(np.argsort(NAMES), [0, A.sum()])
    )
    merged = measure_tally(first + second + third, "high")
    whole = measure(SCORES, groups, "high", labels=LABELS, segments=SEGMENTS)
    assert (merged.rows, merged.auc, merged.loss) == pytest.approx((whole.rows, whole.auc, whole.loss))
    for field in ("group_rows", "w1", "positive", "high", "noise", "rank_w1", "impact_ratio"):
        assert getattr(merged.worst, field) == pytest.approx(getattr(whole.worst, field))


def test_a_threshold_holds_its_approval_rate():
    scores = np.arange(100.0)
    assert (scores > threshold_for(0.25, scores, np.ones(100), "high")).sum() == 25
    assert (scores <= threshold_for(0.25, scores, np.ones(100), "low")).sum() == 25


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"threshold": np.nan}, "`threshold`"),
        ({"approval_rate": 30}, "`approval_rate`"),
        ({"level": 95}, "`confidence`"),
    ],
)
def test_bad_settings_are_refused(options, flag):
    with pytest.raises(InputError, match=flag):
        measure(SCORES, groups_of(), "high", **options)
