"""The words of the opening page, for a credit committee: no term of art, and every cost with its interval."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evenscore.core.data.groups import comparison_name
from evenscore.core.metrics.intervals import Estimate
from evenscore.offline.checks.results import LINEAR, BusinessCost, GroupCost, Validation
from evenscore.offline.measure.results import BiasReport, GroupBias
from evenscore.offline.report.chart import Chart
from evenscore.offline.report.findings import leading_comparison, paired
from evenscore.offline.report.validation_plots import cost_chart
from evenscore.offline.report.wording import counted, fixed, group_name, percent, quoted, series


@dataclass(frozen=True)
class CommitteePage:
    finding: str
    alternative: str
    cost: str
    doubts: tuple[str, ...]
    chart: Chart | None

    @classmethod
    def of(cls, validation: Validation, before: BiasReport, after: BiasReport) -> "CommitteePage":
        lead, books = leading_comparison(before), validation.business.scenarios["equal approval"]
        now = next((new for old, new in paired(before, after) if old is lead), None)
        shown = [books[0], *(_pair(lead, books) if lead else ())]
        return cls(
            finding=_finding(lead, books, len(before.measured)),
            alternative=_alternative(validation, lead, books),
            cost=" ".join(_costs(validation)) if validation.changed else "Nothing, since no score changes.",
            doubts=tuple(_doubts(validation, before, now)),
            chart=cost_chart(shown) if validation.changed else None,
        )


def points(change: Estimate, decimals: int = 1) -> tuple[str, str]:
    """Write a change in a share, in percentage points, and its interval."""
    return _with_interval(change, lambda share: signed(100 * share, decimals))


def money(amount: float, *, sign: bool = False) -> str:
    """Write a sum to three digits or so, in whatever currency it is."""
    scale, unit = next(
        (each for each in [(1e9, "bn"), (1e6, "m"), (1e3, "k")] if abs(amount) >= each[0]), (1, "")
    )
    decimals = 0 if abs(amount) >= 100 * scale or not amount else 1 if abs(amount) >= 10 * scale else 2
    return (signed if sign else fixed)(amount / scale, decimals) + unit


def money_change(change: Estimate) -> tuple[str, str]:
    return _with_interval(change, lambda amount: money(amount, sign=True))


def _with_interval(change: Estimate, write: Callable[[float], str]) -> tuple[str, str]:
    value, low, high = map(write, (change.value, change.low, change.high))
    return ("no change", "") if low == high == write(0) else (value, f"{low} to {high}")


def signed(value: float, decimals: int) -> str:
    return "+" * (round(value, decimals) > 0) + fixed(value, decimals)


def _pair(lead: GroupBias, books: Sequence[GroupCost], suffix: str = "") -> list[GroupCost]:
    names = (comparison_name(lead.attribute, value) + suffix for value in (lead.group, lead.reference))
    return [book for name in names for book in books if book.name == name]


def _approved(lead: GroupBias, books: Sequence[GroupCost], stage: str) -> list[str]:
    """Write the two groups' shares approved: with group probabilities, the range of the two estimates."""
    both = _pair(lead, books) + _pair(lead, books, LINEAR)
    shares = [getattr(book.approved, stage).value for book in both]
    return [" to ".join(map(percent, sorted(shares[side::2]))) for side in (0, 1)]


def _finding(lead: GroupBias | None, books: Sequence[GroupCost], comparisons: int) -> str:
    if lead is None:
        return "No group has enough rows to be compared."
    group, reference = _approved(lead, books, "before")
    return (
        f"The original model approves {group} of {quoted(group_name(lead))} and {reference} of "
        f"{quoted(lead.reference)}. "
        + (
            "Their scores differ by more than chance."
            if lead.significant
            else "Chance could explain the gap in scores."
        )
        + (
            f" {counted(comparisons - 1, 'other group')} had a smaller or less certain gap."
            * (comparisons > 1)
        )
    )


def _alternative(validation: Validation, lead: GroupBias | None, books: Sequence[GroupCost]) -> str:
    if not validation.changed:
        return "None is proposed: the bundle serves the original model's scores."
    how = "its features reweighted" if validation.adjusted else "its scores rescaled"
    text = f"The same model with {how}, by a correction that never reads anyone's group."
    if lead and (pair := _pair(lead, books)):
        group, reference = _approved(lead, books, "after")
        text += (
            f" Approving as many people in all, it approves {group} of {quoted(lead.group)} "
            f"and {reference} of {quoted(lead.reference)}."
        )
        if all(book.approved.difference.low <= 0 <= book.approved.difference.high for book in pair):
            text += " Chance could explain both changes."
    return text


def _costs(validation: Validation) -> Iterator[str]:
    scenarios = validation.business.scenarios
    book = scenarios["equal approval"][0]
    yield f"{percent(book.swapped_in.share.value)} of all people gain approval, and as many lose it."
    if book.bad_rate:
        before, after = (percent(each.value, 2) for each in (book.bad_rate.before, book.bad_rate.after))
        yield f"The share of the approved that goes bad moves from {before} to {after}."
    for book in scenarios.get("equal bad rate", ())[:1]:
        before, after = (percent(each.value) for each in (book.approved.before, book.approved.after))
        yield f"To hold that bad rate instead, approve {after} in place of {before}."
    yield from tier_moves(validation.business)


def tier_moves(business: BusinessCost) -> Iterator[str]:
    """Say who changes price tier, if there are tiers."""
    for moves in business.tier_moves[:1]:
        better, worse = percent(moves.better.value), percent(moves.worse.value)
        yield f"{better} move to a better price tier, and {worse} to a worse one."


def _doubts(validation: Validation, before: BiasReport, now: GroupBias | None) -> Iterator[str]:
    business = validation.business
    rows = f"{before.rows:,} rows" + (f", {now.group_rows:,} of them {quoted(now.group)}" if now else "")
    yield f"The figures rest on {rows}. Future applicants may differ."
    if now and now.from_probabilities:
        yield (
            "Groups are inferred. A range runs from the weighted estimate, which is drawn and tends to "
            "understate a gap, to the linear one, which may overstate it."
            if now.linear
            else "Groups are inferred, too weakly to say by how much these figures understate the gaps."
        )
    if not validation.changed:
        return
    if business.scenarios["equal approval"][0].bad_rate is None:
        yield "There are no yes-or-no outcomes here, so the cost in bad rate is unknown."
    else:
        unknown = f" {counted(business.rows_without_outcome, 'row')} had none." * bool(
            business.rows_without_outcome
        )
        yield f"Outcomes are taken as recorded, and say nothing of those refused in the past.{unknown}"
    if business.amount:
        unknown = f" {counted(business.rows_without_amount, 'row')} had none." * bool(
            business.rows_without_amount
        )
        yield f"“Lost” is the whole amount of what is approved and goes bad, with nothing recovered.{unknown}"
    groups = validation.calibration.groups if validation.calibration else ()
    if worse := [quoted(each.name) for each in groups if each.worse]:
        yield f"Within {series(worse, most=3)}, the corrected scores match outcomes less well than before."
