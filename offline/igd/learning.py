"""Teaching a classifier which rows have a high individual bias score."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

from evenscore.core.arrays import Mask, Matrix, Vector
from evenscore.core.detector import SCORE, Indicators, Inputs, LinearClassifier, Ramp, StoredClassifier
from evenscore.core.firing import load_classifier
from evenscore.core.schema import Feature

_FEATURE_RAMPS = 2
_SCORE_RAMPS = 6
_MOST_CATEGORIES = 100
_C = 30.0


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
    inputs = choose_inputs(features, values, scores, biased)
    design, weights = inputs(values, scores), compute_sample_weight("balanced", biased)
    if classifier is None:
        fitted = LogisticRegression(C=_C, solver="newton-cholesky").fit(design, biased, weights)
        return LinearClassifier(inputs, tuple(fitted.coef_[0].tolist()), float(fitted.intercept_[0]))

    import skops.io

    estimator = clone(classifier)
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    estimator.set_params(**dict.fromkeys(unseeded, seed))
    estimator.fit(
        design,
        biased,
        **({"sample_weight": weights} if has_fit_parameter(estimator, "sample_weight") else {}),
    )
    content = skops.io.dumps(estimator)
    load_classifier(content)  # Refuse now what a server would refuse later.
    return StoredClassifier(inputs, content)


def choose_inputs(features: Sequence[Feature], values: Matrix, scores: Vector, biased: Mask) -> Inputs:
    """Describe rows by their features and by their score.

    The bias score is a bump around the threshold, which no straight line through the features can draw.
    Ramps on the served score can, and it is known already. They are densest where the biased rows lie.
    """
    knots = np.r_[
        scores.min(), np.quantile(scores[biased], np.linspace(0, 1, _SCORE_RAMPS - 1)), scores.max()
    ]
    ramps, indicators = _ramps(SCORE, knots), []
    for column, feature in enumerate(features):
        present = values[~np.isnan(values[:, column]), column]
        if feature.categories is None and len(present):
            ramps += _ramps(column, np.quantile(present, np.linspace(0.001, 0.999, _FEATURE_RAMPS + 1)))
        elif feature.categories is not None and len(feature.categories) <= _MOST_CATEGORIES:
            indicators.append(Indicators(column, len(feature.categories)))
    return Inputs(tuple(ramps), tuple(indicators))


def _ramps(column: int, knots: Vector) -> list[Ramp]:
    return [Ramp(column, low, high) for low, high in pairwise(np.unique(knots).tolist())]
