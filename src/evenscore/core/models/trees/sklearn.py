"""scikit-learn's trees, forests and gradient boosting as an ``Ensemble``."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn import ensemble, tree
from sklearn.base import is_classifier

from evenscore.core.arrays import Indices, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.models.links import Link
from evenscore.core.models.trees.ensemble import NO_SET, Ensemble, Nodes, float32_edges, make_tree, set_bits

_TREES = (
    tree.DecisionTreeClassifier,
    tree.DecisionTreeRegressor,
    tree.ExtraTreeClassifier,
    tree.ExtraTreeRegressor,
)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BOOSTING = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM_BOOSTING = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def from_sklearn(estimator: Any, features: Sequence[Feature], *, positive: int = 1) -> Ensemble | None:
    """Convert a fitted binary classifier, scoring its class at index ``positive``, or a regressor.

    Anything else gives None, and so does a subclass, which may predict in a way of its own.
    """
    kind = type(estimator)
    scored_class = positive if kind in _TREES + _FORESTS and is_classifier(estimator) else 0
    if kind in _TREES:
        return _average(estimator, [estimator], scored_class)
    if kind in _FORESTS:
        return _average(estimator, estimator.estimators_, scored_class)
    sign = -1 if kind in _BOOSTING + _HISTOGRAM_BOOSTING and is_classifier(estimator) and not positive else 1
    if kind in _BOOSTING and estimator.init in (None, "zero"):
        return _boosting(estimator, sign)
    if kind in _HISTOGRAM_BOOSTING:
        # scikit-learn has no public way to read these trees. If a version moves them, it does the predicting.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            return _histogram_boosting(estimator, features, sign)
    return None


def _average(estimator: Any, members: Sequence[Any], scored_class: int) -> Ensemble:
    return Ensemble(
        trees=[_convert(member.tree_, member.tree_.value[:, 0, scored_class]) for member in members],
        link="identity",
        divisor=len(members),
        takes_missing=_takes_missing(estimator),
    )


def _takes_missing(estimator: Any) -> bool:
    """Try it, since the tags that would say so differ between versions of scikit-learn."""
    try:
        with warnings.catch_warnings(action="ignore"):  # That the row has no feature names.
            estimator.predict(np.full((1, estimator.n_features_in_), np.nan))
    except ValueError:
        return False
    return True


def _boosting(estimator: Any, sign: int) -> Ensemble:
    stages = [stage.tree_ for stage in estimator.estimators_[:, 0]]
    return Ensemble(
        trees=[_convert(stage, estimator.learning_rate * stage.value[:, 0, 0]) for stage in stages],
        link="logit" if is_classifier(estimator) else "identity",
        start=_boosting_start(estimator),
        divisor=sign / 2 if estimator.loss == "exponential" else sign,
        takes_missing=False,
    )


def _boosting_start(estimator: Any) -> float:
    """Give the margin before the first tree, which is the link of what ``init_`` predicts."""
    if estimator.init_ == "zero":
        return 0.0
    row = np.zeros((1, estimator.n_features_in_))
    if not is_classifier(estimator):
        return float(estimator.init_.predict(row).item())
    log_odds = float(logit(estimator.init_.predict_proba(row)[0, 1]))
    return log_odds / 2 if estimator.loss == "exponential" else log_odds


def _convert(nodes: Any, values: Vector) -> Nodes:
    return make_tree(
        column=nodes.feature,
        threshold=float32_edges(nodes.threshold),
        missing_left=nodes.missing_go_to_left,
        left=nodes.children_left,
        right=nodes.children_right,
        value=values,
    )


def _histogram_boosting(estimator: Any, features: Sequence[Feature], sign: int) -> Ensemble | None:
    # The estimator has an encoder of its own, which also moves the categorical columns to the front.
    categorical = (
        np.zeros(len(features), bool) if estimator.is_categorical_ is None else estimator.is_categorical_
    )
    columns = np.argsort(~categorical, kind="stable")
    codes = {}
    for place, column in enumerate(np.flatnonzero(categorical).tolist()):
        if features[column].categories is None:
            return None
        known = estimator._preprocessor.named_transformers_["encoder"].categories_[place]
        codes[column] = _encoder_codes(features[column], known)

    trees: list[Nodes] = []
    sets: list[Indices] = []
    for (predictor,) in estimator._predictors:
        nodes = predictor.nodes
        trees.append(
            make_tree(
                column=columns[nodes["feature_idx"]],
                threshold=nodes["num_threshold"],
                missing_left=nodes["missing_go_to_left"],
                category_set=np.where(
                    nodes["is_categorical"], nodes["bitset_idx"].astype(int) + len(sets), NO_SET
                ),
                left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(int)),
                right=nodes["right"],
                value=nodes["value"],
            )
        )
        sets += map(set_bits, predictor.raw_left_cat_bitsets)
    regression_link: Link = "log" if estimator.loss in ("poisson", "gamma") else "identity"
    return Ensemble(
        trees=trees,
        link="logit" if is_classifier(estimator) else regression_link,
        start=estimator._baseline_prediction.item(),
        divisor=sign,
        category_sets=sets,
        codes=codes,
    )


def _encoder_codes(feature: Feature, known: Sequence[object]) -> Vector:
    codes = np.full(len(feature.categories or ()), np.nan)
    for code, category in enumerate(known):
        if (position := feature.code(str(category))) is not None:
            codes[position] = code
    return codes
