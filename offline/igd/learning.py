"""Teaching a classifier which rows have a high individual bias score."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.data.schema import Feature
from evenscore.core.errors import InputError
from evenscore.core.igd.classifier import (
    SCORE,
    Indicators,
    Inputs,
    LinearClassifier,
    Ramp,
    StoredClassifier,
    load_classifier,
    prepare_classifier,
)
from evenscore.core.models.model_files import to_skops

# These bound what a detector costs to fit and to run, however wide the model is.
_MOST_FEATURES = 16
_MOST_CATEGORIES = 100
_RAMPS_PER_FEATURE = 8


def learn_classifier(
    features: Sequence[Feature],
    values: Matrix,
    scores: Vector,
    biased: Mask,
    *,
    classifier: Any = None,
    seed: int = 0,
) -> LinearClassifier | StoredClassifier:
    """Fit logistic regression, or a copy of the given classifier, with both classes weighted equally."""
    if biased.all():
        return LinearClassifier(Inputs(), weights=(), intercept=1.0)
    inputs = _choose_inputs(features, values, scores, biased)
    design, weights = inputs(values, scores), (len(biased) / (2 * np.bincount(biased)))[biased.astype(int)]

    from sklearn.base import clone
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.validation import has_fit_parameter

    if classifier is None:
        fitted = LogisticRegression(solver="newton-cholesky").fit(design, biased, weights)
        return LinearClassifier(inputs, tuple(fitted.coef_[0].tolist()), float(fitted.intercept_[0]))

    estimator = clone(classifier)
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: seed})
    weighted = has_fit_parameter(estimator, "sample_weight")
    estimator.fit(design, biased, **({"sample_weight": weights} if weighted else {}))
    return StoredClassifier(inputs, store_classifier(estimator))


def store_classifier(classifier: Any) -> bytes:
    """Write a classifier in the skops format, and refuse now what a server would refuse later."""
    from sklearn.base import is_classifier

    if isinstance(classifier, type) or not (
        hasattr(classifier, "__sklearn_tags__") and is_classifier(classifier)
    ):
        raise InputError(f"detector is {classifier!r}. Give a classifier, such as RandomForestClassifier().")
    content = to_skops(classifier)
    load_classifier(content)
    return content


def fire_mask(classifier: LinearClassifier | StoredClassifier | None, values: Matrix, scores: Vector) -> Mask:
    """Say at which rows a rule's classifier fires, whatever their group."""
    fired = np.zeros(len(values), dtype=np.bool_)
    if classifier:
        fired[prepare_classifier(classifier)(values, scores)] = True
    return fired


def _choose_inputs(features: Sequence[Feature], values: Matrix, scores: Vector, biased: Mask) -> Inputs:
    """Describe rows by their score, and by the features that best tell the biased rows from the others."""

    def separation(inputs: Inputs) -> float:
        design = inputs(values, scores)
        return float(np.abs(design[biased].mean(axis=0) - design[~biased].mean(axis=0)).max())

    described = (_describe(feature, column, values[:, column]) for column, feature in enumerate(features))
    usable = [inputs for inputs in described if inputs.ramps or inputs.indicators]
    kept = [_describe_score(scores, biased), *sorted(usable, key=separation)[-_MOST_FEATURES:]]
    return Inputs(
        tuple(ramp for inputs in kept for ramp in inputs.ramps),
        tuple(each for inputs in kept for each in inputs.indicators),
    )


def _describe_score(scores: Vector, biased: Mask) -> Inputs:
    """Put ramps across the scores of the biased rows, and a short one on each side of them.

    The bias score is a bump around the threshold, which no straight line through the features can draw.
    Ramps on the served score can, and that score is known already.
    """
    inner = np.quantile(scores[biased], np.linspace(0, 1, 5))
    edge = (inner[-1] - inner[0]) / 4
    return _ramps(SCORE, np.r_[scores.min(), inner[0] - edge, inner, inner[-1] + edge, scores.max()])


def _describe(feature: Feature, column: int, values: Vector) -> Inputs:
    present = values[np.isfinite(values)]
    if feature.categories is None and len(present):
        # Damped counts keep one common value, such as zero, from taking all the knots.
        levels, counts = np.unique(present, return_counts=True)
        mass = np.cumsum(np.sqrt(counts))
        shares = np.linspace(0.001, 0.999, _RAMPS_PER_FEATURE + 1)
        return _ramps(column, levels[mass.searchsorted(shares * mass[-1])])
    if feature.categories and len(feature.categories) <= _MOST_CATEGORIES:
        return Inputs(indicators=(Indicators(column, len(feature.categories)),))
    return Inputs()


def _ramps(column: int, knots: Vector) -> Inputs:
    return Inputs(tuple(Ramp(column, low, high) for low, high in pairwise(np.unique(knots).tolist())))
