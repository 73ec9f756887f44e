"""LightGBM models."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.links import Link
from evenscore.core.model import Model, StoredModel
from evenscore.core.schema import Feature
from evenscore.core.tables import Table


class LightGBMModel(Model):
    def __init__(self, booster: lightgbm.Booster, features: tuple[Feature, ...], link: Link) -> None:
        self.booster, self.features, self.link = booster, features, link

    @classmethod
    def adapt(cls, source: Any, table: Table, *, not_features: Collection[str] = ()) -> "LightGBMModel":
        booster = lightgbm.Booster(model_file=source) if isinstance(source, str | Path) else source
        booster = getattr(booster, "booster_", booster)
        return cls(booster, tuple(Feature(name) for name in booster.feature_name()), "logit")

    @classmethod
    def train(
        cls,
        features: tuple[Feature, ...],
        values: Matrix,
        labels: Vector,
        *,
        link: Link,
        weights: Vector | None = None,
        seed: int = 0,
        **parameters: Any,
    ) -> "LightGBMModel":
        """Train the model that ``fit`` uses when it is given none."""
        settings = {
            "num_leaves": 16,
            "learning_rate": 0.07,
            "num_iterations": 150,
            "verbose": -1,
            "seed": seed,
        }
        settings |= {"objective": "binary" if link == "logit" else "regression", **parameters}
        categorical = [column for column, feature in enumerate(features) if feature.categories is not None]
        data = lightgbm.Dataset(values, labels, weight=weights, categorical_feature=categorical)
        return cls(lightgbm.train(settings, data), features, link)

    @classmethod
    def restore(cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path) -> "LightGBMModel":
        return cls(lightgbm.Booster(model_file=folder / "model.txt"), features, stored.link)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        return np.asarray(self.booster.predict(values, raw_score=True, num_threads=1))

    def save(self, folder: Path) -> StoredModel:
        self.booster.save_model(folder / "model.txt")
        return StoredModel("lightgbm", self.link)
