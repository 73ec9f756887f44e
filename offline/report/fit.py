"""What a fit says: first what changes for people, and then what a validator needs in order to sign."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.data.groups import comparison_name
from evenscore.core.errors import InputError
from evenscore.core.models.links import Link
from evenscore.offline.checks.fit_facts import CutOffChange, FitFacts, GroupChange, Tested
from evenscore.offline.checks.frames import POINTS_FILE, points_csv
from evenscore.offline.checks.proxies import EFFECT_UNITS
from evenscore.offline.checks.results import CalibrationChange
from evenscore.offline.igd import IgdSummary
from evenscore.offline.measure.results import GroupBias
from evenscore.offline.provenance import Run
from evenscore.offline.report import bias as words
from evenscore.offline.report import correction, plots, prices, renewal
from evenscore.offline.report.base import Report
from evenscore.offline.report.blocks import Block, Figure, Finding, Record, Section, Table
from evenscore.offline.report.wording import (
    ESTIMATED,
    FOUR_FIFTHS,
    as_text,
    counted,
    fixed,
    group_name,
    percent,
    quoted,
    series,
    significant,
)
from evenscore.offline.search.frontier import Outcome
from evenscore.offline.search.selection import LITTLE
from evenscore.offline.search.target import MARGIN

_MOST_FILES = 8
_SIGNATURES = Table("", ["Role", "Name", "Date", "Signature"], [["Model owner"], ["Validator"], ["Approver"]])


@dataclass(frozen=True, kw_only=True, repr=False)
class FitReport(Report):
    kind = "fit"
    fit: FitFacts
    run: Run | None
    bundle_id: str
    link: Link

    @classmethod
    def of(cls, fit: FitFacts, manifest: Manifest, run: Run | None = None) -> "FitReport":
        return cls(
            title="A fairer model, for validation",
            headline=_headline(fit),
            findings=(*(renewal.findings(fit.renewal, manifest.id) if fit.renewal else ()), *_findings(fit)),
            bias=fit.after,
            original=fit.before if fit.changed else None,
            explanations=fit.search.explanations,
            fit=fit,
            run=run,
            bundle_id=manifest.id,
            link=manifest.model.link,
        )

    @property
    def groups(self) -> tuple[GroupChange, ...]:
        return self.fit.cut_offs[0].groups

    @property
    def calibration(self) -> CalibrationChange | None:
        return self.fit.validation.calibration

    def plot_frontier(self) -> "plots.Plot":
        """Plot every candidate's fairness and cost, the efficient frontier and the selected model."""
        frontier = self.fit.frontier
        layers = {
            "Candidates": [each for each in frontier.candidates if not each.outcome.failed],
            "Fail a check": [each for each in frontier.candidates if each.outcome.failed],
            "Efficient frontier": frontier.efficient(),
            "Original": [frontier.original],
            "Selected": [self.fit.chosen],
        }
        by_w1 = frontier.aim == "w1" or self.bias.prices
        figure, title = ("bias", "Largest W1") if by_w1 else ("impact_ratio", "Lowest impact ratio")
        points = {
            name: [(each.outcome.expected_gini_loss, getattr(each.outcome, figure)) for each in own]
            for name, own in layers.items()
            if own
        }
        return plots.frontier(points, title)

    def plot_policy(self) -> "plots.Plot":
        """Plot what the correction does to each driver's average effect."""
        if not self.fit.changes:
            raise InputError("There is nothing to plot: the selected model changes no feature's effect.")
        return plots.effects(self.fit.changes, EFFECT_UNITS[self.link])

    def plot_calibration(self) -> "plots.Plot":
        """Plot outcomes against scores, before and after."""
        if self.calibration is None:
            raise InputError("Calibration needs outcomes. Fit again with --label.")
        return plots.calibration(self.calibration)

    def plot_approvals(self) -> "plots.Plot":
        """Plot the share of each group that gains approval, and the share that loses it."""
        return plots.approvals(correction.at_same_volume(self.fit.validation))

    def files(self) -> dict[str, bytes]:
        """Give the report as a bundle keeps it."""
        files = {"report.html": self.to_html().encode(), "report.json": self.to_json()}
        points = self.fit.validation.points
        return files | ({POINTS_FILE: points_csv(points)} if points else {})

    def candidates(self) -> list[dict[str, Any]]:
        """List every candidate's outcome. ``number`` is its place in the search."""
        efficient = set(map(id, self.fit.frontier.efficient()))
        return [
            {"number": number, "family": each.family, "omega": each.omega, "efficient": id(each) in efficient}
            | {
                name: value
                for name, value in msgspec.structs.asdict(each.outcome).items()
                if not name.endswith("_limits")
            }
            for number, each in enumerate(self.fit.frontier.candidates)
        ]

    def terminal(self) -> Iterator[Block]:
        yield _groups_table(self.fit)
        yield from (each for each in self.findings if each.text not in self.fit.search.warnings)

    def opening(self) -> Iterator[Block]:
        yield f"{words.scope(self.bias)} No row judges a correction that it helped to find."
        if self.run and self.run.notes:
            yield Record(self.run.notes)
        yield _groups_table(self.fit)
        yield from self.findings
        if self.bias.measured:
            yield words.overview_figure(self.bias, self.original)

    def sections(self) -> Iterator[Section]:
        fit = self.fit
        yield Section("checks", "The checks", list(correction.check_tables(fit.validation)))
        if not self.bias.prices:
            yield Section("cut-offs", "The cut-offs", [_cut_offs_table(fit)])
        if fit.renewal:
            yield from renewal.sections(fit.renewal, self.bundle_id)
        if test := fit.test:
            effect = f"{words.scope(test.after)} {_effect(test, fit, 'goes')}"
            tables = _groups_table(test), *correction.check_tables(test.validation)
            yield Section("test", "On the rows of --test", [effect, *tables])
        yield from correction.sections(fit.validation, self.bias)
        yield Section("bias", "Where the gap comes from", list(self._bias_blocks()))
        yield Section("policy", "What the correction does", list(self._policy_blocks()))
        yield Section("search", "The alternatives that were tried", list(self._search_blocks()))
        if fit.igd:
            yield Section("individual", "Individual fairness", list(_individual(fit.igd)))
        yield words.glossary(self.bias)
        yield Section("provenance", "What was run", list(self._run_blocks()))
        signed = f"These signatures are for the bundle {self.bundle_id}."
        yield Section("signatures", "Sign-off", [signed, _SIGNATURES])

    def _bias_blocks(self) -> Iterator[Block]:
        if self.bias.measured:
            yield correction.w1_table(self.fit.before, self.fit.after)
            yield from self._score_figures(words.ranked(self.original or self.bias)[:1])
        yield from words.driver_figures(words.featured_explanations(self.fit.before, self.explanations)[:1])

    def _policy_blocks(self) -> Iterator[Block]:
        fit = self.fit
        if not fit.changes:
            return
        text = "It reweights the effects of the features drawn here, and never reads anyone's group."
        if enlarged := sorted(
            (each for each in fit.changes if each.amplified and each.most >= 1.005),
            key=lambda each: -each.most,
        ):
            factors = series([f"{quoted(each.feature)} (×{each.most:.2f})" for each in enlarged], most=12)
            text += f" To offset bias from elsewhere, it enlarges part of the effect of {factors}."
        else:
            text += " It enlarges no effect."
        if frozen := fit.search.options.get("freeze"):
            text += f" Frozen, and so left alone: {as_text(frozen)}."
        yield text
        note = f"A category's panel has the {plots.MOST_CATEGORIES} common values that move most."
        yield Figure("Each driver's average effect", self.plot_policy, note)
        rows = [
            [comparison_name(one.attribute, one.group), fixed(one.change_auc, 3), fixed(one.original_auc, 3)]
            for one in fit.leakage
        ]
        yield Table(
            "How well the change in a score tells a person's group",
            ["Group, against its reference", "AUC of the change", "AUC of the original score"],
            rows,
            "0.5 tells nothing, and 1 tells the group for certain. Any correction that closes a gap tells "
            "something. Some rules treat a feature that was chosen to stand for a group as use of the "
            "attribute.",
        )

    def _search_blocks(self) -> Iterator[Block]:
        fit = self.fit
        text = f"{fit.selection.statement} The JSON lists all {len(fit.frontier.candidates):,} candidates."
        if fit.changed and fit.folds and not self.bias.prices:
            text += (
                f" The corrections that the {len(fit.folds)} folds found differ from the final one on "
                f"{percent(min(fit.folds))} to {percent(max(fit.folds))} of decisions, where it changes "
                f"{percent(fit.cut_offs[0].changed)}."
            )
        yield text
        outcomes: dict[str, Outcome | None] = {
            "The original": fit.frontier.original.outcome,
            "The selected one": fit.chosen.outcome if fit.changed else None,
            "The best that enlarges no effect": fit.shrink_only,
            "The best within the guard on close proxies": fit.guarded,
        }
        columns: dict[str, Callable[[Outcome], str]] = {}
        if not self.bias.prices:
            columns["Lowest impact ratio"] = lambda each: fixed(each.impact_ratio, 3)
        columns["Largest W1"] = lambda each: significant(each.bias, 3)
        unknown = self.bias.unknown_outcomes
        if unknown and unknown.treatment != "left out":  # The rows that have an outcome do not stand for all.
            columns["Expected share of Gini lost"] = lambda each: percent(each.expected_gini_loss)
        else:
            columns |= {} if self.bias.auc is None else {"AUC": lambda each: fixed(each.auc, 4)}
            columns["Share of Gini lost"] = lambda each: percent(each.gini_loss)
        rows = [
            [name, *(write(each) for write in columns.values())] for name, each in outcomes.items() if each
        ]
        note = "All are measured on the same rows, on which a small lead can be luck."
        yield Table("", ["Model", *columns], rows, note if fit.shrink_only else "")
        if len(fit.frontier.candidates) > 1:
            note = (
                "The cost is the one to expect if the original model is right, which has little noise. "
                "The frontier weighs every group and cut-off, so it may bend back in this one figure."
            )
            yield Figure("Fairness against cost", self.plot_frontier, note)

    def _run_blocks(self) -> Iterator[Block]:
        opening = {"command": self.run and self.run.command, "options": self.fit.search.options}
        yield Record.of({**opening, "bundle": self.bundle_id, **self.fit.provenance})
        if self.run and (files := list(self.run.files.items())):
            more = f": the first {_MOST_FILES} of {len(files):,}" if len(files) > _MOST_FILES else ""
            yield Record(dict(files[:_MOST_FILES]), f"The files, with their SHA-256{more}")

    def _facts(self) -> dict[str, Any]:
        fit, facts = self.fit, msgspec.structs.asdict(self.fit)
        search = msgspec.structs.asdict(facts.pop("search"))
        del search["frontier"]  # Its candidates' parameters are large, and the bundle has them already.
        return {
            "bundle_id": self.bundle_id,
            "target_met": fit.target_met,
            "checks_passed": fit.checks_passed,
            "run": self.run,
            **facts,
            "groups": self.groups,
            "calibration": self.calibration,
            "search": {**search, "loss_name": fit.frontier.loss_name, "candidates": self.candidates()},
        }


def _headline(fit: FitFacts) -> str:
    if not fit.target_met:
        what = "The target for IGD's impact ratio" if fit.selection.met else "The target"
        return f"{what} was not met, so there is no correction to use."
    if not fit.checks_passed:
        tested = fit if fit.validation.failed else fit.test
        assert tested
        failed = series([quoted(check.name) for check in tested.validation.failed])
        where = "" if tested is fit else " on the rows of --test"
        return f"Do not use this correction: it fails {failed}{where}."
    if not fit.changed:
        if fit.selection.target.limits_bias:
            return "The model meets the target as it is, and is unchanged."
        if fit.frontier.within_noise:
            return "No group is at a disadvantage beyond noise, so the model is unchanged."
        return "Nothing can be gained within these limits, so the model is unchanged."
    is_little = not (fit.selection.target.limits_bias or _gainers(fit, fit))
    return "Little can be gained within these limits. " * is_little + _effect(fit, fit, "goes")


def _effect(tested: Tested, fit: FitFacts, goes: str) -> str:
    """Say whose approval goes from what to what, for how much accuracy, and how many decisions change."""
    before, after, cut_off = tested.before, tested.after, tested.cut_offs[0]
    if not before.measured:
        return "No group has enough rows to be measured."
    was, now = words.paired(before, after)[0]
    name = quoted(group_name(was))
    if before.auc is not None:
        mark = ESTIMATED if after.auc_range else ""
        cost = f", and AUC from {mark}{fixed(before.auc, 3)} to {mark}{fixed(after.auc, 3)}"
    elif tested is fit:
        outcome = fit.chosen.outcome
        lost = percent(outcome.expected_gini_loss if before.loss is None else outcome.gini_loss)
        cost = f", for {'an expected ' if before.loss is None else ''}{lost} of the Gini"
    else:
        cost = ""
    if (price := prices.price_of(after, now)) and price.change and price.ratio:
        reference = next(each for each in after.prices if each.name == price.reference)
        assert reference.change
        old, new = price.change.original_premium / reference.change.original_premium, price.ratio.value
        return (
            f"{name} {goes} from paying {prices.more_or_less(old)} than {quoted(was.reference)} to "
            f"{prices.more_or_less(new)}{cost}."
        )
    # The most disadvantaged group may be too small for any correction to reach.
    others = [
        f", that of {quoted(group_name(old))} {_approvals(old, new)}"
        for old, new in _gainers(tested, fit)[:1]
        if old is not was
    ]
    by_weight = " by weight" * bool(fit.search.columns.groups.weight)
    return (
        f"With {percent(cut_off.share, 0)} approved as before, approval of {name} {goes} "
        f"{_approvals(was, now)}{''.join(others)}{cost}. That changes "
        f"{counted(cut_off.changed_rows, 'decision')} ({percent(cut_off.changed)}{by_weight})."
    )


def _approvals(was: GroupBias, now: GroupBias) -> str:
    return f"from {percent(was.group_approval)} to {percent(now.group_approval)}"


def _gainers(tested: Tested, fit: FitFacts) -> list[tuple[GroupBias, GroupBias]]:
    """List the leading group and the others that are clearly behind, if they gain more than a little."""

    def gap(each: GroupBias) -> float:
        by_w1 = fit.frontier.aim == "w1" or tested.after.prices
        return each.w1 if by_w1 or each.impact_ratio is None else abs(1 - each.impact_ratio)

    return [
        (was, now)
        for place, (was, now) in enumerate(words.paired(tested.before, tested.after))
        if (place == 0 or (was.significant and was.net > 0)) and gap(now) <= (1 - LITTLE) * gap(was)
    ]


def _findings(fit: FitFacts) -> Iterator[Finding]:
    if fit.changed and not fit.shippable:
        yield Finding(_effect(fit, fit, "would go"))
    is_unsure = any(not each.holds(-MARGIN) for each in fit.chosen.outcome.fairness_limits)
    if is_unsure or not fit.selection.met:
        yield Finding(fit.selection.statement, caution=True)
    if fit.after.prices and fit.before.measured:
        yield from prices.price_changes(fit.after, words.ranked(fit.before)[0])
    else:
        yield from correction.cost(fit.validation) if fit.changed else ()
        yield from _cut_offs(fit)
        yield from _still_behind(fit)
    yield from words.two_estimates(fit.after)
    if fit.selection.met or fit.validation.failed:
        yield Finding(fit.validation.tally())
    if fit.test:
        yield Finding(
            f"On the rows of --test: {_effect(fit.test, fit, 'goes')} {fit.test.validation.tally()}"
        )
        yield from (
            Finding(f"On the rows of --test: {check.name.lower()} fails. {check.detail}", True)
            for check in fit.test.validation.failed
        )
    yield from correction.waivers(fit.validation)
    yield from (Finding(text, caution=True) for text in (*fit.notes, *fit.search.warnings))
    if fit.igd and fit.igd.mode == "enforce":
        missed = [each.statement for each in fit.igd.outcomes if each.status in ("missed", "out of reach")]
        yield from (Finding(f"IGD: {text}", caution=True) for text in missed[:3])
    yield from words.gaps_in_data(fit.after)


def _cut_offs(fit: FitFacts) -> Iterator[Finding]:
    lead = fit.cut_offs[0]
    if not lead.given:
        suggested = f"the one that approves {percent(lead.share, 0)}"
        which = suggested if lead.role == "suggested" else f"{lead.original:g}"
        text = f"These figures use our own cut-off, {which}."
        for each in fit.cut_offs:
            if each.role == "threshold" and each is not lead:
                text += f" The bundle approves {percent(each.share)}, as the model does at {each.original:g}."
        yield Finding(f"{text} Fit again with yours: --threshold or --approval-rate.", caution=True)
    if (asked := fit.search.options.get("approval_rate")) and percent(asked, 0) != percent(lead.share, 0):
        yield Finding(f"Scores tie, so the nearest share to {percent(asked)} is {percent(lead.share)}.", True)
    if fit.changed and all(each.corrected == each.original for each in fit.cut_offs):
        yield Finding("The cut-offs stay as they are.")
    elif fit.changed and fit.shippable:
        moves = [
            f"the {_role(each)} {each.original:.6g} becomes {each.corrected:.6g}" for each in _in_order(fit)
        ]
        yield Finding(f"To approve as many on the corrected score, {series(moves, most=8)}.")


def _role(cut_off: CutOffChange) -> str:
    return {"threshold": "threshold", "tier": "tier edge", "suggested": "suggested cut-off"}[cut_off.role]


def _in_order(fit: FitFacts) -> list[CutOffChange]:
    return sorted(fit.cut_offs, key=lambda each: each.share)


def _still_behind(fit: FitFacts) -> Iterator[Finding]:
    low = [
        f"{quoted(group_name(each))} ({fixed(each.impact_ratio, 3)}"
        + (")" if each.approvals_differ else ", which chance can explain)")
        for each in sorted(fit.after.measured, key=lambda each: each.impact_ratio or 0)
        if each.impact_ratio is not None and each.impact_ratio < FOUR_FIFTHS
    ]
    if low:
        yield Finding(
            f"The impact ratio stays under 0.80, the four-fifths rule of thumb, for {series(low)}.", True
        )


def _groups_table(tested: Tested) -> Table:
    if tested.after.prices:
        return prices.changes_table(tested.after)
    return correction.groups_table(tested.validation, tested.before, tested.after)


def _cut_offs_table(fit: FitFacts) -> Table:
    rows = []
    for each in _in_order(fit):
        name = _role(each).capitalize() + ("" if each.given or each.role == "suggested" else ", by default")
        scores = f"{each.original:.6g}", f"{each.corrected:.6g}"
        row = [name, *scores, percent(each.share), percent(each.changed)]
        compared = [one for one in each.groups if one.group != one.reference and one.ratio_before is not None]
        if lowest := min(compared, key=lambda one: one.ratio_before or 0, default=None):
            group = comparison_name(lowest.attribute, lowest.group)
            row += [group, fixed(lowest.ratio_before, 3), fixed(lowest.ratio_after, 3)]
        rows.append(row)
    headers = ["Cut-off", "Original", "Corrected", "Approves", "Decisions changed"]
    headers += ["Lowest impact ratio", "Before", "After"]
    note = "Each corrected cut-off approves the share that the original did. The JSON has them unrounded."
    return Table("", headers, rows, note)


def _individual(igd: IgdSummary) -> Iterator[Block]:
    if not (measured := [each for each in igd.outcomes if each.counterfactual]):
        return
    yield correction.individual_bias([each.counterfactual for each in measured])
    rows = [
        [
            group_name(each),
            each.status,
            f"{percent(each.individual_bias_before)} → {percent(each.individual_bias_after)}",
            f"{fixed(each.impact_before)} → {fixed(each.impact_after)}",
            percent(each.flag_rate),
            fixed(each.detector_accuracy),
        ]
        for each in measured
    ]
    note = "In audit mode no decision changes. After each arrow is what enforce mode would give."
    if igd.mode == "enforce":
        note = "In enforce mode, a flagged person whose group is given gets their counterfactual's decision."
    target = f"Target of {fixed(igd.target)}"
    headers = ["Group", target, "Individual bias", "Impact ratio", "Flagged", "Detector accuracy"]
    note += " These figures are at the bundle's threshold, and noisier than page one's: only the rows that "
    note += "did not fit the detector give them, which is about a fifth."
    yield Table("", headers, rows, note, text_columns=2)
