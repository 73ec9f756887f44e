"""What a history says, in words."""

from collections.abc import Callable, Iterator, Sequence

from evenscore.offline.history.results import BundlePeriod, Coverage, GroupPeriod, HistoryFacts
from evenscore.offline.report.wording import (
    FOUR_FIFTHS,
    Finding,
    counted,
    fixed,
    group_name,
    percent,
    quoted,
    series,
    significant,
)

DRIFT_LIMIT = 0.25
"""The population stability index at which the monitor alerts, too."""

_LEAST_COVERAGE = 0.8
_UNEVEN_COVERAGE = 0.1

_Measured = tuple[BundlePeriod, GroupPeriod]


def measured(facts: HistoryFacts) -> list[_Measured]:
    return [(one, group) for one in facts.periods for group in one.groups if group.w1]


def ranked_groups(facts: HistoryFacts) -> list[GroupPeriod]:
    """List each group once: those that passed their limit first, and then by their mean W1."""
    own: dict[str, list[GroupPeriod]] = {}
    for _, group in measured(facts):
        own.setdefault(group_name(group), []).append(group)

    def concern(found: list[GroupPeriod]) -> tuple[bool, float]:
        return any(each.above_limit for each in found), sum(map(_w1, found)) / len(found)

    return [found[0] for found in sorted(own.values(), key=concern, reverse=True)]


def headline(facts: HistoryFacts) -> str:
    if not (found := measured(facts)):
        cause = (
            "no group has enough decisions" if facts.latest.comparisons else "the decisions have no groups"
        )
        return f"Bias is not measured, because {cause}."
    if not (judged := [one for one, group in found if group.limit is not None]):
        one, group = max(found, key=lambda pair: _w1(pair[1]))
        return (
            f"The largest bias is a W1 of {significant(_w1(group), 3)}, for {_name(group)} in {one.period}."
        )
    of = counted(len(_names(judged)), facts.period)
    if above := [one for one, group in found if group.above_limit]:
        return f"Bias was above its limit in {len(_names(above))} of {of}."
    return f"No bias is clearly above its limit in the {of} measured."


def findings(facts: HistoryFacts) -> Iterator[Finding]:
    for section in (_bias, _drift, _performance, _outcomes, _joins):
        yield from section(facts)


def _bias(facts: HistoryFacts) -> Iterator[Finding]:
    found = measured(facts)
    for place, lead in enumerate(ranked_groups(facts)):
        own = [(one, group) for one, group in found if group_name(group) == group_name(lead)]
        if above := [(one, group) for one, group in own if group.above_limit]:
            one, worst = max(above, key=lambda pair: _w1(pair[1]))
            yield Finding(
                f"The W1 of {_name(lead)} is above its limit in {_when([each for each, _ in above])}. It "
                f"reaches {significant(_w1(worst), 3)}, where {one.bundle} has a baseline of "
                f"{significant(worst.baseline_w1, 3)} and a limit of {significant(worst.limit, 3)}.",
                caution=True,
            )
        elif not place:
            sizes = sorted(_w1(group) for _, group in own)
            span = series(list(dict.fromkeys(significant(size, 3) for size in (sizes[0], sizes[-1]))))
            yield Finding(f"The W1 of {_name(lead)} is {'between ' * (' and ' in span)}{span}.")
        if low := [one for one, group in own if group.impact_ratio and group.impact_ratio.high < FOUR_FIFTHS]:
            yield Finding(f"The impact ratio of {_name(lead)} is under 0.80 in {_when(low)}.", caution=True)
    if near := [one for one, group in found if not group.above_limit and _w1(group) > (group.limit or 1e300)]:
        yield Finding(f"W1 is over a limit in {_when(near)}, but by no more than noise can explain.")
    if any(group.linear_w1 for _, group in found):
        yield Finding(
            "The groups are probabilities. The limits apply to the weighted estimate, which tends to "
            "understate a gap. The linear estimate, which may overstate it, is beside it."
        )
    if not facts.latest.comparisons:
        yield Finding("To measure bias, give a file with each id's group.")
    elif short := [one for one in facts.periods if not all(group.w1 for group in one.groups)]:
        yield Finding(f"Some group has too few decisions to be measured in {_when(short)}.")
    if unjudged := sorted({one.served_by for one, group in found if group.limit is None}):
        yield Finding(f"Some groups have no baseline or limit in {series(unjudged)}.")


def _drift(facts: HistoryFacts) -> Iterator[Finding]:
    moved: dict[str, list[tuple[BundlePeriod, float]]] = {}
    for one in facts.periods:
        for drift in filter(lambda drift: drift.psi.low > DRIFT_LIMIT, one.drifts):
            name = "The score" if drift is one.score_drift else quoted(drift.name)
            moved.setdefault(name, []).append((one, drift.psi.value))
    for name, own in moved.items():
        yield Finding(
            f"{name} has drifted from the held-out rows in {_when([one for one, _ in own])}: its PSI reaches "
            f"{fixed(max(size for _, size in own))}, where {DRIFT_LIMIT} is a large shift.",
            caution=True,
        )
    if not moved and any(one.drifts for one in facts.periods):
        yield Finding(f"Neither the score nor a driver has clearly drifted beyond a PSI of {DRIFT_LIMIT}.")


def _performance(facts: HistoryFacts) -> Iterator[Finding]:
    known = [(one, one.performance) for one in facts.periods if one.performance]
    if fell := [(one, own.auc.value, own.baseline_auc) for one, own in known if own.auc and own.auc_fell]:
        _, lowest, baseline = min(fell, key=lambda each: each[1])
        yield Finding(
            f"AUC is below its baseline in {_when([each[0] for each in fell])}, down to {fixed(lowest, 3)} "
            f"from {fixed(baseline, 3)}.",
            caution=True,
        )
    if worse := [(one, own) for one, own in known if own.calibration_worse]:
        one, own = worse[-1]
        yield Finding(
            f"Calibration is worse than its baseline in {_when([one for one, _ in worse])}. In {one.period} "
            f"the mean score is {significant(own.mean_score, 3)}, and the mean outcome "
            f"{significant(own.mean_outcome.value, 3)}.",
            caution=True,
        )
    judged = {
        "AUC": any(own.auc and own.baseline_auc for _, own in known) and not fell,
        "calibration": any(own.baseline_calibration_error is not None for _, own in known) and not worse,
    }
    if held := [name for name, holds in judged.items() if holds]:
        yield Finding(
            f"Where outcomes are known, no period is clearly below its baseline in {' or '.join(held)}."
        )


def _outcomes(facts: HistoryFacts) -> Iterator[Finding]:
    def having(status: str) -> list[BundlePeriod]:
        return [one for one in facts.periods if one.outcomes == status]

    if young := having("too young"):
        cause = (
            "far fewer are known than for earlier decisions"
            if facts.maturity is None
            else f"some decisions are under {counted(facts.maturity, 'day')} old"
        )
        yield Finding(f"The outcomes of {_when(young)} are too young to measure: {cause}.", caution=True)
    if partial := having("approved only"):
        yield Finding(
            f"In {_when(partial)}, outcomes are known only or mostly for the approved. The figures say "
            "nothing of the refused. AUC is lower on such rows, so it is not compared with the baseline.",
            caution=True,
        )
    if few := having("insufficient data"):
        yield Finding(f"There are too few outcomes to measure in {_when(few)}.")
    if facts.maturity is None and facts.periods[-1].performance:
        yield Finding(
            "Every outcome is taken as final. If recent ones may still change, give their maturity."
        )


def _joins(facts: HistoryFacts) -> Iterator[Finding]:
    def lacking(test: Callable[[Coverage], bool]) -> list[BundlePeriod]:
        return [one for one in facts.periods if one.groups and test(one.group_coverage)]

    if thin := lacking(lambda own: own.overall < _LEAST_COVERAGE):
        yield Finding(
            f"Groups are known for under {percent(_LEAST_COVERAGE, 0)} of the decisions in {_when(thin)}. "
            "The figures describe those decisions alone.",
            caution=True,
        )
    if uneven := lacking(_is_uneven):
        yield Finding(
            f"In {_when(uneven)}, whether a group is known depends on the decision, which distorts W1 and "
            "the impact ratio.",
            caution=True,
        )
    for join in filter(lambda join: join.revised, facts.joins):
        yield Finding(
            f"{quoted(join.column)} differs within {counted(join.revised, 'id')}. The last value counts."
        )
    if facts.repeated_decisions:
        yield Finding(
            f"Left out: {counted(facts.repeated_decisions, 'decision')} whose id the same bundle decided "
            f"again in the same {facts.period}."
        )
    if facts.decisions_without_id and facts.joins:
        yield Finding(f"{counted(facts.decisions_without_id, 'decision')} had no id, and cannot be joined.")


def _is_uneven(own: Coverage) -> bool:
    return (
        own.approved is not None
        and own.refused is not None
        and abs(own.approved - own.refused) > _UNEVEN_COVERAGE
    )


def _w1(group: GroupPeriod) -> float:
    return group.w1.value if group.w1 else 0.0


def _name(group: GroupPeriod) -> str:
    return quoted(group_name(group))


def _names(periods: Sequence[BundlePeriod]) -> list[str]:
    return list(dict.fromkeys(one.period for one in periods))


def _when(periods: Sequence[BundlePeriod]) -> str:
    return series(_names(periods), most=4)
