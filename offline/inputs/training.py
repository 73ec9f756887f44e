"""The model that ``fit`` trains when it is given none."""

from collections.abc import Sequence

import numpy as np

from evenscore.core.arrays import Indices, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.models.adapters.lightgbm import LightGBMModel
from evenscore.core.models.links import Link
from evenscore.core.models.model import Model

_FEW_ROWS = 5_000


def train_model(
    features: Sequence[Feature],
    values: Matrix,
    labels: Vector,
    weights: Vector,
    *,
    rows: Indices,
    link: Link,
    seed: int,
) -> Model:
    """Train LightGBM on those of the ``rows`` that have a label, with smaller trees if they are few."""
    rows = rows[~np.isnan(labels[rows]) & (weights[rows] > 0)]
    if not features:
        raise InputError("No column is left to train a model on. Give data with features, or --drop fewer.")
    if len(np.unique(labels[rows])) < 2:
        raise InputError("The training rows all have the same label. Give more rows with each outcome.")
    size = {"num_leaves": 6, "learning_rate": 0.05} if len(rows) < _FEW_ROWS else {}
    return LightGBMModel.train(
        tuple(features),
        values[rows],
        labels[rows],
        link=link,
        weights=weights[rows] / weights[rows].mean(),
        seed=seed,
        **size,
    )
