"""Running the limits over a saved stream, to see how often they would have raised an alert."""

import math
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass

from evenscore.core.errors import InputError, listing
from evenscore.monitoring.settings import MonitorSettings
from evenscore.monitoring.sources.streams import Sources
from evenscore.monitoring.state.counting import Counts
from evenscore.monitoring.state.figures import ComparisonFigures, measure_window


@dataclass(frozen=True)
class Verdict:
    """How one comparison fared in consecutive windows of one length.

    ``alerts`` has the start of each window whose lower bound was over the limit. ``crossings`` counts those
    whose W1 itself was. ``quiet_limit`` is the lowest limit that would have raised no alert.
    """

    bundle: str
    window: str
    attribute: str
    group: str
    limit: float | None
    measured: int
    insufficient: int
    crossings: int
    alerts: tuple[float, ...]
    highest_w1: float | None
    quiet_limit: float | None


def replay_windows(settings: MonitorSettings, sources: Sources) -> list[Verdict]:
    """Read all that the sources hold now, and judge every window in it."""
    counts = _read(settings, sources)
    judged: dict[tuple[str, str, str, str], dict[float, ComparisonFigures]] = defaultdict(dict)
    for buckets in counts.windows:
        for index, tallies in sorted(buckets.tallies.items()):
            for figures in measure_window(buckets.window, tallies, counts.group_index.groups, settings):
                for compared in figures.comparisons:
                    pair = compared.comparison
                    key = figures.bundle, buckets.window.name, pair.attribute, pair.group
                    judged[key][index * buckets.width] = compared
    if not judged:
        groups = listing(group.value for group in counts.group_index.groups.values()) or "none"
        raise InputError(
            f"There is nothing to compare in the {counts.accepted['scores']:,} scores read. The groups are "
            f"{groups}. Check --events, --field and --reference."
        )

    verdicts = []
    for (bundle, window, attribute, group), windows in judged.items():
        limit = settings.limit_for(attribute, group)
        biases = [compared.bias for compared in windows.values() if compared.bias]
        verdicts.append(
            Verdict(
                bundle=bundle,
                window=window,
                attribute=attribute,
                group=group,
                limit=limit,
                measured=len(biases),
                insufficient=len(windows) - len(biases),
                crossings=sum(limit is not None and bias.served.w1 > limit for bias in biases),
                alerts=tuple(start for start, compared in windows.items() if compared.over_limit),
                highest_w1=max((bias.served.w1 for bias in biases), default=None),
                quiet_limit=max((bias.interval.low for bias in biases), default=None),
            )
        )
    return verdicts


def _read(settings: MonitorSettings, sources: Sources) -> Counts:
    counts = Counts(settings, keep_all=True)
    with closing(sources.follow(lookback=math.inf)) as polls:
        for poll in polls:
            if not poll.progress.connected:
                places = listing(map(str, [*sources.files.values(), *sources.topics.values()]))
                raise InputError(f"Cannot read all of {places}. Check that each exists and can be reached.")
            if poll.start_over:
                counts = Counts(settings, keep_all=True)
            for delivery in poll.deliveries:
                counts.add(delivery)
            if poll.progress.ready:
                break
    return counts
