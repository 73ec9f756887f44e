"""What a way of searching is given, and what it gives back."""

from dataclasses import dataclass
from functools import cached_property

from evenscore.core.policy.calibrators import Calibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.transforms import Transform
from evenscore.offline.progress import Progress
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.frontier import Family
from evenscore.offline.search.margins import Margins
from evenscore.offline.search.proxy_guard import ProxyGuard
from evenscore.offline.search.sample import Sample
from evenscore.offline.search.settings import SearchSettings


@dataclass(frozen=True)
class SearchTask:
    """The search rows, the features that may be adjusted, and the limits to keep.

    ``parts`` has the drivers' parts, and then one for each other feature whose effect is to be restored.
    ``constraints`` lists only the directions to be kept, and ``guard`` is None if proxies may grow.
    ``some_fixed`` says that the user ruled out a change to some feature, or to the calibrator's slope.
    """

    sample: Sample
    drivers: tuple[int, ...]
    parts: tuple[Effect, ...]
    settings: SearchSettings
    constraints: Constraints
    guard: ProxyGuard | None
    some_fixed: bool
    seed: int
    progress: Progress

    @cached_property
    def margins(self) -> Margins:
        return Margins(self.sample, self.parts)


@dataclass(frozen=True)
class Proposal:
    """A ``Candidate`` that is yet to be measured."""

    family: Family
    calibrator: Calibrator
    omega: float | None = None
    transforms: tuple[Transform, ...] = ()
    multipliers: tuple[float, ...] = ()
    at_cut_off: bool = False
