from dataclasses import replace as with_fields

import numpy as np
import pytest
from msgspec.structs import replace

from evenscore.core.errors import EvenscoreWarning
from evenscore.offline.api.audit import audit
from evenscore.offline.report.fit_findings import fit_findings, fit_headline
from evenscore.offline.search.selection import Target, choose

EVEN = np.linspace(0.2, 0.7, 1000)


def report_on(favorable="high", **scores):
    data = {
        "score": np.concatenate(list(scores.values())),
        "team": [name for name, values in scores.items() for _ in values],
    }
    return audit(data, score="score", group="team", reference="a", favorable=favorable).report


def cautions(findings):
    return " ".join(finding.text for finding in findings if finding.caution)


def selecting(facts, **target):
    return replace(facts, selection=choose(facts.frontier, Target(**target)))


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


def test_a_fit_leads_with_the_cut_on_held_out_rows(halved):
    cut = 1 - halved.facts.after.worst.w1 / halved.facts.before.worst.w1
    assert halved.report.headline == f"The selected model removes {cut:.0%} of the bias on held-out rows."


@pytest.mark.parametrize(
    ("target", "headline"),
    [
        ({"max_bias": 0}, "The target was not met."),
        ({"bias_cut": 0}, "The model meets the target as it is, and is unchanged."),
        ({"omega": 0}, "No fairer alternative found. The model is unchanged."),
        ({"bias_cut": 0.5, "max_loss_increase": 0}, "The target was not met: no fairer alternative found."),
    ],
)
def test_a_missed_target_or_an_unchanged_model_is_the_headline(halved, target, headline):
    frontier = halved.facts.frontier
    costlier = [each for each in frontier.candidates if each.outcome.loss > frontier.original.outcome.loss]
    search = replace(
        halved.facts.search, frontier=replace(frontier, candidates=(frontier.original, *costlier))
    )
    assert fit_headline(selecting(replace(halved.facts, search=search), **target)) == headline


def test_the_headline_admits_when_flattening_is_as_good(halved):
    facts, frontier = halved.facts, halved.facts.frontier
    flattened = replace(facts.chosen, family="flatten")
    search = replace(facts.search, frontier=replace(frontier, candidates=(*frontier.candidates, flattened)))
    assert "no more cheaply than flattening" in fit_headline(replace(facts, search=search))


def test_a_cut_that_does_not_carry_over_is_not_claimed(halved):
    facts = replace(halved.facts, after=halved.facts.before)
    assert fit_headline(facts) == "The selected model is no fairer on held-out rows."
    assert "intervals before and after overlap" in cautions(fit_findings(facts, halved.report.groups))


def test_a_target_that_held_out_rows_just_miss_is_explained(halved):
    target = Target(max_bias=0.99 * halved.facts.after.worst.w1)
    facts = replace(halved.facts, selection=replace(halved.facts.selection, target=target))
    assert any("within the sampling error" in each.text for each in fit_findings(facts, halved.report.groups))


def test_amplified_features_and_the_notes_of_the_search_are_cautions(halved):
    first, *others = (replace(change, amplified=False) for change in halved.facts.changes)
    facts = replace(
        halved.facts, changes=(replace(first, amplified=True), *others), notes=("b is worse off.",)
    )
    warned = cautions(fit_findings(facts, halved.report.groups))
    assert f"amplifies part of the effect of “{first.feature}”," in warned
    assert "b is worse off." in warned


def test_enforce_mode_is_a_caution(halved):
    facts = replace(halved.facts, igd=replace(halved.facts.igd, mode="enforce"))
    assert "unlawful" in cautions(fit_findings(facts, halved.report.groups))
    assert "unlawful" not in cautions(halved.report.findings)
    assert "<b>enforce</b> mode" in with_fields(halved.report, fit=facts).to_html()


def test_a_warning_about_the_data_is_a_caution(loans, fit_loans):
    with pytest.warns(EvenscoreWarning, match="identifier"):
        report = fit_loans(loans.with_row_index("id"), bias_cut=0, igd="off").report
    assert "'id' looks like an identifier" in cautions(report.findings)
