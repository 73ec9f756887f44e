from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import wasserstein_distance

from evenscore import EvenscoreWarning, InputError, audit
from evenscore.offline.measure.periods import find_periods

RANDOM = np.random.default_rng(0)
TIMES = [datetime(2025, 1, 1) + timedelta(hours=2 * hour) for hour in range(4380)]
ROWS = pl.DataFrame({"when": TIMES, "sex": RANDOM.choice(["m", "f"], 4380), "score": RANDOM.random(4380)})
WORSENING = ROWS.with_columns(
    pl.col("score") * (1 - 0.4 * ((pl.col("sex") == "f") & (pl.col("when").dt.quarter() == 4)))
)
OPTIONS = {"score": "score", "group": "sex", "reference": "m", "favorable": "high", "period": "when"}


def test_each_period_has_the_figures_of_its_own_rows():
    frame = audit(WORSENING, period_length="quarter", **OPTIONS).periods_frame().set_index("period")
    last = WORSENING.filter(pl.col("when").dt.quarter() == 4)
    women, men = (last.filter(sex=sex)["score"] for sex in "fm")
    assert list(frame.index) == ["2025-Q1", "2025-Q2", "2025-Q3", "2025-Q4"]
    assert frame.loc["2025-Q4", ["w1", "threshold_impact_ratio", "approved"]].tolist() == pytest.approx(
        [
            wasserstein_distance(women, men),
            (women > 0.5).mean() / (men > 0.5).mean(),
            (last["score"] > 0.5).mean(),
        ]
    )


@pytest.mark.parametrize(("rows", "changed"), [(WORSENING, True), (ROWS, False)])
def test_only_a_change_beyond_noise_is_a_caution(rows, changed):
    report = audit(rows, **OPTIONS).report
    assert [each.caution for each in report.findings if each.text.startswith("Over time")] == [changed]
    assert "2025-12" in report.to_html()


def test_recorded_decisions_are_worded_as_such_and_a_period_that_selects_nobody_has_no_ratio():
    hired = [0] * 100 + [1] * 100 + ([1] * 40 + [0] * 10) + ([1] * 10 + [0] * 40)
    rows = {"hired": hired, "sex": (["m"] * 50 + ["f"] * 50) * 3, "when": np.repeat(["a", "b", "c"], 100)}
    found = audit(rows, decision="hired", group="sex", reference="m", period="when")
    frame = found.periods_frame()
    assert frame["impact_ratio"].tolist() == pytest.approx([np.nan, 1, 0.25], nan_ok=True)
    assert frame["group_approval"].tolist() == pytest.approx([0, 1, 0.2])
    words = [found.report.headline, *(each.text for each in found.report.findings)]
    assert words[0] == "The decisions favour “m” over “f”."
    assert words[2] == "The decisions selected 40.0% of “f” and 60.0% of “m”: an impact ratio of 0.67."
    assert "score" not in " ".join(words)
    assert words[0] in found.report.to_html()


def test_recorded_decisions_have_no_loss_against_a_label():
    rows = {"hired": [1, 1, 0, 0] * 50, "good": [1, 1, 1, 0] * 50, "sex": ["m"] * 100 + ["f"] * 100}
    found = audit(rows, decision="hired", label="good", positive=1, group="sex", reference="m")
    assert (found.bias.loss, found.bias.loss_name) == (None, None)
    assert found.bias.auc == pytest.approx((2 / 3 + 1) / 2)
    assert "log loss" not in found.report.to_html().lower()


def test_decisions_that_select_nobody_have_no_impact_ratio():
    rows = {"hired": [0] * 100, "sex": ["m", "f"] * 50}
    with pytest.warns(EvenscoreWarning, match="no group can differ"):
        found = audit(rows, decision="hired", group="sex", reference="m")
    assert (found.bias.approval_rate, found.bias.worst.impact_ratio) == (0, None)
    assert "selected 0.0% of “f” and 0.0% of “m”." in found.report.to_html()


def test_a_period_with_too_few_rows_has_no_figure_and_undated_rows_are_counted():
    rows = ROWS.with_columns(when=pl.Series(["early"] * 10 + [None] * 70 + ["late"] * 4300))
    with pytest.warns(EvenscoreWarning, match="overall figures: 70"):
        found = audit(rows, **OPTIONS)
    assert found.periods_frame()["status"].tolist() == ["insufficient data", "measured"]
    assert "insufficient data" in found.report.to_html()


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["10", "9", "n/a"], ["9", "10"]),
        (["2025-02", "2024-12"], ["2024-12", "2025-02"]),
        (["2025-03-01T23:00:00Z", "2025-03-01 01:00", "2025-03-02"], ["2025-03-01", "2025-03-02"]),
        (
            [f"{2020 + month // 12}-{month % 12 + 1:02}-01" for month in range(48)],
            ["2020", "2021", "2022", "2023"],
        ),
    ],
)
def test_periods_are_named_and_ordered(cells, names):
    assert list(find_periods(pl.Series(cells), None)) == names


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2025"], "Write every date as"),
        (["2025-01-31", "2025-02-30"], "'2025-02-30'"),
        (list(map(str, range(500))), "500 periods"),
    ],
)
def test_dates_that_leave_a_doubt_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        find_periods(pl.Series(cells), None)
