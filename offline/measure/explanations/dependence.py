"""Bias explanations that vary one feature at a time (Miroshnikov et al., 2.3.2 and appendix A.1)."""

import numpy as np

from evenscore.core.arrays import Matrix
from evenscore.core.errors import InputError
from evenscore.core.explain.dependence import draw_background, feature_cells, individual_dependence
from evenscore.core.models.links import to_score
from evenscore.core.models.model import Model
from evenscore.offline.measure.explanations.contrast import Contrast

_BACKGROUND = 200
_LEAST_BACKGROUND = 10
_CELLS = 100
_FEWER_CELLS = 20


def dependence_biases(
    model: Model, values: Matrix, contrast: Contrast, *, individual: bool, budget: int | None, seed: int
) -> Matrix:
    """Return each feature's positive and negative bias: shape (features, comparisons, 2).

    Each background row gives a curve of the score against the feature. Partial dependence measures the bias
    of the average curve. Individual explanations average the curves' biases, so that effects which differ
    in sign between rows do not cancel.
    """
    most, size = (_CELLS, _BACKGROUND) if budget is None else _affordable(model, values, budget)
    background = draw_background(values, contrast.groups.sample_weights, size, seed)
    biases = []
    for column in range(values.shape[1]):
        cells = feature_cells(model, values[:, column], column, most=most)
        curves = to_score(individual_dependence(model, background, column, cells.points), model.link).T
        outputs = curves if individual else curves.mean(axis=0, keepdims=True)
        biases.append(contrast.biases(outputs, cells.index).mean(axis=0))
    return np.array(biases)


def _affordable(model: Model, values: Matrix, budget: int) -> tuple[int, int]:
    """Choose the number of cells for a numeric feature, and of background rows."""
    for most, least_background in ((_CELLS, _BACKGROUND // 4), (_FEWER_CELLS, _LEAST_BACKGROUND)):
        cells = (
            feature_cells(model, values[:, column], column, most=most) for column in range(values.shape[1])
        )
        points = sum(len(each.points) for each in cells)
        if budget >= points * least_background:
            return most, budget // points
    raise InputError(
        f"--explain-budget is {budget:,}, and these features need {points * _LEAST_BACKGROUND:,} or more."
    )
