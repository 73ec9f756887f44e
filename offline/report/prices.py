"""What a report says when the scores are premiums."""

from collections.abc import Iterator

from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.results import LINEAR
from evenscore.offline.measure.results import NOTICEABLE, BiasReport, Compared, GroupPrice, PriceChange
from evenscore.offline.report.blocks import Cell, Finding, Row, Table
from evenscore.offline.report.wording import (
    bounded,
    fixed,
    group_name,
    interval_name,
    percent,
    quoted,
    signed,
    significant,
)


def price_of(bias: BiasReport, compared: Compared, suffix: str = "") -> GroupPrice | None:
    return next((each for each in bias.prices if each.name == group_name(compared) + suffix), None)


def more_or_less(ratio: float) -> str:
    return f"{percent(abs(ratio - 1))} {'more' if ratio >= 1 else 'less'}"


def pays(lead: Compared, bias: BiasReport) -> Finding:
    """Say how a group's premiums, and its claims, compare with its reference's."""
    own, linear = price_of(bias, lead), price_of(bias, lead, LINEAR)
    assert own
    assert own.ratio
    reference = next(each for each in bias.prices if each.name == own.reference)
    text = (
        f"The mean premium of {quoted(own.name)} is {significant(own.premium)}, which is "
        f"{more_or_less(own.ratio.value)} than the {significant(reference.premium)} of "
        f"{quoted(lead.reference)} ({interval_name(bias.level)} {_against(own.ratio, 1).small})."
    )
    if linear and linear.ratio:
        text += f" By the linear estimate it is {more_or_less(linear.ratio.value)}."
    if own.claims_ratio and reference.claims_ratio:
        text += (
            f" Their claims are {fixed(own.claims_ratio.value)} and {fixed(reference.claims_ratio.value)} "
            "times their premiums."
        )
    return Finding(text)


def price_changes(bias: BiasReport, lead: Compared) -> Iterator[Finding]:
    """Say who pays how much more or less than under the original model."""
    own = price_of(bias, lead)
    for each in bias.prices:
        if each.change and own and each.name in (own.name, own.reference):
            total, shares = more_or_less(1 + each.change.total.value), who_pays(each.change, " of them")
            yield Finding(f"After the correction, {quoted(each.name)} pays {total} in all. {shares}")


def who_pays(change: PriceChange, among: str = "") -> str:
    more, less = percent(change.pay_more), percent(change.pay_less)
    return f"{more}{among} pay over {NOTICEABLE:.0%} more, and {less} over {NOTICEABLE:.0%} less."


def prices_table(bias: BiasReport, note: str = "") -> Table:
    rows: list[Row] = [
        [each.name, significant(each.premium), _against(each.ratio, 1), bounded(each.claims_ratio, fixed)]
        for each in bias.prices
    ]
    headers = ["Group", "Mean premium", "Against the reference", "Claims over premiums"]
    note = f"Premiums are for a unit of exposure. Small figures are {interval_name(bias.level)}s.{note}"
    return Table("What each group pays", headers[: 3 + bool(bias.prices[0].claims_ratio)], rows, note)


def changes_table(bias: BiasReport, title: str = "Who pays more, and who less") -> Table:
    rows: list[Row] = [
        [
            each.name,
            significant(change.original_premium),
            significant(each.premium),
            _against(change.total, 0),
            percent(change.pay_more),
            percent(change.pay_less),
            f"{_change(change.lowest)} to {_change(change.highest)}",
        ]
        for each in bias.prices
        if (change := each.change)
    ]
    headers = ["Group", "Premium before", "After", "Change", "Pay more", "Pay less"]
    note = f"“Pay more” and “pay less” are the shares whose premium changes by over {NOTICEABLE:.0%}."
    return Table(title, headers, rows, note, page_headers=["Nine in ten change by"])


def _change(share: float) -> str:
    return signed(100 * share, 1) + "%"


def _against(figure: Estimate | None, even: float) -> Cell:
    return bounded(figure, lambda value: _change(value - even)) if figure else Cell("")
