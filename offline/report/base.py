"""What every report has: findings, plots, a page and JSON."""

from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import msgspec

from evenscore.core.atomic import replacing
from evenscore.core.bundle.manifest import CHECKSUMS_FILE
from evenscore.core.data.names import fold_value
from evenscore.core.errors import InputError, listing
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, Compared, GroupBias
from evenscore.offline.report import bias as words
from evenscore.offline.report import plots
from evenscore.offline.report.blocks import Block, Figure, Finding, Record, Section
from evenscore.offline.report.wording import as_text, group_name

if TYPE_CHECKING:
    import jinja2

REPORT_FORMAT = 1

_Result = TypeVar("_Result", bound=Compared)


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(ABC):
    """Findings about some scores, and about the ``original`` ones if they were corrected.

    A plot's ``group`` is a value such as ``"Female"``, or ``"sex: Female"``. The default is the leading one.
    """

    kind: ClassVar[str]
    title: str
    headline: str
    findings: tuple[Finding, ...]
    bias: BiasReport
    original: BiasReport | None = None
    explanations: tuple[Explanation, ...] = ()

    @abstractmethod
    def terminal(self) -> Iterable[Block]:
        """Give what the command prints under the headline."""

    @abstractmethod
    def opening(self) -> Iterable[Block]:
        """Give what the page has under the headline."""

    @abstractmethod
    def sections(self) -> Iterable[Section]:
        """Give the rest of the page."""

    @abstractmethod
    def _facts(self) -> dict[str, Any]: ...

    def plot_bias(self) -> "plots.Plot":
        """Plot each group's impact ratio, and its W1 with the interval."""
        self._comparison(None)
        return plots.bias(self.bias, self.original)

    def plot_distributions(self, group: str | None = None, *, segment: str | None = None) -> "plots.Plot":
        """Plot the scores of a group and its reference, with positive and negative bias shaded."""
        now, was = self._comparison(group)
        if segment is not None and segment not in (known := [each.name for each in now.segments]):
            raise InputError(
                f"There is no segment {segment!r}. The segments are: {listing(known) or 'none'}."
            )
        return words.distributions_plot(now, was, segment, self.bias.favorable)

    def plot_cut_offs(self, group: str | None = None) -> "plots.Plot":
        """Plot classifier bias, quantile bias and the impact ratio across cut-offs."""
        return plots.cut_offs(*self._comparison(group))

    def plot_drivers(self, group: str | None = None) -> "plots.Plot":
        """Plot each feature's positive and negative bias explanation."""
        if not self.explanations:
            raise InputError("There are no explanations to plot. They need a model, not only its scores.")
        if group is None:
            return plots.drivers(
                words.featured_explanations(self.original or self.bias, self.explanations)[0]
            )
        return plots.drivers(find_group(group, self.explanations))

    def to_html(self) -> str:
        """Give the page, which needs no network and runs no script."""
        return _template().render(report=self)

    def to_json(self) -> bytes:
        """Give the page's facts, unrounded."""
        opening = {"format": REPORT_FORMAT, "kind": self.kind, "headline": self.headline}
        return msgspec.json.encode({**opening, "findings": self.findings, **self._facts()})

    def save(self, path: str | Path) -> None:
        """Write the page, and beside it the JSON, under the same name with the suffix ``.json``."""
        path = Path(path)
        check_report_path(path)
        with replacing(path.with_suffix(".json")) as facts, replacing(path) as page:
            page.write_bytes(self.to_html().encode())
            facts.write_bytes(self.to_json())

    def __repr__(self) -> str:
        return f"<Report: {self.headline}>"

    def _repr_html_(self) -> str:
        """Show the page in a notebook, in a frame that keeps their styles apart."""
        return f'<iframe sandbox srcdoc="{escape(self.to_html())}" width="100%" height="720"></iframe>'

    def _score_figures(self, featured: Sequence[GroupBias]) -> list[Figure]:
        stages = (self._comparison(group_name(each)) for each in featured)
        return [figure for now, was in stages for figure in words.score_figures(now, was, self.bias)]

    def _comparison(self, group: str | None) -> tuple[GroupBias, GroupBias | None]:
        """Find a group's bias, and its original bias if there is one."""
        first = self.original or self.bias
        found = words.leading_comparison(first) if group is None else find_group(group, first.measured)
        if found is None:
            raise InputError("There is nothing to plot: no group has enough rows to be measured.")
        return self.bias.measured[first.measured.index(found)], found if self.original else None


def check_report_path(report: Path | None, inputs: Iterable[object] = ()) -> None:
    """Refuse a report that would replace something other than a report."""
    if report is None:
        return
    if report.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--report is {report}. Give a name that ends in .html; the JSON is written beside it."
        )
    read = {Path(source).resolve() for source in inputs if isinstance(source, str | Path)}
    for written in (report, report.with_suffix(".json")):
        if written.resolve() in read:
            raise InputError(f"--report would replace {written}, which the audit reads. Choose another name.")
        if written.exists() and written.with_name(CHECKSUMS_FILE).exists():
            raise InputError(f"--report would replace {written}, and damage its bundle. Write it elsewhere.")


def find_group(group: str, results: Sequence[_Result]) -> _Result:
    wanted = fold_value(str(group))
    found = [each for each in results if wanted == fold_value(group_name(each))]
    found = found or [each for each in results if wanted == fold_value(each.group)]
    if len(found) != 1:
        names = listing(map(group_name, results))
        raise InputError(f"{group!r} does not name one group. Choose from {names}.")
    return found[0]


@cache
def _template() -> "jinja2.Template":
    """Load the page. Jinja escapes every value, and each plot is an image that can run nothing."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"as_text": as_text, "base64": lambda text: b64encode(text.encode()).decode()}
    environment.tests["a"] = isinstance
    return environment.get_template(
        "page.html", globals={"Figure": Figure, "Finding": Finding, "Record": Record}
    )
