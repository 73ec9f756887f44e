"""Filling the page templates. Jinja escapes every value, and each plot is an image that can run nothing."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import jinja2
import msgspec

from evenscore.offline.checks.results import Check, PointsTable
from evenscore.offline.measure.explanations import Explanation
from evenscore.offline.measure.results import BiasReport, GroupBias
from evenscore.offline.report import bias_plots, committee, wording
from evenscore.offline.report.chart import Chart
from evenscore.offline.report.findings import leading_comparison, paired, ranked
from evenscore.offline.report.svg import to_svg
from evenscore.offline.report.template_cache import template_cache
from evenscore.offline.report.validation_plots import calibration_chart

_DRAWN_COMPARISONS = 3
_DRAWN_SEGMENTS = 2
_PROBE_PAIRS = 5
_CHECK_PARTS = 15
_SCENARIOS = {
    "as served": "at its threshold",
    "equal approval": "approving as many",
    "equal bad rate": "at the same bad rate",
}


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def featured(bias: BiasReport) -> list[GroupBias]:
    """Choose the comparisons that get plots of their own: each attribute's leading one before any second."""
    order = ranked(bias)
    attributes = [each.attribute for each in order]
    places = sorted(range(len(order)), key=lambda place: attributes[:place].count(attributes[place]))
    return [order[place] for place in places[:_DRAWN_COMPARISONS]]


def featured_explanations(bias: BiasReport, explanations: Sequence[Explanation]) -> list[Explanation]:
    """Choose the featured comparisons' explanations. A fit may explain groups that it could not measure."""
    by_name = {wording.group_name(each): each for each in explanations}
    names = [name for name in map(wording.group_name, featured(bias)) if name in by_name]
    return [by_name[name] for name in names or by_name][:_DRAWN_COMPARISONS]


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evenscore.offline.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
        bytecode_cache=template_cache(),
    )
    environment.filters |= {
        "thousands": "{:,}".format,
        "entries": _entries,
        "fixed": wording.fixed,
        "group_name": wording.group_name,
        "image": _image,
        "money": committee.money,
        "money_change": committee.money_change,
        "points": committee.points,
        "percent": wording.percent,
        "series": wording.series,
        "significant": wording.significant,
        "value": _feature_value,
    }
    environment.globals |= {
        "calibration_chart": calibration_chart,
        "check_figure": _check_figure,
        "committee_page": committee.CommitteePage.of,
        "points_decimals": _points_decimals,
        "scenario_names": _SCENARIOS,
        "most_parts": _CHECK_PARTS,
        "featured": featured,
        "featured_explanations": featured_explanations,
        "leading_comparison": leading_comparison,
        "paired": paired,
        "score_format": wording.score_format,
        "most_pairs": _PROBE_PAIRS,
        "most_segments": _DRAWN_SEGMENTS,
        "most_groups": bias_plots.MOST_GROUPS,
        "most_features": bias_plots.MOST_FEATURES,
    }
    return environment


def _image(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + b64encode(to_svg(chart).encode()).decode()


def _check_figure(check: Check, value: float | None) -> str:
    if check.form == "number":
        return wording.significant(value, 3)
    return wording.percent(value) if check.form == "share" else wording.fixed(value, 0)


def _points_decimals(table: PointsTable) -> int:
    return 1 if max(abs(row.points) for row in table.rows) >= 50 else 3


def _feature_value(value: float | str | None) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return "missing" if value is None else value


def _entries(record: object, without: Sequence[str]) -> Iterator[tuple[str, str]]:
    """List what a record sets, as names and text for people to read."""
    for name, value in msgspec.to_builtins(record).items():
        if name not in without and (text := _text(value)):
            yield name.replace("_", " ").capitalize(), text


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        texts = {str(name).replace("_", " "): _text(item) for name, item in value.items()}
        return "; ".join(f"{name}: {text}" for name, text in texts.items() if text)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(_text, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)
