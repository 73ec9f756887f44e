"""The report of a decision log's periods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from evenscore.core.errors import InputError
from evenscore.offline.history import plots
from evenscore.offline.history.findings import DRIFT_LIMIT, findings, headline, ranked_groups
from evenscore.offline.history.results import BundlePeriod, Drift, GroupPeriod, HistoryFacts
from evenscore.offline.report.chart import Chart
from evenscore.offline.report.reports import Report, _named
from evenscore.offline.report.wording import NO_FIGURE, fixed, percent, score_format

if TYPE_CHECKING:
    from evenscore.offline.report.canvas import Plot


@dataclass(frozen=True, kw_only=True, repr=False)
class HistoryReport(Report):
    """The findings of `history`, its page and its JSON. The plots of distributions are of the last period."""

    kind = "history"
    drift_limit = DRIFT_LIMIT
    most_groups = 8
    _find_group = staticmethod(plots.find_group)

    history: HistoryFacts
    groups: tuple[GroupPeriod, ...]

    @classmethod
    def of(cls, facts: HistoryFacts) -> "HistoryReport":
        return cls(
            headline=headline(facts),
            findings=tuple(findings(facts)),
            bias=facts.latest,
            original=None,
            explanations=(),
            history=facts,
            groups=tuple(ranked_groups(facts)),
        )

    def plot_periods(self, group: str | None = None) -> "Plot":
        """Plot a group's W1 and impact ratio in each period, with the baselines and limits."""
        if not self.groups:
            raise InputError("There is nothing to plot: no group has enough decisions to be measured.")
        return self._plot(
            self._periods_chart(self.groups[0] if group is None else _named(group, self.groups))
        )

    def plot_drift(self) -> "Plot":
        """Plot the drift of the score and of the drivers in each period."""
        return self._plot(self._drift_chart())

    def plot_performance(self) -> "Plot":
        """Plot AUC, and the mean outcome against the mean score, in each period."""
        return self._plot(self._performance_chart())

    def summary(self) -> dict[str, list[str]]:
        """Give the table of the main figures by column, for the leading group. ``!`` marks a warning."""
        rows = list(map(self._summary, self.history.periods))
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return {name: cells for name, cells in columns.items() if set(cells) != {NO_FIGURE}}

    @staticmethod
    def largest(drifts: tuple[Drift, ...]) -> Drift | None:
        return max(drifts, key=lambda each: each.psi.value, default=None)

    @cached_property
    def amount(self) -> Callable[[float | None], str]:
        """Writes an amount of score, with the same decimals in every period."""
        reports = [one.bias for one in self.history.periods]
        return score_format(max(reports, key=lambda bias: bias.worst.w1 if bias.worst else 0))

    def _summary(self, one: BundlePeriod) -> dict[str, str]:
        group = plots.find_group(one, self.groups[0]) if self.groups else None
        drift, own = self.largest(one.drifts), one.performance
        area = "young" if one.outcomes == "too young" else NO_FIGURE
        if own and own.auc:
            area = _marked(fixed(own.auc.value, 3), own.auc_fell)
        return {
            "Period": one.period,
            "Bundle": one.served_by,
            "Decisions": f"{one.decisions:,}",
            "Approved": percent(one.approved.value if one.approved else None),
            "W1": _marked(self.amount(group.w1.value), group.above_limit)
            if group and group.w1
            else NO_FIGURE,
            "Limit": self.amount(group.limit if group else None),
            "Ranks": fixed(group.rank_w1 if group else None, 3),
            "Impact": fixed(group.impact_ratio.value if group and group.impact_ratio else None),
            "PSI": _marked(fixed(drift.psi.value), drift.psi.low > DRIFT_LIMIT) if drift else NO_FIGURE,
            "AUC": area,
        }

    def _periods_chart(self, group: GroupPeriod) -> Chart:
        return plots.bias_chart(self.history.periods, group)

    def _drift_chart(self) -> Chart:
        return plots.drift_chart(self.history.periods)

    def _performance_chart(self) -> Chart:
        return plots.performance_chart(self.history.periods)

    def _facts(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self.history)


def _marked(text: str, warning: bool) -> str:
    return f"!{text}" if warning else text
