"""scikit-learn estimators and whole pipelines."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.models.inputs import categorical_feature, decode_frame, feature_names
from evenscore.core.models.links import Link, to_margin, to_score
from evenscore.core.models.model import StoredModel
from evenscore.core.models.monotone import declared_directions
from evenscore.core.models.outputs import (
    are_labels,
    failed,
    multiclass,
    one_score_each,
    positive_class,
    trial_rows,
)
from evenscore.core.models.storage import load_stored, serialize
from evenscore.core.models.trees.model import TreeModel
from evenscore.core.models.trees.sklearn import from_sklearn


class SklearnModel(TreeModel):
    """An estimator whose features are the raw columns that its first step takes."""

    def __init__(
        self,
        estimator: Any,
        features: tuple[Feature, ...],
        scored_class: int,
        file: tuple[str, bytes] | None = None,
    ) -> None:
        self.estimator, self.features, self.scored_class, self._file = estimator, features, scored_class, file
        self.link: Link = "logit" if is_classifier(estimator) else "identity"
        self._takes_frame = hasattr(estimator, "feature_names_in_")
        parts = list(_parts(estimator))
        self._takes_categories = any(
            type(part).__module__.startswith(("lightgbm", "xgboost")) for part in parts
        )
        # An encoder tells None from NaN, and Polars and databases leave None for a missing text.
        knows_none = any(None in list(known) for part in parts for known in getattr(part, "categories_", ()))
        self._missing = None if knows_none else np.nan
        self.accelerate(from_sklearn(estimator, features, positive=scored_class))

    @classmethod
    def adapt(
        cls, estimator: Any, table: Table, *, positive: object, not_features: Collection[str]
    ) -> "SklearnModel":
        _check_usable(estimator)
        scored_class = positive_class(positive, estimator.classes_) if is_classifier(estimator) else 1
        model = cls(estimator, _features(estimator, table, not_features), scored_class)
        rows = trial_rows(table, model.features)
        scores = to_score(model.native_margins(rows.values, rows.unseen), model.link)
        if model.link == "logit" and are_labels(scores.round(9)):
            raise InputError(
                "The model's probabilities are all 0 or 1, so they are labels, not scores. Give rows that "
                "it was not trained on or, if it is a single tree, prune it."
            )
        return model

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "SklearnModel":
        estimator, file = load_stored(folder, allow_pickle=allow_pickle)
        return cls(estimator, features, stored.settings["scored_class"], file)

    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        if not len(values):
            return np.empty(0)
        predict = self.estimator.predict_proba if self.link == "logit" else self.estimator.predict
        try:
            answer = predict(self._inputs(values, unseen))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise failed(error, self.features, values) from error
        if self.link != "logit" and np.size(answer) > len(values):
            raise multiclass(np.size(answer) // len(values))
        return to_margin(one_score_each(answer, len(values), self.scored_class), self.link)

    def monotone_directions(self) -> tuple[int, ...]:
        constraints = getattr(self.estimator, "monotonic_cst", None)
        return declared_directions(constraints, self.features, self.scored_class)

    def save(self, folder: Path) -> StoredModel:
        self._file = name, content = self._file or serialize(self.estimator, skops_first=True)
        (folder / name).write_bytes(content)
        return StoredModel("sklearn", self.link, {"scored_class": self.scored_class})

    def _inputs(self, values: Matrix, unseen: Sequence[str]) -> Any:
        categorical = {feature.name: feature.categories for feature in self.features if feature.categories}
        if not (self._takes_frame or categorical):
            return values
        frame = decode_frame(self.features, values, unseen, self._missing)
        if self._takes_categories:
            frame = frame.astype(dict.fromkeys(categorical, "category"))
            for name, categories in categorical.items():
                if frame[name].isna().all():  # XGBoost cannot read a column with no categories.
                    frame[name] = frame[name].cat.set_categories(categories[:1])
        return frame if self._takes_frame else frame.to_numpy()


def _check_usable(estimator: Any) -> None:
    name = type(estimator).__name__
    try:
        check_is_fitted(estimator)
    except NotFittedError as error:
        raise InputError(f"This {name} is not fitted. Call its fit method first.") from error
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(
            f"This {name} is neither a classifier nor a regressor. Give a model that scores rows."
        )
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise InputError(f"This {name} gives no probabilities. Wrap it in CalibratedClassifierCV.")


def _features(estimator: Any, table: Table, not_features: Collection[str]) -> tuple[Feature, ...]:
    """Find the columns that the estimator uses. What an encoder takes is a category, even a number."""
    own_names = getattr(estimator, "feature_names_in_", None)
    names = feature_names(own_names, estimator.n_features_in_, table, not_features)
    first = _steps(estimator)[0]
    splitter = first if isinstance(first, ColumnTransformer) else getattr(first, "_preprocessor", None)
    branches = splitter.transformers_ if splitter else [("all", estimator, slice(None))]

    used: set[str] = set()
    encoded: dict[str, Feature] = {}
    for _, transformer, selection in branches:
        columns = [] if transformer == "drop" else _selected(names, selection)
        used.update(columns)
        encoder = next((step for step in _steps(transformer) if not isinstance(step, SimpleImputer)), None)
        if len(getattr(encoder, "categories_", ())) == len(columns):
            encoded |= zip(
                columns, map(categorical_feature, columns, getattr(encoder, "categories_", ())), strict=True
            )

    takes_only_numbers = not any(isinstance(part, BaseEstimator) for part in estimator.get_params().values())
    return tuple(
        encoded.get(name) or (Feature(name) if takes_only_numbers else table.infer_feature(name))
        for name in names
        if name in used or own_names is None
    )


def _parts(estimator: Any) -> Iterator[Any]:
    """Yield an estimator and those inside it: the fitted transformers, and the models that it wraps."""
    yield estimator
    if isinstance(estimator, ColumnTransformer):
        inside = [transformer for _, transformer, _ in getattr(estimator, "transformers_", ())]
    else:
        inside = list(estimator.get_params().values())
    for part in inside:
        if isinstance(part, BaseEstimator):
            yield from _parts(part)


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    return [
        inner for _, step in estimator.steps if step not in (None, "passthrough") for inner in _steps(step)
    ]


def _selected(names: list[str], selection: Any) -> list[str]:
    """Resolve a ColumnTransformer's choice of columns: names, positions, a mask, or a slice of either."""
    import pandas as pd

    series = pd.Series(names, index=names)
    keys = (
        [selection.start, selection.stop]
        if isinstance(selection, slice)
        else np.atleast_1d(selection).tolist()
    )
    chooser = series.loc if any(isinstance(key, str) for key in keys) else series.iloc
    return list(chooser[selection if isinstance(selection, slice) else keys])
