from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from evenscore.core.errors import EvenscoreWarning
from evenscore.offline.checks.results import Check
from evenscore.offline.report.fit_findings import fit_findings, fit_headline
from evenscore.offline.search.selection import Target, choose


@pytest.fixture
def facts(halved):
    """A fit with no check to fail."""
    return replace(halved.facts, validation=replace(halved.facts.validation, checks=()))


def cautions(findings):
    return " ".join(finding.text for finding in findings if finding.caution)


def selecting(facts, **target):
    return replace(facts, selection=choose(facts.frontier, Target(**target)))


def test_a_fit_leads_with_the_cut_on_held_out_rows(facts):
    cut = 1 - facts.after.worst.w1 / facts.before.worst.w1
    assert fit_headline(facts) == f"The selected model removes {cut:.0%} of the bias on held-out rows."


@pytest.mark.parametrize(
    ("target", "headline"),
    [
        ({"max_bias": 0}, "The target was not met."),
        ({"bias_cut": 0}, "The model meets the target as it is, and is unchanged."),
        ({"omega": 0}, "No fairer alternative found. The model is unchanged."),
        ({"bias_cut": 0.5, "max_loss_increase": 0}, "The target was not met: no fairer alternative found."),
    ],
)
def test_a_missed_target_or_an_unchanged_model_is_the_headline(facts, target, headline):
    frontier = facts.frontier
    costlier = [each for each in frontier.candidates if each.outcome.loss > frontier.original.outcome.loss]
    search = replace(facts.search, frontier=replace(frontier, candidates=(frontier.original, *costlier)))
    assert fit_headline(selecting(replace(facts, search=search), **target)) == headline


def test_a_target_for_decisions_leads_with_the_impact_ratio(facts):
    facts = replace(facts, selection=replace(facts.selection, target=Target(min_impact_ratio=0.8)))
    before, after = (each.worst.threshold_impact_ratio for each in (facts.before, facts.after))
    assert fit_headline(facts).endswith(f"takes the impact ratio from {before:.3f} to {after:.3f}.")
    missed = replace(facts.validation, checks=(Check(name="Target", passed=False, detail=""),))
    assert fit_headline(replace(facts, validation=missed)) == (
        f"The selected model misses the target on held-out rows, where its impact ratio is {after:.3f}."
    )


def test_the_headline_does_not_contradict_the_check_of_the_target(facts):
    reached = replace(facts.validation, checks=(Check(name="Target", passed=True, detail=""),))
    facts = replace(selecting(facts, max_bias=0), validation=reached)
    assert fit_headline(facts).endswith("on the selection rows, though the held-out rows reach it.")


def test_the_headline_admits_when_flattening_is_as_good(facts):
    frontier = facts.frontier
    flattened = replace(facts.chosen, family="flatten")
    search = replace(facts.search, frontier=replace(frontier, candidates=(*frontier.candidates, flattened)))
    assert "no more cheaply than flattening" in fit_headline(replace(facts, search=search))


def test_a_cut_that_does_not_carry_over_is_not_claimed(halved):
    facts = replace(halved.facts, after=halved.facts.before)
    assert fit_headline(facts) == "The selected model is no fairer on held-out rows."
    assert "intervals before and after overlap" in cautions(fit_findings(facts, halved.report.groups))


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
    assert "In enforce mode" in with_fields(halved.report, fit=facts).to_html()


def test_a_warning_about_the_data_is_a_caution(loans, fit_loans):
    with pytest.warns(EvenscoreWarning, match="identifier"):
        report = fit_loans(loans.with_row_index("id"), bias_cut=0, igd="off").report
    assert "'id' looks like an identifier" in cautions(report.findings)
