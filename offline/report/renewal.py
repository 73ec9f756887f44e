"""What changes if a new bundle takes the place of the one in use."""

from collections.abc import Iterator

from evenscore.offline.checks.renewal import Factors, Renewal
from evenscore.offline.report.blocks import Finding, Section, Table
from evenscore.offline.report.wording import ESTIMATED, counted, fixed, percent, quoted, series, significant
from evenscore.offline.search.outcomes import MOST_HARM

_MOST_DRIVERS = 6
_CLEARLY_HIGHER = 1.25
_SAME_VOLUME = 0.01


def findings(renewal: Renewal, bundle_id: str) -> Iterator[Finding]:
    old, new = renewal.in_use, renewal.renewed
    if renewal.bundle == bundle_id:
        yield Finding(f"This is the same bundle as the one given, {bundle_id}.")
        return
    lowest = {
        name: min(ratio or 0, new.impact_ratios[name] or 0) for name, ratio in old.impact_ratios.items()
    }
    lead = min(lowest, key=lambda name: lowest[name], default=None)
    mark = ESTIMATED * renewal.estimated
    changes = [
        f"the impact ratio of {quoted(name)} goes from {fixed(old.impact_ratios[name], 3)} to "
        f"{fixed(new.impact_ratios[name], 3)}"
        for name in filter(None, [lead])
    ]
    changes.append(
        f"{renewal.accuracy} from {mark}{fixed(old.accuracy, 3)} to {mark}{fixed(new.accuracy, 3)}"
    )
    changes.append(f"the share approved from {percent(old.approved)} to {percent(new.approved)}")
    yield Finding(
        f"Against the bundle in use, {series(changes)}. That changes "
        f"{counted(renewal.gained + renewal.lost, 'decision')} ({percent(renewal.changed)}).",
        caution=lead is not None
        and (new.impact_ratios[lead] or 0) < (old.impact_ratios[lead] or 0) - MOST_HARM,
    )
    if abs(new.approved - old.approved) > _SAME_VOLUME:
        yield Finding(
            f"Switching to it changes the volume. To hold that, give --approval-rate {old.approved:.3f}.",
            True,
        )
    if higher := [
        f"{quoted(name)} from {significant(old.limits[name], 2)} to {significant(limit, 2)}"
        for name, limit in new.limits.items()
        if limit > _CLEARLY_HIGHER * old.limits.get(name, limit)
    ]:
        yield Finding(
            f"The monitor's limit on W1 rises for {series(higher, most=3)}, so an alert may clear "
            "though the gap remains. To hold it down, give --max-bias or more rows.",
            caution=True,
        )


def sections(renewal: Renewal, bundle_id: str) -> Iterator[Section]:
    if renewal.bundle == bundle_id:
        return
    old, new, rows = renewal.in_use, renewal.renewed, []
    for name in old.w1:
        ratios = (fixed(each.impact_ratios[name], 3) for each in (old, new))
        sizes = (significant(each.w1[name], 3) for each in (old, new))
        limits = (significant(each.limits.get(name), 3) for each in (old, new))
        rows.append([name, *map(" → ".join, (ratios, sizes, limits))])
    rule = "Each decides by its own threshold" if renewal.own_thresholds else "Both approve the same share"
    note = f"Before each arrow is the bundle {renewal.bundle}, on the same rows. {rule}. "
    note += f"{renewal.gained:,} gain approval, and {renewal.lost:,} lose it."
    groups = Table("", ["Group", "Impact ratio", "W1", "The monitor's limit"], rows, note)

    rows = [[one.feature, _factors(one.in_use), _factors(one.renewed)] for one in renewal.drivers]
    note = f"These moved most. The JSON has all {len(rows)}." if len(rows) > _MOST_DRIVERS else ""
    drivers = Table("", ["Factors on the effect of", "In use", "Renewed"], rows[:_MOST_DRIVERS], note)
    yield Section("renewal", "Against the bundle in use", [groups, drivers])


def _factors(factors: Factors | None) -> str:
    return " to ".join(dict.fromkeys(f"×{each:.2f}" for each in factors)) if factors else "left alone"
