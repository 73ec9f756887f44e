"""What a measurement of bias says, in any report."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from evenscore.core.data.schema import Favorable
from evenscore.core.metrics.figures import FIGURES
from evenscore.core.metrics.intervals import Estimate
from evenscore.core.metrics.linear import LinearBias
from evenscore.offline.measure.explanations import NEGLIGIBLE, Explanation
from evenscore.offline.measure.results import (
    BiasReport,
    Compared,
    Curves,
    GroupBias,
    InsufficientData,
    SegmentBias,
)
from evenscore.offline.report import plots, prices
from evenscore.offline.report.blocks import Block, Figure, Finding, Record, Row, Section, Table
from evenscore.offline.report.wording import (
    ESTIMATED,
    FOUR_FIFTHS,
    Format,
    against,
    bounded,
    counted,
    fixed,
    group_name,
    interval_name,
    percent,
    quoted,
    score_format,
    series,
    significant,
)

_LOW_RATIO = 0.95
_DRAWN_COMPARISONS = 3
_DRAWN_SEGMENTS = 2

EXPLAINERS = {
    "pdp": "partial dependence",
    "individual": "individual bias explanations",
    "shapley": "Shapley values",
    "bias-game": "the bias game",
}
_UNKNOWN_OUTCOMES = {
    "left out": ", whatever their score. The rows that have one stand for all.",
    "estimated": f", mostly at one end of the scores. Figures marked {ESTIMATED} rest on estimates "
    "from the original model, calibrated on the known outcomes. Their ranges hold only if that model is "
    "right about people like these.",
    "withheld": ", mostly at one end of the scores, and cannot be estimated from the rest. Figures that need "
    "outcomes are withheld.",
}
_TERMS = {
    "Impact ratio": "The group's approval rate over the reference group's, with the overall approval rate "
    "held fixed unless it is said to be at the threshold. “Approval” is whichever decision is favourable.",
    "W1": "The Wasserstein-1 distance between two groups' scores, in units of the score. It adds up the gap "
    "in approval rates over all thresholds. Its positive part favours the reference group.",
    "W1 of ranks": "The same between percentiles. W1 falls when scores bunch together, and this does not.",
    "Interval and noise": "“Noise” is the W1 that equal groups of these sizes would show, and the interval "
    "allows for it. Each interval stands alone. The findings allow for the number of comparisons.",
    "Limits": "The figures describe these rows, and take their groups and outcomes as given. They do not say "
    "whether a difference is justified. This report is no finding of legal compliance.",
}
GLOSSARY = Section("reading", "How to read this report", [Record(_TERMS)])


def glossary(bias: BiasReport) -> Section:
    if not bias.prices:
        return GLOSSARY
    terms = {name: text for name, text in _TERMS.items() if name != "Impact ratio"}
    terms["W1"] = "How far one group's premiums would have to move, on average, to match the other's."
    return Section(GLOSSARY.id, GLOSSARY.title, [Record(terms)])


def ranked(bias: BiasReport) -> list[GroupBias]:
    """Order the comparisons for a reader, with those that noise cannot explain first.

    Clearly low impact ratios lead, then the other groups whose scores are worse, and then the favoured.
    """

    def order(each: GroupBias) -> tuple[bool, float, bool, float]:
        size = each.linear or each
        ratio = size.impact_ratio if each.approvals_differ and size.impact_ratio is not None else 1
        clear = each.approvals_differ if bias.shortlist else each.significant
        return not clear, min(ratio, _LOW_RATIO), size.net <= 0, -size.w1

    return sorted(bias.measured, key=order)


def leading_comparison(bias: BiasReport) -> GroupBias | None:
    return next(iter(ranked(bias)), None)


def paired(before: BiasReport, after: BiasReport) -> list[tuple[GroupBias, GroupBias]]:
    """Match each comparison with itself on other scores of the same rows, in the order of ``ranked``."""
    return [(each, after.measured[before.measured.index(each)]) for each in ranked(before)]


def featured(bias: BiasReport) -> list[GroupBias]:
    """Choose the comparisons that get plots of their own: each attribute's leading one before any second."""
    order = ranked(bias)
    attributes = [each.attribute for each in order]
    places = sorted(range(len(order)), key=lambda place: attributes[:place].count(attributes[place]))
    return [order[place] for place in places[:_DRAWN_COMPARISONS]]


def featured_explanations(bias: BiasReport, explanations: Sequence[Explanation]) -> list[Explanation]:
    """Choose the featured comparisons' explanations. A fit may explain groups that it could not measure."""
    by_name = {group_name(each): each for each in explanations}
    wanted = [name for name in map(group_name, featured(bias)) if name in by_name]
    return [by_name[name] for name in wanted or by_name][:_DRAWN_COMPARISONS]


def names(comparisons: Sequence[Compared]) -> str:
    return series([quoted(group_name(each)) for each in comparisons])


def scope(bias: BiasReport) -> str:
    attributes = series(list(dict.fromkeys(each.attribute for each in bias.comparisons)))
    meaning = "A score is a premium." if bias.prices else f"A {bias.favorable} score is favourable."
    return f"{bias.rows:,} rows, compared by {attributes}. {meaning}"


def selecting(bias: BiasReport, decimals: int = 1) -> str:
    """Say who is approved, as in "approving ..."."""
    if rule := bias.shortlist:
        return f"the best {rule.size:,} for each {quoted(str(rule.per))}"
    return f"the best {percent(bias.approval_rate, decimals)} of scores"


def estimated_mark(bias: BiasReport) -> str:
    """Mark a W1 that compares people with the same outcome, where some outcomes are estimated."""
    return ESTIMATED if bias.unknown_outcomes and bias.unknown_outcomes.in_segments else ""


def size_of_bias(lead: GroupBias, bias: BiasReport, *, decisions: bool = False) -> Finding:
    amount, linear = score_format(bias), lead.linear
    within = " within segments" if lead.segments else ""
    size = f"between {' and '.join(map(amount, sorted([lead.w1, linear.w1])))}" if linear else amount(lead.w1)
    size, scores = estimated_mark(bias) + size, "premiums" if bias.prices else "scores"
    group, reference = quoted(group_name(lead)), quoted(lead.reference)
    sentence = (
        f"The selection rates of {group} and {reference} differ by {size}"
        if decisions
        else f"The {scores} of {group} would have to move by {size} on average to match those of {reference}"
    ) + f"{within}. That is the bias, W1"
    interval = f"({interval_name(bias.level)} {amount(lead.low)} to {amount(lead.high)})"
    if linear:
        sentence += (
            f": {amount(lead.w1)} by the weighted estimate {interval}, and {amount(linear.w1)} by the linear "
            f"one ({amount(linear.low)} to {amount(linear.high)})."
        )
    else:
        sentence += f" {interval}. Equal groups of these sizes would show about {amount(lead.noise)}."
    if lead.by_chance:
        sentence += f" Among {len(bias.measured):,} comparisons, chance can explain that."
    elif not lead.significant:
        sentence += (
            f" These rows neither show a bias nor rule out one of up to {amount((linear or lead).high)}."
        )
    return Finding(sentence)


def two_estimates(bias: BiasReport) -> Iterator[Finding]:
    """Say what each estimate assumes, if the groups are probabilities."""
    if any(each.linear for each in bias.measured):
        yield Finding(
            "The groups are probabilities, so there are two estimates. The weighted one mixes the groups, "
            "and tends to understate a gap. The linear one is right if the probabilities are calibrated and "
            "scores follow only the true group. It overstates if the model uses what they were made from, "
            "such as where people live."
        )
    if vague := [each for each in bias.measured if each.from_probabilities and not each.linear]:
        yield Finding(
            f"The probabilities say too little about {names(vague)} for a linear estimate. The weighted "
            "figures may understate the bias many times over.",
            caution=True,
        )


def approval_rates(lead: GroupBias, bias: BiasReport, *, decisions: bool = False) -> Finding:
    if bias.prices:
        return prices.pays(lead, bias)
    decimals = 0 if 0.01 <= bias.approval_rate <= 0.99 else 1
    linear = lead.linear or lead
    opening = "The decisions selected" if decisions else f"Approving {selecting(bias, decimals)} approves"
    if bias.shortlist:
        opening = f"Shortlisting {selecting(bias)} selects"
    sentence = (
        f"{opening} {_shares(lead.group_approval, linear.group_approval)} of {quoted(lead.group)} and "
        f"{_shares(lead.reference_approval, linear.reference_approval)} of {quoted(lead.reference)}"
    )
    if lead.impact_ratio is None:
        return Finding(sentence + ".")
    doubt = ", which chance can explain" if _outside(lead) and not lead.approvals_differ else ""
    return Finding(
        f"{sentence}: an impact ratio of {_ratios(lead)}{doubt}.", _outside(lead) and lead.approvals_differ
    )


def _shares(*estimates: float) -> str:
    """Write the range of some estimates of a share, or the one figure that they agree on."""
    return " to ".join(dict.fromkeys(map(percent, sorted(estimates))))


def _outside(comparison: GroupBias) -> bool:
    ratios = (comparison.impact_ratio, (comparison.linear or comparison).impact_ratio)
    return any(ratio is not None and not FOUR_FIFTHS <= ratio <= 1 / FOUR_FIFTHS for ratio in ratios)


def _ratios(comparison: GroupBias) -> str:
    linear = f" weighted, {fixed(comparison.linear.impact_ratio)} linear" if comparison.linear else ""
    return fixed(comparison.impact_ratio) + linear


def outside_four_fifths(comparisons: Sequence[GroupBias]) -> Iterator[Finding]:
    """Name the groups outside the range. It is a caution only for those whom chance cannot explain."""
    outside = sorted(filter(_outside, comparisons), key=lambda each: each.impact_ratio or 0)
    named = [(f"{quoted(group_name(each))} ({_ratios(each)})", each.approvals_differ) for each in outside]
    sure = [name for name, differs in named if differs]
    unsure = [name for name, differs in named if not differs]
    opening = "The impact ratio is outside 0.80 to 1.25, the four-fifths rule of thumb, for"
    if sure:
        others = f" Chance can explain {len(unsure):,} more." if unsure else ""
        yield Finding(f"{opening} {series(sure)}.{others}", caution=True)
    elif unsure:
        yield Finding(f"{opening} {series(unsure)}, which chance can explain.")


def causes(lead: GroupBias, explanations: Sequence[Explanation]) -> Iterator[Finding]:
    for explanation in explanations:
        if group_name(explanation) == group_name(lead):
            least = NEGLIGIBLE * max(abs(each.net) for each in explanation.features)
            same_way = [
                each for each in explanation.features if each.net * lead.net > 0 and abs(each.net) > least
            ]
            if largest := sorted(same_way, key=lambda each: -abs(each.net))[:3]:
                names = series([quoted(each.feature) for each in largest])
                yield Finding(f"The model's bias comes most strongly through {names}.")


def gaps_in_data(bias: BiasReport) -> Iterator[Finding]:
    if small := [each for each in bias.comparisons if isinstance(each, InsufficientData)]:
        yield Finding(
            f"Insufficient data for {names(small)}: a comparison needs {bias.min_group_size:,} rows on each "
            "side. This is no evidence of fairness.",
            caution=True,
        )
    if bias.id_column:
        yield Finding(
            f"The {bias.rows:,} rows are of {bias.people:,} people, by {quoted(bias.id_column)}. "
            "The intervals count people, not rows."
        )
    if bias.excluded_rows:
        yield Finding(
            f"Left out for lack of a group, a score or a weight: {counted(bias.excluded_rows, 'row')}."
        )
    if unknown := bias.unknown_outcomes:
        text = f"The outcome is missing for {counted(unknown.rows, 'row')}"
        yield Finding(text + _UNKNOWN_OUTCOMES[unknown.treatment], caution=unknown.treatment != "left out")


def accuracy(bias: BiasReport) -> str:
    """Give AUC and the loss, each after a space, with a range if they rest on estimated outcomes."""

    def ranged(value: float | None, ends: Estimate | None, write: Format) -> str:
        return f"{ESTIMATED}{write(value)} ({bounded(ends, write).small})" if ends else write(value)

    area = ranged(bias.auc, bias.auc_range, partial(fixed, decimals=4))
    text = "" if bias.auc is None else f" AUC: {area}."
    if name := bias.loss_name:
        text += f" {name[0].upper()}{name[1:]}: {ranged(bias.loss, bias.loss_range, significant)}."
    return text


def bias_table(bias: BiasReport, title: str = "Bias") -> Table:
    amount, mark = score_format(bias), estimated_mark(bias)

    def figures(part: GroupBias | SegmentBias | LinearBias) -> list[str]:
        interval = f"{amount(part.low)} to {amount(part.high)}"
        return [mark + amount(part.w1), interval, *map(amount, (part.noise, part.positive, part.negative))]

    rows: list[Row] = []
    notes = ["Positive bias favours the reference group. Noise is the W1 that equal groups would show."]
    for attribute, comparisons in groupby(bias.comparisons, lambda each: each.attribute):
        for place, each in enumerate(comparisons):
            if place == 0:
                rows.append([f"{attribute}: {each.reference}", f"{each.reference_rows:,}", "", "reference"])
            named = [f"  {each.group}", f"{each.group_rows:,}"]
            if isinstance(each, InsufficientData):
                rows.append([*named, "", "insufficient data"])
                notes.append(each.reason)
            else:
                rows.append(named + figures(each))
                rows += [["    linear", "", *figures(each.linear)]] if each.linear else []
                rows += [[f"    {part.name}", "", *figures(part)] for part in each.segments]
    headers = ["Group", "Rows", "W1", interval_name(bias.level), "Noise", "Positive", "Negative"]
    return Table(title, headers, rows, " ".join(dict.fromkeys(notes)))


def approvals_table(bias: BiasReport) -> Table:
    if bias.prices:
        return prices.prices_table(bias, accuracy(bias))

    def ranking(each: GroupBias | LinearBias) -> list[str]:
        approved = f"{percent(each.group_approval)} / {percent(each.reference_approval)}"
        return [fixed(each.rank_w1, 3), approved, fixed(each.impact_ratio)]

    rows: list[Row] = []
    for each in bias.measured:
        further = [fixed(each.threshold_impact_ratio), *(fixed(each.figures.get(name)) for name in FIGURES)]
        rows.append([group_name(each), *ranking(each), *further])
        rows += [["  linear", *ranking(each.linear)]] if each.linear else []
    note = f"Approved is the group's rate / the reference's, at {percent(bias.approval_rate)} overall."
    note += f" It means being among {selecting(bias)}." * bool(bias.shortlist) + accuracy(bias)
    return Table(
        "Measures that do not fall when scores merely bunch together",
        ["Group", "W1 of ranks", "Approved", "Impact ratio"],
        rows,
        note,
        page_headers=["At the threshold", *(figure.title for figure in FIGURES.values())],
    )


def overview_figure(bias: BiasReport, original: BiasReport | None) -> Figure:
    note = "" if bias.prices else f"Impact ratios are taken with {selecting(bias)} approved."
    if len(bias.measured) > plots.MOST_GROUPS:
        note += f" The {plots.MOST_GROUPS} lowest are drawn."
    return Figure("Each group against its reference", partial(plots.bias, bias, original), note)


def distributions_plot(
    now: GroupBias, was: GroupBias | None, segment: str | None, favorable: Favorable
) -> "plots.Plot":
    def curves(comparison: GroupBias) -> Curves:
        return next((each for each in comparison.segments if each.name == segment), comparison).curves

    stages = {"Before": curves(was), "After": curves(now)} if was else {"": curves(now)}
    return plots.distributions(now, stages, favorable)


def score_figures(now: GroupBias, was: GroupBias | None, bias: BiasReport) -> Iterator[Figure]:
    """Draw one group's scores beside its reference's, in the segments where they differ most."""
    segments = sorted((was or now).segments, key=lambda each: -each.w1)[:_DRAWN_SEGMENTS]
    shown: list[str | None] = [each.name for each in segments]
    for segment in shown or [None]:
        title = f"The scores of {against(now)}" + (f", in {quoted(segment)}" if segment else "")
        yield Figure(title, partial(distributions_plot, now, was, segment, bias.favorable))
    note = "Classifier bias, quantile bias, and the impact ratio with 0.80 to 1.25 shaded, over all rows."
    if not bias.prices:
        yield Figure(f"Across cut-offs, for {group_name(now)}", partial(plots.cut_offs, now, was), note)


def driver_figures(explanations: Sequence[Explanation]) -> Iterator[Block]:
    for each in explanations:
        note = f"W1 in each feature's part of the score, by {EXPLAINERS[each.method]}. "
        note += "This describes the model, and not causes in the world."
        if len(each.features) > plots.MOST_FEATURES:
            note += f" These are the largest {plots.MOST_FEATURES} of {len(each.features):,} features."
        if each.features[0].error:
            note += " Lines span two standard errors each way."
        yield Figure(f"Drivers for {against(each)}", partial(plots.drivers, each), note)
