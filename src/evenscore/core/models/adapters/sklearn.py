"""Any object with ``predict_proba`` or ``predict``: scikit-learn's estimators, and their like."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from evenscore.core.arrays import Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.models.features import (
    INTEGERS,
    declared_directions,
    decode_frame,
    feature_names,
    header_for,
    in_batches_of_one_type,
    offered_columns,
    with_spelling_rule,
)
from evenscore.core.models.links import Link, Loss
from evenscore.core.models.model import ScoredClass, StoredModel
from evenscore.core.models.model_files import load_stored, serialize
from evenscore.core.models.outputs import (
    answer_columns,
    are_labels,
    checked_margins,
    interpret,
    not_fitted,
    one_score_each,
    refusals,
    several_outputs,
)
from evenscore.core.models.trees.model import TreeModel
from evenscore.core.models.trees.sklearn import from_sklearn
from evenscore.core.models.trials import Trials, readings, trained_categories, without_plain_types

_MIXTURE = "_pmf_predict"
"""What bundles call the method of fairlearn's ExponentiatedGradient, which draws a predictor at random."""
_LIBRARIES = ("sklearn", "lightgbm", "xgboost")


class SklearnSettings(Struct, frozen=True, omit_defaults=True):
    """``method`` and ``takes_frame`` are None where scikit-learn's conventions tell them."""

    scored_class: ScoredClass
    method: str | None = None
    takes_frame: bool | None = None


@dataclass(eq=False, repr=False)
class SklearnModel(TreeModel):
    """An estimator whose features are the raw columns that its first step takes."""

    estimator: Any
    features: tuple[Feature, ...]
    link: Link
    settings: SklearnSettings
    file: tuple[str, bytes] | None = None

    def __post_init__(self) -> None:
        self.scored_class, takes_frame = self.settings.scored_class, self.settings.takes_frame
        self._method = self.settings.method or _usual_method(self.estimator)
        has_names = hasattr(self.estimator, "feature_names_in_")
        self._takes_frame = has_names if takes_frame is None else takes_frame

    @classmethod
    def adapt(
        cls, estimator: Any, table: Table, *, positive: object, not_features: Collection[str]
    ) -> "SklearnModel":
        method = _method(estimator)
        refusal = None
        for names, takes_frame in _candidate_inputs(estimator, table, not_features):
            settings = SklearnSettings(
                1,
                None if method == _usual_method(estimator) else method,
                None if takes_frame == hasattr(estimator, "feature_names_in_") else takes_frame,
            )
            try:
                features, answers = _find_features(estimator, settings, names, table)
                break
            except InputError as error:
                refusal = refusal or error
        else:
            assert refusal
            raise refusal

        link, scored_class = _interpret(estimator, method, answers, positive)
        settings = msgspec.structs.replace(settings, scored_class=scored_class)
        return cls(estimator, features, link, settings)._accelerated()

    @classmethod
    def restore(
        cls, stored: StoredModel, features: tuple[Feature, ...], folder: Path, *, allow_pickle: bool
    ) -> "SklearnModel":
        estimator, file = load_stored(folder, allow_pickle=allow_pickle)
        settings = msgspec.convert(stored.settings, SklearnSettings)
        return cls(estimator, features, stored.link, settings, file)._accelerated()

    @property
    def loss(self) -> Loss:
        return _stated_loss(self.estimator) or super().loss

    def native_margins(self, values: Matrix, unseen: Sequence[str] = ()) -> Vector:
        scores = one_score_each(self.answers(values, unseen), len(values), self.scored_class)
        return checked_margins(scores, self.link)

    def answers(self, values: Matrix, unseen: Sequence[str]) -> Matrix:
        def predict(batch: Matrix) -> Matrix:
            with refusals(self.features, batch):
                return answer_columns(self.predict(self._inputs(batch, unseen)), len(batch))

        return in_batches_of_one_type(self.features, values, unseen, predict)

    def predict(self, inputs: Any) -> Any:
        """Call the estimator on a frame or an array that is in its own form."""
        estimator, inputs = self.estimator, inputs if self._takes_frame else np.asarray(inputs)
        if self._method != _MIXTURE:
            return getattr(estimator, self._method)(inputs)
        drawn = estimator.weights_[estimator.weights_ != 0]
        chances = np.column_stack([estimator.predictors_[at].predict(inputs) for at in drawn.index]) @ drawn
        return np.column_stack([1 - chances, chances])

    def monotone_directions(self) -> tuple[int, ...]:
        """Give a bare estimator's constraints. Those inside a pipeline are found by probing it."""
        constraints = getattr(self.estimator, "monotonic_cst", None)
        return declared_directions(constraints, self.features, self.scored_class)

    def save(self, folder: Path) -> StoredModel:
        self.file = name, content = self.file or serialize(self.estimator, skops_first=True)
        (folder / name).write_bytes(content)
        return StoredModel("sklearn", self.link, msgspec.to_builtins(self.settings))

    def _accelerated(self) -> "SklearnModel":
        if isinstance(self.scored_class, int):
            self.accelerate(from_sklearn(self.estimator, self.features, positive=self.scored_class))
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
        inside = parts(self.estimator)
        return (
            any(library(part) in ("lightgbm", "xgboost") for part in inside),
            any(None in list(known) for part in inside for known in getattr(part, "categories_", ())),
        )


def _usual_method(estimator: Any) -> str:
    return "predict_proba" if isinstance(estimator, BaseEstimator) and is_classifier(estimator) else "predict"


def _method(estimator: Any) -> str:
    name = type(estimator).__name__
    try:
        if library(estimator) in _LIBRARIES:  # Others may keep no trace of a fit.
            check_is_fitted(estimator)
    except NotFittedError as error:
        raise not_fitted(estimator) from error
    method = next((method for method in ("predict_proba", "predict") if hasattr(estimator, method)), None)
    if method == "predict" and hasattr(estimator, "predictors_") and hasattr(estimator, "weights_"):
        return _MIXTURE
    if method is None:
        raise InputError(f"This {name} has neither predict_proba nor predict. Give a model that scores rows.")
    if method == "predict" and _usual_method(estimator) == "predict_proba":
        raise InputError(f"This {name} gives no probabilities. Wrap it in CalibratedClassifierCV.")
    return method


def _interpret(estimator: Any, method: str, answers: Matrix, positive: object) -> tuple[Link, ScoredClass]:
    loss = _stated_loss(estimator)
    if method == "predict" and (loss or (isinstance(estimator, BaseEstimator) and is_regressor(estimator))):
        if answers.shape[1] > 1:
            raise several_outputs(answers.shape[1])
        is_log = loss and loss.is_for_prices and getattr(_steps(estimator)[-1], "link", None) != "identity"
        return "log" if is_log else "identity", 1
    known = (getattr(part, "classes_", None) for part in parts(estimator))
    classes = next((list(classes) for classes in known if classes is not None), None)
    if method != "predict" and are_labels(answers.round(9)):
        raise InputError(
            "The model's probabilities are all 0 or 1, so they are labels, not scores. Give rows that "
            "it was not trained on or, if it is a single tree, prune it."
        )
    return interpret(answers, positive, classes)


def _stated_loss(estimator: Any) -> Loss | None:
    """Read a loss for prices or ranking off the last step's class or options."""
    last = _steps(estimator)[-1]
    options = last.get_params() if library(last) in (*_LIBRARIES, "catboost") else {}
    names = [type(last).__name__, *map(options.get, ("objective", "loss_function", "loss", "criterion"))]
    objective = " ".join(name for name in names if isinstance(name, str))
    power = options.get("power", options.get("tweedie_variance_power"))
    return Loss.named(objective, power) if options else None


def _candidate_inputs(
    estimator: Any, table: Table, not_features: Collection[str]
) -> Iterator[tuple[list[str], bool]]:
    """Yield the columns that the estimator may take, the likeliest first, and whether as a frame."""
    own = recorded_names(estimator)
    if own and (table.positional or any(table.has(header_for(name, table)) for name in own)):
        used = {name for _, columns in _branches(estimator, own) for name in columns}
        names = [name for name in own if name in used]  # A leading ColumnTransformer may drop some.
        found = (header_for(name, table) for name in names)
        headers = [table.find(header) if table.has(header) else header for header in found]
        if all(map(table.has, names)) or names == headers:
            yield names, True
        if names != headers:  # LightGBM reports names with underscores, which other parts never saw.
            yield headers, True
        return
    if own and library(estimator) == "sklearn" and not own[0].startswith("Column_"):
        yield own, True
        return
    if (count := getattr(estimator, "n_features_in_", None)) is not None:
        names = feature_names(None, count, table, not_features)
        yield from [(names, False), (names, True)]
        return
    offered = offered_columns(table, not_features)
    for recorded in filter(None, map(recorded_names, parts(estimator))):
        headers = [header_for(name, table) for name in recorded]
        if known := [table.find(header) for header in headers if table.has(header)]:
            if protected := [header for header in known if header not in offered]:
                offered = [header for header in table.columns if header in offered or header in protected]
            yield offered, True
            yield known, True
            break
    yield from [(offered, True), (offered, False)]


def _find_features(
    estimator: Any, settings: SklearnSettings, names: list[str], table: Table
) -> tuple[tuple[Feature, ...], Vector]:
    def model(features: tuple[Feature, ...]) -> SklearnModel:
        return SklearnModel(estimator, features, "identity", settings)

    trials = Trials(table, lambda features, values, unseen: model(features).answers(values, unseen))
    features, scores = trials.settle(_options(estimator, names, table))
    trials.verify(features, scores, model(features).predict)
    plain = ("float64", *INTEGERS) if runs_no_users_code(estimator) else ("float64",)
    return without_plain_types(features, plain), scores


def _options(estimator: Any, names: list[str], table: Table) -> list[list[Feature]]:
    """List the forms that each column may have had in training. What a part has recorded comes first."""
    every = recorded_names(estimator) or names
    encoded = encoded_columns(estimator, every if set(names) <= set(every) else names)
    boosted = booster_categories(estimator, names, table)
    only_numbers = takes_only_numbers(estimator)
    is_direct = not has_transformers(estimator)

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


def _with_own_null(feature: Feature, table: Table) -> Feature:
    """Follow a frame that has None for missing text, which imputers and encoders do not take for NaN."""
    has_none = table.source is not None and table.has(feature.name) and feature.category_type == "text"
    if has_none and readings(table, feature.name)[0].takes.null == "none":
        return feature.typed(dtype="object", null="none")
    return feature


def library(part: object) -> str:
    return type(part).__module__.partition(".")[0]


def parts(estimator: Any) -> list[Any]:
    """List an estimator and all those inside it, the outer ones first."""
    found, seen = [estimator], {id(estimator)}
    for part in found:
        for inner in _held(getattr(part, "__dict__", {}), depth=4):
            if id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)
    return found


def recorded_names(estimator: Any) -> list[str] | None:
    """Return the names of the columns that an estimator was fitted on, if it kept them."""
    for attribute in ("feature_names_in_", "variable_names"):  # The second is optbinning's.
        if (names := getattr(estimator, attribute, None)) is not None:
            return [str(name) for name in names]
    return None


def takes_only_numbers(estimator: Any) -> bool:
    """Say whether this is one of scikit-learn's own models, with no step that could read text."""
    if isinstance(estimator, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        # But for the categories of its own encoder. If that has moved, trials find each column's type.
        return estimator.is_categorical_ is None or hasattr(estimator, "_preprocessor")
    is_sklearns = all(library(part) == "sklearn" for part in parts(estimator))
    return runs_no_users_code(estimator) and not has_transformers(estimator) and is_sklearns


def has_transformers(estimator: Any) -> bool:
    """Say whether any step may change the columns before a model sees them."""
    steps = (part for part in parts(estimator) if hasattr(part, "transform") and not hasattr(part, "predict"))
    return any(type(step).__name__ != "LabelEncoder" for step in steps)


def runs_no_users_code(estimator: Any) -> bool:
    return all(
        library(part) in _LIBRARIES and not (isinstance(part, FunctionTransformer) and part.func)
        for part in parts(estimator)
    )


def encoded_columns(estimator: Any, names: list[str]) -> dict[str, Feature]:
    """Describe the columns that go straight to an encoder. What it takes is a category, even a number."""
    found = {}
    for transformer, columns in _branches(estimator, names):
        encoder = next((step for step in _steps(transformer) if not isinstance(step, SimpleImputer)), None)
        known = getattr(encoder, "categories_", ()) if library(encoder) == "sklearn" else ()
        for name, categories in zip(columns, known, strict=True) if len(known) == len(columns) else ():
            # An encoder tells None from NaN, and Polars and databases leave None for a missing text.
            has_none = any(category is None for category in categories)
            feature = trained_categories(name, categories)
            found[name] = feature.typed(dtype="object", null="none") if has_none else feature
    return found


def booster_categories(estimator: Any, names: list[str], table: Table) -> dict[str, Feature]:
    """Describe the columns that a LightGBM or XGBoost model inside was given as pandas categories."""
    by_header = {table.find(name): name for name in names if table.has(name)}
    found: dict[str, Feature] = {}
    for part in parts(estimator):
        for header, categories in _own_categories(part, table).items():
            if table.has(header) and (name := by_header.get(table.find(header))) and name not in found:
                found[name] = trained_categories(name, categories, categorical=True)
    return found


def _own_categories(part: Any, table: Table) -> Mapping[str, Sequence[Any]]:
    def header(name: str) -> str:  # A ColumnTransformer puts the name of its branch in front.
        return header_for(name if table.has(name) else name.partition("__")[2] or name, table)

    if library(part) == "lightgbm" and (booster := getattr(part, "booster_", None)):
        from evenscore.core.models.adapters.lightgbm import place_pandas_categories
        from evenscore.core.models.trees.lightgbm import ModelText

        text = ModelText.parse(booster.model_to_string())
        headers = [header(name) for name in text.feature_names]
        with suppress(InputError):  # A step of the user's own made the categories.
            return {headers[at]: known for at, known in place_pandas_categories(text, table, headers).items()}
    if library(part) == "xgboost" and hasattr(part, "feature_names_in_"):
        from evenscore.core.models.adapters.xgboost import recorded_categories

        recorded = recorded_categories(part.get_booster())
        return {header(part.feature_names_in_[at]): known for at, known in recorded.items()}
    return {}


def _held(value: Any, depth: int) -> Iterator[Any]:
    # fairlearn keeps its models in a Series.
    is_series = type(value).__name__ == "Series" and value.dtype == object
    if not isinstance(value, type) and (isinstance(value, BaseEstimator) or hasattr(value, "predict_proba")):
        yield value
    elif depth and (isinstance(value, list | tuple | dict) or is_series):
        items: Any = value.values() if isinstance(value, dict) else value
        for item in list(items)[:100]:
            yield from _held(item, depth - 1)


def _branches(estimator: Any, names: list[str]) -> list[tuple[Any, list[str]]]:
    first = _steps(estimator)[0]
    # Histogram boosting keeps the categories that it was trained on only in this private step.
    splitter = first if isinstance(first, ColumnTransformer) else getattr(first, "_preprocessor", None)
    if not isinstance(splitter, ColumnTransformer):
        return [(estimator, names)]
    return [(step, _selected(names, chosen)) for _, step, chosen in splitter.transformers_ if step != "drop"]


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner for step in steps for inner in _steps(step)] or ["passthrough"]


def _selected(names: list[str], selection: Any) -> list[str]:
    """Resolve a ColumnTransformer's choice of columns: names, positions, a mask, or a slice of either."""
    import pandas as pd

    series = pd.Series(names, index=names)
    is_slice = isinstance(selection, slice)
    keys = [selection.start, selection.stop] if is_slice else np.atleast_1d(selection).tolist()
    chooser = series.loc if any(isinstance(key, str) for key in keys) else series.iloc
    return list(chooser[selection if is_slice else keys])
