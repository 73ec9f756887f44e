import numpy as np
import pytest

from evenscore.offline.api.audit import audit

EVEN = np.linspace(0.2, 0.7, 1000)


def report_on(favorable="high", **scores):
    data = {
        "score": np.concatenate(list(scores.values())),
        "team": [name for name, values in scores.items() for _ in values],
    }
    return audit(data, score="score", group="team", reference="a", favorable=favorable).report


def cautions(findings):
    return " ".join(finding.text for finding in findings if finding.caution)


@pytest.mark.parametrize(
    ("favorable", "other", "headline"),
    [
        ("high", EVEN - 0.1, "The scores favour “a” over “b”."),
        ("low", EVEN - 0.1, "The scores favour “b” over “a”."),
        ("high", np.linspace(0, 0.9, 1000), "The scores of “b” and “a” differ, in both directions."),
        ("high", EVEN + 0.001, "No bias was found beyond what sampling noise can explain."),
        ("high", EVEN[:2], "Insufficient data: no group has enough rows for its bias to be measured."),
    ],
)
def test_the_headline_says_whom_the_scores_favour(favorable, other, headline):
    assert report_on(favorable, a=EVEN, b=other).headline == headline


def test_the_first_findings_give_the_size_and_the_approvals():
    size, approvals = report_on(a=EVEN, b=EVEN - 0.1).findings
    assert "move by 0.100" in size.text
    assert "20.0% of “b” and 40.0% of “a”: an impact ratio of 0.50" in approvals.text
    assert approvals.caution


def test_a_clear_bias_leads_over_a_larger_one_that_may_be_noise():
    report = report_on(a=np.tile(EVEN, 20), b=np.tile(EVEN, 20) - 0.02, c=EVEN[::30] - 0.022)
    assert report.bias.worst.group == "c"
    assert report.headline == "The scores favour “a” over “b”."


def test_a_small_group_is_a_caution_and_has_no_figure():
    report = report_on(a=EVEN, b=EVEN, c=EVEN[:2])
    assert "Insufficient data for “team: c”" in cautions(report.findings)
    assert "has 2 rows" in report.to_html()
