"""XGBoost boosters, their scikit-learn wrappers, and their JSON and UBJSON files."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra
from evenscore.core.models.inputs import categorical_feature, feature_names
from evenscore.core.models.links import Link
from evenscore.core.models.model import StoredModel
from evenscore.core.models.monotone import declared_directions
from evenscore.core.models.outputs import multiclass, positive_class, ranking, returns_labels
from evenscore.core.models.trees.model import TreeModel
from evenscore.core.models.trees.xgboost import from_xgboost

_FILE = "model.ubj"
_LINKS: dict[str, Link] = {
    "binary:logistic": "logit",
    "binary:logitraw": "logit",
    "reg:logistic": "logit",
    "count:poisson": "log",
    "reg:gamma": "log",
    "reg:tweedie": "log",
    "survival:aft": "log",
    "survival:cox": "log",
}


class XGBoostModel(TreeModel):
    """``missing`` is the number that stood for a missing value in training, if it was not NaN."""

    def __init__(
        self,
        booster: Any,
        features: tuple[Feature, ...],
        link: Link,
        *,
        scored_class: int,
        missing: float | None,
        monotone: tuple[int, ...] = (),
    ) -> None:
        self._monotone = monotone
        self.booster, self.features, self.link = booster, features, link
        self.scored_class, self.missing = scored_class, missing
        self._categorical = np.array([feature.categories is not None for feature in features])
        if missing is None:
            self.accelerate(from_xgboost(booster, positive=scored_class))

    @classmethod
    def adapt(
        cls, source: Any, table: Table, *, positive: object, not_features: Collection[str]
    ) -> "XGBoostModel":
        source = _load(source) if isinstance(source, Path) else source
        is_wrapper = hasattr(source, "get_booster")
        try:
            booster = source.get_booster() if is_wrapper else source
        except AttributeError as error:
            raise InputError(
                f"This {type(source).__name__} is not fitted. Call its fit method first."
            ) from error
        link = _link(booster)
        names = feature_names(booster.feature_names, booster.num_features(), table, not_features)
        features = _features(booster, names)  # Before slicing, which forgets the categories.
        trees = _learner(booster)["gradient_booster"]
        constraints = trees.get("gbtree", trees).get("tree_train_param", {}).get("monotone_constraints")
        # After early stopping, a wrapper predicts with the best rounds and a Booster with all of them.
        has_trees = trees["name"] != "gblinear"
        if (is_wrapper or booster.attr("scikit_learn")) and booster.attr("best_iteration") and has_trees:
            booster = booster[: booster.best_iteration + 1]
        missing = float(getattr(source, "missing", np.nan))
        scored_class = positive_class(positive) if link == "logit" else 1
        return cls(
            booster,
            features,
            link,
            scored_class=scored_class,
            monotone=declared_directions(constraints, features, scored_class),
            missing=None if np.isnan(missing) else missing,
        )

    @classmethod
    def restore(cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path) -> "XGBoostModel":
        return cls(_load(folder / _FILE), features, stored.link, monotone=stored.monotone, **stored.settings)

    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        absent = self._categorical & (values < 0) | (values == self.missing)
        limit = np.finfo(np.float32).max
        data = import_extra("xgboost", extra="xgboost").DMatrix(
            np.where(absent, np.nan, values.clip(-limit, limit)),
            feature_types=self.booster.feature_types,
            enable_categorical=True,
        )
        margins: Vector = self.booster.predict(data, output_margin=True, validate_features=False).astype(
            np.float64
        )
        return margins if self.scored_class else -margins

    def monotone_directions(self) -> tuple[int, ...]:
        return self._monotone or super().monotone_directions()

    def save(self, folder: Path) -> StoredModel:
        (folder / _FILE).write_bytes(self.booster.save_raw("ubj"))
        settings = {"scored_class": self.scored_class, "missing": self.missing}
        return StoredModel("xgboost", self.link, settings, self._monotone if any(self._monotone) else ())


def _load(path: Path) -> Any:
    xgboost = import_extra("xgboost", extra="xgboost")
    try:
        return xgboost.Booster(model_file=path)
    except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not an XGBoost model. Save one with its save_model method.") from error


def _learner(booster: Any) -> Any:
    return json.loads(booster.save_config())["learner"]


def _link(booster: Any) -> Link:
    learner = _learner(booster)
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    if objective.startswith("rank:"):
        raise ranking()
    if (outputs := max(int(shape["num_class"]), int(shape["num_target"]))) > 1:
        raise multiclass(outputs)
    if objective == "binary:hinge":
        raise returns_labels()
    return _LINKS.get(objective, "identity")


def _features(booster: Any, names: list[str]) -> tuple[Feature, ...]:
    if "c" not in (booster.feature_types or ()):
        return tuple(map(Feature, names))
    stored = booster.get_categories(export_to_arrow=True)
    if stored.empty():
        raise InputError(
            "The XGBoost model has categorical features, but does not record their categories. "
            "Train it on a data frame with XGBoost 3.1 or later, or pass a function that calls it."
        )
    return tuple(
        Feature(name) if categories is None else categorical_feature(name, categories.to_pylist())
        for name, (_, categories) in zip(names, stored.to_arrow(), strict=True)
    )
