"""Rows made to find where two implementations of the same trees disagree."""

from collections.abc import Callable, Sequence

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature

_LARGEST = 1e38  # Libraries that work in float32 refuse more.


def probe_rows(
    features: Sequence[Feature], edges: Callable[[int], Vector], *, count: int, missing: bool = True
) -> Matrix:
    """Draw rows from each column's edges and their neighbours, zero, every category, and missing values."""
    random = np.random.default_rng(0)
    rows = np.empty((count, len(features)))
    for column, feature in enumerate(features):
        if feature.categories is None:
            steps = np.append(edges(column), 0.0)
            usual = np.concatenate([steps, np.nextafter(steps, np.inf)]).clip(-_LARGEST, _LARGEST)
            rare = [0.0, usual.min() - 1, usual.max() + 1, *[np.nan] * missing]
        else:
            usual = np.arange(len(feature.categories)) if feature.categories else np.array([np.nan])
            rare = [np.nan, -1.0] if missing else [0.0]
        rows[:, column] = np.where(
            random.random(count) < 0.1, random.choice(rare, count), random.choice(usual, count)
        )
    return rows
