"""Any object with ``predict_proba`` or ``predict``: scikit-learn's estimators, and their like."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from msgspec import Struct
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.models.adapters import estimator_parts as inside
from evenscore.core.models.frames import INTEGERS, decode_frame, in_batches_of_one_type
from evenscore.core.models.inputs import feature_names, header_for, offered_columns, with_spelling_rule
from evenscore.core.models.links import Link
from evenscore.core.models.model import StoredModel
from evenscore.core.models.outputs import (
    are_labels,
    checked_margins,
    link_of,
    multiclass,
    one_score_each,
    positive_class,
    refusals,
)
from evenscore.core.models.readings import readings
from evenscore.core.models.storage import load_stored, serialize
from evenscore.core.models.trees.model import TreeModel
from evenscore.core.models.trees.sklearn import from_sklearn
from evenscore.core.models.trials import Trials, without_plain_types

if TYPE_CHECKING:
    from evenscore.core.data.tables import Table

# fairlearn's ExponentiatedGradient draws each label at random, with the chances that the second gives.
_METHODS = ("predict_proba", "_pmf_predict", "predict")


class SklearnSettings(Struct, frozen=True, omit_defaults=True):
    """``method`` and ``takes_frame`` are None where scikit-learn's conventions tell them."""

    scored_class: int
    method: str | None = None
    takes_frame: bool | None = None


class SklearnModel(TreeModel):
    """An estimator whose features are the raw columns that its first step takes."""

    def __init__(
        self,
        estimator: Any,
        features: tuple[Feature, ...],
        link: Link,
        settings: SklearnSettings,
        file: tuple[str, bytes] | None = None,
    ) -> None:
        self.estimator, self.features, self.link, self.settings = estimator, features, link, settings
        self._file = file
        self._method = settings.method or _usual_method(estimator)
        has_names = hasattr(estimator, "feature_names_in_")
        self._takes_frame = has_names if settings.takes_frame is None else settings.takes_frame

    @classmethod
    def adapt(
        cls, estimator: Any, table: "Table", *, positive: object, not_features: Collection[str]
    ) -> "SklearnModel":
        method = _method(estimator)
        refusal = None
        for names, takes_frame in _ways_in(estimator, table, not_features):
            settings = SklearnSettings(
                1,
                None if method == _usual_method(estimator) else method,
                None if takes_frame == hasattr(estimator, "feature_names_in_") else takes_frame,
            )
            try:
                features, scores = _find_features(estimator, settings, names, table)
                break
            except InputError as error:
                refusal = refusal or error
        else:
            assert refusal
            raise refusal

        link = _link(estimator, method, scores)
        if link == "logit":
            scored_class = positive_class(positive, _classes(estimator))
            settings = msgspec.structs.replace(settings, scored_class=scored_class)
        return cls(estimator, features, link, settings)._accelerated()

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "SklearnModel":
        estimator, file = load_stored(folder, allow_pickle=allow_pickle)
        settings = msgspec.convert(stored.settings, SklearnSettings)
        return cls(estimator, features, stored.link, settings, file)._accelerated()

    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        return checked_margins(self.scores(values, unseen), self.link) if len(values) else np.empty(0)

    def scores(self, values: Matrix, unseen: Sequence[str]) -> Vector:
        def predict(batch: Matrix) -> Vector:
            with refusals(self.features, batch):
                return self.predict(self._inputs(batch, unseen))

        return in_batches_of_one_type(self.features, values, unseen, predict)

    def predict(self, inputs: Any) -> Vector:
        """Score a frame or an array that is in the estimator's own form."""
        answer = getattr(self.estimator, self._method)(inputs if self._takes_frame else np.asarray(inputs))
        if self._method == "predict" and np.size(answer) > len(inputs):
            raise multiclass(np.size(answer) // len(inputs))
        return one_score_each(answer, len(inputs), self.settings.scored_class)

    def monotone_directions(self) -> tuple[int, ...]:
        return inside.constrained_directions(self.estimator, self.features, self.settings.scored_class)

    def save(self, folder: Path) -> StoredModel:
        self._file = name, content = self._file or serialize(self.estimator, skops_first=True)
        (folder / name).write_bytes(content)
        settings = msgspec.to_builtins(self.settings)
        if self.link == "logit" and self._method == "predict":
            settings["method"] = "predict"  # Format 1 has no probabilities but those of predict_proba.
        return StoredModel("sklearn", self.link, settings)

    def _accelerated(self) -> "SklearnModel":
        self.accelerate(from_sklearn(self.estimator, self.features, positive=self.settings.scored_class))
        return self

    def _inputs(self, values: Matrix, unseen: Sequence[str]) -> Any:
        if not self._takes_frame and not any(item.categories or item.input_type for item in self.features):
            return values
        untyped = {
            item.name: item.categories for item in self.features if item.categories and not item.input_type
        }
        if not untyped:
            return decode_frame(self.features, values, unseen)
        # A bundle of format 1 has no input types, and is scored by the rules that it was fitted under.
        has_booster, knows_none = self._format_1_rules
        frame = decode_frame(self.features, values, unseen, None if knows_none else np.nan)
        for name, categories in untyped.items() if has_booster else ():
            frame[name] = frame[name].astype("category")
            if frame[name].isna().all():  # XGBoost cannot read a column with no categories.
                frame[name] = frame[name].cat.set_categories(categories[:1])
        return frame

    @cached_property
    def _format_1_rules(self) -> tuple[bool, bool]:
        parts = inside.parts(self.estimator)
        return (
            any(inside.library(part) in ("lightgbm", "xgboost") for part in parts),
            any(None in list(known) for part in parts for known in getattr(part, "categories_", ())),
        )


def _is_classifier(estimator: Any) -> bool:
    return isinstance(estimator, BaseEstimator) and bool(is_classifier(estimator))


def _usual_method(estimator: Any) -> str:
    return "predict_proba" if _is_classifier(estimator) else "predict"


def _method(estimator: Any) -> str:
    name = type(estimator).__name__
    try:
        if inside.library(estimator) in (
            "sklearn",
            "lightgbm",
            "xgboost",
        ):  # Others may keep no trace of a fit.
            check_is_fitted(estimator)
    except NotFittedError as error:
        raise InputError(f"This {name} is not fitted. Call its fit method first.") from error
    method = next((method for method in _METHODS if hasattr(estimator, method)), None)
    if method is None:
        raise InputError(f"This {name} has neither predict_proba nor predict. Give a model that scores rows.")
    if method == "predict" and _is_classifier(estimator):
        raise InputError(f"This {name} gives no probabilities. Wrap it in CalibratedClassifierCV.")
    return method


def _classes(estimator: Any) -> Sequence[object]:
    known = (getattr(part, "classes_", None) for part in inside.parts(estimator))
    return next((list(classes) for classes in known if classes is not None), (0, 1))


def _link(estimator: Any, method: str, scores: Vector) -> Link:
    if method == "predict":
        return (
            "identity"
            if isinstance(estimator, BaseEstimator) and is_regressor(estimator)
            else link_of(scores)
        )
    if are_labels(scores.round(9)):
        raise InputError(
            "The model's probabilities are all 0 or 1, so they are labels, not scores. Give rows that "
            "it was not trained on or, if it is a single tree, prune it."
        )
    return "logit"


def _ways_in(
    estimator: Any, table: "Table", not_features: Collection[str]
) -> Iterator[tuple[list[str], bool]]:
    """Yield the columns that the estimator may take, the likeliest first, and whether as a frame."""
    own = inside.recorded_names(estimator)
    if own and (table.positional or any(table.has(header_for(name, table)) for name in own)):
        names = inside.used_columns(estimator, own)
        headers = [
            table.find(found) if table.has(found := header_for(name, table)) else name for name in names
        ]
        if all(map(table.has, names)) or names == headers:
            yield names, True
        if names != headers:  # LightGBM reports names with underscores, which other parts never saw.
            yield headers, True
        return
    if own and inside.library(estimator) == "sklearn" and not own[0].startswith("Column_"):
        yield own, True
        return
    if (count := getattr(estimator, "n_features_in_", None)) is not None:
        names = feature_names(None, count, table, not_features)
        yield from [(names, False), (names, True)]
        return
    offered = offered_columns(table, not_features)
    for recorded in filter(None, map(inside.recorded_names, inside.parts(estimator))):
        headers = [header_for(name, table) for name in recorded]
        if known := [table.find(header) for header in headers if table.has(header)]:
            if protected := [header for header in known if header not in offered]:
                offered = [header for header in table.columns if header in offered or header in protected]
            yield offered, True
            yield known, True
            break
    yield from [(offered, True), (offered, False)]


def _find_features(
    estimator: Any, settings: SklearnSettings, names: list[str], table: "Table"
) -> tuple[tuple[Feature, ...], Vector]:
    def model(features: tuple[Feature, ...]) -> SklearnModel:
        return SklearnModel(estimator, features, "identity", settings)

    def own_predict(frame: Any) -> Vector:
        with refusals():
            return model(features).predict(frame)

    trials = Trials(table, lambda features, values, unseen: model(features).scores(values, unseen))
    features, scores = trials.settle(_options(estimator, names, table))
    trials.verify(features, scores, own_predict)
    plain = ("float64", *INTEGERS) if inside.runs_no_users_code(estimator) else ("float64",)
    return without_plain_types(features, plain), scores


def _options(estimator: Any, names: list[str], table: "Table") -> list[list[Feature]]:
    """List the forms that each column may have had in training. What a part has recorded comes first."""
    every = inside.recorded_names(estimator) or names
    encoded = inside.encoded_columns(estimator, every if set(names) <= set(every) else names)
    boosted = inside.booster_categories(estimator, names, table)
    only_numbers = inside.takes_only_numbers(estimator)
    is_direct = not inside.has_transformers(estimator)

    def options(name: str) -> list[Feature]:
        if name in encoded:
            return [_with_own_null(with_spelling_rule(encoded[name], table), table)]
        if only_numbers or (table.positional and not table.has(name)):
            return [Feature(name)]
        if name not in boosted:
            return readings(table, name)
        recorded = with_spelling_rule(boosted[name], table)
        return [recorded] if is_direct else [*readings(table, name), recorded]

    return list(map(options, names))


def _with_own_null(feature: Feature, table: "Table") -> Feature:
    """Follow a frame that has None for missing text, which imputers and encoders do not take for NaN."""
    has_none = table.source is not None and table.has(feature.name) and feature.category_type == "text"
    if has_none and readings(table, feature.name)[0].takes.null == "none":
        return feature.typed(dtype="object", null="none")
    return feature
