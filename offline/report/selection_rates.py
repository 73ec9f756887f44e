"""What a table of selection rates says, for everyone or for each job."""

from collections.abc import Iterator
from typing import NamedTuple

from evenscore.offline.measure.selection_rates import AttributeRates, CategoryRate, SelectionRates
from evenscore.offline.report.blocks import Finding, Row, Section, Table
from evenscore.offline.report.wording import FOUR_FIFTHS, counted, fixed, percent, quoted, series

_MOST_TABLES = 4
_MOST_LINES = 20


class _Rate(NamedTuple):
    """A category, with the job and the attribute that it is in."""

    job: str
    attribute: AttributeRates
    category: CategoryRate

    @property
    def name(self) -> str:
        return _name(self.attribute, self.category.category) + (f" in {quoted(self.job)}" if self.job else "")

    def over(self, other: str | None) -> float:
        rate = next(each.rate for each in self.attribute.categories if each.category == other)
        return (self.category.rate or 0) / (rate or 1)

    @property
    def ratio(self) -> float:
        return self.over(self.attribute.highest)


def selection_section(rates: SelectionRates) -> Section:
    law = (
        "A category's impact ratio is its rate over the highest rate of its attribute. These are the figures "
        "that New York City's Local Law 144 asks for. That law also asks for an independent auditor, which a "
        "tool is not: this page is no finding of legal compliance."
    )
    title = f"{_rate_name(rates).capitalize()}s and impact ratios"
    summary = [_jobs_table(rates)] if len(rates.segments) > _MOST_TABLES else []
    return Section("selection", title, [law, *summary, *(_table(*each) for each in _tables(rates).items())])


def selection_tables(rates: SelectionRates) -> list[Table]:
    """Give what fits a terminal."""
    if len(rates.segments) > _MOST_TABLES:
        return [_jobs_table(rates)]
    return [_table(*each) for each in _tables(rates).items()]


def _tables(rates: SelectionRates) -> dict[str, SelectionRates]:
    return rates.segments or {"": rates}


def _table(job: str, rates: SelectionRates) -> Table:
    rows: list[Row] = []
    for each in rates.attributes:
        rows.append([each.attribute])
        for one in each.categories:
            figures = f"{one.people:,}", fixed(one.selected, 0), percent(one.rate), fixed(one.impact_ratio, 3)
            rows += [[f"  {one.category}", *figures, rates.note(each, one)]] if one.people or not job else []
        rows.append(["  Unknown", f"{each.unknown:,}"])
    small = any(one.small and one.people for each in rates.attributes for one in each.categories)
    count = "Better than median" if rates.basis == "median" else "Selected"
    return Table(
        f"Each category's {_rate_name(rates)} against the highest" + (f", in {quoted(job)}" if job else ""),
        ["Category", "People", count, "Rate", "Impact ratio"],
        rows,
        f"A category with under {100 * rates.min_share:g}% of the people has no ratio." if small else "",
        page_headers=["Note"],
    )


def _jobs_table(rates: SelectionRates) -> Table:
    lowest: dict[str, _Rate] = {}
    for each in _compared(rates):
        lowest.setdefault(each.job, each)
    rows: list[Row] = []
    for job, each in list(lowest.items())[:_MOST_LINES]:
        people, clear = f"{rates.segments[job].people:,}", "yes" if each.category.clearly_below else "no"
        rows.append([job, each.category.category, people, fixed(each.ratio, 3), clear])
    note = f"These are {len(rows)} of {len(rates.segments):,}. --csv and --report give every table."
    headers = ["Segment", "Category", "People assessed", "Impact ratio", "Beyond chance"]
    return Table("The lowest ratio in each segment", headers, rows, note, text_columns=2)


def selection_headline(rates: SelectionRates) -> str:
    if not any(one.rate for each in rates.attributes for one in each.categories):
        return "Nobody is selected, so there are no impact ratios."
    if not (compared := _compared(rates)):
        return "Insufficient data: no two categories can be compared."
    lowest = compared[0]
    if rates.segments and not lowest.category.clearly_below:
        jobs = counted(len(rates.segments), "segment")
        if _behind_across_segments(rates):
            return f"No one segment shows a clear gap in {_rate_name(rates)}s, but all {jobs} together do."
        return f"In {jobs}, no {_rate_name(rates)} is below another by more than chance can explain."
    other = lowest.category.clearly_below or str(lowest.attribute.highest)
    highest = "the highest, " if other == lowest.attribute.highest else ""
    return (
        f"The {_rate_name(rates)} of {lowest.name} is {fixed(lowest.over(other), 3)} times {highest}that of "
        f"{_name(lowest.attribute, other)}."
        + ("" if lowest.category.clearly_below else " Chance can explain that.")
    )


def selection_findings(rates: SelectionRates) -> Iterator[Finding]:
    whose = "their segment" if rates.segments else f"all, {rates.cut_off or 0:g}"
    selected = {
        "decisions": "were selected",
        "threshold": f"pass the threshold of {rates.cut_off or 0:g}",
        "median": f"score better than the median of {whose}",
        "shortlist": "are on a shortlist",
    }[rates.basis]
    jobs = f", in {counted(len(rates.segments), 'segment')}" if rates.segments else ""
    yield Finding(
        f"{rates.people:,} people were assessed{jobs}. The {_rate_name(rates)} is the share who {selected}."
    )
    if behind := _behind_across_segments(rates):
        yield Finding(
            f"Against everyone else in the same segment, the rate is clearly lower for {behind}.",
            caution=True,
        )
    yield from _low_ratios([each for each in _compared(rates) if each.ratio < FOUR_FIFTHS])
    if few := [
        _name(each, each.highest)
        for each in rates.attributes
        if each.highest and each.highest != each.highest_measurable and not rates.segments
    ]:
        yield Finding(
            f"The highest rate rests on few people in {series(few)}. An auditor may leave out categories of "
            "under 2%, with --min-share 0.02."
        )
    if unknown := [
        f"{each.unknown:,} by {quoted(each.attribute)}" for each in rates.attributes if each.unknown
    ]:
        yield Finding(f"People whose category is unknown: {series(unknown)}.")
    if rates.segments and (outside := rates.people - sum(each.people for each in rates.segments.values())):
        yield Finding(f"People in no segment, and so in no table: {outside:,}.")
    if rates.unscored:
        yield Finding(f"Rows left out for lack of a score or a decision: {rates.unscored:,}.")


def _behind_across_segments(rates: SelectionRates) -> str:
    behind = [each for each in rates.across_segments if each.significant and each.ratio < 1]
    named = [
        f"{quoted(each.category)} ({fixed(each.ratio)} times)"
        for each in sorted(behind, key=lambda each: each.ratio)
    ]
    return series(named) if named else ""


def _low_ratios(low: list[_Rate]) -> Iterator[Finding]:
    sure, unsure, further = [], [], []
    for each in low:
        one, named = each.category, f"{each.name} ({fixed(each.ratio, 3)})"
        if one.significant and not one.small:
            sure.append(named)
        elif one.clearly_below and (ratio := each.over(one.clearly_below)) < FOUR_FIFTHS:
            other = _name(each.attribute, one.clearly_below)
            further.append(f"{each.name} ({fixed(ratio, 3)} times that of {other})")
        elif not one.small:
            unsure.append(named)
    if sure:
        text = f"The impact ratio is below 0.80, the four-fifths rule of thumb, for {series(sure)}."
        yield Finding(text, caution=True)
    if further:
        text = f"The rate is below four fifths of another category's, beyond chance, for {series(further)}."
        yield Finding(text, caution=True)
    if unsure:
        yield Finding(f"The impact ratio is below 0.80 for {series(unsure)}, which chance can explain.")


def _compared(rates: SelectionRates) -> list[_Rate]:
    """List the categories from the lowest ratio up, with those that chance cannot explain first.

    One that was left out of the ratios is listed only in that case.
    """
    compared = [
        _Rate(job, each, one)
        for job, table in _tables(rates).items()
        for each in table.attributes
        for one in each.categories
        if one.category != each.highest and (one.impact_ratio is not None or one.clearly_below)
    ]
    return sorted(
        compared, key=lambda each: (not each.category.clearly_below, each.ratio, -each.category.people)
    )


def _name(attribute: AttributeRates, category: str) -> str:
    """A category that is only a code means nothing without its attribute."""
    return quoted(category if any(map(str.isalpha, category)) else f"{attribute.attribute}: {category}")


def _rate_name(rates: SelectionRates) -> str:
    return "scoring rate" if rates.basis == "median" else "selection rate"
