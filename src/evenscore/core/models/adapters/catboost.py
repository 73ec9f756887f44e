"""CatBoost models and their ``.cbm`` files."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import to_builtins
from scipy.special import expit, softmax

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.extras import import_extra
from evenscore.core.models.features import declared_directions, decode_frame, feature_names
from evenscore.core.models.links import Link, Loss, to_margin
from evenscore.core.models.model import Model, ScoredClass, StoredModel
from evenscore.core.models.outputs import (
    not_fitted,
    one_score_each,
    positive_class,
    refusals,
    several_outputs,
)
from evenscore.core.models.trials import Trials, as_categories, readings

_FILE = "model.cbm"
_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
# CatBoost knows a category by its text, and takes an integer for its digits. It takes no float.
_AS_IT_COMES = {"dtype": "object", "categorical": False, "ordered": False, "null": "nan"}
_RANKING_LOSSES = ("Group", "Lambda", "Pair", "Query", "Stochastic", "Yeti")


class CatBoostModel(Model):
    def __init__(
        self, native: Any, features: tuple[Feature, ...], link: Link, scored_class: ScoredClass
    ) -> None:
        self.native, self.features, self.link, self.scored_class = native, features, link, scored_class

    @classmethod
    def adapt(
        cls, source: Any, table: Table, *, positive: object, not_features: Collection[str]
    ) -> "CatBoostModel":
        native = _load(source) if isinstance(source, Path) else source
        if not native.is_fitted():
            raise not_fitted(native)
        objective = _objective(native).partition(":")[0]
        if (outputs := np.size(native.get_scale_and_bias()[1])) > 1 and objective not in _CLASSIFYING:
            raise several_outputs(outputs)
        if native.get_text_feature_indices() or native.get_embedding_feature_indices():
            raise InputError(
                "The model has text or embedding features, and evenscore takes numbers and categories."
            )

        own_names = native.feature_names_
        is_unnamed = own_names == [str(number) for number in range(len(own_names))]
        names = feature_names(None if is_unnamed else own_names, len(own_names), table, not_features)
        categorical = set(native.get_cat_feature_indices())
        options = [
            [as_categories(table, feature).typed(**_AS_IT_COMES) for feature in readings(table, name)]
            if column in categorical
            else [Feature(name)]
            for column, name in enumerate(names)
        ]
        features = tuple(choices[0] for choices in options)
        if any(len(set(choices)) > 1 for choices in options):
            features, _ = Trials(table, partial(_raw_scores, native)).settle(options)
        if objective not in _CLASSIFYING:
            return cls(native, features, "log" if objective in ("Poisson", "Tweedie") else "identity", 1)
        classes = native.classes_ if len(native.classes_) else (0, 1)
        return cls(native, features, "logit", positive_class(positive, classes))

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "CatBoostModel":
        return cls(_load(folder / _FILE), features, stored.link, stored.scored_class)

    @cached_property
    def loss(self) -> Loss:
        objective = _objective(self.native)
        if objective.startswith(_RANKING_LOSSES):
            return Loss("ranking")
        return Loss.named(objective) or Loss.usual(self.link)

    def margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        margins = _raw_scores(self.native, self.features, values, unseen)
        if margins.ndim == 1:
            return margins if self.scored_class else -margins
        shares = softmax(margins, axis=1) if _objective(self.native) == "MultiClass" else expit(margins)
        return to_margin(one_score_each(shares, len(values), self.scored_class), "logit")

    def monotone_directions(self) -> tuple[int, ...]:
        constraints = self.native.get_all_params().get("monotone_constraints")
        return declared_directions(constraints, self.features, self.scored_class, self.native.feature_names_)

    def save(self, folder: Path) -> StoredModel:
        self.native.save_model(str(folder / _FILE))
        return StoredModel("catboost", self.link, {"scored_class": to_builtins(self.scored_class)})


def _objective(native: Any) -> str:
    return str(native.get_all_params()["loss_function"])


def _raw_scores(native: Any, features: Sequence[Feature], values: Matrix, unseen: Sequence[str]) -> Vector:
    frame = decode_frame(features, values, unseen, missing="nan")
    frame.columns = native.feature_names_
    general = import_extra("catboost", extra="catboost").CatBoost  # A ranker's own method lacks the option.
    with refusals(features, values):
        margins: Vector = general.predict(native, frame, prediction_type="RawFormulaVal")
    return margins


def _load(path: Path) -> Any:
    catboost = import_extra("catboost", extra="catboost")
    try:
        return catboost.CatBoost().load_model(str(path))
    except catboost.CatBoostError as error:
        raise InputError(
            f"{path} is not a whole CatBoost model. Write it again with its save_model method."
        ) from error
