"""What the parts of a fitted pipeline, wrapper or stack have recorded about the columns that they take."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    PowerTransformer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

from evenscore.core.data.schema import Feature
from evenscore.core.data.tables import Table
from evenscore.core.errors import InputError
from evenscore.core.models.inputs import header_for
from evenscore.core.models.monotone import declared_directions
from evenscore.core.models.readings import trained_categories

_LIBRARIES = ("sklearn", "lightgbm", "xgboost")
_RISING = (MaxAbsScaler, MinMaxScaler, PowerTransformer, QuantileTransformer, RobustScaler, StandardScaler)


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
    if library(estimator) == "sklearn" and hasattr(estimator, "_bin_mapper"):  # Histogram boosting.
        return True
    return runs_no_users_code(estimator) and not has_transformers(estimator) and not _has_boosters(estimator)


def has_transformers(estimator: Any) -> bool:
    """Say whether any step may change the columns before a model sees them."""
    steps = (part for part in parts(estimator) if hasattr(part, "transform") and not hasattr(part, "predict"))
    return any(type(step).__name__ != "LabelEncoder" for step in steps)


def _has_boosters(estimator: Any) -> bool:
    return any(library(part) != "sklearn" for part in parts(estimator))


def runs_no_users_code(estimator: Any) -> bool:
    return all(
        library(part) in _LIBRARIES and not (isinstance(part, FunctionTransformer) and part.func)
        for part in parts(estimator)
    )


def used_columns(estimator: Any, names: list[str]) -> list[str]:
    """Leave out the columns that a leading ``ColumnTransformer`` drops."""
    used = {name for _, columns in _branches(estimator, names) for name in columns}
    return [name for name in names if name in used]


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


def constrained_directions(estimator: Any, features: Sequence[Feature], scored_class: int) -> tuple[int, ...]:
    """Follow each feature, through steps that keep its order, to the constraints of the final model."""
    if isinstance(estimator, CalibratedClassifierCV):
        folds = [fold.estimator for fold in estimator.calibrated_classifiers_]
        each = [constrained_directions(fold, features, scored_class) for fold in folds]
        return tuple(ways[0] if len(set(ways)) == 1 else 0 for ways in zip(*each, strict=True))
    if type(estimator).__name__ == "FrozenEstimator":
        return constrained_directions(estimator.estimator, features, scored_class)
    *steps, last = _steps(estimator)
    outputs = list(features)
    for step in steps:
        outputs = _kept_in_order(step, outputs)
    constraints = getattr(last, "monotonic_cst", None)
    if constraints is None and library(last) in ("lightgbm", "xgboost", "catboost"):
        constraints = last.get_params().get("monotone_constraints")
    own = recorded_names(last) if steps else None
    ways = declared_directions(
        constraints, outputs, scored_class, own if own and len(own) == len(outputs) else None
    )
    by_name = [
        {way for output, way in zip(outputs, ways, strict=True) if output.name == item.name}
        for item in features
    ]
    is_traced = all(output.name or output.categories is not None for output in outputs)
    return tuple(found.pop() if len(found) == 1 and is_traced else 0 for found in by_name)


def _kept_in_order(step: Any, inputs: list[Feature]) -> list[Feature]:
    """Say which feature each of a step's outputs rises with. A number without a name is of unknown origin."""
    if (
        isinstance(step, _RISING)
        or step == "passthrough"
        or (isinstance(step, FunctionTransformer) and not step.func)
        or (isinstance(step, SimpleImputer) and len(step.get_feature_names_out()) == len(inputs))
    ):
        return inputs
    if not isinstance(step, ColumnTransformer):
        return [Feature("")]
    by_name, outputs = {feature.name: feature for feature in inputs}, []
    for label, transformer, selection in step.transformers_:
        if width := len(range(step.output_indices_[label].start, step.output_indices_[label].stop)):
            chosen = _selected(recorded_names(step) or list(by_name), selection)
            given = found = [by_name.get(name, Feature("")) for name in chosen]
            for inner in _steps(transformer):
                found = _kept_in_order(inner, found)
            is_traced = len(found) == width and all(feature.name for feature in found)
            all_categories = all(feature.categories is not None for feature in given)
            outputs += found if is_traced else [Feature("", () if all_categories else None)] * width
    return outputs


def _own_categories(part: Any, table: Table) -> Mapping[str, Sequence[Any]]:
    def header(name: str) -> str:  # A ColumnTransformer puts the name of its branch in front.
        return header_for(name if table.has(name) else name.partition("__")[2] or name, table)

    if (
        library(part) == "lightgbm"
        and (booster := getattr(part, "_Booster", None))
        and booster.pandas_categorical
    ):
        from evenscore.core.models.adapters.lightgbm_features import place_pandas_categories
        from evenscore.core.models.trees.lightgbm import ModelText

        text = ModelText.parse(booster.model_to_string())
        headers = [header(name) for name in text.feature_names]
        with suppress(InputError):  # A step of the user's own made the categories.
            return {headers[at]: known for at, known in place_pandas_categories(text, table, headers).items()}
    if library(part) == "xgboost" and (booster := getattr(part, "_Booster", None)) and booster.feature_names:
        from evenscore.core.models.adapters.xgboost import recorded_categories

        return {
            header(booster.feature_names[at]): known for at, known in recorded_categories(booster).items()
        }
    return {}


def _held(value: Any, depth: int) -> Iterator[Any]:
    if not isinstance(value, type) and (isinstance(value, BaseEstimator) or hasattr(value, "predict_proba")):
        yield value
    elif depth and (isinstance(value, list | tuple | dict) or _is_series_of_objects(value)):
        items: Any = value.values() if isinstance(value, dict) else value
        for item in list(items)[:100]:
            yield from _held(item, depth - 1)


def _is_series_of_objects(value: Any) -> bool:
    return type(value).__name__ == "Series" and value.dtype == object  # fairlearn keeps its models in one.


def _branches(estimator: Any, names: list[str]) -> list[tuple[Any, list[str]]]:
    first = _steps(estimator)[0]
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
