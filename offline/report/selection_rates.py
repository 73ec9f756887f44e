"""What a table of selection rates says."""

from collections.abc import Iterator

from evenscore.offline.measure.selection_rates import AttributeRates, CategoryRate, SelectionRates
from evenscore.offline.report.blocks import Finding, Row, Section, Table
from evenscore.offline.report.wording import FOUR_FIFTHS, fixed, percent, quoted, series


def selection_section(rates: SelectionRates) -> Section:
    law = (
        "A category's impact ratio is its rate over the highest rate of its attribute. These are the figures "
        "that New York City's Local Law 144 asks for. That law also asks for an independent auditor, which a "
        "tool is not: this page is no finding of legal compliance."
    )
    title = f"{_rate_name(rates).capitalize()}s and impact ratios"
    return Section("selection", title, [law, selection_table(rates)])


def selection_table(rates: SelectionRates) -> Table:
    rows: list[Row] = []
    for each in rates.attributes:
        rows.append([each.attribute])
        for one in each.categories:
            figures = [f"{one.people:,}", fixed(one.selected, 0), percent(one.rate), _shown(one)]
            rows.append([f"  {one.category}", *figures, rates.note(each, one)])
        rows.append(["  Unknown", f"{each.unknown:,}"])
    small = any(one.small for each in rates.attributes for one in each.categories)
    count = "Better than median" if rates.basis == "median" else "Selected"
    return Table(
        f"Each category's {_rate_name(rates)} against the highest",
        ["Category", "People", count, "Rate", "Impact ratio"],
        rows,
        f"A category with under {100 * rates.min_share:g}% of the people has no ratio." if small else "",
        page_headers=["Note"],
    )


def selection_headline(rates: SelectionRates) -> str:
    ratios = _ratios(rates)
    if not any(one.rate for each in rates.attributes for one in each.categories):
        return "Nobody is selected, so there are no impact ratios."
    if not ratios:
        return "Insufficient data: no two categories can be compared."
    attribute, lowest = next((pair for pair in ratios if pair[1].significant), ratios[0])
    doubt = "" if lowest.significant else " Chance can explain that."
    return (
        f"The {_rate_name(rates)} of {_name(attribute, lowest.category)} is {_shown(lowest)} "
        f"times the highest, that of {_name(attribute, str(attribute.highest))}.{doubt}"
    )


def selection_findings(rates: SelectionRates) -> Iterator[Finding]:
    selected = {
        "decisions": "were selected",
        "threshold": f"pass the threshold of {rates.cut_off or 0:g}",
        "median": f"score better than the median of all, {rates.cut_off or 0:g}",
    }[rates.basis]
    yield Finding(
        f"{rates.people:,} people were assessed. The {_rate_name(rates)} is the share who {selected}."
    )
    below = [(each, one) for each, one in _ratios(rates) if (one.impact_ratio or 0) < FOUR_FIFTHS]
    if sure := [(each, one) for each, one in below if one.significant]:
        yield Finding(
            f"The impact ratio is below 0.80, the four-fifths rule of thumb, for {_named(sure)}.",
            caution=True,
        )
    if unsure := [(each, one) for each, one in below if not one.significant]:
        yield Finding(f"The impact ratio is below 0.80 for {_named(unsure)}, which chance can explain.")
    if unknown := [
        f"{each.unknown:,} by {quoted(each.attribute)}" for each in rates.attributes if each.unknown
    ]:
        yield Finding(f"People whose category is unknown: {series(unknown)}.")
    if rates.unscored:
        yield Finding(f"Rows left out for lack of a score or a decision: {rates.unscored:,}.")


def _ratios(rates: SelectionRates) -> list[tuple[AttributeRates, CategoryRate]]:
    """List the categories that are compared with a highest one, from the lowest ratio up."""
    pairs = [
        (each, one)
        for each in rates.attributes
        for one in each.categories
        if one.impact_ratio is not None and one.category != each.highest
    ]
    return sorted(pairs, key=lambda pair: pair[1].impact_ratio or 0)


def _shown(category: CategoryRate) -> str:
    return fixed(category.impact_ratio, 3)


def _named(categories: list[tuple[AttributeRates, CategoryRate]]) -> str:
    return series([f"{_name(each, one.category)} ({_shown(one)})" for each, one in categories])


def _name(attribute: AttributeRates, category: str) -> str:
    """A category that is only a code means nothing without its attribute."""
    return quoted(category if any(map(str.isalpha, category)) else f"{attribute.attribute}: {category}")


def _rate_name(rates: SelectionRates) -> str:
    return "scoring rate" if rates.basis == "median" else "selection rate"
