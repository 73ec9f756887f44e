"""What every report has, and an audit's: findings, plots, a page and JSON."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import msgspec

from evenscore.core.atomic import replacing
from evenscore.core.data.names import fold_value
from evenscore.core.errors import InputError, listing
from evenscore.core.metrics.figures import FIGURES
from evenscore.offline.checks.audit import AuditFacts
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, Curves, GroupBias
from evenscore.offline.report import bias_plots
from evenscore.offline.report.chart import Chart
from evenscore.offline.report.findings import (
    Finding,
    audit_findings,
    audit_headline,
    leading_comparison,
    paired,
)
from evenscore.offline.report.page import featured, featured_explanations, render
from evenscore.offline.report.period_plots import PeriodSeries, period_series
from evenscore.offline.report.wording import Compared, group_name

if TYPE_CHECKING:  # It brings Matplotlib, which the page does without.
    from evenscore.offline.report.canvas import Plot

REPORT_FORMAT = 1

_Result = TypeVar("_Result", bound=Compared)


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(ABC):
    """Findings about some scores, and about the ``original`` ones if they were corrected.

    A plot's ``group`` is a value such as ``"Female"``, or ``"sex: Female"``. The default is the most biased.
    """

    kind: ClassVar[str]
    headline: str
    findings: tuple[Finding, ...]
    bias: BiasReport
    original: BiasReport | None
    explanations: tuple[Explanation, ...]

    def plot_bias(self) -> "Plot":
        """Plot each group's W1 with its interval, and its impact ratio."""
        return self._plot(self._bias_chart())

    def plot_distributions(self, group: str | None = None, *, segment: str | None = None) -> "Plot":
        """Plot the scores of a group and its reference, with positive and negative bias shaded."""
        return self._plot(self._distributions_chart(group, segment))

    def plot_cut_offs(self, group: str | None = None) -> "Plot":
        """Plot classifier bias, quantile bias and the impact ratio across cut-offs."""
        return self._plot(self._cut_offs_chart(group))

    def plot_drivers(self, group: str | None = None) -> "Plot":
        """Plot each feature's positive and negative bias explanation."""
        return self._plot(self._drivers_chart(group))

    def to_html(self) -> str:
        """Give the page, which needs no network and runs no script."""
        return render(self._template(), report=self, figures=FIGURES)

    def to_json(self) -> bytes:
        """Give the page's facts, unrounded."""
        opening = {"format": REPORT_FORMAT, "kind": self.kind, "headline": self.headline}
        return msgspec.json.encode({**opening, "findings": self.findings, **self._facts()})

    def save(self, path: str | Path) -> None:
        """Write the page, and beside it the JSON, under the same name with the suffix ``.json``."""
        path = Path(path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise InputError(
                f"--report is {str(path)!r}. Give a name that ends in .html, such as report.html."
            )
        with replacing(path.with_suffix(".json")) as facts, replacing(path) as page:
            page.write_bytes(self.to_html().encode())
            facts.write_bytes(self.to_json())

    def __repr__(self) -> str:
        return f"<Report: {self.headline}>"

    def _repr_html_(self) -> str:
        """Show the page in a notebook, in a frame that keeps their styles apart."""
        return f'<iframe sandbox srcdoc="{escape(self.to_html())}" width="100%" height="720"></iframe>'

    @abstractmethod
    def _facts(self) -> dict[str, Any]: ...

    def _template(self) -> str:
        return f"{self.kind}.html"

    @staticmethod
    def _plot(chart: Chart) -> "Plot":
        from evenscore.offline.report.canvas import draw

        return draw(chart)

    def _bias_chart(self) -> Chart:
        self._comparison(None)
        return bias_plots.intervals_chart(self.bias, self.original)

    def _distributions_chart(self, group: str | None, segment: str | None) -> Chart:
        now, was = self._comparison(group)
        stages = {"Before": was, "After": now} if was else {"": now}
        curves = {stage: _in_segment(comparison, segment) for stage, comparison in stages.items()}
        return bias_plots.distributions_chart(now, curves, self.bias.favorable)

    def _cut_offs_chart(self, group: str | None) -> Chart:
        return bias_plots.cut_offs_chart(*self._comparison(group))

    def _drivers_chart(self, group: str | None) -> Chart:
        if not self.explanations:
            raise InputError("There are no explanations to plot. They need a model, not only its scores.")
        if group is None:
            first, *_ = featured_explanations(self.original or self.bias, self.explanations)
            return bias_plots.drivers_chart(first)
        return bias_plots.drivers_chart(_named(group, self.explanations))

    def _comparison(self, group: str | None) -> tuple[GroupBias, GroupBias | None]:
        """Find a group's bias, and its original bias if there is one."""
        first = self.original or self.bias
        found = leading_comparison(first) if group is None else _named(group, first.measured)
        if found is None:
            raise InputError("There is nothing to plot: no group has enough rows to be measured.")
        now = next(second for each, second in paired(first, self.bias) if each is found)
        return now, found if self.original else None


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditReport(Report):
    kind = "audit"
    audit: AuditFacts

    @classmethod
    def of(cls, audit: AuditFacts) -> "AuditReport":
        return cls(
            headline=audit_headline(audit),
            findings=(*(Finding(text, caution=True) for text in audit.warnings), *audit_findings(audit)),
            bias=audit.bias,
            original=audit.original,
            explanations=audit.explanations,
            audit=audit,
        )

    def _facts(self) -> dict[str, Any]:
        return self.audit.to_dict()

    def _template(self) -> str:
        return "audit.html" if self.audit.has_references else "selection.html"

    def _over_time(self) -> list[PeriodSeries]:
        return [period_series(self.audit.periods, each) for each in featured(self.bias)]


def _named(group: str, results: Sequence[_Result]) -> _Result:
    wanted = fold_value(str(group))
    found = [each for each in results if wanted == fold_value(group_name(each))]
    found = found or [each for each in results if wanted == fold_value(each.group)]
    if len(found) != 1:
        raise InputError(
            f"{group!r} does not name one group. Choose from {listing(map(group_name, results))}."
        )
    return found[0]


def _in_segment(comparison: GroupBias, segment: str | None) -> Curves:
    segments = {each.name: each.curves for each in comparison.segments}
    if segment is not None and segment not in segments:
        raise InputError(f"There is no segment {segment!r}. The segments are: {listing(segments) or 'none'}.")
    return comparison.curves if segment is None else segments[segment]
