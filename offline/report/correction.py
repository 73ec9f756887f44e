"""What a correction does to people and to the business, in the report of a fit or of a bundle's audit."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

from evenscore.core.data.groups import comparison_name
from evenscore.core.metrics.linear import LinearBias
from evenscore.offline.checks.results import Change, Check, GroupCost, Imputed, PointsTable, Validation
from evenscore.offline.measure.results import BiasReport, GroupBias, InsufficientData
from evenscore.offline.report import plots
from evenscore.offline.report.bias import accuracy, paired
from evenscore.offline.report.blocks import Block, Cell, Figure, Finding, Row, Section, Table
from evenscore.offline.report.wording import (
    ESTIMATED,
    FOUR_FIFTHS,
    bounded,
    fixed,
    group_name,
    interval_name,
    marked,
    money,
    percent,
    score_format,
    series,
    signed,
    significant,
)

_MOST_FAILED_PARTS = 10
_MOST_POINTS = 80
_Write = Callable[[float], str]


def at_same_volume(validation: Validation) -> tuple[GroupCost, ...]:
    """Give the cost for all rows and then for each group, when both models approve as many people."""
    return validation.business.scenarios["equal approval"]


def groups_table(validation: Validation, before: BiasReport, after: BiasReport) -> Table:
    """List every declared group, from the most disadvantaged, with the reference groups last."""
    everyone, *groups = at_same_volume(validation)
    is_same_cut_off = abs(everyone.approved.before.value - before.approval_rate) < 0.001
    swaps = {
        each.name: [percent(each.swapped_in.share.value), percent(each.swapped_out.share.value)]
        for each in groups
        if is_same_cut_off
    }

    def figures(was: GroupBias | LinearBias, now: GroupBias | LinearBias) -> Row:
        ratios = was.impact_ratio, now.impact_ratio
        is_low = now.impact_ratio is not None and now.impact_ratio < FOUR_FIFTHS
        ratio = Cell(" → ".join(fixed(each, 3) for each in ratios), warning=is_low)
        return f"{percent(was.group_approval)} → {percent(now.group_approval)}", ratio

    rows: list[Row] = []
    references: dict[str, Row] = {}
    for was, now in sorted(paired(before, after), key=lambda pair: pair[0].impact_ratio or 0):
        name, reference = group_name(was), comparison_name(was.attribute, was.reference)
        rows.append([name, f"{was.group_rows:,}", *figures(was, now), *swaps.get(name, ())])
        if was.linear and now.linear:
            rows.append(["  linear estimate", "", *figures(was.linear, now.linear)])
        approved = f"{percent(was.reference_approval)} → {percent(now.reference_approval)}"
        people, swapped = f"{was.reference_rows:,}", swaps.get(reference, ())
        references[reference] = [reference, people, approved, "reference", *swapped]
    for each in before.comparisons:
        if isinstance(each, InsufficientData):
            rows.append([group_name(each), f"{each.group_rows:,}", "too few rows"])
    headers = ["Group, before → after", "Rows", "Approved", "Impact ratio"]
    return Table(
        "", headers, [*rows, *references.values()], page_headers=["Gain approval", "Lose it"] if swaps else []
    )


def cost(validation: Validation) -> Iterator[Finding]:
    """Say what the correction does to the bad rate, to the money lost and to price tiers."""
    everyone = at_same_volume(validation)[0]
    moves = [
        f"{name} goes from {marked(change.before, write)} to {marked(change.after, write)}"
        + f" (a change of {bounded(change.difference, write).small})" * isinstance(change.difference, Imputed)
        for name, change, write in [
            ("the bad rate", everyone.bad_rate, _hundredths),
            ("the amount lost", everyone.amount_lost, money),
        ]
        if change
    ]
    if moves:
        yield Finding(f"Among the approved, {series(moves)}.")
    for tiers in validation.business.tier_moves[:1]:
        better, worse = percent(tiers.better.value), percent(tiers.worse.value)
        yield Finding(f"{better} move to a better price tier, and {worse} to a worse one.")


def w1_table(before: BiasReport, after: BiasReport) -> Table:
    amount = score_format(before)

    def figures(was: GroupBias | LinearBias, now: GroupBias | LinearBias) -> list[str]:
        sizes = [f"{amount(each.w1)} ({amount(each.low)} to {amount(each.high)})" for each in (was, now)]
        return [*sizes, fixed(was.rank_w1, 3), fixed(now.rank_w1, 3)]

    rows: list[Row] = []
    for was, now in paired(before, after):
        rows.append([group_name(was), *figures(was, now)])
        rows += [["  linear estimate", *figures(was.linear, now.linear)]] if was.linear and now.linear else []
        for old, new in zip(was.segments, now.segments, strict=True):
            ranks = fixed(old.rank_w1, 3), fixed(new.rank_w1, 3)
            rows.append([f"  {old.name}", amount(old.w1), amount(new.w1), *ranks])
    headers = ["Group", f"W1 before ({interval_name(before.level)})", "After", "W1 of ranks before", "After"]
    note = f"Before:{accuracy(before)} After:{accuracy(after)}" if accuracy(before) else ""
    return Table("", headers, rows, note)


def waivers(validation: Validation) -> Iterator[Finding]:
    """Say which guards the user lifted."""
    for check in validation.checks:
        if check.result == "waived":
            held = "It would have passed." if check.passed else check.detail
            yield Finding(f"Waived: {check.name.lower()}. {held}", caution=True)
    if validation.enforces:
        yield Finding(
            "This bundle also changes some decisions by the person's group (--igd enforce). That is unlawful "
            "in some settings. Only the figures for individual fairness include those changes.",
            caution=True,
        )


def check_tables(validation: Validation) -> Iterator[Table]:
    """List the checks that apply, and the parts of each that failed. The JSON has the rest."""
    rows: list[Row] = []
    for check in validation.checks:
        if check.result != "not tested":
            failed = [part for part in check.parts if part.passed is False]
            rows.append(_check_row(check.name, check))
            rows += [_check_row(f"  {part.name}", part) for part in failed[:_MOST_FAILED_PARTS]]
    yield Table("", ["Check", "What was found", "Original", "Corrected", "Result"], rows, text_columns=2)


def _check_row(name: str, check: Check) -> Row:
    def write(value: float | None) -> str:
        if check.form == "number":
            return significant(value, 3)
        return percent(value) if check.form == "share" else fixed(value, 0)

    found, result = Cell(check.detail, check.measure), Cell(check.result, warning=check.result != "pass")
    return [name, found, write(check.original), write(check.corrected), result]


def sections(validation: Validation, after: BiasReport) -> Iterator[Section]:
    if validation.changed and not after.prices:
        yield Section("business", "What it costs the business", list(_business(validation)))
    if calibration := validation.calibration:
        was, now = (significant(each.error, 3) for each in (calibration.before, calibration.after))
        title = "Scores against outcomes"
        if calibration.estimated:
            cells = (bounded(each, partial(significant, digits=2)) for each in calibration.estimated)
            was, now = (f"{each.text} ({each.small})" for each in cells)
            title += f", some of them estimated ({ESTIMATED})"
        note = (
            f"The mean distance from a tenth's score to its outcome goes from {was} to {now}. Where "
            "groups' outcomes differ, bringing their scores together must overstate one's or understate the "
            "other's. To the right of zero, a group's scores overstate its outcomes."
        )
        figure = Figure(title, partial(plots.calibration, calibration), note)
        yield Section("calibration", "Calibration", [figure])
    if validation.additive:
        yield Section("points", "The new points table", list(_points(validation.points)))


def _business(validation: Validation) -> Iterator[Block]:
    business, costs = validation.business, at_same_volume(validation)
    everyone = costs[0]
    yield (
        f"Both models approve {percent(everyone.approved.before.value)} of people. They are swapped in if "
        "only the corrected model approves them, and swapped out if only the original does. Small figures "
        f"are {interval_name(business.level)}s. Those of changes compare the models on the same people."
    )
    headers = ["Group", "Change in approval, points"]
    rows: list[list[str | Cell]] = [
        [each.name, bounded(each.approved.difference, _percentage_points(1))] for each in costs
    ]
    note = "Without yes-or-no outcomes, the cost in bad rate is unknown."
    if everyone.bad_rate:
        headers += ["Bad rate before", "After", "Change, points", "Of swapped in", "Of swapped out"]
        for row, each in zip(rows, costs, strict=True):
            if rate := each.bad_rate:
                row += _before_and_after(rate, _hundredths, _percentage_points(2))
                row += [bounded(swap.bad_rate, percent) for swap in (each.swapped_in, each.swapped_out)]
        note = "The bad rate is the share of the approved whose outcome is the unfavourable one."
        for same_risk in business.scenarios.get("equal bad rate", ())[:1]:
            share = same_risk.approved.after
            ends = f" ({percent(share.low)} to {percent(share.high)})"
            note += f" To hold the bad rate instead, approve {marked(share, percent)}{ends}."
    yield Table("", headers, rows, note)
    if business.amount:
        yield _amounts_table(costs, business.amount, business.rows_without_amount)
    for moves in business.tier_moves[:1]:
        shares = [[tier, *map(percent, row)] for tier, row in zip(business.tiers, moves.shares, strict=True)]
        note = "The share of all rows that goes from each tier, down the side, to each tier, along the top."
        yield Table("Price tiers", ["Before / after", *business.tiers], shares, note)
        groups = [
            [each.name, percent(each.better.value), percent(each.worse.value)] for each in business.tier_moves
        ]
        yield Table("", ["Group", "To a better tier", "To a worse tier"], groups)


def _amounts_table(costs: Sequence[GroupCost], column: str, missing: int) -> Table:
    rows: list[list[str | Cell]] = [[each.name] for each in costs]
    for row, each in zip(rows, costs, strict=True):
        for sums in filter(None, (each.amount_approved, each.amount_lost)):
            row += _before_and_after(sums, money, _signed_money)
    headers = ["Group", "Amount approved before", "After", "Change", "Amount lost before", "After", "Change"]
    note = "“Lost” is the whole amount of what is approved and goes bad, with nothing recovered."
    note += f" Rows with no amount: {missing:,}." if missing else ""
    return Table(f"Totals of “{column}”", headers[: len(rows[0])], rows, note)


def _signed_money(amount: float) -> str:
    return ("+" if amount > 0 else "") + money(amount)


def _hundredths(share: float) -> str:
    return percent(share, 2)


def _percentage_points(decimals: int) -> _Write:
    return lambda share: signed(100 * share, decimals)


def _before_and_after(change: Change, write: _Write, write_change: _Write) -> Row:
    return marked(change.before, write), marked(change.after, write), bounded(change.difference, write_change)


def _points(table: PointsTable | None) -> Iterator[Block]:
    if table is None:
        yield (
            "The model adds up like a scorecard, but no table of ranges gives its corrected score exactly. "
            "That takes features that enter in steps or straight lines, and --calibration linear."
        )
        return
    decimals = 1 if max(abs(row.points) for row in table.rows) >= 50 else 3

    def earned(points: float, per_unit: float) -> str:
        slope = f" {'+' if per_unit > 0 else '−'} {significant(abs(per_unit))} × value"
        return fixed(points, decimals) + (slope if per_unit else "")

    total = {"identity": "the score", "log": "the logarithm of the score", "logit": "the score's log-odds"}
    yield (
        f"Add the base to one line for each feature. The total is {total[table.link]}. Unrounded, the table "
        f"gave every row's corrected score to within {max(table.largest_error, 1e-15):.0e}."
    )
    rows: list[Row] = []
    for feature, lines in groupby(table.rows[:_MOST_POINTS], lambda line: line.feature):
        for place, line in enumerate(lines):
            points = earned(line.original_points, line.original_per_unit), earned(line.points, line.per_unit)
            rows.append(["" if place else feature or "Base", line.bin, *points])
    note = f"These are {len(rows)} of {len(table.rows):,} lines. The JSON and a fit's points.csv have all."
    headers = ["Feature", "Bin", "Original points", "New points"]
    yield Table("", headers, rows, note if len(table.rows) > len(rows) else "", text_columns=2)


def individual_bias(counterfactuals: Sequence[str | None]) -> str:
    """Say what individual bias is, under the kinds of counterfactual that were used."""
    text = "A decision shows individual bias if it reverses when the person is put in the reference group."
    if "flip" in counterfactuals:
        text += " Where the model takes the attribute as a feature (flip), that alone is changed."
    if "transport" in counterfactuals:
        text += (
            " Where the model never sees the attribute (transport), the bias drivers are moved to the same "
            "quantile of the reference group. That is a construction, not a claim about the person."
        )
    return text
