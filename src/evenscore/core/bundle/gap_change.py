"""Why a gap has moved since the fit, for the monitor and for ``history``.

The gap is the difference between two groups' mean scores. A driver's part of it is
``Σ effect(bin) · (reference's share − group's share)``, and its part of the change is that sum now, less the
sum at the fit. So a shift that leaves the groups as far apart counts for nothing, whatever its drift.
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from evenscore.core.arrays import Vector
from evenscore.core.bundle.reference import FIRST_VALUE, MISSING, GroupBaseline, NumericBins, Reference
from evenscore.core.data.groups import Comparison
from evenscore.core.metrics.intervals import mean_and_variance
from evenscore.core.metrics.tally import Tallies, Tally

OTHER = "other"
"""The part of a change that the drivers leave."""

STANDS_OUT = 3.2
"""In standard errors. Noise takes one of 16 drivers this far once in a hundred times."""

NO_BASELINE = (
    "A change in the gap cannot be split among the drivers, because the bundle was fitted before 0.3.0 or "
    "on too few rows of the group. `evenscore fit --like` renews it."
)


class Part(Struct, frozen=True):
    """A driver's part of a change, with its standard error. ``how`` says in words how it moved."""

    driver: str
    change: float
    error: float
    how: str


class GapChange(Struct, frozen=True):
    """``change`` is positive where the gap has widened. The drivers' ``parts`` and ``other`` add up to it."""

    change: float
    parts: tuple[Part, ...]
    other: float

    @property
    def cause(self) -> Part | None:
        """The driver whose part of the change is largest beyond noise, if any stands out from it."""

        def beyond_noise(part: Part) -> float:
            return math.copysign(1, self.change) * part.change - STANDS_OUT * part.error

        return max((part for part in self.parts if beyond_noise(part) > 0), key=beyond_noise, default=None)

    def sentence(self, group: str) -> str:
        """Say it as the alert in ``rules.yaml`` does."""
        why = "no driver stands out from noise" if self.parts else "the drivers' values are not known"
        if cause := self.cause:
            why = f"{cause.driver} accounts for {abs(cause.change):.3g}, as {cause.how}"
        moved = "narrowed" if self.change < 0 else "widened"
        return f"The gap for {group} {moved} by {abs(self.change):.3g} since the fit; {why}."


class Shift(NamedTuple):
    """How far one group's mean has moved since the fit, and the variances of the mean now and then."""

    amount: float
    variance: float
    baseline_variance: float
    how: str = ""


def group_shifts(
    reference: Reference, baseline: GroupBaseline, tally: Tally, least: int
) -> tuple[float, dict[str, Shift]]:
    """Give the shift in a group's mean score, and in the effect of each driver known for ``least`` rows."""
    shifts = {}
    bins = tally.driver_bins if tally.driver_bins.ndim else ()
    for driver, before, counts in zip(reference.drivers, map(np.array, baseline.shares), bins, strict=False):
        if round(rows := counts.sum(), 6) >= least:
            effects = np.array(driver.dependence)
            (now, variance), (then, earlier) = (mean_and_variance(effects, own) for own in (counts, before))
            how = _how(counts / rows - before, numeric=isinstance(driver.bins, NumericBins))
            name = f"{OTHER} (the feature)" if driver.name == OTHER else driver.name
            size = tally.size * rows / tally.weight
            shifts[name] = Shift(now - then, variance / size, earlier / baseline.size, how)
    return mean_and_variance(tally.support, tally.scores)[0] - baseline.mean, shifts


def gap_change(reference: Reference, pair: Comparison, tallies: Tallies, least: int) -> GapChange | None:
    """Split the change in a gap between two groups that are large enough, if the fit had both."""
    reference_group, group = (reference.group(pair.attribute, name) for name in (pair.reference, pair.group))
    if not (reference_group and group):
        return None
    first_total, first = group_shifts(reference, reference_group, tallies[pair.reference_column], least)
    second_total, second = group_shifts(reference, group, tallies[pair.group_column], least)
    total, before = first_total - second_total, reference_group.mean - group.mean
    wider = math.copysign(1, before + (before + total))  # The side of the larger gap, then or now.
    parts = []
    for name in [name for name in first if name in second]:
        one, other = first[name], second[name]
        variance = one.variance + one.baseline_variance + other.variance + other.baseline_variance
        how = (
            f"{one.how} for {pair.reference}"
            if abs(one.amount) > abs(other.amount)
            else f"{other.how} for {pair.group}"
        )
        change = wider * (one.amount - other.amount)
        parts.append(Part(name, change, math.sqrt(variance), how))
    parts.sort(key=lambda part: -part.change)
    return GapChange(wider * total, tuple(parts), wider * total - sum(part.change for part in parts))


def _how(moved: Vector, *, numeric: bool) -> str:
    """Describe the change in each bin's share of a group's rows."""
    if abs(moved[MISSING]) > np.abs(moved).sum() / 4:
        return f"{'more' if moved[MISSING] > 0 else 'fewer'} of its values are missing"
    if not numeric:
        return "its mix of categories changed"
    below = moved[FIRST_VALUE:].cumsum()
    if abs(below.sum()) < np.abs(below).sum() / 2:
        return "the spread of its values changed"
    return f"its values {'fell' if below.sum() > 0 else 'rose'}"
