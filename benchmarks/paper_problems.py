"""The synthetic models M1 to M4 of Miroshnikov et al."""

from typing import Literal

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import skewnorm

from evenscore.core.arrays import Matrix, Vector

# For M1 to M3: how far group 0's means lie below group 1's, and each group's variances.
_GAUSSIAN_MODELS = {
    "M1": ((0.5, -0.2, 0.8, 0.05, -0.15), (0.5, 1, 1, 1, 1), (1.5, 1, 1, 0.5, 0.25)),
    "M2": ((0.25, 0.1, 0.4, -0.025, 0.075), (0.5, 1, 1, 1, 1), (1.25, 1, 1, 0.25, 1)),
    "M3": ((0.25, 0.1, 0.4, 0.025, 0.075), (1, 1, 1, 1, 1), (1, 1, 1, 1, 1)),
}
_MEAN = 5.0


def paper_data(model: Literal["M1", "M2", "M3", "M4"], rows: int, seed: int = 0) -> pl.DataFrame:
    """Draw ``x1`` to ``x5``, ``group``, the label ``y`` and its true probability ``truth``.

    The groups are equally likely, group 0 is the reference, and a low score is favourable. The paper's
    ``N(m, s)`` is read as mean and variance.
    """
    random = np.random.default_rng(seed)
    group = random.integers(2, size=rows)
    if model == "M4":
        features = _locally_biased(group.astype(np.float64), random)
        truth = expit(1.5 * (features.sum(axis=1) - 24))
    else:
        gaps, *variances = map(np.array, _GAUSSIAN_MODELS[model])
        features = random.normal(_MEAN - np.outer(1 - group, gaps), np.sqrt(variances)[group])
        truth = expit(2 * (features.sum(axis=1) - 24.5))
    columns = {f"x{number}": column for number, column in enumerate(features.T, start=1)}
    labels = (random.random(rows) < truth).astype(np.int64)
    return pl.DataFrame({**columns, "group": group, "y": labels, "truth": truth})


def _locally_biased(group: Vector, random: np.random.Generator) -> Matrix:
    """Draw M4's features.

    As printed, M4 multiplies two indicators that exclude each other, and its X1 and X3 ignore the group.
    It is read here as: in group 1, a value inside the band 5 ± 1.6 is replaced by the skew-normal draw.
    """
    rows = len(group)

    def banded(variance: float, skew: float, location: float) -> Vector:
        values = random.normal(_MEAN, np.sqrt(variance), rows)
        skewed = skewnorm.rvs(skew, location, 2.4, size=rows, random_state=random)
        return np.where((group == 1) & (np.abs(values - _MEAN) < 1.6), skewed, values)

    return np.column_stack(
        [
            banded(1.25, 8.0, _MEAN - 1.5),
            random.normal(_MEAN - 0.6 * (1 - group), 1),
            banded(1.0, -1.0, _MEAN + 1.5),
            random.normal(_MEAN + 0.15 * (1 - group), np.sqrt(1.25 - 0.75 * group)),
            random.normal(_MEAN - 0.45 * (1 - group), 1),
        ]
    )
