"""A fit's report, which adds the search and what the correction does to a report's measurements."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.core.bundle.manifest import Manifest
from evenscore.core.errors import InputError
from evenscore.core.models.links import Link
from evenscore.offline.checks.frames import POINTS_FILE, points_csv
from evenscore.offline.checks.proxies import EFFECT_UNITS
from evenscore.offline.checks.results import CalibrationChange
from evenscore.offline.report import fit_plots
from evenscore.offline.report.chart import Chart
from evenscore.offline.report.fit_findings import fit_findings, fit_headline, guard_cost
from evenscore.offline.report.held_out import GroupChange, HeldOut, group_changes
from evenscore.offline.report.reports import Report
from evenscore.offline.report.validation_plots import calibration_chart
from evenscore.offline.results.fit import FitFacts

if TYPE_CHECKING:  # It brings Matplotlib, which the page does without.
    from evenscore.offline.report.canvas import Plot


@dataclass(frozen=True, kw_only=True, repr=False)
class FitReport(Report):
    kind = "fit"
    most_drivers = fit_plots.MOST_DRIVERS
    most_categories = fit_plots.MOST_CATEGORIES
    _most_moved = staticmethod(fit_plots.most_moved)

    fit: FitFacts
    groups: tuple[GroupChange, ...]
    calibration: CalibrationChange | None
    bundle_id: str
    link: Link

    @classmethod
    def of(cls, fit: FitFacts, manifest: Manifest, held_out: HeldOut) -> "FitReport":
        groups = group_changes(held_out, fit.before, fit.after)
        return cls(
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
        """Plot every candidate, the efficient frontier, the baselines and the selected model."""
        return self._plot(self._frontier_chart())

    def plot_policy(self) -> "Plot":
        """Plot what the correction does to each driver's average effect."""
        return self._plot(self._policy_chart())

    def plot_calibration(self) -> "Plot":
        """Plot outcomes against scores, before and after."""
        return self._plot(self._calibration_chart())

    def plot_approvals(self) -> "Plot":
        """Plot the share of each group that gains approval, and the share that loses it."""
        return self._plot(self._approvals_chart())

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

    def _guard_cost(self) -> str:
        return guard_cost(self.fit)

    def _frontier_chart(self) -> Chart:
        return fit_plots.frontier_chart(self.fit.frontier, self.fit.chosen)

    def _policy_chart(self) -> Chart:
        if not self.fit.changes:
            raise InputError("There is nothing to plot: the selected model changes no feature's effect.")
        return fit_plots.changes_chart(self.fit.changes, EFFECT_UNITS[self.link])

    def _calibration_chart(self) -> Chart:
        if self.calibration is None:
            raise InputError("Calibration needs outcomes. Fit again with --label.")
        return calibration_chart(self.calibration)

    def _approvals_chart(self) -> Chart:
        self._comparison(None)
        return fit_plots.approvals_chart(self.groups)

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
