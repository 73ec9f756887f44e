"""What the figures over time say."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist

from evenscore.core.metrics.linear import LinearBias
from evenscore.offline.measure.periods import PeriodBias
from evenscore.offline.measure.results import GroupBias
from evenscore.offline.report.wording import Compared, Finding, counted, group_name, quoted, score_format


def over_time(periods: Sequence[PeriodBias], compared: Compared) -> list[tuple[PeriodBias, GroupBias | None]]:
    """Follow one comparison through the periods. It is None where the rows are too few."""
    name = group_name(compared)
    return [
        (one, next((each for each in one.bias.measured if group_name(each) == name), None)) for one in periods
    ]


def period_findings(periods: Sequence[PeriodBias], lead: Compared) -> Iterator[Finding]:
    """Say how far one comparison's bias varies, and whether that is more than noise."""
    measured = [(one, each) for one, each in over_time(periods, lead) if each]
    name = quoted(group_name(lead))
    if len(measured) > 1:
        linear = [(one, each.linear) for one, each in measured if each.linear]
        estimate = (
            "linear "
            if len(linear) == len(measured)
            else "weighted "
            if measured[0][1].from_probabilities
            else ""
        )
        sizes: Sequence[tuple[PeriodBias, GroupBias | LinearBias]] = (
            linear if estimate == "linear " else measured
        )
        (first, least), *_, (second, most) = sorted(sizes, key=lambda pair: pair[1].w1)
        amount = score_format(second.bias)
        changed = _differ(least, most, second.bias.level, len(measured))
        yield Finding(
            f"Over time, the {estimate}W1 of {name} runs from {amount(least.w1)} in {quoted(first.period)} "
            f"to {amount(most.w1)} in {quoted(second.period)}. "
            + ("That is more than noise." if changed else "Noise can explain that."),
            caution=changed,
        )
    if short := len(periods) - len(measured):
        yield Finding(
            f"There are too few rows to measure {name} in {counted(short, 'period')} of {len(periods)}."
        )


def _differ(least: GroupBias | LinearBias, most: GroupBias | LinearBias, level: float, periods: int) -> bool:
    """Test the widest of all the gaps between periods, by the intervals' sides that face each other."""
    quantile, tail = NormalDist().inv_cdf, (1 - level) / 2
    widening = quantile(1 - 2 * tail / (periods * (periods - 1))) / quantile(1 - tail)
    margin: float = ((most.w1 - most.low) ** 2 + (least.high - least.w1) ** 2) ** 0.5
    return most.w1 - least.w1 > widening * margin
