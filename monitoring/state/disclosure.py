"""Which counts of decisions may be shown, so that none gives away one person's decision.

Whoever reads the metrics can subtract one count from another. So a group's counts are shown only if they rest
on ``--min-group-size`` rows or more, and differ by as many from those shown before and for longer windows.
The totals of two attributes can differ by a few rows too. Hiding a large group would then silence its alerts,
so the counts are rounded instead.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
from msgspec.structs import replace

from evenscore.core.metrics.tally import Tallies, Tally
from evenscore.monitoring.sources.group_index import Group
from evenscore.monitoring.state.windows import Bucket

ROUNDING = 5


class Disclosure:
    """Remembers what was last shown for each group, in one window."""

    def __init__(self, min_group_size: int) -> None:
        self._least = min_group_size
        self._shown: dict[tuple[str, int], tuple[Tally, dict[int, float]]] = {}  # With its rows by bucket.

    def update(self, buckets: Mapping[int, Bucket], total: Bucket, longer: Collection[Bucket]) -> None:
        """Move on to a window's present ``total``, for each group that has changed enough."""
        self._shown = {key: own for key, own in self._shown.items() if _rows(total.get(key)) >= self._least}
        for key, tally in total.items():
            field = "decided" if tally.decided else "weight"
            now = {index: getattr(bucket[key], field) for index, bucket in buckets.items() if key in bucket}
            before = self._shown[key][1] if key in self._shown else {}
            changed = sum(abs(now.get(index, 0) - before.get(index, 0)) for index in now | before)
            extra = [_rows(other.get(key)) - _rows(tally) for other in longer]
            if min(_rows(tally), round(changed, 6)) >= self._least and not any(map(self._is_few, extra)):
                self._shown[key] = tally, now

    def shown(self, bundle: str, groups: Mapping[int, Group], total: Bucket) -> Tallies:
        """Give the tallies whose decisions may be shown, by column."""
        by_attribute: dict[str, float] = defaultdict(float)
        sizes = [_rows(total.get((bundle, column))) for column in groups]
        for group, rows in zip(groups.values(), sizes, strict=True):
            by_attribute[group.attribute] += rows
        sizes += [one - other for one in by_attribute.values() for other in by_attribute.values()]
        rounded = len(by_attribute) > 1 and any(map(self._is_few, sizes))
        shown = {column: own for (name, column), (own, _) in self._shown.items() if name == bundle}
        return {
            column: _rounded(shown[column]) if rounded else shown[column] for column in groups.keys() & shown
        }

    def _is_few(self, rows: float) -> bool:
        return 0 < round(rows, 2) < self._least


def _rows(tally: Tally | None) -> float:
    return round(float(tally.decided or tally.weight), 6) if tally else 0.0


def _rounded(tally: Tally) -> Tally:
    counts = np.array([tally.approved, tally.flagged, tally.overridden, *tally.scores.cumsum()])
    counts = ROUNDING * np.round(counts / ROUNDING)
    approved, flagged, overridden = np.minimum(counts[:3], [tally.decided, tally.screened, tally.screened])
    scores = np.diff(counts[3:], prepend=0)
    return replace(tally, approved=approved, flagged=flagged, overridden=overridden, scores=scores)
