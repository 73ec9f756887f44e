"""Two simple ways to lower W1, which a search has to beat to be worth its trouble."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import brentq

from evenscore.core.policy.calibrators import LinearCalibrator
from evenscore.core.policy.effects import Effect
from evenscore.offline.search.sample import Sample


def flattenings(sample: Sample) -> Iterator[LinearCalibrator]:
    """Yield lines that pull all scores ever closer to their mean. They keep it, and the ranking."""
    mean = sample.weights @ sample.scores
    reach = np.abs(sample.margins).max() + 1

    def excess(intercept: float, slope: float) -> float:
        return float(sample.weights @ LinearCalibrator(slope, intercept)(sample.margins, sample.link) - mean)

    for slope in (np.linspace(1, 0, 21)[1:-1] ** 1.5).tolist():
        yield LinearCalibrator(slope, brentq(excess, -2 * reach, 2 * reach, args=(slope,), xtol=1e-6 * reach))


def neutralizations(parts: Sequence[Effect], drivers: Sequence[int]) -> Iterator[tuple[float, ...]]:
    """Yield multipliers that remove the average effect of the top driver, the top two, and so on."""
    columns = [part.column for part in parts]
    drivers = [column for column in drivers if column in columns]
    for count in range(1, len(drivers) + 1):
        yield tuple(float(column not in drivers[:count]) for column in columns)
