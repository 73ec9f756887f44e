"""Adapters that make users' models into a ``Model``."""

from collections.abc import Collection
from pathlib import Path

from evenscore.core.model import Model, StoredModel
from evenscore.core.schema import Feature
from evenscore.core.tables import Table


def adapt_model(
    source: object,
    table: Table,
    *,
    positive: object = None,
    not_features: Collection[str] = (),
    allow_pickle: bool = False,
) -> Model:
    """Adapt a fitted model, a model file, a URL or a callable to the rows of a table.

    The score is the probability of ``positive``. ``not_features`` matters for a model that does not
    know its features' names, which takes the table's other columns in order.
    """
    from evenscore.core.models.lightgbm import LightGBMModel

    return LightGBMModel.adapt(source, table, not_features=not_features)


def restore_model(
    stored: StoredModel,
    features: tuple[Feature, ...],
    folder: Path,
    *,
    allow_pickle: bool = False,
    upstream: str | None = None,
) -> Model:
    """Bring back the model that ``Model.save`` wrote."""
    from evenscore.core.models.lightgbm import LightGBMModel

    return LightGBMModel.restore(stored, features, folder)
