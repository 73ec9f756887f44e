"""What one group's figures over time say, for ``audit --period`` and ``history`` alike."""

import math
from collections.abc import Iterator, Sequence

from evenscore.core.metrics.intervals import Estimate, deviations
from evenscore.offline.measure.periods import GroupPeriod, Period
from evenscore.offline.measure.results import Compared
from evenscore.offline.report import plots
from evenscore.offline.report.blocks import Block, Cell, Figure, Finding, Row, Table
from evenscore.offline.report.prices import price_of
from evenscore.offline.report.wording import (
    ESTIMATED,
    against,
    counted,
    fixed,
    group_name,
    interval_name,
    quoted,
    score_format,
)


def same_group(one: Period, compared: Compared) -> GroupPeriod:
    return next(each for each in one.groups if group_name(each) == group_name(compared))


def _ratio(one: Period, compared: Compared) -> Estimate | None:
    price = price_of(one.bias, compared)
    return price.ratio if price else same_group(one, compared).impact_ratio


def _ratio_name(periods: Sequence[Period]) -> str:
    return "Premium ratio" if periods[0].bias.prices else "Impact ratio"


def period_findings(periods: Sequence[Period], lead: Compared) -> Iterator[Finding]:
    """Say how far a group's bias varies, and whether that is more than noise."""
    name, amount = quoted(group_name(lead)), score_format(*(one.bias for one in periods))
    own = [(one.period, same_group(one, lead)) for one in periods]
    sizes = [(each.w1, period) for period, each in own if each.w1]
    linear = [(each.linear_w1, period) for period, each in own if each.linear_w1]
    if len(sizes) > 1:
        kind = "linear " if len(linear) == len(sizes) else "weighted " if linear else ""
        (least, first), *_, (most, second) = sorted(
            linear if kind == "linear " else sizes, key=lambda pair: pair[0].value
        )
        changed = _differ(least, most, periods[0].bias.level, len(sizes))
        yield Finding(
            f"Over time, the {kind}W1 of {name} runs from {amount(least.value)} in {quoted(first)} to "
            f"{amount(most.value)} in {quoted(second)}. "
            + ("That is more than noise." if changed else "Noise can explain that."),
            caution=changed,
        )
    if short := len(periods) - len(sizes):
        yield Finding(
            f"There are too few rows to measure {name} in {counted(short, 'period')} of {len(periods)}."
        )


def _differ(least: Estimate, most: Estimate, level: float, periods: int) -> bool:
    """Test the widest of all the gaps between periods, by the intervals' sides that face each other."""
    widening = deviations(level, math.comb(periods, 2)) / deviations(level)
    return most.value - least.value > widening * math.hypot(most.value - most.low, least.high - least.value)


def period_table(periods: Sequence[Period], lead: Compared, bundles: Sequence[str] = ()) -> Table:
    """``bundles`` names the one that decided in each period, if they are known."""
    amount = score_format(*(one.bias for one in periods))

    def size(w1: Estimate, warning: bool = False) -> Row:
        return Cell(amount(w1.value), warning=warning), f"{amount(w1.low)} to {amount(w1.high)}"

    rows: list[Row] = []
    for place, one in enumerate(periods):
        each = same_group(one, lead)
        named = one.period, f"{each.rows:,}"
        if each.w1 is None:
            rows.append([*named, "", "insufficient data"])
            continue
        ratio = fixed(found.value if (found := _ratio(one, lead)) else None)
        auc = ESTIMATED * bool(one.bias.auc_range) + fixed(one.bias.auc, 3)
        figures = *size(each.w1, each.above_limit), fixed(each.rank_w1, 3), ratio, auc
        limits = amount(each.baseline_w1), amount(each.limit), fixed(each.baseline_impact_ratio)
        rows.append([*named, *figures, *((bundles[place], *limits) if bundles else ())])
        if each.linear_w1:
            rows.append(["  linear", "", *size(each.linear_w1), "", fixed(each.linear_impact_ratio)])
    interval = interval_name(periods[0].bias.level)
    return Table(
        f"{against(lead)}, over time",
        ["Period", "In the group", "W1", interval, "W1 of ranks", _ratio_name(periods), "AUC"],
        rows,
        page_headers=["Bundle", "Baseline W1", "Limit", "Baseline ratio"] if bundles else [],
    )


def period_plot(periods: Sequence[Period], lead: Compared, bundles: Sequence[str] = ()) -> "plots.Plot":
    own = [same_group(one, lead) for one in periods]
    levels = {"Baseline": [each.baseline_w1 for each in own], "Limit": [each.limit for each in own]}
    baseline = {"Baseline": [each.baseline_impact_ratio for each in own]}
    ratios = [_ratio(one, lead) for one in periods]
    panels = [
        plots.TimePanel("Bias (W1)", [each.w1 for each in own], levels, from_zero=True),
        plots.TimePanel(_ratio_name(periods), ratios, baseline, is_ratio=not periods[0].bias.prices),
    ]
    return plots.over_time([one.period for one in periods], bundles or [""] * len(periods), panels)


def period_blocks(periods: Sequence[Period], lead: Compared, bundles: Sequence[str] = ()) -> Iterator[Block]:
    if not any(same_group(one, lead).w1 for one in periods):
        yield f"No period has enough rows to measure {quoted(group_name(lead))}."
        return
    note = "A period with too few rows is a gap."
    yield Figure(against(lead), lambda: period_plot(periods, lead, bundles), note)
    yield period_table(periods, lead, bundles)
