"""What a way of searching is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.errors import InputError, listing
from evenscore.core.policy.calibrators import Calibrator
from evenscore.core.policy.effects import Effect
from evenscore.core.policy.policy import Policy
from evenscore.offline.options import Calibration, FitOptions
from evenscore.offline.progress import Progress
from evenscore.offline.search.calibrate import fit_calibrator
from evenscore.offline.search.constraints import Constraints
from evenscore.offline.search.cut_offs import Aim
from evenscore.offline.search.frontier import Correction
from evenscore.offline.search.parts import cut_into_parts
from evenscore.offline.search.proxy_guard import ProxyGuard
from evenscore.offline.search.sample import Sample


@dataclass(frozen=True)
class Margins:
    """Computes ``g(T(x)) + effects(x)`` on one sample, without repeating what candidates share.

    Effects need no call to the model, and transforms re-evaluate only what depends on their columns.
    """

    sample: Sample
    _predictors: dict[tuple[int, ...], Callable[[Matrix], Vector]] = field(default_factory=dict)

    def __call__(self, policy: Policy) -> Vector:
        values, margins = self.sample.rows.values, self.sample.margins
        if columns := tuple(transform.column for transform in policy.transforms):
            if columns not in self._predictors:
                self._predictors[columns] = self.sample.model.varying(values, columns)
            moved = [transform(values[:, transform.column]) for transform in policy.transforms]
            try:
                margins = self._predictors[columns](np.column_stack(moved))
            except InputError as error:
                names = listing(self.sample.model.features[column].name for column in columns)
                raise InputError(
                    f"The model fails on transformed values of {names}, which may lie outside the data's "
                    f"range. Give --shrink-only, or --freeze those that it is strict about. {error}"
                ) from error
        return Policy(effects=policy.effects).finish(margins, values, "identity")

    def scores(self, policy: Policy) -> Vector:
        return policy.calibrator(self(policy), self.sample.link)


@dataclass(frozen=True)
class SearchTask:
    """The rows that search, the features that may be adjusted, and the limits to keep.

    ``effects`` has each driver's average effect, and then that of each other feature that is to be restored.
    ``constraints`` lists only the directions to be kept, and ``guard`` is None if proxies may grow.
    ``some_fixed`` says that some feature may not be read.
    """

    sample: Sample
    options: FitOptions
    aim: Aim
    drivers: tuple[int, ...]
    effects: tuple[Effect, ...]
    constraints: Constraints
    guard: ProxyGuard | None
    some_fixed: bool
    progress: Progress

    @cached_property
    def parts(self) -> tuple[Effect, ...]:
        """What a correction's multipliers scale: the drivers' parts, and then the other effects whole."""
        return tuple(
            part
            for effect in self.effects
            for part in (
                cut_into_parts(effect, self.sample, self.constraints)
                if effect.column in self.drivers
                else [effect]
            )
        )

    @cached_property
    def margins(self) -> Margins:
        return Margins(self.sample)

    @property
    def calibration(self) -> Calibration:
        """The kind of calibrator. A model that adds up keeps a line, and so its points table."""
        kind = self.options.calibration
        return "linear" if kind == "auto" and self.constraints.additive else kind

    def calibrator(self, margins: Vector, scale: float = 1.0) -> Calibrator:
        return fit_calibrator(margins, self.sample, self.calibration, self.options.calibrate_to, scale=scale)

    def calibrated(self, correction: Correction, parts: Sequence[Effect]) -> Policy:
        policy = correction.policy(parts)
        return Policy(
            policy.transforms, policy.effects, self.calibrator(self.margins(policy), correction.scale)
        )
