"""Running the limits over a saved stream, to see how often they would have raised an alert."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from evenscore.core.errors import InputError, listing, warn
from evenscore.core.options import takes
from evenscore.monitoring.options import ReplayOptions
from evenscore.monitoring.settings import Bundles, MonitorSettings, WatchedBundles
from evenscore.monitoring.sources.streams import Sources
from evenscore.monitoring.state.counting import Counts
from evenscore.monitoring.state.figures import ComparisonFigures, WindowFigures, bundles_in

if TYPE_CHECKING:
    import pandas as pd

_LEAST_COVERAGE = 0.8  # As in the rules, for the live monitor.


@dataclass(frozen=True)
class Verdict:
    """How one group fared against its reference, in consecutive windows of one length.

    ``crossings`` counts the windows that were over the limit, if only by chance. ``alerts`` has the start, in
    epoch seconds, of each that would have raised an alert. At ``quiet_limit`` none would have.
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
    coverage: float = 1.0


class Replay(list[Verdict]):
    """A list with a ``Verdict`` for each bundle, window length and group, and an account of the events.

    ``left_out`` counts events by stream and reason. ``ignored`` counts scores by the field that they lack.
    """

    def __init__(
        self,
        verdicts: Iterable[Verdict],
        counted: int,
        left_out: Mapping[tuple[str, str], int],
        ignored: Mapping[str, int],
    ) -> None:
        super().__init__(verdicts)
        self.counted, self.left_out, self.ignored = counted, dict(left_out), dict(ignored)

    def to_frame(self) -> "pd.DataFrame":
        """Give a row for each verdict. ``alerts`` is their number, and ``first_alert`` the first's time."""
        import pandas as pd

        frame = pd.DataFrame([asdict(verdict) | {"alerts": len(verdict.alerts)} for verdict in self])
        firsts = [min(verdict.alerts, default=math.nan) for verdict in self]
        return frame.assign(first_alert=pd.to_datetime(firsts, unit="s", utc=True))

    def _repr_html_(self) -> str:
        html: str = self.to_frame().to_html(index=False, float_format="{:.4f}".format)
        return html


@takes(ReplayOptions)
def replay(bundle: Bundles = None, **keywords: Any) -> Replay:
    """Run the limits over consecutive windows of a saved stream, to see how often they would have alerted.

    It warns of every event that it leaves out, and refuses a stream that is mostly unreadable.

    Parameters
    ----------
    bundle : Bundle, path or list of them, optional
        Gives the groups and limits. Without one, give ``reference`` and ``favorable``.

    Examples
    --------
    >>> import json, pathlib
    >>> events = [{"time": 0, "score": score, "group": sex} for score, sex in [(0.75, "m"), (0.5, "f")] * 30]
    >>> _ = pathlib.Path("scores.jsonl").write_text("\\n".join(map(json.dumps, events)))
    >>> options = dict(events="file:scores.jsonl", reference="m", favorable="high", window="1h")
    >>> [(verdict.group, len(verdict.alerts)) for verdict in evenscore.replay(**options, limit=0.1)]
    [('f', 1)]
    """
    options = ReplayOptions.of(keywords)
    settings, sources = WatchedBundles(bundle, options).settings, Sources.of(options)
    counts = _read(settings, sources)
    _check_readable(counts)
    verdicts = list(_verdicts(counts))
    if not verdicts:
        groups = listing(sorted(group.value for group in counts.group_index.groups.values())) or "none"
        found = f"There is nothing to compare in the {counts.accepted['scores']:,} scores read."
        advice = f"The groups are {groups}. Check --events, --field and --reference."
        raise InputError(" ".join([found, advice, *_omissions(counts)]))
    for caution in (*_omissions(counts), *counts.doubts(), *_gaps(counts, verdicts, sources)):
        warn(caution)
    left_out = {(str(stream), reason): count for (stream, reason), count in counts.omissions.rejected.items()}
    return Replay(verdicts, counts.accepted["scores"], left_out, counts.omissions.ignored)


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


def _check_readable(counts: Counts) -> None:
    """Refuse a stream on which any verdict would mislead."""
    if counts.group_index.ambiguous:
        raise InputError(counts.doubts()[0])
    if "time" in counts.decoder.unseen and counts.untimed:
        raise InputError(
            f"No event has the key {counts.settings.fields['time']!r}, which --field gives for the time."
        )
    lost: Counter[str] = Counter()
    for (stream, reason), count in counts.omissions.rejected.items():
        lost[stream] += count * (reason != "repeated")
    for stream in ("scores", "groups"):
        if lost[stream] > counts.accepted[stream]:
            raise InputError(f"Most of the {stream} cannot be counted. {' '.join(_omissions(counts))}")


def _verdicts(counts: Counts) -> Iterator[Verdict]:
    for buckets in counts.windows:
        judged: dict[tuple[str, str, str], dict[float, ComparisonFigures]] = defaultdict(dict)
        rows: dict[tuple[str, str | None], float] = defaultdict(float)
        for index, tallies in sorted(buckets.tallies.items()):
            for name in bundles_in(tallies):
                groups = counts.group_index.groups_of(counts.settings.bundle(name))
                figures = WindowFigures(name, buckets.window, tallies, groups, counts.settings, shown={})
                for attribute, count in [(None, figures.rows), *figures.attribute_rows.items()]:
                    rows[figures.bundle, attribute] += count
                for compared in figures.comparisons:
                    pair = compared.comparison
                    judged[figures.bundle, pair.attribute, pair.group][index * buckets.width] = compared

        for (bundle, attribute, group), windows in judged.items():
            limit = counts.settings.limit_for(bundle, attribute, group)
            biases = [compared.w1 for compared in windows.values() if compared.w1 is not None]
            lows = [one.metrics["bias_w1_lower"] or 0.0 for one in windows.values() if one.w1 is not None]
            yield Verdict(
                bundle=bundle,
                window=buckets.window.name,
                attribute=attribute,
                group=group,
                limit=limit,
                measured=len(biases),
                insufficient=len(windows) - len(biases),
                crossings=sum(limit is not None and w1 > limit for w1 in biases),
                alerts=tuple(start for start, compared in windows.items() if compared.over_limit),
                highest_w1=max(biases, default=None),
                quiet_limit=max(lows, default=None),
                coverage=float(rows[bundle, attribute] / rows[bundle, None]),
            )


def _omissions(counts: Counts) -> Iterator[str]:
    causes = counts.omissions.causes
    for (stream, reason), count in sorted(counts.omissions.rejected.items()):
        yield f"Left out of the {stream}: {count:,} {reason}. For the first, {causes[stream, reason]}."
    for field, count in sorted(counts.omissions.ignored.items()):
        yield f"Scores counted without their {field}: {count:,}. {causes[field]}."


def _gaps(counts: Counts, verdicts: list[Verdict], sources: Sources) -> Iterator[str]:
    """Say why a calm verdict may mean little."""
    if counts.untimed and sources.files:
        yield (
            f"Scores with no time: {counts.untimed:,}. They all fall in one window, at the time of reading, "
            "where a bad spell cannot show. If the time has another key, name it with --field."
        )
    for attribute in dict.fromkeys(verdict.attribute for verdict in verdicts):
        coverage = min(verdict.coverage for verdict in verdicts if verdict.attribute == attribute)
        if coverage < _LEAST_COVERAGE:
            yield (
                f"Only {coverage:.0%} of the scores have a known {attribute!r}, and the rest are not judged. "
                "Check the groups' ids and spelling, and that --remember is enough to join them."
            )
    if not any(verdict.measured for verdict in verdicts):
        yield "No window has enough rows to be judged. Give a longer --window."
