"""The checks and the business's figures, as a fit, its report and its terminal give them."""

import json
from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from evenscore.cli.output import show
from evenscore.core.errors import InputError
from evenscore.offline.api.fit_steps.notes import fit_notes
from evenscore.offline.checks.outcomes import check_target
from evenscore.offline.report.fit_findings import fit_findings, fit_headline
from evenscore.offline.search.selection import Target
from support.scorecards import check_named


def test_the_json_the_frames_and_the_notebook_have_the_checks(halved):
    checks, frame = halved.facts.validation.checks, halved.checks_frame().set_index("check")
    facts = json.loads(halved.bundle.evidence["report.json"])
    stored = facts["validation"]["checks"]
    assert [(each["name"], each["passed"]) for each in stored] == [
        (each.name, each.passed) for each in checks
    ]
    assert frame.loc["Target", "corrected"] == halved.facts.after.worst.w1
    assert frame.loc["Share approved", "original"] == pytest.approx(halved.facts.before.approval_rate)
    assert halved.checks_passed == facts["checks_passed"] == ("fail" not in set(frame.result))
    assert "Monotone directions" in halved._repr_html_()
    assert halved.report.headline in repr(halved)


def test_the_other_frames_hold_the_fits_figures(halved):
    facts = halved.facts
    assert halved.before_after_frame().w1.tolist() == [facts.before.worst.w1, facts.after.worst.w1]
    assert halved.candidates_frame().query("selected").loss.tolist() == [facts.chosen.outcome.loss]
    assert halved.explanations_frame().feature[0] == facts.search.explanations[0].features[0].feature
    women = (
        halved.business_frame()
        .set_index(["scenario", "group", "figure"])
        .loc["equal approval", "sex: female", "approved"]
    )
    assert (women.before, women.after) == pytest.approx(
        (facts.before.worst.group_approval, facts.after.worst.group_approval)
    )
    with pytest.raises(InputError, match="no points table"):
        halved.points_frame()


@pytest.mark.parametrize(
    ("share", "verdict"), [(0.99, "noise could explain"), (0.2, "beyond sampling noise")]
)
def test_a_target_that_the_held_out_rows_miss_is_said_plainly(halved, capsys, share, verdict):
    after = replace(halved.facts.after.worst, w1=0.04, low=0.02)
    facts = replace(halved.facts, after=replace(halved.facts.after, comparisons=(after,)))
    target = Target(max_bias=share * after.w1)
    scored = type("Rows", (), {"level": 0.95})
    check = check_target(scored, facts.before, facts.after, target, facts.frontier.comparisons)
    assert check.passed is False
    assert verdict in check.detail
    validation = replace(facts.validation, checks=(check,))
    facts = replace(facts, validation=validation, notes=tuple(validation.cautions()))
    assert fit_headline(facts).startswith("The selected model misses the target on held-out rows")
    show(with_fields(halved.report, findings=tuple(fit_findings(facts, ()))))
    assert "Failed check: target. 'sex: female' has W1" in capsys.readouterr().out


@pytest.mark.parametrize(("limit", "result"), [(1.0, "not tested"), (1e-6, "fail")])
def test_a_target_does_not_pass_on_rows_that_lack_one_of_its_groups(halved, limit, result):
    facts, scored = halved.facts, type("Rows", (), {"level": 0.95})
    searched = (*facts.frontier.comparisons, "race: black")
    check = check_target(scored, facts.before, facts.after, Target(max_bias=limit), searched)
    assert check.result == result
    assert "also covers 'race: black'" in check.detail


def test_each_declared_limit_is_checked(fit_loans):
    fitted = fit_loans(min_impact_ratio=0.9, max_loss_increase=0.2, igd="off")
    ratio, loss = check_named(fitted.facts.validation, "Target").parts
    before, after = fitted.facts.before, fitted.facts.after
    assert ratio.original == pytest.approx(before.worst.threshold_impact_ratio)
    assert (ratio.corrected, ratio.passed) == (found := after.worst.threshold_impact_ratio, found >= 0.9)
    assert (loss.original, loss.corrected) == pytest.approx((before.loss, after.loss))


def test_a_group_that_is_worse_off_is_pointed_out(halved):
    facts = halved.facts
    assert not list(fit_notes(facts.frontier, facts.selection, facts.before, facts.after))
    worse = replace(facts.before, comparisons=(replace(facts.before.worst, group_approval=0.5),))
    notes = " ".join(fit_notes(facts.frontier, facts.selection, facts.after, worse))
    assert "'sex: female' is worse off: its W1 rose" in notes
    assert "at the same overall approval rate" in notes


def test_a_model_that_does_no_better_than_flattening_is_pointed_out(halved):
    facts = halved.facts
    free = replace(facts.chosen.outcome, loss=facts.chosen.outcome.loss - 0.01)
    flat = replace(facts.chosen, family="flatten", outcome=free)
    frontier = replace(facts.frontier, candidates=(*facts.frontier.candidates, flat))
    assert "Flattening the scores" in next(fit_notes(frontier, facts.selection, facts.before, facts.after))


def test_a_cut_that_changes_no_rank_is_not_passed_off_as_a_fairer_ranking(halved):
    facts = halved.facts
    same_order = replace(facts.after.worst, rank_w1=facts.before.worst.rank_w1)
    facts = replace(facts, after=replace(facts.after, comparisons=(same_order,)))
    assert "bunch together" in next(fit_notes(facts.frontier, facts.selection, facts.before, facts.after))
    facts = replace(facts, validation=replace(facts.validation, checks=()))
    assert fit_headline(facts).endswith("mostly by bunching scores together.")


def test_with_group_probabilities_both_estimates_are_given(inferred, capsys):
    books = inferred.facts.validation.business.scenarios["equal approval"]
    [linear] = [book for book in books if book.name.endswith(": female (linear estimate)")]
    assert linear.approved.after.value == pytest.approx(inferred.facts.after.worst.linear.group_approval)
    show(inferred.report)
    assert f"{inferred.facts.after.worst.linear.impact_ratio:.3f}" in capsys.readouterr().out
    assert all(title in inferred.report.to_html() for title in ("Amount lost", "Price tiers"))
