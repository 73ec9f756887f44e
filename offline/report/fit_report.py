"""A fit's report, which adds the search and what the correction does to a report's measurements."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.errors import InputError
from evenscore.core.models.links import Link
from evenscore.offline.checks.frames import POINTS_FILE, points_csv
from evenscore.offline.checks.proxies import EFFECT_UNITS
from evenscore.offline.checks.results import CalibrationChange
from evenscore.offline.report import bias as words
from evenscore.offline.report import correction, plots
from evenscore.offline.report.base import Report
from evenscore.offline.report.blocks import Block, Figure, Finding, Record, Section, Table
from evenscore.offline.report.fit_findings import fit_findings, fit_headline
from evenscore.offline.report.held_out import GroupChange, HeldOut, group_changes
from evenscore.offline.report.wording import fixed, group_name, percent
from evenscore.offline.results.fit import FitFacts

if TYPE_CHECKING:
    from evenscore.offline.report.style import Plot


@dataclass(frozen=True, kw_only=True, repr=False)
class FitReport(Report):
    kind = "fit"
    fit: FitFacts
    groups: tuple[GroupChange, ...]
    calibration: CalibrationChange | None
    bundle_id: str
    link: Link

    @classmethod
    def of(cls, fit: FitFacts, manifest: Manifest, held_out: HeldOut) -> "FitReport":
        groups = group_changes(held_out, fit.before, fit.after)
        return cls(
            title="Search for a fairer model",
            headline=fit_headline(fit),
            findings=tuple(fit_findings(fit, groups)),
            bias=fit.after,
            original=fit.before if fit.selection.index else None,
            explanations=fit.search.explanations,
            fit=fit,
            groups=groups,
            calibration=fit.validation.calibration,
            bundle_id=manifest.id,
            link=manifest.model.link,
        )

    def plot_frontier(self) -> "Plot":
        """Plot every candidate, the efficient frontier and the selected model."""
        frontier = self.fit.frontier
        layers = {
            "Candidates": [each for each in frontier.candidates if not each.is_baseline],
            "Efficient frontier": frontier.efficient(),
            "Original": [frontier.original],
            "Selected": [self.fit.chosen],
        }
        points = {
            name: [(each.outcome.bias, each.outcome.loss) for each in own] for name, own in layers.items()
        }
        return plots.frontier(points, frontier.loss_name)

    def plot_policy(self) -> "Plot":
        """Plot what the correction does to each driver's average effect."""
        if not self.fit.changes:
            raise InputError("There is nothing to plot: the selected model changes no feature's effect.")
        return plots.effects(self.fit.changes, EFFECT_UNITS[self.link])

    def plot_calibration(self) -> "Plot":
        """Plot outcomes against scores, before and after."""
        if self.calibration is None:
            raise InputError("Calibration needs outcomes. Fit again with --label.")
        return plots.calibration(self.calibration)

    def plot_approvals(self) -> "Plot":
        """Plot the share of each group that gains approval, and the share that loses it."""
        return plots.approvals(correction.at_same_volume(self.fit.validation))

    def terminal(self) -> Iterator[Block]:
        yield correction.groups_table(self.fit.validation, self.fit.before, self.fit.after)
        yield from (each for each in self.findings if each.text not in self.fit.search.warnings)
        yield self.fit.validation.tally()

    def opening(self) -> Iterator[Block]:
        yield words.scope(self.bias)
        yield from self.terminal()
        yield from (Finding(text, caution=True) for text in self.fit.search.warnings)
        if self.bias.measured:
            yield words.overview_figure(self.bias, self.original)

    def sections(self) -> Iterator[Section]:
        fit = self.fit
        yield Section("checks", "The checks", list(correction.check_tables(fit.validation)))
        yield from correction.sections(fit.validation, self.bias)
        explanations = words.featured_explanations(fit.before, self.explanations)[:1]
        yield Section("drivers", "Which features carry the bias", list(words.driver_figures(explanations)))
        if fit.changes:
            figure = Figure("Each driver's average effect", self.plot_policy)
            yield Section("policy", "What the correction does", [figure])
        yield Section(
            "search", "The alternatives that were tried", [Figure("The frontier", self.plot_frontier)]
        )
        yield Section("individual", "Individual fairness", list(self._individual()))
        declared = Record.of(fit.search.columns, "As declared")
        yield Section(
            "provenance", "What was run", [Record({"bundle": self.bundle_id, **fit.provenance}), declared]
        )
        yield words.GLOSSARY

    def _individual(self) -> Iterator[Block]:
        if (igd := self.fit.igd) is None:
            return
        measured = [each for each in igd.outcomes if each.counterfactual]
        yield correction.individual_bias([each.counterfactual for each in measured])
        if igd.mode == "enforce":
            note = (
                "In enforce mode, a flagged person whose group is given gets their counterfactual's decision."
            )
        else:
            note = "In audit mode no decision changes. After each arrow is what enforce mode would give."
        rows = [
            [
                group_name(each),
                f"{percent(each.individual_bias_before)} → {percent(each.individual_bias_after)}",
                f"{fixed(each.impact_before)} → {fixed(each.impact_after)}",
                percent(each.flag_rate),
                percent(each.override_rate),
                fixed(each.detector_accuracy),
            ]
            for each in measured
        ]
        headers = ["Group", "Individual bias", "Impact ratio", "Flagged", "Overridden", "Detector accuracy"]
        yield Table("", headers, rows, f"{note} It aims at an impact ratio of {fixed(igd.target)}.")

    def files(self) -> dict[str, bytes]:
        """Give the report as a bundle keeps it."""
        files, points = (
            {"report.html": self.to_html().encode(), "report.json": self.to_json()},
            self.fit.validation.points,
        )
        return files | ({POINTS_FILE: points_csv(points)} if points else {})

    def candidates(self) -> list[dict[str, Any]]:
        """List every candidate's outcome on the selection rows. ``number`` is its place in the search."""
        efficient = set(map(id, self.fit.frontier.efficient()))
        return [
            {
                "number": number,
                "family": candidate.family,
                "omega": candidate.omega,
                "at_cut_off": candidate.at_cut_off,
                "efficient": id(candidate) in efficient,
                **msgspec.structs.asdict(candidate.outcome),
            }
            for number, candidate in enumerate(self.fit.frontier.candidates)
        ]

    def _facts(self) -> dict[str, Any]:
        facts = msgspec.structs.asdict(self.fit)
        search = msgspec.structs.asdict(facts.pop("search"))
        del search["frontier"]  # Its candidates' parameters are large, and the bundle has them already.
        return {
            "bundle_id": self.bundle_id,
            "target_met": self.fit.target_met,
            "checks_passed": not self.fit.validation.failed,
            **facts,
            "groups": self.groups,
            "calibration": self.calibration,
            "search": {**search, "loss_name": self.fit.frontier.loss_name, "candidates": self.candidates()},
        }
